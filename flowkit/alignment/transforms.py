"""One matrix for each frame, and the document that keeps them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

import flowkit
from flowkit.core.errors import InputError, naming
from flowkit.core.limits import check_size
from flowkit.io.documents import read_document, write_document
from flowkit.io.files import decoding

SCHEMA = "flowkit.transforms/1"


@dataclass(frozen=True, eq=False)
class Transforms:
    matrices: np.ndarray
    """(frames, 3, 3), each from (x, y, 1) in the output to its position in that frame."""
    size: tuple[int, int]
    """The output's width and height."""
    frame_size: tuple[int, int]
    unaligned: list[int] = field(default_factory=list)
    """The frames, from 0, that matched nothing. Each follows the frame before it."""
    cuts: list[int] = field(default_factory=list)
    """The frames at which steadying starts anew."""
    zoom: float | None = None
    """The most by which steadying enlarges a shot, to keep the frame's edge out of view."""

    def save(self, path: Path, settings: Mapping[str, Any]) -> None:
        sizes = {"size": self.size, "frame_size": self.frame_size}
        document = {
            "schema": SCHEMA,
            "flowkit": flowkit.__version__,
            "settings": dict(settings),
            **{key: {"width": width, "height": height} for key, (width, height) in sizes.items()},
            "unaligned": self.unaligned,
            "cuts": self.cuts,
            "zoom": self.zoom,
            "matrices": self.matrices.tolist(),
        }
        write_document(path, document)

    @classmethod
    def load(cls, path: Path) -> Self:
        document = read_document(path, SCHEMA)
        with naming(path), decoding("transforms"):
            matrices = np.array(document["matrices"], np.float64)
            if matrices.shape[1:] != (3, 3) or not np.isfinite(matrices).all():
                raise InputError("its matrices are not a list of finite 3×3 matrices")
            size, frame_size = (
                (int(document[key]["width"]), int(document[key]["height"]))
                for key in ("size", "frame_size")
            )
            check_size(*size)
            unaligned, cuts = (
                [range(len(matrices))[at] for at in document.get(key, [])]
                for key in ("unaligned", "cuts")
            )
            zoom = document.get("zoom") and float(document["zoom"])
            return cls(matrices, size, frame_size, unaligned, cuts, zoom)
