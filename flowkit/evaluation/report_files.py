"""The files that a report is saved to, and what they say when a run could not be scored."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import flowkit
from flowkit.core.errors import FlowkitError, InputError, setting
from flowkit.evaluation import exports
from flowkit.evaluation.pages.comparison import write_comparison_page
from flowkit.evaluation.pages.report import write_page, write_unscored_page
from flowkit.evaluation.report import Evaluation
from flowkit.evaluation.stored import SCHEMA, Entry, StoredReport
from flowkit.io.documents import write_document
from flowkit.io.files import check_outputs, check_suffix, identity

_MARK = re.compile(rb"flowkit\.(evaluation|comparison|page|junit|pairs|winners)/\d")
_SEARCHED_BYTES = 2**26
"""Of an existing file, for the schema that shows it to be an earlier report."""


def _write_unscored_json(path: Path, reason: str) -> None:
    """The figures that the file held stay in it, without their verdict: it may be a baseline."""
    previous = None
    with suppress(InputError):
        previous = StoredReport(path, last_scored=True).document
        previous = {key: previous[key] for key in previous if key not in ("passed", "gates")}
    document = {"schema": SCHEMA, "flowkit": flowkit.__version__, "passed": False, "error": reason}
    nothing = {"metrics": {"epe": None, "er": None}, "pairs": []}
    write_document(path, {**document, **nothing, "previous": previous})


class _Format(NamedTuple):
    suffixes: tuple[str, ...]
    write: Callable[[Path, Evaluation], None]
    write_unscored: Callable[[Path, str], None]
    write_comparison: Callable[[Path, Entry], None] | None


def _without_pictures(write: Callable[[Path, Entry], None]) -> Callable[[Path, Evaluation], None]:
    return lambda path, evaluation: write(path, evaluation.report)


FORMATS = {
    "output": _Format(
        (".json",), _without_pictures(write_document), _write_unscored_json, write_document
    ),
    "report": _Format((".html", ".htm"), write_page, write_unscored_page, write_comparison_page),
    "csv": _Format(
        (".csv",),
        _without_pictures(exports.write_csv),
        exports.write_unscored_csv,
        exports.write_comparison_csv,
    ),
    "junit": _Format(
        (".xml",), _without_pictures(exports.write_junit), exports.write_unscored_junit, None
    ),
}
"""By the setting that asks for each."""


class ReportFiles:
    """`paths` may have a file for each of `FORMATS`. The reports in `inputs` are never touched."""

    def __init__(self, paths: Mapping[str, Any], inputs: Iterable[Any]) -> None:
        self.paths = {name: Path(paths[name]) for name in FORMATS if paths.get(name)}
        self._inputs = [Path(path) for path in inputs if path]

    def check(self, inputs: Iterable[Path], *, overwrite: bool) -> None:
        """Before any work, refuse a file that cannot be written or that is no earlier report."""
        for name, path in self.paths.items():
            check_suffix(path, FORMATS[name].suffixes, setting(name))
        check_outputs(self.paths.values(), [*self._inputs, *inputs] if self.paths else [])
        for path in () if overwrite else self.paths.values():
            if path.exists() and path.stat().st_size and not _is_report(path):
                raise InputError(
                    f"{path}: it exists, and is no report of flowkit's; choose another name, or "
                    f"replace it with {setting('overwrite')}"
                )

    def withdraw(self, reason: str) -> None:
        """Make the reports of an earlier run say that this one was not scored, and why."""
        kept = set(map(identity, self._inputs))
        for name, path in self.paths.items():
            with suppress(OSError):
                fits = path.suffix.lower() in FORMATS[name].suffixes and identity(path) not in kept
                if fits and path.is_file() and _is_report(path):
                    try:
                        FORMATS[name].write_unscored(path, reason)
                    except FlowkitError:  # The disk may be full.
                        path.replace(path.with_name(f"{path.name}.stale"))


def _is_report(path: Path) -> bool:
    with path.open("rb") as stream:
        # PowerShell's `>` writes UTF-16.
        return bool(_MARK.search(stream.read(_SEARCHED_BYTES).replace(b"\0", b"")))
