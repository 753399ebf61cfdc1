"""Dense motion between images: optical flow, stereo and affine alignment."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

# Names load on first use, so that reading a file never pays for numba or torch.
_HOMES = {
    "Estimate": "flowkit.core.types",
    "Estimator": "flowkit.core.types",
    "FilterFlow": "flowkit.filterflow.estimator",
    "FlowNetwork": "flowkit.fusion.network",
    "FlowkitError": "flowkit.core.errors",
    "InputError": "flowkit.core.errors",
    "NoMatchError": "flowkit.core.errors",
    "PaperSettings": "flowkit.filterflow.model.settings",
    "RunError": "flowkit.core.errors",
    "align": "flowkit.alignment.run",
    "interpolate": "flowkit.interpolation.pair",
    "measure": "flowkit.measurement.measure",
    "read_disparity": "flowkit.io.fields",
    "read_flow": "flowkit.io.fields",
    "read_image": "flowkit.io.images",
    "track": "flowkit.tracking.points",
    "warp": "flowkit.imageops.warping",
    "write_disparity": "flowkit.io.fields",
    "write_flow": "flowkit.io.fields",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from flowkit.alignment.run import align as align
    from flowkit.core.errors import FlowkitError as FlowkitError
    from flowkit.core.errors import InputError as InputError
    from flowkit.core.errors import NoMatchError as NoMatchError
    from flowkit.core.errors import RunError as RunError
    from flowkit.core.types import Estimate as Estimate
    from flowkit.core.types import Estimator as Estimator
    from flowkit.filterflow.estimator import FilterFlow as FilterFlow
    from flowkit.filterflow.model.settings import PaperSettings as PaperSettings
    from flowkit.fusion.network import FlowNetwork as FlowNetwork
    from flowkit.imageops.warping import warp as warp
    from flowkit.interpolation.pair import interpolate as interpolate
    from flowkit.io.fields import read_disparity as read_disparity
    from flowkit.io.fields import read_flow as read_flow
    from flowkit.io.fields import write_disparity as write_disparity
    from flowkit.io.fields import write_flow as write_flow
    from flowkit.io.images import read_image as read_image
    from flowkit.measurement.measure import measure as measure
    from flowkit.tracking.points import track as track


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'flowkit' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
