"""Points, carried from frame to frame by flow over several spans.

As in MFT (Neoral and others, 2024), each point takes its surest path through the frames that are
kept. Those are matched first that promise the most, since only a few flows can be afforded.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from flowkit.core.errors import NoMatchError
from flowkit.core.fields import lands_inside, magnitude
from flowkit.core.pairs import checked_pair
from flowkit.core.types import Estimator
from flowkit.imageops.geometry import robust_matrix
from flowkit.imageops.jit import kernel
from flowkit.imageops.planes import halved
from flowkit.imageops.warping import warped
from flowkit.imageops.workers import SERIAL
from flowkit.tracking.hidden import guessed

_OLDEST, _FIRST_SIGHTS = 32, 6
"""Kept are frames at spans that double up to this, and this many where points were first seen."""
_LINK_COST = 0.05
"""In nats: what a link costs however confident, since errors within a pixel add up too."""
_NEAR, _FAR = (0.02, 0.16), (0.6, 0.05)
"""The least confidence, and the greatest change of colour as a share of the range: of a link to
the previous frame, and of a longer one, which easily takes the background for a thin object."""
_DRIFT, _OVERRULING = 3.0, 0.95
"""Pixels by which a long link may move a visible point, and the confidence to move it farther."""
_ROTATED = 0.06
"""A rotation in radians, or a zoom, beyond which matching is quicker once it is undone."""
_FLASH, _PATIENCE = 2, 60
"""Frames: the longest flash that is no cut, and the longest wait for a hidden point of a grid."""
_STATE = np.dtype(
    [
        ("id", "i8"),
        ("colour", "f4", 3),  # Running means, while it is visible.
        ("velocity", "f4", 2),
        ("sightings", "i4"),
        ("ends", "f4"),  # The step after which it is dropped, unless it is seen again.
    ]
)


class Sightings(NamedTuple):
    """The points that are being followed, in one frame."""

    ids: np.ndarray
    positions: np.ndarray
    confidence: np.ndarray
    """Above 0 just where a point is visible."""


@dataclass(eq=False)
class _Kept:
    step: int
    image: np.ndarray
    small: np.ndarray
    """(h, w, C): at half the size."""
    positions: np.ndarray
    """(N, 2); NaN for points that began later."""
    costs: np.ndarray
    """(N,): minus the log of the confidence along the point's path; infinite where hidden."""
    linear: np.ndarray
    """2×2: the camera's rotation and zoom from this frame to the latest."""
    exposure: float = 1
    success: float = 1
    """The share of the visible points for which its last link held, which recovers in time."""


class Tracker:
    """Takes frames in turn, forward or backward in time, in memory that does not grow with them."""

    def __init__(self, estimator: Estimator) -> None:
        self._estimator, self._kept, self._state = estimator, list[_Kept](), np.zeros(0, _STATE)
        self._seeded, self._range = 0, 1.0

    def __len__(self) -> int:
        return len(self._state)

    def sightings(self) -> Sightings:
        """Where the points are in the last frame."""
        now = self._kept[-1]
        confidence = np.maximum(np.exp(-now.costs), 1e-3) * np.isfinite(now.costs)
        return Sightings(self._state["id"].copy(), now.positions, confidence)

    def add(self, ids: np.ndarray, points: np.ndarray) -> None:
        """Begin tracks at (N, 2) positions in the last frame."""
        if len(ids):
            new, now = np.zeros(len(ids), _STATE), self._kept[-1]
            new["id"], new["colour"], new["ends"] = ids, self._colours(now, points), np.inf
            self._state = np.concatenate([self._state, new])
            for kept in self._kept:
                position, cost = (points, 0) if kept is now else (points * np.nan, np.inf)
                kept.positions = np.concatenate([kept.positions, position], dtype="f4")
                kept.costs = np.concatenate([kept.costs, np.full(len(ids), cost, "f4")])

    def seed(self, spacing: int) -> None:
        """Begin tracks on a grid where none is visible, and give up those that crowd or hide."""
        now, state = self._kept[-1], self._state
        visible = np.isfinite(now.costs)
        patience = now.step + np.minimum(state["sightings"], _PATIENCE)
        state["ends"] = np.where(visible, np.inf, np.minimum(state["ends"], patience))
        tree = KDTree(now.positions[visible])
        crowded = np.flatnonzero(visible)[
            tree.query_pairs(spacing / 4, output_type="ndarray")[:, 1]
        ]
        state["ends"][crowded] = -1
        x, y = (
            np.arange((side - 1) % spacing // 2, side, spacing) for side in now.image.shape[1::-1]
        )
        nodes = np.stack(np.meshgrid(x, y), axis=2, dtype="f4").reshape(-1, 2)
        nodes = nodes[tree.query(nodes)[0] > 0.9 * spacing]
        self.add(self._seeded + np.arange(len(nodes)), nodes)
        self._seeded += len(nodes)

    def advance(self, image: np.ndarray) -> None:
        """Follow the points into the next frame."""
        image = checked_pair(image, self._kept[-1].image if self._kept else image)[0]
        small = halved(image.transpose(2, 0, 1).astype("f4", order="C"), SERIAL)
        small = np.ascontiguousarray(small.transpose(1, 2, 0))
        small[np.isinf(small)] = np.nan
        if not len(self):
            finite = small[np.isfinite(small)]
            nowhere = np.zeros((0, 2), np.float32)
            self._kept = [_Kept(0, image, small, nowhere, nowhere[:, 0], np.eye(2))]
            self._range = (finite.size and np.ptp(np.percentile(finite[::7], [0.1, 99.9]))) or 1
            return
        last, state = self._kept[-1], self._state
        now = replace(
            last, step=last.step + 1, image=image, small=small, linear=np.eye(2), success=1
        )
        now.positions, now.costs = last.positions + state["velocity"], last.costs + np.inf
        is_cut = self._link(last, now) is None
        self._relink(now)
        visible = np.isfinite(now.costs)
        both = visible & np.isfinite(last.costs)
        rate = np.maximum(1 / (1 + state["sightings"]), 0.1).astype("f4")[:, None]
        state["velocity"] += (
            (now.positions - last.positions - state["velocity"]) * rate * both[:, None]
        )
        colours = np.nan_to_num(self._colours(now, now.positions) - state["colour"])
        state["colour"] += 0.1 * colours * visible[:, None]
        state["sightings"] += both
        if is_cut:
            state["ends"] = np.minimum(state["ends"], now.step + _FLASH)
        state["ends"][visible & (state["ends"] >= 0)] = np.inf
        origins = np.isfinite([kept.positions[:, 0] for kept in self._kept]).argmax(axis=0)
        for origin in np.unique(origins[~visible]):
            lost, start = ~visible & (origins == origin), self._kept[origin].positions
            now.positions[lost] = guessed(
                start, last.positions, now.positions, state["velocity"], both, lost, len(image)
            )
        self._kept.append(now)
        self._forget(state["ends"] > now.step)

    def _relink(self, now: _Kept) -> None:
        """Match the earlier frame that could most lower the costs, or two doubtful ones, halved."""
        in_view = lands_inside(now.positions[:, 0], now.positions[:, 1], now.image.shape, 8)
        waiting = self._kept[:-1]
        for turn in range(min(2, len(waiting))):
            worth = np.exp(-now.costs) - np.isinf(now.costs) * in_view  # A hidden point is a debt.
            costs = np.array([kept.costs for kept in waiting])
            gains = ((np.exp(-costs - _LINK_COST) - worth).clip(0) * np.isfinite(costs)).sum(axis=1)
            best = int(np.argmax(gains * [kept.success for kept in waiting]))
            kept = waiting.pop(best)
            small = min(now.image.shape[:2]) >= 64 and (turn > 0 or kept.success < 0.5)
            if gains[best] > 0:
                kept.success = self._link(kept, now, 1 + small) or 0
            if not small:
                break
        for kept in waiting:
            kept.success += 0.1 * (1 - kept.success)

    def _link(self, kept: _Kept, now: _Kept, scale: int = 1) -> float | None:
        """Take the paths through a kept frame that are cheaper.

        Gives the share of the visible points for which it held, or None if nothing matched.
        """
        near, chosen = kept is self._kept[-1], np.flatnonzero(np.isfinite(kept.costs))
        start, linear = kept.positions[chosen], kept.linear
        first, second = (frame.image if scale == 1 else frame.small for frame in (kept, now))
        shift = np.zeros(2)
        if _ROTATED < np.abs(linear - np.eye(2)).max() < 4:
            shift = np.median(now.positions[chosen] - start @ linear.T, axis=0)
            matrix = np.c_[linear, (shift + (linear.sum(axis=1) - 1) * (scale - 1) / 2) / scale]
            second = np.dstack(
                [warped(band, matrix, SERIAL, fill=None) for band in np.moveaxis(second, 2, 0)]
            )
        else:
            linear = np.eye(2)
        try:
            found = self._estimator.estimate(first, second)
        except NoMatchError:
            return None
        if near:
            step, gain = _camera(kept.small, now.small, found.flow)
            now.exposure *= gain
            for earlier in self._kept:
                earlier.linear = step @ earlier.linear
        end = ((start + scale * sampled(found.flow, start, scale)) @ linear.T + shift).astype("f4")
        chance, hidden = (
            np.full(len(start), default, "f4")
            if field is None
            else sampled(field[..., None], start, scale)[:, 0]
            for field, default in ((found.confidence, 0.9), (found.occluded, 0))
        )
        colours, (least, change) = self._colours(now, end), _NEAR if near else _FAR
        holds = (
            (chance > least) & (hidden < 0.5) & lands_inside(end[:, 0], end[:, 1], now.image.shape)
        )
        # Against the running mean, since a point can slide off its surface in small steps.
        known = self._state["colour"][chosen] if near else self._colours(kept, start)
        holds &= ~(np.abs(known - colours).mean(axis=1) > change)  # NaN is no objection.
        if not near:
            close = magnitude(end - now.positions[chosen]) < _DRIFT
            holds &= close | (chance > _OVERRULING) | np.isinf(now.costs[chosen])
        costs = kept.costs[chosen] + scale**2 * (_LINK_COST - np.log(chance + 1e-6))
        better = holds & (costs < now.costs[chosen])
        now.positions[chosen[better]], now.costs[chosen[better]] = end[better], costs[better]
        return float(holds.sum() / max(np.isfinite(now.costs[chosen]).sum(), 1))

    def _colours(self, frame: _Kept, points: np.ndarray) -> np.ndarray:
        return sampled(frame.small, points, 2) / np.float32(self._range * frame.exposure)

    def _forget(self, alive: np.ndarray) -> None:
        now = self._kept[-1].step
        seen = np.isfinite([kept.costs[alive] for kept in self._kept])
        firsts = np.bincount(seen.argmax(axis=0), minlength=len(seen))
        wanted = {*np.argsort(-firsts)[: min(_FIRST_SIGHTS, np.count_nonzero(firsts))].tolist()}
        # A step that is a multiple of 2^k stays for 2^(k + 1) frames.
        self._kept = [
            kept
            for index, kept in enumerate(self._kept)
            if index in wanted or now - kept.step < 2 * min(kept.step & -kept.step, _OLDEST // 2)
        ]
        if not alive.all():
            self._state = self._state[alive]
            for kept in self._kept:
                kept.positions, kept.costs = kept.positions[alive], kept.costs[alive]


def _camera(first: np.ndarray, second: np.ndarray, flow: np.ndarray) -> tuple[np.ndarray, float]:
    """The 2×2 part of the motion that most of the frame follows, and the change of exposure."""
    height, width = flow.shape[:2]
    y, x = np.mgrid[: height : height // 16 + 1, : width : width // 16 + 1].reshape(2, -1)
    start = np.stack([x, y], axis=1, dtype="f8")
    end = start + flow[y, x]
    one, other = sampled(first, start, 2).sum(axis=1), sampled(second, end, 2).sum(axis=1)
    lit = (one > 0) & (other > 0)
    gain = float(np.median(other[lit] / one[lit])) if lit.any() else 1
    return robust_matrix(start.T, end.T, rounds=4)[0][:2, :2], gain


def sampled(field: np.ndarray, points: np.ndarray, scale: int = 1) -> np.ndarray:
    """(N, C): an (h, w, C) field whose pixels are `scale` wide, bilinearly at (N, 2) points."""
    out = np.empty((len(points), field.shape[2]), np.float32)
    places = np.ascontiguousarray(points, "f4") / scale + np.float32(0.5 / scale - 0.5)
    _sample(np.require(field, "f4", ["C", "W"]), places, out)
    return out


@kernel
def _sample(field: np.ndarray, points: np.ndarray, out: np.ndarray) -> None:
    for index in range(len(points)):
        # In this form a NaN becomes zero, and cannot lead outside the array.
        x = min(points[index, 0], field.shape[1] - 1) if points[index, 0] > 0 else 0
        y = min(points[index, 1], field.shape[0] - 1) if points[index, 1] > 0 else 0
        i, j = min(int(y), field.shape[0] - 2), min(int(x), field.shape[1] - 2)
        for c in range(field.shape[2]):
            upper = field[i, j, c] + (x - j) * (field[i, j + 1, c] - field[i, j, c])
            lower = field[i + 1, j, c] + (x - j) * (field[i + 1, j + 1, c] - field[i + 1, j, c])
            out[index, c] = upper + (y - i) * (lower - upper)
