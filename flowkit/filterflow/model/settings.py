"""The choices of the `paper` preset."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from flowkit.core.checks import Checked
from flowkit.core.errors import InputError

Data = Literal["features", "grey"]
Step = Literal["pairwise", "scheduled"]

TAP_GROUP = 8
"""Each row of a filter is stored in whole vectors of this many taps."""

_MEMORY_LIMIT = 8 * 2**30
"""Bytes: what an ordinary computer can spare."""
_OTHER_BYTES_PER_PIXEL = 560
"""The features, weights and multigrid beside the filters."""

MOST_LEVELS = 16
"""More than the largest image can be halved."""
MOST_WEIGHT = 1_000_000
"""Beyond this the other terms vanish in single precision."""

Weight = Annotated[float, 0, MOST_WEIGHT]
Window = Annotated[int, 3, 255]
Epochs = Annotated[int, 1, 100_000]
Period = Annotated[int, 0, 100_000]
Levels = Annotated[int, 0, MOST_LEVELS]
Median = Annotated[int, 1, 15]
Rate = Annotated[float, 0, 1]
Seed = Annotated[int, 0, 2**63 - 1]


@dataclass(frozen=True, kw_only=True)
class PaperSettings(Checked):
    """The defaults improve on their start. `PRINTED` has the paper's own values."""

    window: Window = 7
    """The side of each filter in pixels, an odd number; in stereo, the length of its one row."""
    epochs: Epochs = 16
    """Visits to every pixel at each level of the pyramid."""
    recentre: Period = 4
    """Epochs after which the windows move to the flow found so far; 0 leaves them in place."""
    levels: Levels = 0
    """The most levels in the pyramid; 0 takes as many as the start needs."""
    data: Data = "features"
    """What filters must reproduce: contrast-normalised gradients and colours, or grey values."""
    robust: bool = True
    """Give less weight to mismatched pixels, and to smoothness across image and motion edges."""
    step: Step = "pairwise"
    """Move weight between two taps by line search, or toward one by 2 / (kappa + epoch + 2)."""
    kappa: Weight = 7000.0
    """The paper's κ, which shortens scheduled steps."""
    group_norm: Weight = 0.04
    """The paper's λ₁: the weight of the group norm over the filter matrix's columns."""
    variance: Weight = 0.04
    """The weight of each filter's linearised spatial variance."""
    coupling: Weight = 0.4
    """The paper's λ₂: the starting weight that ties a filter's centroid to its affine motion."""
    smoothness: Weight = 1.5
    """The paper's λ₃: the weight that ties each pixel's motion to that of the others."""
    ascent: Rate = 0.1
    """The rate of dual ascent, from 0 to 1; the paper's alpha."""
    median: Median = 7
    """The side of the median filter on the flow, an odd number; 1 turns it off."""
    seed: Seed = 0
    """Seeds the order in which pixels are visited."""
    resample: bool = True
    """Let filters act on the second image as warped so far, and not on its own pixels."""
    lucas_kanade: bool = False
    """Without a guess, start from Lucas–Kanade flow, and not from the `default` preset's."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_odd(window=self.window, median=self.median)

    def check_memory(self, height: int, width: int, mode: str) -> None:
        check_memory(height, width, 1 if mode == "stereo" else self.window, self.window)


def check_odd(**sides: int) -> None:
    for name, side in sides.items():
        if side % 2 == 0:
            raise InputError(f"{name} must be odd, not {side}")


def stored_shape(rows: int, window: int) -> tuple[int, int]:
    """The rows and columns in which one filter is stored."""
    return rows, math.ceil(window / TAP_GROUP) * TAP_GROUP


def check_memory(height: int, width: int, rows: int, window: int) -> None:
    """Refuse a first image whose dense filters are too large, before any work is done."""
    needed = height * width * (4 * math.prod(stored_shape(rows, window)) + _OTHER_BYTES_PER_PIXEL)
    if needed > _MEMORY_LIMIT:
        raise InputError(
            f"dense filters with a window of {window} on a {width}×{height} image need "
            f"{needed / 2**30:,.1f} GiB, over the limit of {_MEMORY_LIMIT // 2**30}; "
            "use a smaller window, smaller images or the default preset"
        )


PRINTED = PaperSettings(
    window=21,
    epochs=100,
    recentre=0,
    data="grey",
    robust=False,
    step="scheduled",
    kappa=7000.0,
    group_norm=1.0,
    variance=0.0,
    coupling=1.0,
    smoothness=0.005,
    ascent=1.0,
    median=5,
    resample=False,
    lucas_kanade=True,
)
"""The model as printed. The paper gives no κ, so this is the one in its authors' code."""
