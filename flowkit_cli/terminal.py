"""Results go to standard output; messages and progress go to standard error."""

import json
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from subprocess import DEVNULL, Popen
from typing import Any, Self

from flowkit.core.text import printable

_SECONDS_BEFORE_BAR = 0.25
"""A bar for shorter work would only flicker."""
_SECONDS_BETWEEN_LINES = 10
"""Shows a CI log that the job lives, without flooding it."""


class GateFailed(Exception):
    """The result is worse than allowed. Nothing else leads to exit code 1."""


def say(message: str) -> None:
    """Tell the user something. A closed standard error is no reason to stop the work."""
    with suppress(OSError):
        print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr, flush=True)


@contextmanager
def announcing_compilation(*, spare_core: bool = False) -> Iterator[None]:
    """Within the block, say once if the solver has to be compiled. This loads numba.

    With a `spare_core`, a second process then compiles the stages that flow mode reaches last.
    """
    from flowkit.imageops.jit import when_compiling

    def begin() -> None:
        say("Compiling the solver for this machine. Later runs use the cache.")
        if spare_core:
            # -P keeps the user's folder off the path of imports.
            command = sys.executable, "-P", "-m", "flowkit.classical.flow.warm_up"
            with suppress(OSError):
                child = stack.enter_context(Popen(command, stdout=DEVNULL, stderr=DEVNULL))
                stack.callback(child.terminate)

    with ExitStack() as stack, when_compiling(begin):
        yield


def print_lines(*lines: str) -> None:
    print(*map(printable, lines), sep="\n")


def print_json(document: Mapping[str, Any]) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


class ProgressBar:
    """A bar with the time left on a terminal; elsewhere, a plain line every ten seconds.

    Inside its `with` block, it is the library's `Progress` callback. A total of 1 makes `done` a
    fraction. Nothing shows before the first call, or for very short work.
    """

    def __init__(self) -> None:
        self._label = ""
        self._bar: Any = None
        self._start: tuple[float, float] | None = None
        self._last_line = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = self._start = None

    def __call__(self, stage: str, done: float, total: float | None) -> None:
        now, label = time.monotonic(), printable(stage)
        if self._start is None or done < self._start[1] or label != self._label:
            self._start, self._label = (now, done), label
        if not self._bar and (done == total or now - self._last_line < _SECONDS_BEFORE_BAR):
            return
        if sys.stderr.isatty():
            self._bar = self._bar or _started_bar()
            status = self._status(done, total, now - self._start[0], done - self._start[1])
            self._bar.update(self._bar.task_ids[0], completed=done, total=total, description=status)
            if done == total:  # Whatever is said next gets a clean line.
                self.__exit__()
        elif now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = now
            say(self._status(done, total, now - self._start[0], done - self._start[1]))

    def _status(self, done: float, total: float | None, seconds: float, advance: float) -> str:
        if not total or done > total:
            return f"{self._label}: {done:,.0f}"
        status = f"{done:.0%}" if total == 1 else f"{done:,.0f} of {total:,.0f}"
        if advance > 0:
            status += f", {timedelta(seconds=round(seconds / advance * (total - done)))} left"
        return f"{self._label}: {status}"


def _started_bar() -> Any:
    from rich import console, progress

    bar = progress.Progress(
        progress.BarColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    bar.add_task("")
    bar.start()
    return bar
