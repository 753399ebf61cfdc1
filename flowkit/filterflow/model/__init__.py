"""The Filter Flow model: dense filters, solved by lock-free conditional gradient."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Names load on first use, so that `settings` can be imported without numba.
_HOMES = {
    "model": ("Model", "ModelEstimate"),
    "preset": ("paper_model",),
    "spline.basis": ("SplineBasis",),
    "state": ("Penalty", "State"),
    "terms": (
        "AffineSmoothness",
        "Bending",
        "Data",
        "Defocus",
        "Divergence",
        "GlobalAffine",
        "GroupNorm",
        "Lighting",
        "Prior",
        "Smoothness",
        "Variance",
    ),
}
__all__ = [name for names in _HOMES.values() for name in names]

if TYPE_CHECKING:
    from flowkit.filterflow.model.model import Model as Model
    from flowkit.filterflow.model.model import ModelEstimate as ModelEstimate
    from flowkit.filterflow.model.preset import paper_model as paper_model
    from flowkit.filterflow.model.spline.basis import SplineBasis as SplineBasis
    from flowkit.filterflow.model.state import Penalty as Penalty
    from flowkit.filterflow.model.state import State as State
    from flowkit.filterflow.model.terms import *  # noqa: F403


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
