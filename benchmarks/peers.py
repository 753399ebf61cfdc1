"""Other libraries' methods as `Estimator`s, each used as a black box."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from skimage.registration import optical_flow_tvl1

from flowkit import Estimate
from flowkit.core.fields import as_flow

_DISPARITIES = 192


def use_threads(count: int) -> None:
    cv2.setNumThreads(count)


@dataclass(frozen=True)
class _GreyFlow:
    compute: Callable[[np.ndarray, np.ndarray], np.ndarray]

    def estimate(self, first: np.ndarray, second: np.ndarray) -> Estimate:
        return Estimate(self.compute(_grey(first), _grey(second)))


def flow_peers() -> dict[str, _GreyFlow]:
    deep_flow = cv2.optflow.createOptFlow_DeepFlow()
    dis = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    dis_fast = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    return {
        "DeepFlow": _GreyFlow(lambda first, second: deep_flow.calc(first, second, None)),
        "DIS medium": _GreyFlow(lambda first, second: dis.calc(first, second, None)),
        "DIS fast": _GreyFlow(lambda first, second: dis_fast.calc(first, second, None)),
        "TV-L1": _GreyFlow(lambda first, second: np.dstack(optical_flow_tvl1(first, second)[::-1])),
        "Farnebäck": _GreyFlow(
            lambda first, second: cv2.calcOpticalFlowFarneback(
                first, second, None, 0.5, 5, 15, 3, 5, 1.2, 0
            )
        ),
    }


class _Sgbm:
    """Padded on the left, with holes filled from the farther neighbour in the row."""

    def __init__(self, mode: int) -> None:
        self._matcher = cv2.StereoSGBM_create(0, _DISPARITIES, 3, 216, 864, 0, 0, 10, 100, 2, mode)

    def estimate(self, first: np.ndarray, second: np.ndarray) -> Estimate:
        left, right = (
            cv2.copyMakeBorder(_colour(image), 0, 0, _DISPARITIES, 0, cv2.BORDER_REPLICATE)
            for image in (first, second)
        )
        sparse = self._matcher.compute(left, right)[:, _DISPARITIES:].astype(np.float32) / 16
        sparse[sparse < 0] = np.inf
        filled = np.minimum(_from_left(sparse), _from_left(sparse[:, ::-1])[:, ::-1])
        disparity = np.nan_to_num(filled, posinf=0)
        return Estimate(as_flow(disparity), disparity)


def stereo_peers() -> dict[str, _Sgbm]:
    return {
        "SGBM HH": _Sgbm(cv2.STEREO_SGBM_MODE_HH),
        "SGBM 3WAY": _Sgbm(cv2.STEREO_SGBM_MODE_SGBM_3WAY),
    }


class SiftEcc:
    """SIFT with the ratio test, RANSAC, then ECC. Its estimate has a matrix but no flow."""

    def estimate(self, first: np.ndarray, second: np.ndarray) -> Estimate:
        first, second = _grey(first), _grey(second)
        (here, own), (there, others) = (
            cv2.SIFT_create().detectAndCompute(image, None) for image in (first, second)
        )
        candidates = cv2.BFMatcher().knnMatch(own, others, k=2)
        matches = [best for best, rival in candidates if best.distance < 0.75 * rival.distance]
        sources = np.float32([here[match.queryIdx].pt for match in matches])
        targets = np.float32([there[match.trainIdx].pt for match in matches])
        start, _ = cv2.estimateAffine2D(sources, targets)
        until = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-6)
        # ECC is four times as accurate on these warps without its default blur.
        _, matrix = cv2.findTransformECC(
            first, second, np.float32(start), cv2.MOTION_AFFINE, until, None, 1
        )
        return Estimate(np.empty((0, 0, 2), np.float32), affine=matrix.astype(np.float64))


def _from_left(sparse: np.ndarray) -> np.ndarray:
    known = np.where(np.isfinite(sparse), np.arange(sparse.shape[1], dtype=np.int16), 0)
    return np.take_along_axis(sparse, np.maximum.accumulate(known, axis=1), axis=1)


def _grey(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image


def _colour(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
