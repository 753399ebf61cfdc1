"""A measured field, and what follows from its gradient."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from flowkit.core.checks import checked
from flowkit.measurement.settings import MeasureSettings, Strain

MEASURED, MASKED, FAILED = range(3)
FLAGS = {"measured": MEASURED, "masked": MASKED, "failed": FAILED}


@dataclass(frozen=True, eq=False, repr=False)
class Measurement:
    """Motion on the first image's grid, in `settings.units`. NaN is where nothing was measured.

    Attributes
    ----------
    x, y : ndarray, shape (W,) and (H,)
        The columns' and the rows' positions.
    flow : ndarray, shape (H, W, 2)
        Displacement, or velocity if `dt` is given.
    gradient : ndarray, shape (H, W, 2, 2)
        `[..., i, j]` is the derivative of component i of `flow` along axis j, x first.
    sigma : ndarray, shape (H, W, 2)
        One standard deviation of each component of `flow`.
    resolution : ndarray, shape (H, W, 2)
        Along x and y, the shortest wavelength that keeps half of its amplitude.
    flag : ndarray, shape (H, W), uint8
        0 where measured, 1 where masked, 2 where the match failed or left the frame.
    """

    x: np.ndarray
    y: np.ndarray
    flow: np.ndarray
    gradient: np.ndarray
    sigma: np.ndarray
    resolution: np.ndarray
    flag: np.ndarray
    settings: MeasureSettings = field(default_factory=MeasureSettings)

    @property
    def vorticity(self) -> np.ndarray:
        """(H, W): ∂v/∂x − ∂u/∂y. Positive turns x toward y: clockwise on screen, unless `y_up`."""
        return self.gradient[..., 1, 0] - self.gradient[..., 0, 1]

    @property
    def divergence(self) -> np.ndarray:
        """(H, W): ∂u/∂x + ∂v/∂y."""
        return self.gradient[..., 0, 0] + self.gradient[..., 1, 1]

    @property
    def strain(self) -> np.ndarray:
        """(H, W, 2, 2): of the kind in `settings`. Its shear is half the engineering one."""
        return self.strain_of(self.settings.strain)

    @property
    def principal_strain(self) -> np.ndarray:
        """(H, W, 2): the larger and the smaller eigenvalue of `strain`."""
        mean, radius = _mohr_circle(self.strain)
        return np.stack([mean + radius, mean - radius], -1)

    def strain_of(self, kind: Strain) -> np.ndarray:
        """The strain from the first image to the second, in the first one's axes.

        Parameters
        ----------
        kind : {"small", "green-lagrange", "hencky"}
            Only small strain changes under a rigid rotation.

        Returns
        -------
        ndarray, shape (H, W, 2, 2)
            A ratio, even if `dt` is given.
        """
        checked("strain", kind, Strain)
        jacobian = self.gradient * np.float32(self.settings.dt or 1)
        strain = (jacobian + jacobian.swapaxes(-1, -2)) / 2
        if kind != "small":
            strain += np.einsum("...ki,...kj->...ij", jacobian, jacobian) / 2
        if kind != "hencky":
            return strain
        mean, radius = (one[..., None, None] for one in _mohr_circle(strain))
        with np.errstate(all="ignore"):
            larger, smaller = np.log1p(2 * (mean + radius)) / 2, np.log1p(2 * (mean - radius)) / 2
        identity = np.eye(2, dtype=np.float32)
        direction = (strain - mean * identity) / np.maximum(radius, 1e-30)
        return (larger + smaller) / 2 * identity + (larger - smaller) / 2 * direction

    def sampled(self, step: int) -> Self:
        """The same at every `step`-th row and column, from the first."""
        names = "flow", "gradient", "sigma", "resolution", "flag"
        maps: dict[str, Any] = {name: getattr(self, name)[::step, ::step] for name in names}
        return replace(self, x=self.x[::step], y=self.y[::step], **maps)


def in_units(planes: np.ndarray, flag: np.ndarray, settings: MeasureSettings) -> Measurement:
    """From (10, H, W) planes in pixels, which it changes: flow, gradient, σ and resolution."""
    size, rate = settings.pixel_size or 1.0, 1 / (settings.dt or 1)
    speed, sign = size * rate, -1 if settings.y_up else 1
    factors = [speed, sign * speed, rate, sign * rate, sign * rate, rate, speed, speed, size, size]
    planes *= np.array(factors, np.float32)[:, None, None]
    np.copyto(planes, np.nan, where=flag != MEASURED)
    flow, gradient, sigma, resolution = np.split(np.moveaxis(planes, 0, 2), [2, 6, 8], 2)
    y, x = (np.arange(length) * size for length in flag.shape)
    gradient = gradient.reshape(*flag.shape, 2, 2)
    return Measurement(x, y[::sign], flow, gradient, sigma, resolution, flag, settings)


def _mohr_circle(tensor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    xx, xy, yy = tensor[..., 0, 0], tensor[..., 0, 1], tensor[..., 1, 1]
    return (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)
