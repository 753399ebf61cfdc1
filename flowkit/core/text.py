"""Users' names, made safe to show and pleasant to sort."""

import re
from collections.abc import Sequence


def printable(text: object) -> str:
    """Spell out control codes and undecodable bytes, which terminals obey and XML forbids."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts `frame2` before `frame10`."""
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some_of(names: Sequence[object], most: int = 5, join: str = ", ") -> str:
    """A list short enough for a one-line message."""
    shown = join.join(map(str, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
