"""One record for each method that a command can run: how it is made, and its options."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import flowkit
from flowkit.core.errors import InputError
from flowkit.filterflow import settings as filterflow
from flowkit.nets import settings as nets
from flowkit_cli.options import flag_of, option
from flowkit_cli.terminal import say


class Method(NamedTuple):
    make: Callable[..., Any]
    """Takes the mode and the options, and gives an `Estimator` that has `describe()`."""
    options: tuple[str, ...]
    """Those that `evaluate` offers for it. The method's own command may pass more."""


def _filterflow(mode: Any, **options: Any) -> "flowkit.FilterFlow":
    return flowkit.FilterFlow(mode, **options)


def _network(mode: str, checkpoint: str | None = None, **options: Any) -> "flowkit.FlowNetwork":
    """A network finds flow, from which a stereo pair's disparity follows."""
    return flowkit.FlowNetwork.load(checkpoint, notify=say, **options)


METHODS = {
    "filterflow": Method(_filterflow, ("preset", "threads")),
    "network": Method(
        _network, ("checkpoint", "iters", "fuse", "alone", "device", "refine", "padding", "threads")
    ),
}


def refuse_foreign(name: str | None, **options: object) -> None:
    """Refuse the given options that belong to other methods than `name`, or to any if None."""
    own = METHODS[name].options if name else ()
    for other, method in METHODS.items():
        for key in method.options:
            if key not in own and options.get(key) is not None:
                raise InputError(f"{flag_of(key)} is for --method {other}")


def make_estimator(name: str, mode: str = "flow", **options: object) -> Any:
    """The method, with its own default for each option that is None."""
    refuse_foreign(name, **options)
    given = {key: value for key, value in options.items() if value is not None}
    return METHODS[name].make(mode, **given)


def method_option(flag: str, metavar: str | None, help: str) -> Any:
    return option(flag, metavar, help, group="The method")


Preset = Annotated[
    filterflow.Preset | None, method_option("--preset", None, "Filter Flow's solver.")
]
Checkpoint = Annotated[
    str | None,
    method_option(
        "--checkpoint",
        "FILE|RUN_DIR|NAME",
        "A network's weights, a run folder, or raft-large or raft-small, which are downloaded "
        "once. Default: the bundled model.",
    ),
]
Iters = Annotated[
    int | None,
    method_option("--iters", "N", "The network's iterations. Default: as the weights store."),
]
Fuse = Annotated[
    bool | None,
    method_option(
        "--fuse/--no-fuse",
        None,
        "Choose among the network's flow, the solver's and cheap others at each pixel. Default: "
        "only for guided weights, such as the bundled ones.",
    ),
]
Alone = Annotated[
    bool | None,
    method_option("--alone", None, "Run a guided network without the solver's flow as its start."),
]
Device = Annotated[
    str | None,
    method_option("--device", "D", "cuda, cuda:N, mps or cpu. Default: the first found."),
]
Refine = Annotated[
    bool | None,
    method_option(
        "--refine/--no-refine",
        None,
        "Finish the network's flow with variational refinement. Default: as the weights store.",
    ),
]
Padding = Annotated[
    nets.Padding | None,
    method_option("--padding", None, "Where the network pads. RAFT's paper pads KITTI's bottom."),
]
