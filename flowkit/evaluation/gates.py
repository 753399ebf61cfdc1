"""Deciding whether a result is good enough: fixed limits, and an earlier report."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from flowkit.core.checks import checked
from flowkit.core.errors import InputError, setting
from flowkit.evaluation.stored import Entry, StoredReport, figure, scopes

DEFAULT_TOLERANCE = 1.0
"""Percent. Results differ a little between processors."""
GATED = {"epe": ("EPE", " px"), "er": ("ER", "%")}
"""Each gated metric's label and unit."""
_LEAST_REFERENCE = {"epe": 0.1, "er": 1.0}
"""The tolerance is a share of at least this, so that a baseline near zero leaves some room."""
_ROUNDING = 1e-12
"""Sums taken in another order, by another version or machine, differ by less than this share."""


class Baseline:
    """An earlier report on the same data. `tolerance` is the rise allowed, in percent."""

    def __init__(self, path: Path, tolerance: float = DEFAULT_TOLERANCE) -> None:
        _check_limit("tolerance", tolerance)
        self.path, self.tolerance = path, tolerance
        self._stored = StoredReport(path, last_scored=True)
        with self._stored.reading():
            report = self._stored.document
            if report["metrics"]["epe"] is None:
                raise InputError(f"{path}: its run had no truth, so it is no baseline")
            self._average = report["average"]
            self._scopes = {name: _figures(entry) for name, entry in scopes(report)}
            for pair in report["pairs"]:
                _figures(pair)

    def check_run(self, names: Sequence[str], average: str) -> None:
        """Refuse, before any work, a run that cannot be compared."""
        if average != self._average:
            raise InputError(f"{self.path}: it was made with {setting('average')} {self._average}")
        if difference := self._stored.names_differ(names, "this run"):
            raise self._other_data(difference)

    def check_pair(self, pair: Entry) -> None:
        if difference := self._stored.content_differs(pair):
            raise self._other_data(difference)

    def before(self, scope: str, entry: Entry) -> Mapping[str, float]:
        if "name" in entry:
            return _figures(self._stored.pair(entry["name"]))
        if scope not in self._scopes:
            raise self._other_data(f"it has no subset {scope}")
        return self._scopes[scope]

    def allowed(self, metric: str, before: float) -> float:
        return before + self.tolerance / 100 * max(before, _LEAST_REFERENCE[metric])

    def comparison(self, pairs: Sequence[Entry]) -> dict[str, Any]:
        """With the pairs that rose beyond the tolerance, the largest rise in EPE first."""
        worse = []
        for pair in pairs:
            before, now = self.before(pair["name"], pair), _figures(pair)
            if not all(_within(now[key], self.allowed(key, before[key])) for key in GATED):
                worse.append({"name": pair["name"], "before": before, "now": now})
        worse.sort(key=lambda pair: pair["before"]["epe"] - pair["now"]["epe"])
        return {"path": str(self.path), "tolerance": self.tolerance, "worse": worse}

    def _other_data(self, difference: str) -> InputError:
        return InputError(f"{self.path}: the baseline was made on other data: {difference}")


@dataclass(frozen=True)
class Gate:
    """Limits on the headline, which must hold for the whole and for each subset."""

    max_epe: float | None = None
    max_er: float | None = None
    baseline: Baseline | None = None
    each_pair: bool = False
    """Whether they must hold for every pair too."""

    def __post_init__(self) -> None:
        _check_limit("max_epe", self.max_epe)
        _check_limit("max_er", self.max_er, most=100)
        if self.each_pair and not self.is_set:
            raise InputError(f"{setting('each_pair')} needs {gate_settings('or')}")

    @property
    def is_set(self) -> bool:
        return any(part is not None for part in (self.max_epe, self.max_er, self.baseline))

    def checks(self, report: Entry) -> Iterator[dict[str, Any]]:
        entries = list(scopes(report))
        if self.each_pair:
            entries += [(pair["name"], pair) for pair in report["pairs"]]
        for scope, entry in entries:
            for metric, kind, limit in self._limits(scope, entry):
                value = entry["metrics"][metric]
                check = {"scope": scope, "metric": metric, "kind": kind}
                yield {**check, "value": value, "limit": limit, "passed": _within(value, limit)}

    def _limits(self, scope: str, entry: Entry) -> Iterator[tuple[str, str, float]]:
        for metric, limit in (("epe", self.max_epe), ("er", self.max_er)):
            if limit is not None:
                yield metric, "limit", limit
            if self.baseline:
                before = self.baseline.before(scope, entry)[metric]
                yield metric, "baseline", self.baseline.allowed(metric, before)


def gate_settings(conjunction: str) -> str:
    return f"{setting('max_epe')}, {setting('max_er')} {conjunction} {setting('baseline')}"


def describe(check: Entry) -> str:
    """One check as a phrase, with enough digits to show which number is larger."""
    label, unit = GATED[check["metric"]]
    value, limit = check["value"], check["limit"]
    digits = next((n for n in range(4, 14) if f"{value:.{n}g}" != f"{limit:.{n}g}"), 4)
    where = "" if check["scope"] == "all" else f" on {check['scope']}"
    bound = "the limit" if check["kind"] == "limit" else "the baseline with its tolerance"
    verb = "is within" if check["passed"] else "is over"
    return f"{label} {value:.{digits}g}{unit}{where} {verb} {bound}, {limit:.{digits}g}{unit}"


def _within(value: float, limit: float) -> bool:
    return value <= limit * (1 + _ROUNDING)


def _figures(entry: Entry) -> dict[str, float]:
    return {metric: figure(entry["metrics"][metric]) for metric in GATED}


def _check_limit(name: str, value: float | None, most: int = 10**9) -> None:
    checked(setting(name), value, Annotated[float, 0, most] | None)
