"""One record for each kind of result that flowkit estimates."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from flowkit.core.types import Estimate
from flowkit.io.fields import FLOW_SUFFIXES


@dataclass(frozen=True, kw_only=True)
class Mode:
    application: str
    """The module whose `solve(job, settings)` finds it with the Filter Flow model. It is named and
    not imported, since merely declaring kernels costs start-up time."""
    classical: str | None = None
    """The module whose `solve(job)` finds it under the presets `fast` and `default`."""
    result: str
    """What the result is called. A default name ends in it."""
    suffixes: tuple[str, ...]
    """The extensions that it can write, the default first."""
    field: Callable[[Estimate], np.ndarray] = attrgetter("flow")
    """What a .png, .pfm or .npy result holds. A .flo file holds the flow in every mode."""
    preview: str = "colour"
    """The style in which `flowkit.viz` draws it."""
    same_size: bool = True
    """Whether the two images must have one size."""
    two_sources: bool = False
    """Whether a sequence pairs the frames of two sources, and not each frame with the next."""
    dense: bool = True
    """Whether each pixel is matched on its own, which gives a reverse result and a confidence."""


def _disparity(estimate: Estimate) -> np.ndarray:
    return -estimate.flow[..., 0] if estimate.disparity is None else estimate.disparity


MODES = {
    "flow": Mode(
        application="flowkit.filterflow.applications.flow",
        classical="flowkit.classical.flow.mode",
        result="flow",
        suffixes=FLOW_SUFFIXES,
    ),
    "stereo": Mode(
        application="flowkit.filterflow.applications.stereo",
        classical="flowkit.classical.stereo.mode",
        result="disparity",
        suffixes=(".pfm", ".png", ".npy", ".flo", ".exr", ".dsp5"),
        field=_disparity,
        two_sources=True,
    ),
    "affine": Mode(
        application="flowkit.filterflow.applications.affine",
        classical="flowkit.classical.affine.mode",
        result="affine",
        suffixes=(".json", *FLOW_SUFFIXES),
        preview="overlay",
        same_size=False,
        dense=False,
    ),
    "defocus": Mode(
        application="flowkit.filterflow.applications.defocus",
        result="blur",
        suffixes=(".npy", ".pfm", ".flo"),
        field=attrgetter("blur"),
        preview="blur",
        dense=False,
    ),
}
