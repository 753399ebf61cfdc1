"""What `interpolate` and `track` share: some frames of any footage, and any method."""

import time
from pathlib import Path
from typing import Annotated, Any

import flowkit
from flowkit_cli.methods import METHODS, make_estimator, method_option
from flowkit_cli.options import one_of, option
from flowkit_cli.request import End, Overwrite, Start
from flowkit_cli.terminal import print_json

__all__ = ["Axes", "End", "Method", "Overwrite", "Start", "estimator", "report"]
_Name: Any = one_of(METHODS)
Method = Annotated[
    _Name | None,
    method_option("--method", None, "Default: filterflow, or network with a --checkpoint."),
]
Axes = Annotated[
    str | None, option("--axes", "TCYX", "The order of a stack's axes, if the file does not say.")
]


def estimator(method: str | None, threads: int, solver: dict[str, bool], **options: object) -> Any:
    """The method that the options name. `solver` holds further arguments for `FilterFlow`."""
    method = method or ("filterflow" if options["checkpoint"] is None else "network")
    extra: Any = solver if method == "filterflow" else {}
    return make_estimator(method, "flow", threads=threads, **options, **extra)


def report(
    schema: str, method: Any, source: Path, outputs: dict[str, Any], began: float, figures: Any
) -> None:
    """Print what `--json` asks for."""
    print_json(
        {
            "schema": schema,
            "flowkit": flowkit.__version__,
            "settings": method.describe(),
            "inputs": [str(source)],
            "outputs": {role: str(path) for role, path in outputs.items() if path},
            **figures,
            "seconds": round(time.perf_counter() - began, 4),
        }
    )
