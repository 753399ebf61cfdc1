"""`align`: footage in, the same kind of footage out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from flowkit.alignment.aligner import Aligner
from flowkit.alignment.registration import overlap
from flowkit.alignment.settings import TARGETS, AlignSettings
from flowkit.alignment.transforms import Transforms, fields_path
from flowkit.core.checks import check_choice
from flowkit.core.errors import InputError, naming, setting
from flowkit.core.pairs import checked_mask, checked_pair
from flowkit.core.parallel import ahead, checked_threads
from flowkit.core.samples import INTERPOLATIONS
from flowkit.core.text import counted
from flowkit.core.types import PathLike, Progress, silent
from flowkit.imageops.workers import Workers
from flowkit.io.containers.array import ArrayFootage
from flowkit.io.containers.base import Footage, OutputFrame, SourceFrame, Target
from flowkit.io.containers.opening import Source, open_footage
from flowkit.io.containers.stills import image_of, period_of
from flowkit.io.files import check_outputs, check_suffix
from flowkit.io.images import read_image
from flowkit.io.marks import ALIGNED
from flowkit.io.outputs import check_replaceable

_LEAST_SHOWN = 1 / 3
"""The share of the output that each frame must fill, or the result would be mostly black."""


@dataclass(frozen=True, eq=False)
class Aligned:
    """What `align` found.

    Attributes
    ----------
    frames : ndarray or None
        The aligned frames, in the shape and type of the input, if that was an array.
    count : int
    unaligned, cuts : list of str
        The names of the frames that matched nothing, and of those where stabilisation starts anew.
    transforms : Transforms
        Its `matrices` are (T, 3, 3), from (x, y, 1) in the output to that frame.
    settings : dict
        As JSON values, with the motion that was chosen.
    notes : list of str
        Lines for the user.
    """

    frames: np.ndarray | None
    count: int
    unaligned: list[str]
    cuts: list[str]
    transforms: Transforms
    settings: dict[str, Any]
    notes: list[str]


def align(
    source: Source,
    output: PathLike | None = None,
    *,
    to: PathLike | np.ndarray | None = None,
    motion: str | None = None,
    smoothing: float | None = None,
    max_zoom: float | None = None,
    channel: int | None = None,
    ignore: PathLike | np.ndarray | None = None,
    pattern: str | None = None,
    axes: str | None = None,
    interpolation: str | None = None,
    transforms: PathLike | None = None,
    apply: PathLike | Transforms | None = None,
    overwrite: bool = False,
    threads: int | None = None,
    progress: Progress = silent,
) -> Aligned:
    """Align frames to one another, or stabilise them. Only their geometry changes.

    Parameters
    ----------
    source : ndarray, path or list of paths
        A (T, H, W[, C]) array, a list of images' paths, or the path of a stack, folder or video.
    output : path, optional
        Where files are written again, as the same kind. By default they are only measured.
    to : str, path or ndarray, optional
        "first" (the default), "mean", "smooth", or an image or its path.
    motion : str, optional
        "translation", "rigid", "similarity", "affine", "homography" or "flow". By default, the
        simplest matrix that fits, which the result's `settings` name. Under "smooth" the default is
        "flow", which also removes wobble and rolling shutter.
    smoothing : float, optional
        Under "smooth", motion that repeats within this many seconds is shake. Default: 2.5.
    max_zoom : float, optional
        Under "smooth", the most by which a shot is enlarged to hide its edges. Default: 1.2.
    channel : int, optional
        The one channel of a stack or an array that is compared, from 1. By default, all.
    ignore : ndarray or path, optional
        An (H, W) mask or its path. True or white pixels are masked in every frame.
    pattern : str, optional
        A glob that picks among a folder's names.
    axes : str, optional
        Names a stack's axes, such as "TCYX", where its file does not.
    interpolation : str, optional
        "nearest", "linear", "cubic" or "lanczos". By default labels and masks get "nearest",
        video "cubic", and all else "lanczos".
    transforms : path, optional
        A .json file in which to save the matrices, with any fields beside it.
    apply : path or Transforms, optional
        Such a file, or an earlier result's `transforms`, to use instead of finding them.
    overwrite : bool, default False
        Replace files that `align` did not write.
    threads : int, optional
        By default, one for each core.
    progress : callable, optional
        Is called with a stage's name, the frames done, and the frames in all.

    Returns
    -------
    Aligned
        With `.frames` for an array, and `.transforms.matrices`, which is (T, 3, 3).

    Raises
    ------
    InputError
        If an input or an output cannot be used, or no frame aligns.

    Examples
    --------
    >>> from skimage.data import camera
    >>> frames = np.array([camera()[100:196, 200 + x : 296 + x] for x in (0, 3)])
    >>> aligned = align(frames, motion="translation")
    >>> aligned.frames.shape, round(aligned.transforms.matrices[1, 0, 2])
    ((2, 96, 96), -3)
    """
    name = "array" if isinstance(to, np.ndarray) else to and str(to)
    given: dict[str, Any] = {"to": name, "motion": motion, "channel": channel}
    given |= {"smoothing": smoothing, "max_zoom": max_zoom}
    given = {name: value for name, value in given.items() if value is not None}
    settings = AlignSettings(**given)
    if apply and (unused := [*given, *["ignore"][: ignore is not None]]):
        raise InputError(f"{setting(unused[0])} has no effect on matrices that are only applied")
    check_choice(setting("interpolation"), interpolation or "cubic", INTERPOLATIONS)
    threads = checked_threads(threads)
    footage = open_footage(source, pattern=pattern, channel=channel, axes=axes, threads=threads)
    is_video = bool(output or apply) and next(iter(footage)).time is not None
    if (in_memory := isinstance(footage, ArrayFootage)) and output:
        raise InputError("an array is aligned into the result's frames, and takes no output")
    found = _saved(apply, footage, is_video) if apply else None
    file = to if isinstance(to, np.ndarray) else None
    if file is None and settings.to not in TARGETS:
        file = _reference_file(Path(settings.to))
    size = found.size if found else footage.size if file is None else file.shape[1::-1]
    mask = None if ignore is None else _mask(ignore, footage.size, size)

    target = Target(Path(output or ""), size, overwrite=overwrite)
    outputs = footage.outputs(target) if output else []
    if transforms:
        check_suffix(Path(transforms), (".json",), setting("transforms"))
        has_fields = settings.motion == "flow" or (found and found.fields is not None)
        outputs += [Path(transforms), *[fields_path(Path(transforms))] * bool(has_fields)]
    others = (apply, None if file is None else to, ignore, footage.source)
    check_outputs(
        outputs, [*footage.files, *(Path(p) for p in others if isinstance(p, str | Path))]
    )
    check_replaceable(outputs, overwrite=overwrite, mark=ALIGNED)

    notes: list[str] = []
    if settings.to == "smooth":
        from flowkit.alignment.stabilisation import stabilised

        found = stabilised(footage, settings, mask, threads, progress)
    elif not found:
        with Workers(threads) as workers:
            aligner = Aligner(footage, settings, workers, progress, mask)
            found, notes = aligner.transforms(file), aligner.notes
        settings = replace(settings, motion=aligner.motion)
        if file is None and (output or in_memory) and (is_video or to is None):
            _check_in_view(found, footage)
    if output or in_memory:
        chosen = interpolation or ("cubic" if is_video else None)
        footage.write(target, _moved(footage, found, chosen, threads, progress))
    described = {"apply": str(apply)} if isinstance(apply, str | Path) else settings.describe()
    described |= {"interpolation": interpolation} if interpolation else {}
    if transforms:
        found.save(Path(transforms), described)
    return Aligned(
        footage.written if isinstance(footage, ArrayFootage) else None,
        len(found.matrices),
        list(map(footage.name_of, found.unaligned)),
        list(map(footage.name_of, found.cuts)),
        found,
        described,
        [*footage.notes, *notes],
    )


def _moved(
    footage: Footage, found: Transforms, interpolation: str | None, threads: int, progress: Progress
) -> Iterator[OutputFrame]:
    def moved(frame: SourceFrame) -> OutputFrame:
        if frame.index >= len(found.matrices):
            raise InputError(
                f"{footage.source}: it has more frames than the {frame.index:,} matrices"
            )
        if not (warp := found.warp(frame.index)):
            return OutputFrame(frame)
        return OutputFrame(frame, [warp(plane, interpolation) for plane in frame.planes()])

    count = 0
    for count, frame in enumerate(ahead(moved, footage, threads if threads > 1 else 0), 1):
        progress("Writing", count - 1, len(found.matrices))
        yield frame
    _check_count(count, found, footage.source)


def _check_in_view(found: Transforms, footage: Footage) -> None:
    for index, matrix in enumerate(found.matrices):
        if overlap(matrix, found.size[::-1], found.frame_size[::-1]) < _LEAST_SHOWN:
            raise InputError(
                f"{footage.source}: by {footage.name_of(index)} the view has moved on, so aligned "
                f"frames would be mostly black. {setting('to')} smooth keeps a pan and removes "
                f"its shake. To hold the first view anyway, save only the {setting('transforms')}, "
                f"and then {setting('apply')} them"
            )


def _reference_file(path: Path) -> np.ndarray:
    if path.suffix.lower() == ".json":
        raise InputError(f"{path}: saved matrices are given with {setting('apply')}")
    if not path.exists():
        raise InputError(f"{path}: {setting('to')} must be {', '.join(TARGETS)} or an image file")
    image = image_of(path, period_of([path]))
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


def _saved(saved: PathLike | Transforms, footage: Footage, is_video: bool) -> Transforms:
    found = saved if isinstance(saved, Transforms) else Transforms.load(Path(saved))
    name = setting("apply") if isinstance(saved, Transforms) else saved
    if found.frame_size != footage.size:
        sizes = ("×".join(map(str, size)) for size in (found.frame_size, footage.size))
        raise InputError("{}: its matrices are for frames of {}, not of {}".format(name, *sizes))
    if not is_video:  # Only decoding counts a video's frames.
        _check_count(footage.count or 0, found, name)
    return found


def _check_count(frames: int, found: Transforms, source: PathLike) -> None:
    if frames != len(found.matrices):
        raise InputError(
            f"{source}: {len(found.matrices):,} matrices cannot serve {counted(frames, 'frame')}"
        )
