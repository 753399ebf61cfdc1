"""A report that was saved earlier, and whether another run was made on the same data."""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any

from flowkit.core.errors import InputError
from flowkit.core.text import counted, some_of
from flowkit.io.documents import read_document

SCHEMA = "flowkit.evaluation/1"

Entry = Mapping[str, Any]
"""A part of a report that has `metrics`: the whole, a subset or a pair."""


class StoredReport:
    """With `last_scored`, a run that could not be scored stands for the report that it replaced."""

    def __init__(self, path: Path, *, last_scored: bool = False) -> None:
        self.path = path
        self.document = read_document(path, SCHEMA)
        if "error" in self.document:
            if not (last_scored and self.document.get("previous")):
                raise InputError(f"{path}: its run could not be scored: {self.document['error']}")
            self.document = self.document["previous"]
        with self.reading():
            self._pairs = {pair["name"]: pair for pair in self.document["pairs"]}
            self._digests = {name: dict(pair["digests"]) for name, pair in self._pairs.items()}

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Report whatever is absent or of the wrong type as damage to the file."""
        try:
            yield
        except InputError:
            raise
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise InputError(f"{self.path}: not a whole report ({error})") from error

    def pair(self, name: str) -> Entry:
        return self._pairs[self._own_name(name)]

    def names_differ(self, names: Collection[str], other: str) -> str | None:
        """How `other`, with these pairs, differs from this report."""
        if len(names) == len(self._pairs) == 1:
            return None  # The content decides, so a lone file may be renamed.
        extra, absent = set(names) - self._pairs.keys(), self._pairs.keys() - set(names)
        differences = [
            f"{side} lacks {counted(len(pairs), 'pair')} ({some_of(sorted(pairs, key=str))})"
            for side, pairs in (("it", extra), (other, absent))
            if pairs
        ]
        return " and ".join(differences) or None

    def content_differs(self, pair: Entry) -> str | None:
        """How another run's pair differs from this report's of the same name."""
        own, other = self._digests[self._own_name(pair["name"])], pair["digests"]
        for part in ("truth", "images"):
            # Images are optional beside files, so they count only where both runs had them.
            counts = part == "truth" or (part in own and part in other)
            if counts and own.get(part) != other.get(part):
                return f"{pair['name']} had other {part}"
        return None

    def _own_name(self, name: str) -> str:
        return next(iter(self._pairs)) if len(self._pairs) == 1 else name


def figure(value: Any) -> float:
    """A stored number, which must be finite and not negative."""
    if type(value) not in (int, float) or not 0 <= value < math.inf:
        raise ValueError(f"{value!r} is no figure")
    return value


def scopes(report: Entry) -> Iterator[tuple[str, Entry]]:
    """The whole, then each subset if there are several."""
    yield "all", report
    if len(report["subsets"]) > 1:
        yield from report["subsets"].items()


def method_name(settings: Entry) -> str:
    """A short name for whatever made the predictions; empty if the settings do not say."""
    if "predictions" in settings:
        maker = method_name(settings.get("made_by") or {})
        return f"{settings['predictions']} ({maker})" if maker else str(settings["predictions"])
    variant = settings.get("preset") or PurePath(settings.get("checkpoint") or "").stem
    return f"{settings.get('method', '')} {variant}".strip()
