"""Pairs with a known affine map or homography."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from skimage import color, data, transform

import flowkit

_PHOTOS = ("astronaut", "camera", "chelsea", "coffee", "rocket", "immunohistochemistry")
WIDTH, HEIGHT = 512, 384


class WarpedPair(NamedTuple):
    name: str
    first: np.ndarray
    second: np.ndarray
    truth: np.ndarray
    """3×3."""


def synthetic_warps(count: int = 24, seed: int = 0) -> Iterator[WarpedPair]:
    """±30°, zoom 0.75–1.3, shear, shifts to 60 px; every other one with gamma and noise."""
    rng = np.random.default_rng(seed)
    centre = np.array([WIDTH - 1, HEIGHT - 1]) / 2
    for index in range(count):
        name = _PHOTOS[index // 2 % len(_PHOTOS)]
        photo = getattr(data, name)()
        photo = color.gray2rgb(photo) if photo.ndim == 2 else photo
        photo = transform.rescale(photo, max(1, 460 / photo.shape[0]), order=3, channel_axis=2)
        top, left = (photo.shape[0] - HEIGHT) // 2, (photo.shape[1] - WIDTH) // 2
        truth = transform.AffineTransform(
            scale=rng.uniform(0.75, 1.3),
            rotation=np.radians(rng.uniform(-30, 30)),
            shear=rng.uniform(-0.1, 0.1),
        ).params
        truth[:2, 2] = centre - truth[:2, :2] @ centre + rng.uniform(-60, 60, 2)
        to_photo = np.array([[1, 0, left], [0, 1, top], [0, 0, 1]]) @ np.linalg.inv(truth)
        first = photo[top : top + HEIGHT, left : left + WIDTH]
        second = transform.warp(photo, to_photo, output_shape=(HEIGHT, WIDTH), order=3)
        if index % 2:
            second = second ** rng.uniform(0.6, 1.6) + rng.normal(0, 0.02, second.shape)
        yield WarpedPair(f"{name} {index}", _as_bytes(first), _as_bytes(second), truth)


def oxford_pairs(root: Path) -> Iterator[WarpedPair]:
    for homography in sorted(root.glob("oxford-affine/*/H1to4p")):
        scene = homography.parent
        first, second = (flowkit.read_image(next(scene.glob(f"img{n}.p?m"))) for n in (1, 4))
        yield WarpedPair(scene.name, first, second, np.loadtxt(homography))


def corner_error(matrix: np.ndarray, pair: WarpedPair) -> float:
    """The mean distance between where the first image's corners go and where they should."""
    bottom, right = np.array(pair.first.shape[:2]) - 1
    corners = np.array([[0, right, 0, right], [0, 0, bottom, bottom], [1, 1, 1, 1]])
    return float(np.hypot(*((matrix - pair.truth[:2]) @ corners)).mean())


def homography_distance(matrix: np.ndarray | None, pair: WarpedPair) -> float:
    """The mean distance from the homography over the overlap; for None, the least possible."""
    y, x = np.mgrid[: pair.first.shape[0] : 10, : pair.first.shape[1] : 10].reshape(2, -1)
    points = np.stack([x, y, np.ones_like(x)])
    projected = pair.truth @ points
    targets = projected[:2] / projected[2]
    shown = ((targets >= 0) & (pair.second.shape[1::-1] > targets.T).T).all(axis=0)
    points, targets = points[:, shown], targets[:, shown]

    def distance(entries: np.ndarray) -> float:
        return float(np.hypot(*(entries.reshape(2, 3) @ points - targets)).mean())

    if matrix is not None:
        return distance(matrix)
    return minimize(distance, np.linalg.lstsq(points.T, targets.T)[0].T.ravel()).fun


def _as_bytes(image: np.ndarray) -> np.ndarray:
    return np.rint(image.clip(0, 1) * 255).astype(np.uint8)
