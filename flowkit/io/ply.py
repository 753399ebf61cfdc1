"""Point clouds as binary PLY."""

import numpy as np

from flowkit.core.errors import InputError
from flowkit.core.pairs import full_scale, size_of
from flowkit.core.types import PathLike
from flowkit.io.files import write_atomically

_POSITION = [(axis, "<f4") for axis in "xyz"]
_COLOUR = [(channel, "u1") for channel in ("red", "green", "blue")]
_TYPE_NAMES = {"<f4": "float", "u1": "uchar"}


def write_ply(path: PathLike, points: np.ndarray, image: np.ndarray | None = None) -> None:
    """Write a point cloud as binary PLY.

    Parameters
    ----------
    path : path
    points : ndarray, shape (H, W, 3)
        In metres. Those that are NaN are left out.
    image : ndarray, shape (H, W) or (H, W, 3), optional
        Their colours.

    Raises
    ------
    InputError
        If the image has another size.

    Examples
    --------
    >>> write_ply("plane.ply", np.ones((4, 6, 3)))
    """
    write_atomically(path, *ply_parts(points, image), sealed=False)


def ply_parts(points: np.ndarray, image: np.ndarray | None) -> list[bytes | memoryview]:
    known = np.isfinite(points[..., 2])
    properties, planes = _POSITION, list(np.moveaxis(points, 2, 0))
    if image is not None:
        if image.shape[:2] != known.shape:
            raise InputError(f"it is {size_of(known)}, and its image is {size_of(image)}")
        properties, planes = _POSITION + _COLOUR, planes + _channels(image)
    vertices = np.empty(np.count_nonzero(known), properties)
    for (name, _), plane in zip(properties, planes, strict=True):
        vertices[name] = plane[known]
    lines = [
        "ply",
        "format binary_little_endian 1.0",
        "comment Metres in the left camera's frame: x right, y down, z forward",
        f"element vertex {len(vertices)}",
        *(f"property {_TYPE_NAMES[kind]} {name}" for name, kind in properties),
        "end_header\n",
    ]
    return ["\n".join(lines).encode(), vertices.view(np.uint8).data]


def _channels(image: np.ndarray) -> list[np.ndarray]:
    """Red, green and blue in 8 bits."""
    image = np.atleast_3d(image)
    if image.dtype != np.uint8:
        values, white = np.nan_to_num(image, posinf=0, neginf=0), full_scale(image)
        if image.dtype.kind in "ui":  # Cameras keep 10 to 14 bits in 16.
            white = 2 ** max(int(values.max()).bit_length(), 8) - 1
        image = np.rint(values * (255 / max(white, values.max()))).clip(0).astype(np.uint8)
    return [image[..., k if image.shape[2] >= 3 else 0] for k in range(3)]
