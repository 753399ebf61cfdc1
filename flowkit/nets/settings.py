"""What describes a network and how it runs. Importing this does not load torch."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

from flowkit.errors import InputError

Norm = Literal["instance", "batch", "none"]
Precision = Literal["auto", "float32", "float16", "bfloat16"]
Padding = Literal["even", "bottom"]

MAX_ITERS = 1000
_NAMES = ("raft", "raft-small", "gma", "scv", "pyramid")


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")


def _check_count(name: str, value: Any, most: int) -> None:
    if type(value) is not int or not 1 <= value <= most:
        raise InputError(f"{name} must be a whole number from 1 to {most}, not {value!r}")


@dataclass(frozen=True)
class Architecture:
    """Everything needed to rebuild a network. Weights files store these fields by name.

    A new field needs a default that describes the networks saved before it existed.
    """

    name: str
    context_norm: Norm
    stride: int = 8
    """Image pixels per feature pixel. SCV can use 4, and the pyramid always does."""
    matches: int | None = None
    """k, the matches that SCV keeps for each pixel."""

    def __post_init__(self) -> None:
        check_choice("the architecture", self.name, _NAMES)
        check_choice("context_norm", self.context_norm, get_args(Norm))
        _check_count("stride", self.stride, 8)
        check_choice("stride", self.stride, {"scv": (4, 8), "pyramid": (4,)}.get(self.name, (8,)))
        if self.name == "pyramid":
            check_choice("the pyramid's context_norm", self.context_norm, ("none",))
        if self.name == "scv":
            _check_count("matches", self.matches, 128)
        elif self.matches is not None:
            raise InputError("only SCV has a number of matches")

    @property
    def usual_iters(self) -> int:
        return {"scv": 8, "pyramid": 2}.get(self.name, Inference.iters)

    @property
    def max_pixels(self) -> int:
        """GMA and SCV compare all pairs of positions, so their time grows with its square."""
        return 4096 * 2304 if self.name in ("gma", "scv") else 7680 * 4320


ARCHITECTURES = {
    "raft": Architecture("raft", "batch"),
    "raft-small": Architecture("raft-small", "none"),
    "gma": Architecture("gma", "batch"),
    "scv": Architecture("scv", "batch", stride=4, matches=8),
    "pyramid": Architecture("pyramid", "none", stride=4),
}
"""The first four as their authors published them. Vary one with `dataclasses.replace`."""


@dataclass(frozen=True, kw_only=True)
class Inference:
    """How a set of weights is meant to be run. Weights files store these fields by name."""

    iters: int = 12
    refine: bool = False
    """Whether Filter Flow's sub-pixel stage follows the network."""

    def __post_init__(self) -> None:
        _check_count("iters", self.iters, MAX_ITERS)
        if not isinstance(self.refine, bool):
            raise InputError(f"refine must be true or false, not {self.refine!r}")
