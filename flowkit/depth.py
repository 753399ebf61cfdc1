"""From disparity to metres: depth and points, in the left camera's frame."""

from dataclasses import dataclass, replace

import numpy as np

from flowkit.core.checks import Checked
from flowkit.core.errors import InputError

_SIZE_TOLERANCE = 2
"""In pixels: sizes are rounded when images are shrunk, and KITTI's vary by one."""
_OFF_CENTRE = 0.2
"""A principal point further than this share of the image from its middle is another size's."""


@dataclass(frozen=True)
class Calibration(Checked):
    """A rectified pair of cameras.

    Parameters
    ----------
    focal : float
        In pixels.
    baseline : float
        In metres.
    centre : (float, float), optional
        The left camera's principal point, in pixels; by default, the middle of the image.
    doffs : float, default 0
        How many pixels the right camera's principal point lies to the right of that.
    focal_y : float, optional
        Where pixels are not square.
    size : (int, int), optional
        The width and height that were calibrated. With it, resized disparity is allowed for.

    Raises
    ------
    InputError
        If a length is not above zero.

    Examples
    --------
    >>> Calibration(focal=500, baseline=0.1).depth(np.array([[25.0, 0.0]]))
    array([[ 2., nan]], dtype=float32)
    """

    focal: float
    baseline: float
    centre: tuple[float, float] | None = None
    doffs: float = 0.0
    focal_y: float | None = None
    size: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("focal", "focal_y", "baseline"):
            if (value := getattr(self, name)) is not None and value <= 0:
                raise InputError(f"{name} must be above zero, not {value:g}")
        if self.size and min(self.size) < 1:
            raise InputError(f"{self.size[0]}×{self.size[1]} is not the size of an image")

    def for_shape(self, shape: tuple[int, ...]) -> "Calibration":
        """For a disparity of this (H, W), which may come from resized images, but not cropped."""
        size = np.array(shape[::-1])
        if self.size is None or np.abs(size - self.size).max() <= _SIZE_TOLERANCE:
            return self
        across, down = (size / self.size).tolist()
        if abs(across * self.size[1] - size[1]) > _SIZE_TOLERANCE * max(across, 1):
            raise InputError(
                f"it is {size[0]}×{size[1]}, and the calibration is for "
                f"{self.size[0]}×{self.size[1]}, which has another shape"
            )
        x, y = self.centre or (np.array(self.size) - 1) / 2
        return replace(
            self,
            focal=self.focal * across,
            centre=((x + 0.5) * across - 0.5, (y + 0.5) * down - 0.5),
            doffs=self.doffs * across,
            focal_y=(self.focal_y or self.focal) * down,
            size=tuple(size.tolist()),
        )

    def could_be_for(self, shape: tuple[int, ...]) -> bool:
        """Without a size, only the principal point can show that the images were resized."""
        if self.size or not self.centre:
            return True
        return bool(np.abs(np.divide(self.centre, shape[::-1]) - 0.5).max() <= _OFF_CENTRE)

    def depth(self, disparity: np.ndarray) -> np.ndarray:
        """Turn disparity into the distance along the left camera's axis.

        Parameters
        ----------
        disparity : ndarray, shape (H, W)
            In pixels.

        Returns
        -------
        ndarray, shape (H, W), float32
            In metres; NaN where it is unknown or infinite.
        """
        if np.ndim(disparity) != 2:
            raise InputError(f"disparity has the shape (H, W), not {np.shape(disparity)}")
        fitted = self.for_shape(np.shape(disparity))
        with np.errstate(all="ignore"):
            depth = fitted.focal * fitted.baseline / (np.float32(disparity) + fitted.doffs)
        return np.where((depth > 0) & (depth < np.inf), depth, np.float32(np.nan))

    def points(self, depth: np.ndarray) -> np.ndarray:
        """Turn depth into points in the left camera's frame.

        Parameters
        ----------
        depth : ndarray, shape (H, W)
            In metres.

        Returns
        -------
        ndarray, shape (H, W, 3), float32
            In metres: x to the right, y down and z forward.
        """
        fitted, (height, width) = self.for_shape(depth.shape), depth.shape
        x, y = fitted.centre or ((width - 1) / 2, (height - 1) / 2)
        across = (np.arange(width, dtype=np.float32) - x) / fitted.focal
        down = (np.arange(height, dtype=np.float32) - y) / (fitted.focal_y or fitted.focal)
        return np.dstack([depth * across, depth * down[:, None], depth])
