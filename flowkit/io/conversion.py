"""Rewriting flow and disparity in another format, and measuring what that loses."""

import io
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flowkit.errors import InputError, naming
from flowkit.io import codecs
from flowkit.io.fields import decode_field, encode_field, read_field
from flowkit.io.files import atomic_path
from flowkit.io.folders import is_picture, named_fields
from flowkit.text import counted, some_of

SUBMISSION_SIZES = {"kitti2015": 200, "kitti2012": 195}
_KITTI_NAME = re.compile(r"(\d{6})(?:_(\d\d))?(?:_flow|_disparity)?")


class Loss(NamedTuple):
    largest_change: float = 0.0
    """In pixels, in any component of any value that was not clipped."""
    clipped: int = 0
    """Values that were set to the end of the format's range."""


def plan_folder(source: Path, folder: Path, suffix: str) -> dict[Path, Path]:
    """Each input's output, at the same relative path."""
    fields = named_fields(source, deep=True)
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


def check_unclaimed(targets: Iterable[Path], *, named_by_user: bool) -> None:
    """Frames and truth often bear the very names that results get in another format."""
    for target in targets:
        if target.exists() and (is_picture(target) or not named_by_user):
            what = "is a picture" if is_picture(target) else "exists"
            raise InputError(f"{target}: it {what}; choose another place, or pass --overwrite")


def convert(
    plan: Mapping[Path, Path],
    *,
    archive: Path | None = None,
    clip: bool = False,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> dict[Path, Loss]:
    """Write every output, or none if one is refused. With `archive`, they go into that zip."""
    losses: dict[Path, Loss] = {}
    with ExitStack() as stack:
        if archive:
            import zipfile

            bundle = zipfile.ZipFile(stack.enter_context(atomic_path(archive)), "w")
            stack.enter_context(bundle)
        for source, target in plan.items():
            progress(len(losses), len(plan))
            content, losses[source] = _recoded(source, target, clip)
            if archive:
                bundle.writestr(target.as_posix(), content)
            else:
                stack.enter_context(atomic_path(target)).write_bytes(content)
    return losses


def _recoded(source: Path, target: Path, clip: bool) -> tuple[bytes, Loss]:
    field = fitted = read_field(source)
    if clip:
        fitted = field.clip(*codecs.kitti_range(field))
    with naming(source):
        content = encode_field(target, fitted)
    # Only .npy can hold more than float32.
    exact = np.load(source) if source.suffix.lower() == ".npy" else field
    kept = fitted == field
    change = np.abs(decode_field(target, io.BytesIO(content))[kept] - exact[kept])
    clipped = np.count_nonzero((fitted < field) | (fitted > field))
    return content, Loss(float(change.max(initial=0)), int(clipped))
