"""Reading saved results back, with the frames, masks and confidences that go with them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from flowkit.core.errors import InputError, naming, setting
from flowkit.core.fields import as_disparity, kind_of, known
from flowkit.core.pairs import full_scale
from flowkit.core.parallel import available_cores
from flowkit.io.documents import read_document
from flowkit.io.fields import FIELD_SUFFIXES, read_field
from flowkit.io.files import decoding
from flowkit.io.folders import is_picture
from flowkit.io.frames import Frames
from flowkit.io.images import read_image
from flowkit.records import read_record
from flowkit.results.outputs import AFFINE_SCHEMA

Reader = Callable[[], np.ndarray]
_MIDDEVAL_VISIBLE, _MIDDEVAL_OCCLUDED = 255, 128
"""The grey levels of MiddEval3's masks."""
_MOST_WORKERS = 8
"""More would hold more pairs in memory, only to wait for the interpreter's lock."""


def read_prediction(path: Path, kind: str | None = None) -> np.ndarray:
    """Flow or disparity, which must be of this `kind`. Stereo's flow counts as disparity."""
    field = read_field(path)
    with naming(path):
        if kind == "disparity":
            return as_disparity(field)
        if kind not in (None, kind_of(field)):
            raise InputError(f"it holds {kind_of(field)}, where {kind} is expected")
    return field


def read_guess(path: Path) -> np.ndarray:
    """Flow or disparity in any format, or the matrix in a .json file that affine mode wrote."""
    if path.suffix.lower() != ".json":
        return read_field(path)
    document = read_document(path, AFFINE_SCHEMA)
    with naming(path), decoding("affine matrix"):
        if "matrix" in document:
            return np.array(document["matrix"], np.float64).reshape(3, 3)
        return np.array(document["affine"], np.float64).reshape(2, 3)


def read_confidence(path: Path) -> np.ndarray:
    """(H, W) float32, from floats or from a grey picture in which white is 1."""
    if path.suffix.lower() in FIELD_SUFFIXES and path.suffix.lower() != ".png":
        values = read_field(path)
    else:
        image = read_image(path)
        values = image.astype(np.float32) / full_scale(image)
    if values.ndim != 2:
        raise InputError(f"{path}: a confidence has one value a pixel, and this has several")
    return values


def read_visible(path: Path, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """The pixels that both images show; and their own truth, if the file is KITTI's `noc`."""
    if path.suffix.lower() in FIELD_SUFFIXES and not is_picture(path):
        visible_truth = read_field(path)
        return known(visible_truth), visible_truth
    mask = np.atleast_3d(read_image(path))[..., 0]
    if path.stem.endswith("nocc") or _is_middeval_mask(mask, truth):
        return mask == _MIDDEVAL_VISIBLE, None
    if np.any((mask != 0) & (mask != mask.max())):
        raise InputError(f"{path}: a mask has two values: black is visible and white is occluded")
    return mask == 0, None


def confidence_beside(result: Path) -> Path | None:
    """The confidence that a sequence wrote for this result."""
    paths = (result.parent / "confidence" / (result.stem + suffix) for suffix in FIELD_SUFFIXES)
    return next(filter(Path.is_file, paths), None)


def frames_behind(results: Path, source: Path, pattern: str | None = None) -> Frames:
    """The frames of `source`, chosen and shrunk as the run that wrote `results` had them."""
    if not (record := read_record(results)):
        return Frames(source, pattern)
    if pattern not in (None, record.settings.get("pattern")):
        raise InputError(f"{results}: its record names its frames; leave out {setting('pattern')}")
    return record.frames(source)


def with_frames(
    names: Collection[str], frames: Frames | None
) -> Iterator[tuple[str, Sequence[Reader]]]:
    """Each name with what reads its two frames, if there are any, in the frames' order."""
    if frames is None:
        return ((name, ()) for name in names)
    return ((one.name, (one.read, other.read)) for one, other in frames.named_pairs(names))


def workers_for(threads: int | None) -> int:
    """The workers of `parallel.ahead` for reading and using results; none for one thread."""
    count = threads or min(available_cores(), _MOST_WORKERS)
    return count if count > 1 else 0


def _is_middeval_mask(mask: np.ndarray, truth: np.ndarray) -> bool:
    """There, white is visible and grey is occluded. Black has no truth."""
    if mask.shape != truth.shape[:2]:
        return False
    levels = mask[known(truth)]
    visible, occluded = (
        np.count_nonzero(levels == one) for one in (_MIDDEVAL_VISIBLE, _MIDDEVAL_OCCLUDED)
    )
    return bool(visible and occluded and visible + occluded == levels.size)
