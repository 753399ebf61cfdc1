"""`align`: footage in, the same kind of footage out."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from flowkit.alignment.aligner import Aligner, Locator
from flowkit.alignment.settings import TARGETS, AlignSettings
from flowkit.alignment.transforms import Transforms
from flowkit.core.errors import InputError, naming, setting
from flowkit.core.pairs import checked_mask, checked_pair
from flowkit.core.parallel import ahead, checked_threads
from flowkit.core.text import counted
from flowkit.core.types import PathLike, Progress, silent
from flowkit.imageops.jit import Workers
from flowkit.imageops.warping import Warp
from flowkit.io.containers.base import Footage, OutputFrame, SourceFrame, Target
from flowkit.io.containers.opening import open_footage
from flowkit.io.files import check_outputs, check_suffix
from flowkit.io.images import read_image
from flowkit.io.marks import ALIGNED
from flowkit.io.outputs import check_replaceable


@dataclass(frozen=True, eq=False)
class Aligned:
    frames: int
    unaligned: list[str]
    """The names of the frames that matched nothing."""
    cuts: list[str]
    """The names of the frames at which steadying starts anew."""
    transforms: Transforms | None
    """None where the motion is flow."""
    settings: dict[str, Any]
    notes: list[str]


def align(
    source: PathLike,
    output: PathLike | None = None,
    *,
    to: PathLike | None = None,
    motion: str | None = None,
    smoothing: float | None = None,
    channel: int | None = None,
    ignore: PathLike | np.ndarray | None = None,
    pattern: str | None = None,
    transforms: PathLike | None = None,
    apply: PathLike | None = None,
    overwrite: bool = False,
    threads: int | None = None,
    progress: Progress = silent,
) -> Aligned:
    """Align a TIFF stack, a folder or a video, and write the same kind to `output`, if given.

    `to` is "first" (the default), "mean", "smooth" or an image's path; `motion` is "rigid" by
    default. `transforms` names a file for the matrices, and `apply` one that holds them already.
    """
    given = {"to": to and str(to), "motion": motion, "smoothing": smoothing, "channel": channel}
    given = {name: value for name, value in given.items() if value is not None}
    settings = AlignSettings(**given)  # type: ignore[arg-type]
    if apply and (unused := [*given, *["ignore"][: ignore is not None]]):
        raise InputError(f"{setting(unused[0])} has no effect on matrices that are only applied")
    if settings.motion == "flow" and (transforms or not output):
        raise InputError(
            f"{setting('motion')} flow has no matrices for {setting('transforms')}; it needs "
            f"only an {setting('output')}"
        )
    threads = checked_threads(threads)
    footage = open_footage(source, pattern=pattern, channel=channel, threads=threads)
    found = _saved(Path(apply), footage) if apply else None
    file = None if settings.to in TARGETS else _reference_file(Path(settings.to))
    size = found.size if found else footage.size if file is None else file.shape[1::-1]
    mask = None if ignore is None else _mask(ignore, footage.size, size)

    target = Target(Path(output or ""), size, overwrite=overwrite)
    outputs = footage.outputs(target) if output else []
    if transforms:
        check_suffix(Path(transforms), (".json",), setting("transforms"))
        outputs.append(Path(transforms))
    others = (apply, None if file is None else to, ignore)
    check_outputs(
        outputs, [*footage.files, *(Path(p) for p in others if isinstance(p, str | Path))]
    )
    check_replaceable(outputs, overwrite=overwrite, mark=ALIGNED)

    with Workers(threads) as workers:
        aligner = Aligner(footage, settings, workers, progress, mask)
        if not found and settings.to == "smooth":
            found = aligner.stabilised()
        elif not found:
            index, reference = aligner.reference() if file is None else (None, file)
            if settings.motion != "flow":
                found = aligner.registered(reference, index)
    written = 0

    def moved(locate: Locator) -> Iterator[Any]:
        nonlocal written
        still = Warp(np.eye(3), size)
        spread = threads if threads > 1 else 0
        for frame in ahead(lambda one: _moved(one, locate(one) or still), footage, spread):
            progress("Writing" if found else "Aligning", written, footage.count)
            written += 1
            yield frame
        if found:
            _check_count(written, found, source)
        else:
            aligner.check_some_aligned(written, index)

    if output:
        locate = _by_matrices(found, source) if found else aligner.locator(reference, index)
        footage.write(target, moved(locate))
    described = {"apply": str(apply)} if apply else settings.describe()
    if transforms and found:
        found.save(Path(transforms), described)
    return Aligned(
        len(found.matrices) if found else written,
        list(map(footage.name_of, found.unaligned if found else sorted(aligner.failures))),
        list(map(footage.name_of, found.cuts if found else ())),
        found,
        described,
        [*footage.notes, *aligner.notes],
    )


def _moved(frame: SourceFrame, warp: Warp) -> OutputFrame:
    return OutputFrame(frame, [warp(plane, "cubic") for plane in frame.planes()])


def _reference_file(path: Path) -> np.ndarray:
    if path.suffix.lower() == ".json":
        raise InputError(f"{path}: saved matrices are given with {setting('apply')}")
    if not path.exists():
        raise InputError(f"{path}: {setting('to')} must be {', '.join(TARGETS)} or an image file")
    image = read_image(path)
    with naming(path):
        checked_pair(image, image)
    return image


def _mask(ignore: PathLike | np.ndarray, *sizes: tuple[int, ...]) -> np.ndarray:
    shapes = [np.empty((height, width, 0)) for width, height in sizes]
    if isinstance(ignore, np.ndarray):
        return checked_mask(ignore, *shapes)
    mask = read_image(ignore)
    with naming(ignore):
        return checked_mask(mask, *shapes)


def _saved(path: Path, footage: Footage) -> Transforms:
    found = Transforms.load(path)
    if found.frame_size != footage.size:
        sizes = ("×".join(map(str, size)) for size in (found.frame_size, footage.size))
        raise InputError("{}: its matrices are for frames of {}, not of {}".format(path, *sizes))
    if footage.rate is None and footage.count:
        _check_count(footage.count or 0, found, path)
    return found


def _by_matrices(found: Transforms, source: PathLike) -> Locator:
    def locate(frame: SourceFrame) -> Warp:
        if frame.index >= len(found.matrices):
            raise InputError(f"{source}: it has more frames than the {frame.index:,} matrices")
        return Warp(found.matrices[frame.index], found.size, None, found.zoom is not None)

    return locate


def _check_count(frames: int, found: Transforms, source: PathLike) -> None:
    if frames != len(found.matrices):
        raise InputError(
            f"{source}: {len(found.matrices):,} matrices cannot serve {counted(frames, 'frame')}"
        )
