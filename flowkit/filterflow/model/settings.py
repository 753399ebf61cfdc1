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
    """The options of the `paper` preset. `PRINTED`, in the same module, has the paper's values.

    Parameters
    ----------
    window : int, default 7
        The side of each filter in pixels, an odd number; in stereo, the length of its one row.
        Filters that need over 8 GiB are refused.
    epochs : int, default 16
        Visits to every pixel at each level of the pyramid.
    recentre : int, default 4
        Epochs after which the windows move to the flow found so far; 0 leaves them in place.
    levels : int, default 0
        The most levels in the pyramid; 0 takes as many as the start needs.
    data : {"features", "grey"}, default "features"
        What filters must reproduce: contrast-normalised gradients and colours, or grey values.
    robust : bool, default True
        Give less weight to mismatched pixels, and to smoothness across image and motion edges.
    step : {"pairwise", "scheduled"}, default "pairwise"
        Move weight between two taps by line search, or toward one by 2 / (kappa + epoch + 2).
    kappa : float, default 7000
        The paper's κ, with the value of its authors' code.
    group_norm, variance : float, default 0.04
        The weights of the two kinds of compactness. The first is the paper's λ₁.
    coupling : float, default 0.4
        λ₂: the starting weight that ties a filter's centroid to its affine motion.
    smoothness : float, default 1.5
        λ₃: the weight that ties each pixel's motion to that of the others.
    ascent : float, default 0.1
        The rate of dual ascent, from 0 to 1; the paper's alpha.
    median : int, default 7
        The side of the median filter on the flow, an odd number; 1 turns it off.
    seed : int, default 0
        Seeds the order in which pixels are visited.
    resample : bool, default True
        Let filters act on the second image as warped so far, and not on its own pixels.
    lucas_kanade : bool, default False
        Without a guess, start from Lucas–Kanade flow, and not from the `default` preset's.

    Raises
    ------
    InputError
        If a value is out of range.

    Examples
    --------
    >>> solver = flowkit.FilterFlow(preset="paper", paper=PaperSettings(window=5, epochs=5))
    """

    window: Window = 7
    epochs: Epochs = 16
    recentre: Period = 4
    levels: Levels = 0
    data: Data = "features"
    robust: bool = True
    step: Step = "pairwise"
    kappa: Weight = 7000.0
    group_norm: Weight = 0.04
    variance: Weight = 0.04
    coupling: Weight = 0.4
    smoothness: Weight = 1.5
    ascent: Rate = 0.1
    median: Median = 7
    seed: Seed = 0
    resample: bool = True
    lucas_kanade: bool = False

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
