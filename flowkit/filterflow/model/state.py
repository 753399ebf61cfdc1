"""What a term sees, and what it gives back. Both are plain NumPy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowkit.core.errors import InputError

VARIABLES = ("flow", "filters", "log_gain", "blur")
"""A term may rise or fall with these."""
MEASURES = (
    "misfit",
    "variance",
    "group_norm",
    "roughness",
    "slack",
    "field_roughness",
    "deviation",
    "gain_roughness",
    "blur_roughness",
    "bending",
    "dilation",
)
"""Squares and norms. A term that fell with one of them would make an epoch's problem concave."""
_CURVED = ("flow", "log_gain", "blur")


@dataclass(frozen=True, eq=False, kw_only=True)
class State:
    """The solution so far, read only. A quantity is None if the model lacks its block.

    On a coarse level of a pyramid, and on the cells of a spline basis, `flow`, `moves` and
    `positions` are still in full-size pixels.

    Attributes
    ----------
    scale : int
        The full-size pixels that one pixel of this level spans.
    visible : ndarray, shape (H, W)
        1 where both images show the pixel, else 0.
    edges : ndarray, shape (H, W, 2)
        The first image's change in colour to the right and below, from 0 to 1.
    flow : ndarray, shape (H, W, 2)
        The filters' centroids.
    filters : ndarray, shape (H, W, rows, columns)
        A spline basis stores none.
    misfit, variance : ndarray, shape (H, W)
        ‖M·second − K·first‖² over the channels, and each filter's spatial variance.
    roughness, field_roughness, gain_roughness, blur_roughness : ndarray, shape (H, W, 2)
        The squared change to the right and below: of the flow, less its local slope; of the affine
        motions Aᵢ; and of K's two maps.
    slack, deviation : ndarray, shape (H, W)
        ‖Aᵢpᵢ − m̄ᵢ‖², and ‖Aᵢ − A‖² from the shared motion.
    past_slack, past_deviation : ndarray or float
        Their sums over this level's epochs, the second of means. Dual ascent scales them.
    log_gain, blur : ndarray, shape (H, W)
        K's two maps.
    bending, stiffness : ndarray, shape (H, W, 2, 2)
        The squared high differences of a spline's u and v, split between x and y; and the weights
        for them that the evidence favours.
    precision : ndarray, shape (H, W, 2)
        What the images tell of u and v in a cell around here, in 1/px².
    resolution, dilation : ndarray, shape (H, W)
        The shortest wavelength, in pixels, of which a spline keeps half; and its squared relative
        change of area.
    """

    scale: int
    visible: np.ndarray
    edges: np.ndarray
    flow: np.ndarray
    filters: np.ndarray | None
    misfit: np.ndarray
    variance: np.ndarray
    roughness: np.ndarray
    slack: np.ndarray | None = None
    field_roughness: np.ndarray | None = None
    deviation: np.ndarray | None = None
    past_slack: np.ndarray | float = 0.0
    past_deviation: float = 0.0
    log_gain: np.ndarray | None = None
    blur: np.ndarray | None = None
    gain_roughness: np.ndarray | None = None
    blur_roughness: np.ndarray | None = None
    bending: np.ndarray | None = None
    stiffness: np.ndarray | None = None
    precision: np.ndarray | None = None
    resolution: np.ndarray | None = None
    dilation: np.ndarray | None = None
    find_moves: Callable[[], np.ndarray] = field(repr=False)
    find_group_norm: Callable[[], float] = field(repr=False, default=float)

    @cached_property
    def group_norm(self) -> float:
        """The sum of the smoothed norms of M's columns."""
        return self.find_group_norm()

    @cached_property
    def moves(self) -> np.ndarray:
        """(H, W, rows, columns, 2): the (u, v) that each tap stands for."""
        return self.find_moves()

    @cached_property
    def positions(self) -> np.ndarray:
        """(H, W, 2): each pixel's (x, y)."""
        y, x = np.indices(self.visible.shape, np.float32)
        return (np.dstack([x, y]) + 0.5) * self.scale - 0.5

    def resized(self, array: np.ndarray) -> np.ndarray:
        """Sample a full-size array on this level's grid.

        Parameters
        ----------
        array : ndarray, shape (H, W, ...)

        Returns
        -------
        ndarray
        """
        return array[:: self.scale, :: self.scale]

    def pooled(self, array: np.ndarray) -> np.ndarray:
        """Sum a full-size array over this level's pixels, which misses no single one.

        Parameters
        ----------
        array : ndarray, shape (H, W, ...)

        Returns
        -------
        ndarray, float32
        """
        for axis in (0, 1) if self.scale > 1 else ():
            array = np.add.reduceat(array, np.arange(0, array.shape[axis], self.scale), axis, "f4")
        return array.astype(np.float32, copy=False)


class Penalty:
    """A term's value, and its derivatives by the quantities of the state that it reads.

    The solver descends the tangent, so that must lie above the term. A term may rise or fall with
    `flow`, `filters`, `log_gain` and `blur`, and must not fall with the other quantities.

    Parameters
    ----------
    value : float or ndarray
        An array is summed.
    **parts : float or ndarray
        `by_NAME` is the derivative by `state.NAME`: a number, or of that shape. Where the term
        curves upward in `flow`, `log_gain` or `blur`, `NAME_curvature` bounds its second
        derivative at each pixel: a number, (H, W), or for flow (H, W, 2, 2).

    Examples
    --------
    >>> def at_rest(state):
    ...     return Penalty(state.flow**2, by_flow=2 * state.flow, flow_curvature=2)
    """

    def __init__(self, value: ArrayLike, **parts: ArrayLike) -> None:
        self.value, self.parts = value, parts


Term = Callable[[State], Penalty]
Constraint = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From whole x and y, and u and v, which broadcast together: whether the pixel may move so."""


def name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__)


def evaluate(term: Term, state: State) -> tuple[float, dict[str, np.ndarray]]:
    """A term's value and parts, or an error that names it."""
    penalty = term(state)
    try:
        if not isinstance(penalty, Penalty):
            raise InputError(f"it must return a Penalty, not {type(penalty).__name__}")
        value = float(_numbers("value", penalty.value).sum(dtype=np.float64))
        if not np.isfinite(value):
            raise InputError("its value is not finite")
        return value, {key: _checked(key, part, state) for key, part in penalty.parts.items()}
    except InputError as error:
        raise InputError(f"the term {name_of(term)}: {error}") from None


def summed(terms: Sequence[Term], state: State) -> tuple[float, dict[str, np.ndarray]]:
    """The objective, and the terms' parts. An isotropic `flow_curvature` is `flow_stiffness`."""
    results = [evaluate(term, state) for term in terms]
    totals: dict[str, np.ndarray] = {}
    for _, parts in results:
        for key, part in parts.items():
            if key == "flow_curvature" and part.ndim < 4:
                key = "flow_stiffness"
            totals[key] = totals[key] + part if key in totals else part
    return sum(value for value, _ in results), totals


def read_only(array: np.ndarray) -> Any:
    view = array.view()
    view.flags.writeable = False
    return view


def _numbers(key: str, part: ArrayLike) -> np.ndarray:
    array = np.asarray(part)
    if array.dtype.kind not in "buif":
        raise InputError(f"its {key} must hold real numbers, not {array.dtype}")
    return array


def _checked(key: str, part: ArrayLike, state: State) -> np.ndarray:
    derivatives = {f"by_{name}": name for name in VARIABLES + MEASURES}
    names = derivatives | {f"{name}_curvature": name for name in _CURVED}
    if key not in names:
        raise InputError(f"a Penalty has no {key}; it takes {', '.join(names)}")
    if (quantity := getattr(state, names[key])) is None:
        raise InputError(f"it gives {key}, but no term brings {names[key]} into the model")
    array, shapes = _numbers(key, part), [np.shape(quantity)]
    if key == "flow_curvature":
        shapes = [shapes[0][:2], (*shapes[0], 2)]
    if array.ndim and array.shape not in shapes:
        raise InputError(f"its {key} has shape {array.shape}, not {' or '.join(map(str, shapes))}")
    least, most = float(array.min()), float(array.max())
    if not (least > -1e18 and most < 1e18):
        raise InputError(f"its {key} is not finite, or too large for single precision")
    if array.ndim == 4 and key == "flow_curvature":
        (a, b), (c, d) = np.moveaxis(array, (2, 3), (0, 1))
        trace = a + d
        if (np.minimum(a, d) < 0).any() or (a * d - (b + c) ** 2 / 4 < -1e-5 * trace**2).any():
            raise InputError(f"its {key} is not positive semi-definite")
    elif least < 0 and not (key in derivatives and names[key] in VARIABLES):
        raise InputError(f"its {key} is negative, so the problem would not be convex")
    return array.astype(np.float32, copy=False)
