"""Making sure that all that was given gets scored, and that nothing is scored against itself."""

import filecmp
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from flowkit.core.errors import InputError, setting
from flowkit.core.fields import known
from flowkit.core.text import counted, some_of
from flowkit.io.field_index import DEFAULT_ENDINGS, FieldIndex
from flowkit.io.fields import FIELD_SUFFIXES, read_field
from flowkit.io.files import identity
from flowkit.io.folders import is_picture, name_under, named_fields
from flowkit.records import RECORD, SUBFOLDERS, unmatched

_OTHER_VIEWS = ("backward", "right")
"""The folders of a run that hold results, not maps."""


def refuse_own_truth(
    predictions: Iterable[Path], truths: Collection[Path], root: Path | None = None
) -> None:
    """No prediction is one of the truth files, nor its place in a copy of the dataset at `root`."""
    originals = {identity(path): path for path in truths}
    places = {path.relative_to(root).parts: path for path in truths} if root else {}
    depths = set(map(len, places))
    for path in predictions:
        if truth := originals.get(identity(path)):
            raise InputError(f"{path}: the prediction is the truth file itself, {truth}")
        for truth in (places.get(path.resolve().parts[-depth:]) for depth in depths):
            if truth and path.is_file() and filecmp.cmp(path, truth, shallow=False):
                raise InputError(f"{path}: it is the truth, {truth}, in a copy of the dataset")


def refuse_truth_alone(index: FieldIndex, wanted: Mapping[str, Sequence[str]]) -> None:
    """Name the cause where all that a pair's names find is a file that `index` hides as truth."""
    bare = [key for key in wanted if all(map(is_picture, index.candidates(key, wanted[key])))]
    everything = FieldIndex(index.folder) if bare else index
    hidden = [
        path
        for key in bare
        for path in everything.candidates(key, wanted[key])
        if not is_picture(path)
    ]
    if hidden:
        raise InputError(f"{some_of(hidden)}: this is the dataset's truth, not a prediction")


def named_truths(folder: Path) -> dict[str, Path]:
    """Every field under the folder, but for the maps that a stored run has beside its results."""

    def is_map(path: Path) -> bool:
        is_run = (path.parent.parent / RECORD).is_file()
        return is_run and path.parent.name in SUBFOLDERS and path.parent.name not in _OTHER_VIEWS

    return {name: one for name, one in named_fields(folder, deep=True).items() if not is_map(one)}


def spare_predictions(
    index: FieldIndex, used: Collection[Path], others: Iterable[Path]
) -> dict[str, Path]:
    """By name, the files that are not `used`, nor among `others`, nor a companion of a result."""
    taken = set(map(identity, others))
    left = [path for path in index.fields_except(used) if identity(path) not in taken]
    results = {str(path.with_suffix("")) for path in (*used, *left)}
    folders = {path.parent for path in used}

    def is_companion(path: Path) -> bool:
        above, role, stem = path.parent.parent, path.parent.name, str(path.with_suffix(""))
        if role in SUBFOLDERS and above in folders:
            # Backward flow is named after the second frame.
            return role.startswith(_OTHER_VIEWS) or str(above / path.stem) in results
        owners = [stem.removesuffix(f"_{role}") for role in SUBFOLDERS if stem.endswith(f"_{role}")]
        return any(owner + ending in results for owner in owners for ending in DEFAULT_ENDINGS)

    return {name_under(index.folder, path): path for path in left if not is_companion(path)}


def recorded_cuts(predictions: Mapping[str, Path], truths: Mapping[str, Path]) -> list[str]:
    """The pairs that their run found to be cuts, and for which no truth says otherwise."""
    listed = cache(unmatched)

    def is_listed(path: Path) -> bool:
        other_view = path.parent.name in _OTHER_VIEWS and listed(path.parent.parent)
        return bool(other_view) or path.stem in listed(path.parent)

    cuts = [name for name, path in predictions.items() if is_listed(path) and _is_unknown(path)]
    if wrong := [name for name in cuts if name in truths and not _is_unknown(truths[name])]:
        raise InputError(
            f"{predictions[wrong[0]].parent}: the method found no match, as at a cut, for "
            f"{counted(len(wrong), 'pair')} with truth: {some_of(wrong)}"
        )
    return cuts


def without_truth(names: Sequence[str], place: Path, skip_incomplete: bool) -> list[str]:
    """Refuse predictions that have no truth under `place`; if they may be skipped, give a note."""
    if not names:
        return []
    listing = f"{counted(len(names), 'prediction')}: {some_of(names)}"
    if skip_incomplete:
        return [f"No truth for {listing}."]
    cause = next(_causes(place, names), "Are the prediction and the truth swapped?")
    raise InputError(
        f"{place}: it has no truth for {listing}. {cause} To score the others alone, add "
        f"{setting('skip_incomplete')}"
    )


def refuse_dangling_links(folder: Path) -> None:
    """A link to a folder that is gone would take all its truths away unseen."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for path in (Path(parent, name) for name in names if not name.startswith(".")):
            if not path.exists():
                raise InputError(f"{path}: it is a link to {path.readlink()}, which is not there")


def _causes(place: Path, names: Sequence[str]) -> Iterator[str]:
    expected = place / names[0]
    for path in expected.parent.iterdir() if expected.parent.is_dir() else ():
        if path.stem == expected.name and is_picture(path):
            yield f"An 8-bit picture cannot be the truth: {path}."
        elif path.stem == expected.name and path.is_file():
            yield f"{path} is in none of the formats {', '.join(FIELD_SUFFIXES)}."


def _is_unknown(path: Path) -> bool:
    return not known(read_field(path)).any()
