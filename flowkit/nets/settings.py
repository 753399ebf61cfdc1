"""What describes a network and how it runs. Importing this does not load torch."""

from dataclasses import dataclass
from typing import Annotated, Literal

from flowkit.core.checks import Checked, check_choice
from flowkit.core.errors import InputError

Norm = Literal["instance", "batch", "none"]
Precision = Literal["auto", "float32", "float16", "bfloat16"]
Padding = Literal["even", "bottom"]

MAX_ITERS = 1000
"""Thirty times what any published protocol uses, so that a slip of the hand is refused."""
_ALL_PAIRS_PIXELS = 4096 * 2304
"""The limit for networks that compare all pairs of positions, whose time grows with its square."""


@dataclass(frozen=True)
class Family:
    """One kind of network. Of its `norms` and `strides`, the first is the usual one."""

    builder: str
    """`module:name` of what makes a `FlowModel` from an `Architecture`."""
    iters: int = 12
    norms: tuple[Norm, ...] = ("batch", "instance", "none")
    strides: tuple[int, ...] = (8,)
    matches: int | None = None
    """The usual number, if it keeps only each pixel's best matches."""
    max_pixels: int = 7680 * 4320
    on_cuda: Precision = "float16"
    """The default precision there. Networks that choose among neighbours amplify rounding."""
    guided: bool = False
    """Whether it can start from the solver's flow, and gives a confidence."""
    exportable: bool = True
    """False if rounding can flip one of its choices, so that another runtime's flow may differ."""


FAMILIES = {
    "raft": Family("flowkit.nets.raft.variants:raft"),
    "raft-small": Family(
        "flowkit.nets.raft.variants:raft_small", norms=("none", "instance", "batch")
    ),
    "gma": Family("flowkit.nets.raft.variants:gma", max_pixels=_ALL_PAIRS_PIXELS),
    "scv": Family(
        "flowkit.nets.raft.variants:scv",
        8,
        strides=(4, 8),
        matches=8,
        exportable=False,
        max_pixels=_ALL_PAIRS_PIXELS,
    ),
    "pyramid": Family(
        "flowkit.nets.pyramid.model:PyramidModel",
        2,
        ("none",),
        (4,),
        on_cuda="float32",
        exportable=False,
    ),
    "guided": Family(
        "flowkit.nets.guided.model:GuidedModel", 1, ("none",), (4,), on_cuda="float32", guided=True
    ),
}


@dataclass(frozen=True)
class Architecture(Checked):
    """Everything needed to rebuild a network. Weights files store these fields by name.

    A new field needs a default that describes the networks saved before it existed.
    """

    name: str
    context_norm: Norm
    stride: int = 8
    """Image pixels per feature pixel."""
    matches: Annotated[int, 1, 128] | None = None
    """k, the matches that SCV keeps for each pixel."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("the architecture", self.name, FAMILIES)
        check_choice(f"{self.name}'s context_norm", self.context_norm, self.family.norms)
        check_choice(f"{self.name}'s stride", self.stride, self.family.strides)
        if (self.matches is None) != (self.family.matches is None):
            wanted = "needs a" if self.matches is None else "has no"
            raise InputError(f"{self.name} {wanted} number of matches")

    @property
    def family(self) -> Family:
        return FAMILIES[self.name]

    @property
    def usual_iters(self) -> int:
        return self.family.iters

    @property
    def guided(self) -> bool:
        return self.family.guided


ARCHITECTURES = {
    name: Architecture(name, family.norms[0], family.strides[0], family.matches)
    for name, family in FAMILIES.items()
}
"""Each family as its authors published it. Vary one with `dataclasses.replace`."""


@dataclass(frozen=True, kw_only=True)
class Inference(Checked):
    """How a set of weights is meant to be run. Weights files store these fields by name."""

    iters: Annotated[int, 1, MAX_ITERS] = 12
    refine: bool = False
    """Whether Filter Flow's sub-pixel stage follows the network."""
    alone: bool = False
    """Whether a guided network was trained to do without the solver's flow."""
