"""Every pixel of a reference frame, followed: as flow, and as a compositor's ST maps."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from flowkit.core.fields import lands_inside, magnitude
from flowkit.imageops.planes import closest_marked, doubled
from flowkit.imageops.workers import SERIAL
from flowkit.io.fields import FIELD_FORMATS, field_parts
from flowkit.io.files import atomic_folder
from flowkit.io.folders import list_files
from flowkit.io.formats.exr import encode_channels
from flowkit.io.frames import Frame
from flowkit.io.images import encode_picture
from flowkit.io.marks import DRAWN
from flowkit.tracking.tracker import Sightings, sampled

_ENDINGS = ("_hidden.png", "_pin.exr", "_stabilise.exr", *(f"_tracked{s}" for s in FIELD_FORMATS))
_Pass = tuple[Frame, Sightings, bool]


def lattice(shape: tuple[int, ...]) -> np.ndarray:
    """(h, w, 2): the points that are followed, one in the middle of each 2×2 pixels."""
    return _pixels(shape)[::2, ::2] + 0.5


def earlier_results(folder: Path) -> list[Path]:
    """The files that a new run into this folder replaces."""
    return [p for p in list_files(folder) if p.name.endswith(_ENDINGS)] if folder.is_dir() else []


def writing_fields(
    folder: Path, passes: Iterable[_Pass], suffix: str, st_maps: bool
) -> Iterator[_Pass]:
    """Write each frame's files, and pass on every eighth point of each eighth row."""
    with atomic_folder(folder, earlier_results(folder)) as hidden:
        for frame, found, forward in passes:
            if len(found.ids):
                shape = frame.read().shape[:2]
                start = lattice(shape)
                planes = np.zeros((3, *start.shape[:2]), np.float32)
                moves = found.positions - start.reshape(-1, 2)[found.ids]
                planes.reshape(3, -1)[:, found.ids] = *moves.T, found.confidence > 0
                planes = doubled(planes, shape, SERIAL)
                flow, visible = np.dstack([planes[0], planes[1]]), planes[2] > 0.5
                files = {f"tracked{suffix}": field_parts(f"flow{suffix}", flow)}
                files["hidden.png"] = [encode_picture(".png", ~visible * np.uint8(255))]
                if st_maps:
                    files["stabilise.exr"] = [_st_map(_pixels(shape) + flow, visible)]
                    files["pin.exr"] = [_st_map(*_inverse(flow, visible))]
                for ending, parts in files.items():
                    (hidden / f"{frame.name}_{ending}").write_bytes(b"".join(parts))
                shown = ~(np.array(np.divmod(found.ids, start.shape[1])) % 8).any(axis=0)
                found = Sightings(*(values[shown] for values in found))
            yield frame, found, forward


def _pixels(shape: tuple[int, ...]) -> np.ndarray:
    return np.dstack(np.meshgrid(np.arange(shape[1]), np.arange(shape[0]))).astype(np.float32)


def _inverse(flow: np.ndarray, visible: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each pixel of the other frame: its place in the reference, and whether it has one."""
    pixels = _pixels(visible.shape)
    ends = pixels + flow
    arriving = visible & lands_inside(ends[..., 0], ends[..., 1], visible.shape, -0.01)
    if not arriving.any():
        return pixels - flow, arriving
    places, marked = pixels * 0, np.zeros_like(visible)
    x, y = np.rint(ends[arriving]).astype(int).T
    places[y, x], marked[y, x] = pixels[arriving], True
    places, pixels = places.reshape(-1, 2)[closest_marked(marked).ravel()], pixels.reshape(-1, 2)
    miss = pixels - places - sampled(flow, places)
    for _ in range(4):  # A fixed-point iteration, where that converges.
        trial = places + miss
        left = pixels - trial - sampled(flow, trial)
        better = (magnitude(left) < magnitude(miss))[:, None]
        places, miss = np.where(better, trial, places), np.where(better, left, miss)
    shown = (sampled(visible[..., None], places)[:, 0] > 0.5) & (magnitude(miss) < 1)
    shown &= lands_inside(places[:, 0], places[:, 1], visible.shape)
    return places.reshape(flow.shape), shown.reshape(visible.shape)


def _st_map(places: np.ndarray, valid: np.ndarray) -> bytes:
    """As Nuke's STMap reads it: (0, 0) is the lower left corner, and (1, 1) the upper right."""
    height, width = valid.shape
    s, t = (places[..., 0] + 0.5) / width, 1 - (places[..., 1] + 0.5) / height
    return encode_channels({"R": s, "G": t, "B": s * 0, "A": valid.astype(np.float32)}, DRAWN)
