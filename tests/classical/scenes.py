"""Pairs whose motion is known exactly, made without the project's own generator or warps."""

from functools import cache

import numpy as np
from scipy import ndimage
from skimage import data


@cache
def photo(name="astronaut"):
    return getattr(data, name)()


def noise(shape, seed=0, sigma=1.2):
    """Smooth random float32 texture that spans [0, 1]."""
    values = np.random.default_rng(seed).random(shape)
    values = ndimage.gaussian_filter(values, sigma, axes=(-2, -1))
    return ((values - values.min()) / (np.ptp(values) or 1)).astype(np.float32)


def moved(image, matrix, shape=None):
    """What a camera sees after each (x, y) of `image` has gone to `matrix @ (x, y, 1)`."""
    back = np.linalg.inv(np.vstack([matrix, (0, 0, 1)]))
    y, x = np.indices(shape or image.shape[:2])
    points = [back[k, 0] * x + back[k, 1] * y + back[k, 2] for k in (1, 0)]
    planes = np.moveaxis(np.atleast_3d(image), 2, 0).astype(float)
    result = np.dstack([ndimage.map_coordinates(plane, points) for plane in planes])
    return np.rint(result.clip(0, 255)).astype(np.uint8).reshape(x.shape + image.shape[2:])


def shifted_pair(u, v, shape=(160, 224), corner=(150, 140), image=None):
    """Two views of a photo, the second with everything moved by (u, v)."""
    image, (left, top) = photo() if image is None else image, corner
    return tuple(
        moved(image, [[1, 0, du - left], [0, 1, dv - top]], shape) for du, dv in ((0, 0), (u, v))
    )


def square_over_ground(square_u, ground_u, shape=(150, 240)):
    """A textured square and its ground, each moving along the rows.

    Returns both images, the true u, and the mask of ground that the square comes to cover.
    """
    height, width = shape
    ground, square = noise((height, width + 200), 1) * 0.6, noise((70, 70), 2) * 0.6 + 0.4
    images = []
    for moved_square, moved_ground in ((0, 0), (square_u, ground_u)):
        image = ground[:, 100 - moved_ground :][:, :width].copy()
        image[40:110, 100 + moved_square :][:, :70] = square
        images.append(image)
    u, covered = np.full(shape, ground_u, np.float32), np.zeros(shape, bool)
    covered[40:110, 100 + square_u - ground_u :][:, :70] = True
    u[40:110, 100:170], covered[40:110, 100:170] = square_u, False
    return *images, u, covered


def errors(flow, truth):
    return np.linalg.norm(flow - np.asarray(truth), axis=-1)
