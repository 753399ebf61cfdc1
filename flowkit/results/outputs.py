"""Running any `Estimator` on a pair, and the files that can be made of what it found."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from flowkit.core.errors import RunError, naming
from flowkit.core.fields import occluded_by_round_trip, warp_bilinear
from flowkit.core.types import Estimate, Estimator
from flowkit.io.fields import field_parts
from flowkit.io.images import PICTURE_SUFFIXES, encode_picture
from flowkit.results.modes import MODES

AFFINE_SCHEMA = "flowkit.affine/1"
BACKWARD = "backward"
"""The role of the reverse result. The roles of its companions start with it."""
Content = list[bytes | memoryview]
"""A file in parts, so that a field reaches the disk without a copy."""


def checked_estimate(
    estimator: Estimator, first: np.ndarray, second: np.ndarray, *names: object, **given: Any
) -> Estimate:
    """Estimate, with the files' `names` on any error, and refuse a result that is not dense."""
    with naming(*names):
        estimate = estimator.estimate(first, second, **given)
    return _dense(estimate, first, names)


def field_of(estimate: Estimate, mode: str) -> np.ndarray:
    """Disparity in stereo mode, flow in flow mode, and so on."""
    return MODES[mode].field(estimate)


@dataclass(frozen=True, eq=False)
class ImagePair:
    """Two images, what is asked of them, and once solved, what was found."""

    first: np.ndarray
    second: np.ndarray
    names: tuple[object, object]
    mode: str
    settings: Mapping[str, Any]
    estimates: tuple[Estimate, ...] = field(default=(), repr=False)
    """The forward one, then the backward one if it was asked for."""

    @property
    def estimate(self) -> Estimate:
        return self.estimates[0]

    def solved(self, estimator: Any, both: bool, **given: Any) -> "ImagePair":
        """`given` goes to the estimator. One with `estimate_both` is asked once for `both`."""
        if both and hasattr(estimator, "estimate_both"):
            with naming(*self.names):
                found = estimator.estimate_both(self.first, self.second, **given)
            forward = _dense(found[0], self.first, self.names)
            backward = _dense(found[1], self.second, self.names)
        else:
            forward = (
                self.estimate
                if self.estimates
                else checked_estimate(estimator, self.first, self.second, *self.names, **given)
            )
            if not both:
                return replace(self, estimates=(forward,))
            backward = checked_estimate(
                estimator, self.second, self.first, *self.names[::-1], **given
            )
        if MODES[self.mode].two_sources:  # Both views' disparities have one sign.
            backward = replace(backward, disparity=backward.flow[..., 0])
        return replace(self, estimates=(forward, backward))

    def unmatched(self, reason: str) -> "ImagePair":
        """The result where the images show nothing in common: unknown everywhere."""
        size = self.first.shape[:2]
        unknown = np.full(size, np.nan, np.float32)
        estimate = Estimate(
            np.dstack([unknown, unknown]),
            unknown,
            occluded=np.ones(size, bool),
            report={"unmatched": reason},
            confidence=unknown,
            blur=unknown,
            gain=unknown,
        )
        return replace(self, estimates=(estimate, estimate))

    def encoded(self, role: str, path: Path) -> Content:
        """The content of one output. The extension picks its format."""
        pair = self
        if role.startswith(BACKWARD):
            pair = replace(
                self, first=self.second, second=self.first, estimates=self.estimates[::-1]
            )
        role = forward_role(role)
        with naming(path):
            return (_result if role == "result" else COMPANIONS[role].encode)(pair, path)


def forward_role(role: str) -> str:
    """The role that this one would be in the forward direction."""
    return role.removeprefix(BACKWARD).removeprefix("_") or "result"


def label_of(role: str, mode: str) -> str:
    """What a role is called in the names of files and folders."""
    return role.replace(BACKWARD, "right") if MODES[mode].two_sources else role


def matrices_of(estimate: Estimate) -> dict[str, Any]:
    """The 2×3 and the 3×3 form, as JSON values. A homography has no 2×3 form."""
    affine, matrix = estimate.affine, estimate.matrix
    if matrix is None and affine is not None:
        matrix = np.vstack([affine, (0, 0, 1)])
    forms = {"affine": affine, "matrix": matrix}
    return {name: None if form is None else form.tolist() for name, form in forms.items()}


def preview_of(pair: ImagePair) -> np.ndarray:
    from flowkit.viz.maps import MAP_STYLES, map_picture
    from flowkit.viz.pictures import Pictures

    style, values = MODES[pair.mode].preview, field_of(pair.estimate, pair.mode)
    if style in MAP_STYLES:
        return map_picture(style, values)
    return Pictures(values, images=(pair.first, pair.second)).draw(style)


def _dense(estimate: Estimate, first: np.ndarray, names: tuple[object, ...]) -> Estimate:
    # The extremes carry any NaN or infinity, and need no array of flags.
    flow = estimate.flow
    if flow.shape != (*first.shape[:2], 2) or not np.isfinite([flow.min(), flow.max()]).all():
        raise RunError(
            f"{' and '.join(map(str, names))}: the method diverged: its flow is not finite "
            "at every pixel of the first image"
        )
    return estimate


def _given(values: Any, name: str, path: Path) -> Any:
    if values is None:
        raise RunError(f"{path}: the method gave no {name}")
    return values


def _picture(path: Path, image: np.ndarray) -> Content:
    return [encode_picture(path.suffix, image)]


def _result(pair: ImagePair, path: Path) -> Content:
    """A matrix in .json, flow in .flo, else the mode's field."""
    estimate, suffix = pair.estimate, path.suffix.lower()
    if suffix != ".json":
        return field_parts(
            path, estimate.flow if suffix == ".flo" else field_of(estimate, pair.mode)
        )
    document = {
        "schema": AFFINE_SCHEMA,
        **matrices_of(estimate),
        "first_size": {"width": estimate.flow.shape[1], "height": estimate.flow.shape[0]},
        "settings": dict(pair.settings),
        "report": dict(estimate.report),
    }
    if "unmatched" not in estimate.report:
        _given(document["matrix"], "matrix", path)
    return [(json.dumps(document, indent=2, allow_nan=False) + "\n").encode()]


def _occlusion(pair: ImagePair, path: Path) -> Content:
    """The method's own mask, else the round trip through both flows. White is occluded."""
    occluded = pair.estimate.occluded
    if occluded is None:
        occluded = occluded_by_round_trip(*(estimate.flow for estimate in pair.estimates))
    return _picture(path, occluded.astype(np.uint8) * np.uint8(255))


def _confidence(pair: ImagePair, path: Path) -> Content:
    values = _given(pair.estimate.confidence, "confidence", path)
    if path.suffix.lower() != ".png":
        return field_parts(path, values)
    return _picture(path, np.rint(np.nan_to_num(values) * 65535).astype(np.uint16))


def _lighting(pair: ImagePair, path: Path) -> Content:
    return field_parts(path, _given(pair.estimate.gain, "gain", path))


def _preview(pair: ImagePair, path: Path) -> Content:
    return _picture(path, preview_of(pair))


def _warped(pair: ImagePair, path: Path) -> Content:
    aligned, kind = warp_bilinear(pair.second, pair.estimate.flow)[0], pair.second.dtype
    return _picture(path, (aligned if kind.kind == "f" else np.rint(aligned)).astype(kind))


class Companion(NamedTuple):
    """A file that can be written beside the result."""

    suffixes: tuple[str, ...]
    encode: Callable[[ImagePair, Path], Content]


COMPANIONS = {
    "occlusion": Companion((".png",), _occlusion),
    "confidence": Companion((".npy", ".pfm", ".png"), _confidence),
    "lighting": Companion((".npy", ".pfm"), _lighting),
    "preview": Companion(PICTURE_SUFFIXES, _preview),
    "warped": Companion(PICTURE_SUFFIXES, _warped),
}
