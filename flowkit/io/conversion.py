"""Rewriting flow and disparity in another format, and measuring what that loses."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from flowkit.core.errors import InputError, naming
from flowkit.core.parallel import ahead
from flowkit.core.text import counted, some_of
from flowkit.core.types import Progress, silent
from flowkit.io.fields import field_parts, read_field
from flowkit.io.files import atomic_path
from flowkit.io.folders import named_fields
from flowkit.io.formats import kitti
from flowkit.io.marks import DRAWN

SUBMISSION_SIZES = {"kitti2015": 200, "kitti2012": 195}
_KITTI_NAME = re.compile(r"(\d{6})(?:_(\d\d))?(?:_flow|_disparity)?")
_PNG_STEPS = 65535
"""Between the least and the greatest of 16 bits."""
_BAND = 2**16
"""Values rounded at a time, so that every pass over them stays in the cache."""


class Converted(NamedTuple):
    source: Path
    content: list[bytes | memoryview]
    figures: dict[str, Any]
    """`largest_change`, in any component of any value that was not clipped, and `clipped`, the
    values that were set to the end of the format's range; then any of the caller's."""


def plan_folder(source: Path, folder: Path, suffix: str, *, deep: bool) -> dict[Path, Path]:
    """Each input's output, at the same relative path."""
    fields = named_fields(source, deep=deep)
    return {path: folder / f"{name}{suffix}" for name, path in fields.items()}


def plan_submission(source: Path, layout: str) -> tuple[dict[Path, Path], list[str]]:
    """Each input's place in a KITTI submission, and notes on what is left out or lacking."""
    plan: dict[Path, Path] = {}
    others = []
    for path in named_fields(source).values() if source.is_dir() else [source]:
        if not (match := _KITTI_NAME.fullmatch(path.stem)):
            raise InputError(f"{path}: a KITTI result is named after its image, as in 000007_10")
        if match[2] not in (None, "10"):
            others.append(path.name)
            continue
        part = "" if layout == "kitti2012" else "flow" if read_field(path).ndim == 3 else "disp_0"
        plan[path] = Path(part, f"{match[1]}_10.png")
    if not plan:
        raise InputError(f"{source}: it has no result for a frame 10, such as 000007_10.flo")
    if len(set(plan.values())) < len(plan):
        raise InputError(f"{source}: it has two results for one image")
    notes = [f"Left out, as KITTI scores only frame 10: {some_of(others)}."] if others else []
    due = [f"{number:06}_10.png" for number in range(SUBMISSION_SIZES[layout])]
    for folder in sorted({target.parent for target in plan.values()}):
        present = {target.name for target in plan.values() if target.parent == folder}
        if absent := [folder / name for name in due if name not in present]:
            notes.append(
                f"A submission needs {counted(len(absent), 'more file')}: {some_of(absent)}."
            )
        if surplus := sorted(present - set(due)):
            notes.append(f"Not in the {layout} test set: {some_of(surplus)}.")
    return plan, notes


def write_all(
    plan: Mapping[Path, Path],
    jobs: Iterable[Callable[[], Converted]],
    *,
    archive: Path | None = None,
    workers: int = 0,
    progress: Progress = silent,
) -> dict[Path, dict[str, Any]]:
    """Write every job's output, or none if one is refused. With `archive`, into that zip."""
    figures: dict[Path, dict[str, Any]] = {}
    with ExitStack() as stack:
        if archive:
            import zipfile

            bundle = zipfile.ZipFile(stack.enter_context(atomic_path(archive)), "w")
            stack.enter_context(bundle).comment = DRAWN.encode()
        results = stack.enter_context(closing(ahead(lambda job: job(), jobs, workers)))
        for source, content, found in results:
            figures[source] = found
            if archive:
                bundle.writestr(plan[source].as_posix(), b"".join(content))
            else:
                with stack.enter_context(atomic_path(plan[source])).open("wb") as stream:
                    stream.writelines(content)
            progress("Converting", len(figures), len(plan))
    return figures


def recoded(source: Path, target: Path, clip: bool) -> Converted:
    field = read_field(source)
    # Only .npy can hold more than float32.
    exact = np.load(source, mmap_mode="r") if source.suffix.lower() == ".npy" else field
    return encoded(source, target, field, clip, exact)


def encoded(
    source: Path, target: Path, field: np.ndarray, clip: bool, exact: np.ndarray | None = None
) -> Converted:
    """`field` in the format of `target`. It may be the float32 copy of `exact` values."""
    exact = field if exact is None or exact.dtype == np.float32 else exact
    low, high = kitti.value_range(field)
    clipped = np.count_nonzero(beyond := (field < low) | (field > high)) if clip else 0
    with naming(source):
        content = field_parts(target, field.clip(low, high) if clipped else field)
    rounds, change = target.suffix.lower() == ".png", 0.0
    if clipped:
        field = np.where(beyond, np.nan, field)
    values, wanted, step = field.reshape(-1), exact.reshape(-1), (high - low) / _PNG_STEPS
    for start in range(0, len(values) if rounds or exact is not field else 0, _BAND):
        stored = values[start : start + _BAND]
        if rounds:
            stored = np.rint(stored * (1 / step)) * step
            if field.ndim == 2:  # Zero means unknown there.
                np.maximum(stored, step, out=stored)
        missed = np.abs(stored - wanted[start : start + _BAND])
        change = float(np.fmax.reduce(missed, initial=change))
    return Converted(source, content, {"largest_change": change, "clipped": int(clipped)})
