"""Checking a term's derivatives and curvature against its own values."""

from dataclasses import replace

import numpy as np

from flowkit.core.errors import InputError
from flowkit.filterflow.model.state import MEASURES, VARIABLES, State, Term, evaluate, name_of

_SMALL_STEP, _LARGE_STEPS = 1e-4, (0.03, 0.3, 1.0)
"""Shares of a random change: for the derivative, and for the bound on curvature."""
_TOLERANCE = 0.01
"""Relative, for terms that compute in single precision."""
_ROUNDING = 1e-12
"""Relative to a term's value, as summed in double precision."""

Changes = dict[str, np.ndarray]


def check_term(term: Term, state: State) -> None:
    """Raises `InputError` if the derivatives are wrong, or their tangent passes below the term."""
    rng = np.random.default_rng(0)
    present = [name for name in VARIABLES + MEASURES if getattr(state, name) is not None]
    # A solution has many zeros and ties, at which a wrong derivative can look right.
    state = _moved(state, {name: _random_change(state, name, rng) for name in present}, 0.1)
    value, parts = evaluate(term, state)
    for name in present:
        noise = _random_change(state, name, rng)
        # Along the stated gradient no errors cancel; a random way also finds what it leaves out.
        uphill = np.abs(noise) * np.sign(parts.get(f"by_{name}", 1))
        if name == "filters":
            uphill -= state.filters * uphill.sum(axis=(2, 3), keepdims=True)
        for change in (uphill, noise):
            changes = {name: change}
            if name == "filters":
                changes["flow"] = np.einsum("hwrc,hwrck->hwk", change, state.moves)
            fault = _fault(term, state, value, parts, changes)
            if fault:
                raise InputError(f"the term {name_of(term)}: along {name}, {fault}")


def _random_change(state: State, name: str, rng: np.random.Generator) -> np.ndarray:
    """A whole step of it keeps measures positive, and filters on the simplex."""
    now = np.asarray(getattr(state, name), np.float64)
    if name == "filters":
        other = rng.random(now.shape) ** 8
        return other / other.sum(axis=(2, 3), keepdims=True) - now
    return rng.uniform(-1, 1, now.shape) * (now if name in MEASURES else 1)


def _moved(state: State, changes: Changes, step: float) -> State:
    moved = {name: getattr(state, name) + step * change for name, change in changes.items()}
    norm = moved.pop("group_norm", state.group_norm)
    return replace(state, find_group_norm=lambda: norm, **moved)


def _fault(term: Term, state: State, value: float, parts: Changes, changes: Changes) -> str | None:
    def rise(step: float) -> float:
        return evaluate(term, _moved(state, changes, step))[0] - value

    shares = [parts.get(f"by_{name}", 0) * change for name, change in changes.items()]
    stated = sum(float(np.sum(share)) for share in shares)
    measured = (rise(_SMALL_STEP) - rise(-_SMALL_STEP)) / (2 * _SMALL_STEP)
    size = abs(stated) + sum(float(np.linalg.norm(share)) for share in shares)
    slack = _ROUNDING * abs(value) / _SMALL_STEP
    if abs(measured - stated) > _TOLERANCE * size + slack:
        return f"its derivatives give a slope of {stated:.5g}, but its values give {measured:.5g}"

    bound = 0.0
    for name, change in changes.items():
        curvature = parts.get(f"{name}_curvature", np.zeros(()))
        if curvature.ndim == 4:
            bound += np.einsum("hwi,hwij,hwj->", change, curvature, change)
        else:
            bound += (curvature * ((change**2).sum(axis=2) if name == "flow" else change**2)).sum()
    for step in _LARGE_STEPS:
        above = rise(step) - step * measured
        if above > (1 + _TOLERANCE) * bound * step**2 / 2 + 1e-4 * step * size + slack:
            return (
                f"it curves upward by {2 * above / step**2:.5g}, more than the {bound:.5g} that "
                "its curvature allows, so steps would overshoot"
            )
    return None
