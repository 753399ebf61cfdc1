"""A matrix for each frame, perhaps with a smooth field, and the files that keep them."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

import flowkit
from flowkit.core.errors import InputError, naming
from flowkit.core.limits import check_size
from flowkit.imageops.geometry import projected
from flowkit.imageops.warping import Warp, warped
from flowkit.imageops.workers import SERIAL
from flowkit.io.documents import read_document, write_document
from flowkit.io.files import atomic_path, decoding

SCHEMA = "flowkit.transforms/2"
_WITHOUT_FIELDS = "flowkit.transforms/1"
"""Matrices alone keep the version that every release reads."""
_NODE_SPACING = 3
"""Pixels between a field's nodes, at most: closer than those of the spline that it samples."""
_UNMOVED = 1e-3
"""Pixels. A frame that moves by less is copied, and not encoded again."""


@dataclass(frozen=True, eq=False)
class Transforms:
    """The output's pixel p comes from `matrix @ (p + field(p))` in its frame."""

    matrices: np.ndarray
    """(frames, 3, 3), each from (x, y, 1) in the output to its position in that frame."""
    size: tuple[int, int]
    """The output's width and height."""
    frame_size: tuple[int, int]
    unaligned: list[int] = field(default_factory=list)
    """The frames, from 0, that matched nothing. Each follows the frame before it."""
    cuts: list[int] = field(default_factory=list)
    """The frames at which stabilisation starts anew."""
    zoom: float | None = None
    """The most by which stabilisation enlarges a shot, to keep the frame's edge out of view."""
    fields: np.ndarray | None = None
    """(frames, rows, columns, 2) float32, in pixels, at nodes that are evenly spread from the
    output's first pixel to its last. Between them a field is cubic."""

    def warp(self, index: int) -> Warp | None:
        """How a frame moves; None if it stays as it is."""
        matrix, flow = self.matrices[index], None
        corners = np.array([[0, 1, 0, 1], [0, 0, 1, 1]]) * np.array(self.size)[:, None]
        moved = np.abs(projected(matrix, corners) - corners).max() > _UNMOVED
        if self.fields is not None and np.abs(nodes := self.fields[index]).max() > _UNMOVED:
            down, across = map(node_weights, nodes.shape[:2], self.size[::-1])
            rows = down @ np.hstack([(across @ part).T for part in nodes.T])
            flow = rows.reshape(len(rows), 2, -1).swapaxes(1, 2)  # As the resampler reads it.
        elif not moved and self.size == self.frame_size:
            return None
        return Warp(matrix, self.size, flow, repeat_edge=self.zoom is not None)

    def save(self, path: Path, settings: Mapping[str, Any]) -> None:
        """Write the document, and beside it any fields, at `fields_path`."""
        sizes = {"size": self.size, "frame_size": self.frame_size}
        document: dict[str, Any] = {
            "schema": _WITHOUT_FIELDS if self.fields is None else SCHEMA,
            "flowkit": flowkit.__version__,
            "settings": dict(settings),
            **{key: {"width": width, "height": height} for key, (width, height) in sizes.items()},
            "unaligned": self.unaligned,
            "cuts": self.cuts,
            "zoom": self.zoom,
            "matrices": self.matrices.tolist(),
        }
        if self.fields is not None:
            document["fields"] = {
                "file": fields_path(path).name,
                "crc32": zlib.crc32(self.fields.data),
            }
            with atomic_path(fields_path(path)) as temporary, temporary.open("wb") as stream:
                np.save(stream, self.fields)
        write_document(path, document)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read what `save` wrote, in this release or an earlier one."""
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
            fields = (
                _fields(path, document["fields"], len(matrices)) if "fields" in document else None
            )
            return cls(matrices, size, frame_size, unaligned, cuts, zoom, fields)


def fields_path(document: Path) -> Path:
    """Where a document's fields are saved."""
    return document.with_suffix(".fields.npy")


@lru_cache(8)
def node_weights(nodes: int, samples: int, span: float = 1) -> csr_array:
    """(samples, nodes): a field along one axis, at even steps over its central share `span`."""
    # Mirrored through the border's values, a field keeps its slope up to the edge.
    padded = np.pad(np.eye(nodes, dtype="f4"), ((1, 1), (0, 0)), "reflect", reflect_type="odd")
    step, first = (nodes - 1) * span / max(samples - 1, 1), 1 + (nodes - 1) * (1 - span) / 2
    to_nodes = np.array([[1, 0, 0], [0, step, first]])
    return csr_array(warped(padded, to_nodes, SERIAL, (samples, nodes), None))


def nodes_of(flow: np.ndarray | None, size: tuple[int, int]) -> np.ndarray:
    """(H, W, 2) flow as one frame of `Transforms.fields`. None is no motion."""
    spans = np.subtract(size, 1)
    across, down = cells = -(-spans // _NODE_SPACING)
    if flow is None:
        return np.zeros((down + 1, across + 1, 2), np.float32)
    to_pixels = np.diag([*spans / cells, 1])
    return np.ascontiguousarray(warped(flow, to_pixels, SERIAL, (down + 1, across + 1), None), "f4")


def _fields(document: Path, entry: Mapping[str, Any], count: int) -> np.ndarray:
    path = document.with_name(Path(entry["file"]).name)
    if not path.is_file():
        raise InputError(f"its fields, {path.name}, must lie beside it")
    fields = np.load(path, mmap_mode="r")
    fits = fields.ndim == 4 and fields.shape[::3] == (count, 2) and fields.dtype == np.float32
    if not fits or zlib.crc32(fields.data) != entry["crc32"]:
        raise InputError(f"{path.name} does not hold the fields that were saved with it")
    return fields
