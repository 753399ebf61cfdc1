"""Finding flow and disparity files under a folder by name, whatever their format."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from flowkit.core.errors import InputError
from flowkit.core.text import counted, some_of
from flowkit.io.fields import FIELD_SUFFIXES
from flowkit.io.folders import is_picture, list_files, name_under

DEFAULT_ENDINGS = ("", "_flow", "_disparity")
"""What a command adds to the first image's stem when it names its own result."""


class FieldIndex:
    """Files anywhere under a folder, by their relative names. `skip` hides some of the names."""

    def __init__(self, folder: Path, skip: Callable[[str], object] = lambda name: False) -> None:
        self.folder = folder
        self._paths: dict[str, list[Path]] = {}
        for path in list_files(folder, FIELD_SUFFIXES, deep=True):
            if not skip(name := name_under(folder, path)):
                self._paths.setdefault(name, []).append(path)

    def match(self, wanted: Mapping[str, Sequence[str]], role: str) -> dict[str, Path]:
        """For each key, the one file that has any of its names. None or two are an error."""
        found = {key: self.candidates(key, names) for key, names in wanted.items()}
        if missing := [key for key, paths in found.items() if not paths]:
            raise InputError(
                f"{self.folder}: the {role} is missing for {len(missing):,} of "
                f"{counted(len(wanted), 'pair')}: {some_of(missing)}. Expected a file such as "
                f"{self.folder / missing[0]}{', '.join(FIELD_SUFFIXES)}"
            )
        owners: dict[Path, str] = {}
        for key, paths in found.items():
            if len(paths) > 1:
                raise InputError(f"{paths[0]} and {paths[1]}: either could be the {role} for {key}")
            if (other := owners.setdefault(paths[0], key)) != key:
                raise InputError(f"{paths[0]}: it could be the {role} for {other} or for {key}")
        return {key: paths[0] for key, paths in found.items()}

    def candidates(self, key: str, names: Sequence[str]) -> list[Path]:
        """The files that have any of these names. In any name but `key`, a last `*` is any end."""
        spellings = [name + ending for name in names for ending in DEFAULT_ENDINGS]
        for name in names:
            if name != key and name.endswith("*"):
                spellings += [other for other in self._paths if other.startswith(name[:-1])]
        paths = sorted({path for name in spellings for path in self._paths.get(name, ())})
        # A picture is kept where it is all there is, so that reading it says what is wrong.
        return [path for path in paths if not is_picture(path)] or paths[:1]

    def fields_except(self, used: Iterable[Path]) -> list[Path]:
        taken = set(used)
        everything = (path for paths in self._paths.values() for path in paths)
        return [path for path in everything if path not in taken and not is_picture(path)]
