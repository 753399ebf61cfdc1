"""The one validator of settings: a value must fit its type annotation."""

import math
from collections.abc import Collection
from dataclasses import fields
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from flowkit.core.errors import InputError

_NOUNS = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
    dict: "a table",
}


class Checked:
    """A base for frozen dataclasses, which checks each field against its annotation."""

    def __post_init__(self: Any) -> None:
        for entry in fields(self):
            value = checked(entry.name, getattr(self, entry.name), entry.type)
            object.__setattr__(self, entry.name, value)


def checked(name: str, value: Any, kind: Any) -> Any:
    """`value` as the annotation `kind`; TOML and JSON write 1 for 1.0, and lists for tuples.

    `Annotated[float, low, high]` is a range that includes both ends.
    """
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType) and parts[1:] == (NoneType,):
        return None if value is None else checked(name, value, parts[0])
    if origin is Literal:
        check_choice(name, value, parts)
    elif origin is Annotated:
        base, low, high = parts
        if not (_fits(value, base) and low <= value <= high):
            upper = "" if high == math.inf else f" to {high:,}"
            raise InputError(f"{name} must be {_NOUNS[base]} from {low}{upper}, not {value!r}")
        return base(value)
    elif origin is tuple:
        if not isinstance(value, list | tuple) or (... not in parts and len(value) != len(parts)):
            wanted = "" if ... in parts else f" of {len(parts)} values"
            raise InputError(f"{name} must be a list{wanted}, not {value!r}")
        return tuple(checked(name, item, parts[0]) for item in value)
    elif kind in _NOUNS:
        if not _fits(value, kind):
            raise InputError(f"{name} must be {_NOUNS[kind]}, not {value!r}")
        return kind(value)
    return value


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in tuple(choices):
        raise InputError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")


def _fits(value: Any, kind: type) -> bool:
    if kind not in (int, float):
        return isinstance(value, kind)
    if isinstance(value, bool):
        return False
    if isinstance(value, Integral):
        return kind is int or abs(int(value)) < 1e308
    return kind is float and isinstance(value, Real) and math.isfinite(value)
