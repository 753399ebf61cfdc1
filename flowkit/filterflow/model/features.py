"""What the filters must reproduce."""

import numpy as np

from flowkit.core.pairs import luma
from flowkit.filterflow.model.settings import Data
from flowkit.imageops.planes import blurred
from flowkit.imageops.workers import Workers

NOISE_SIGMA, _DETAIL_SIGMA, _CONTRAST_SIGMA = 0.5, 1.2, 1.0
"""Pixels: the blur against noise, the one that is subtracted, and the window of the contrast."""
_LEAST_CONTRAST = 0.003
"""Below about one 8-bit step, detail is noise and is not amplified further."""


def features(planes: np.ndarray, data: Data, workers: Workers) -> np.ndarray:
    """Grey values, or the two gradients and the high-passed colours over local contrast.

    Almost any blend of a brighter and a darker tap fits one grey value; few fit five features.
    """
    if data == "grey":
        return luma(planes)[None]
    smooth = blurred(planes, NOISE_SIGMA, workers)
    detail = (smooth - blurred(smooth, _DETAIL_SIGMA, workers)) / len(planes) ** 0.5
    result = np.concatenate([np.gradient(luma(smooth)), detail])
    energy = np.einsum("chw,chw->hw", result, result)[None]
    result /= np.sqrt(blurred(energy, _CONTRAST_SIGMA, workers) + _LEAST_CONTRAST**2)
    return result
