"""The errors that flowkit raises on purpose."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

_spellings: list[Callable[[str], str]] = [str]


class FlowkitError(Exception):
    """The base of every deliberate error. Its message is written for the user."""


class InputError(FlowkitError, ValueError):
    """A file, array or setting cannot be used. Commands exit with code 2."""


class NoMatchError(InputError):
    """Two images show nothing in common, as across a cut. A sequence goes on past such a pair."""


class RunError(FlowkitError, RuntimeError):
    """The input was fine but the work failed. Commands exit with code 3."""


@contextmanager
def naming(*sources: object) -> Iterator[None]:
    """Put file names in front of any `InputError` from code that only sees arrays or bytes."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{' and '.join(map(str, sources))}: {error}") from error


def setting(name: str) -> str:
    """A setting's name for a message, as the caller spells it: by default, as in Python."""
    return _spellings[-1](name)


@contextmanager
def spelling_settings(spell: Callable[[str], str]) -> Iterator[None]:
    """Let a front end's own names for settings, such as its flags, appear in messages."""
    _spellings.append(spell)
    try:
        yield
    finally:
        _spellings.pop()
