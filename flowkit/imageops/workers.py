"""How kernels share the cores."""

import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np
from numba import types

from flowkit.imageops.jit import kernel

_A = TypeVar("_A")
_B = TypeVar("_B")
_SPINS = 1000
"""Turns, for about 0.3 ms, before an idle thread sleeps. Waking it takes as long as a small kernel
does."""
_LINGER = 20
"""Further turns after news, by when its sender has let go of the GIL. Asking for the GIL sooner
means sleeping on it."""
_give_way = types.ExternalFunction(
    "SwitchToThread" if os.name == "nt" else "sched_yield", types.int32()
)
"""One turn. Where threads share a core, it lets the one with work run."""


@dataclass(eq=False, repr=False, slots=True)  # A failed `remove` would print its arrays.
class _Task:
    call: Callable[[], Any]
    result: Any = None
    error: BaseException | None = None
    done: bool = False


class Workers:
    """Plain threads that run kernels on ranges of rows. One that waits takes up others' tasks.

    Numba's own pool is avoided: it resets torch's thread count, dies after a fork, cannot be
    entered from two threads, and triples the compile time.
    """

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._waiting: deque[_Task] = deque()
        self._pool: list[threading.Thread] = []
        self._events, self._changed = np.zeros(1, np.int64), threading.Condition()
        self._closed = False

    def __enter__(self) -> "Workers":
        _keep_freed_memory()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        self._signal()
        for thread in self._pool:
            thread.join()

    def run(
        self, task: Callable[..., Any], count: int, *args: Any, least: int = 16, pieces: int = 1
    ) -> None:
        """Call `task(*args, start, stop)` on ranges that cover `range(count)`.

        No range is shorter than `least`. Uneven work balances better in several `pieces` a thread.
        """
        if self.threads < 2 or (parts := min(self.threads * pieces, count // least)) < 2:
            task(*args, 0, count)
            return
        ranges = iter([(count * i // parts, count * (i + 1) // parts) for i in range(parts)])

        def drain() -> None:
            for start, stop in ranges:
                task(*args, start, stop)

        others = [self._offer(drain) for _ in range(min(self.threads, parts) - 1)]
        drain()
        for other in others:
            self._result(other)

    def both(self, first: Callable[[], _A], second: Callable[[], _B]) -> tuple[_A, _B]:
        """Do two independent jobs side by side. Either may call `run`."""
        if self.threads < 2:
            return first(), second()
        other = self._offer(second)
        return first(), self._result(other)

    def _offer(self, call: Callable[[], Any]) -> _Task:
        self._waiting.append(task := _Task(call))
        with self._changed:
            if len(self._pool) < self.threads - 1 and not self._closed:
                thread = threading.Thread(target=self._work, name="flowkit", daemon=True)
                thread.start()
                self._pool.append(thread)
            self._signal()
        return task

    def _result(self, task: _Task) -> Any:
        try:
            self._waiting.remove(task)
        except ValueError:
            self._work(task)
        else:
            return task.call()
        if task.error or not task.done:
            raise task.error or CancelledError
        return task.result

    def _work(self, awaited: _Task | None = None) -> None:
        while True:
            seen = self._events.item()
            if self._closed or (awaited and awaited.done):
                return
            try:
                task = self._waiting.popleft()
            except IndexError:
                self._idle(seen)
                continue
            try:
                task.result = task.call()
            except BaseException as error:
                task.error = error
            task.done = True
            del task  # Its arrays must not outlive its owner's use of them.
            self._signal()

    def _idle(self, seen: int) -> None:
        if not _changes_soon(self._events, seen):
            with self._changed:
                self._changed.wait_for(lambda: self._events.item() != seen)

    def _signal(self) -> None:
        with self._changed:
            self._events[0] += 1
            self._changed.notify_all()


SERIAL = Workers(1)
"""For work that is too small to share, or already on a thread of its own."""


@cache
def _keep_freed_memory() -> None:
    """Once glibc has seen a block this large freed, it keeps up to twice as much for reuse.

    Otherwise each stage faults in fresh pages, which takes a quarter of a fast solve.
    """
    np.empty(31 << 20, np.uint8)


@kernel
def _changes_soon(counter: np.ndarray, seen: int) -> bool:
    for _ in range(_SPINS):
        if counter[0] != seen:
            for _ in range(_LINGER):
                _give_way()
            return True
        _give_way()
    return False
