"""Spreading a stream of work over threads, in order and in bounded memory."""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Annotated, TypeVar

from flowkit.core.checks import checked

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def checked_threads(threads: int | None) -> int:
    """A user's count of threads; for None, every core."""
    return checked("threads", threads, Annotated[int, 1, math.inf] | None) or available_cores()


def ahead(
    make: Callable[[_Item], _Result], items: Iterable[_Item], workers: int, slack: int = 1
) -> Generator[_Result, None, None]:
    """`map`, with up to `workers` results being made ahead of the one in use. Zero is plain `map`.

    With `slack`, that many times more wait their turn, so that a slow item leaves no worker idle.
    Errors come in order too: if `items` fails, the results before the failure come first. Closing
    the generator waits for the work that was handed out.
    """
    if not workers:
        yield from map(make, items)
        return
    waiting: deque[Future[_Result]] = deque()
    source, failure = iter(items), None
    with ThreadPoolExecutor(workers, "flowkit") as pool:
        while True:
            try:
                waiting.append(pool.submit(make, next(source)))
            except StopIteration:
                break
            except Exception as error:
                failure = error
                break
            if len(waiting) > workers * slack:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    if failure:
        raise failure
