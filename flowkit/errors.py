"""The errors that flowkit raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager


class FlowkitError(Exception):
    """The base of every deliberate error. Its message is written for the user."""


class InputError(FlowkitError, ValueError):
    """A file, array or setting cannot be used. Commands exit with code 2."""


class RunError(FlowkitError, RuntimeError):
    """The input was fine but the work failed. Commands exit with code 3."""


@contextmanager
def naming(*sources: object) -> Iterator[None]:
    """Put file names in front of any `InputError` from code that only sees arrays or bytes."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{' and '.join(map(str, sources))}: {error}") from error
