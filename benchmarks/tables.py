"""Timing methods side by side, and printing the figures beside their targets."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

THREADS = 2


def best_seconds(
    jobs: Mapping[str, Callable[[], object]],
    repeats: int = 3,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Each job's least time. The jobs take turns, so a busy spell slows all of them."""
    best = dict.fromkeys(jobs, float("inf"))
    for _ in range(repeats):
        for name, job in jobs.items():
            began = clock()
            job()
            best[name] = min(best[name], clock() - began)
    return best


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """As Markdown, a row at a time."""
    print("\n|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)


@dataclass
class Targets:
    rows: list[tuple[str, str, str, str]] = field(default_factory=list)

    def at_most(self, what: str, measured: float, limit: float) -> None:
        self._add(what, measured, f"≤ {limit:.4g}", measured <= limit)

    def at_least(self, what: str, measured: float, limit: float) -> None:
        self._add(what, measured, f"≥ {limit:.4g}", measured >= limit)

    def _add(self, what: str, measured: float, target: str, met: bool) -> None:
        self.rows.append((what, f"{measured:.4g}", target, "met" if met else "MISSED"))

    def all_met(self) -> bool:
        return all(row[3] == "met" for row in self.rows)
