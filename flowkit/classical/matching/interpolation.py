"""Edge-aware interpolation: an affine motion for each superpixel, fitted to the matches near it.

After EpicFlow (Revaud and others, 2015) and RicFlow (Hu, Li and Song, 2017).

A model is (u, ∂u/∂x, ∂u/∂y, v, ∂v/∂x, ∂v/∂y) at its superpixel's centre, then that centre. They
are drawn on an image of half the matched size; models are in the matched image's pixels.
"""

from typing import Any, NamedTuple

import numpy as np

from flowkit.classical.matching.reliability import Matches
from flowkit.classical.matching.superpixels import Superpixels, nearest_among
from flowkit.imageops.jit import helper, kernel
from flowkit.imageops.planes import closest_marked
from flowkit.imageops.simd import LANES, read, spread, total
from flowkit.imageops.workers import Workers

_FALLOFF, _FALLOFF_GROWTH = 3.0, 0.3
"""Weights fade over this many superpixels along the image, plus this share of the way to the
closest match."""
_INLIER, _INLIER_SHARE = 2.0, 0.05
"""A match supports a model within these pixels plus this share of its length."""
_CANDIDATES = 12
"""Neighbours' models that are tried in a round. More of them only repeat each other."""
_ALIKE = 0.25
"""A candidate within this share of the inlier distance is left to the refit."""
_NEGLIGIBLE = 0.002
"""A weight below which matches are skipped, to save time."""
_UNLIKE = 0.1
"""Of the range. Matches on another colour have less say in the choice of a model."""
_RIDGE = 3.0
"""Square pixels added to the spread of the matches, so that a cluster gives no Jacobian."""
_DRIFT = 2.0
"""Pixels. A Jacobian fades where its error, carried far from the matches, passes this."""
_X, _Y, _U, _V, _WEIGHT = range(5)
"""The rows of a superpixel's matches."""


class Field(NamedTuple):
    flow: np.ndarray
    """(2, H, W)."""
    jacobian: np.ndarray
    """(4, H, W): ∂u/∂x, ∂u/∂y, ∂v/∂x, ∂v/∂y."""


def interpolate(
    superpixels: Superpixels,
    matches: Matches,
    support: int,
    rounds: int,
    workers: Workers,
    smoothness: float = 1.0,
) -> Field:
    """Fit each superpixel to the matches of the `support` closest superpixels that have some."""
    count = len(superpixels.centres)
    held = np.zeros((count, 5, LANES), np.float32)
    models = np.zeros((count, 8), np.float32)
    models[:, 6:] = 2 * superpixels.centres[:, :2] + 0.5
    _collect(matches, superpixels.labels, np.zeros(count, np.int32), held, models)
    found, distances = nearest_among(superpixels, held[:, _WEIGHT, 0] > 0, support, workers)
    reached = np.isfinite(distances[:, 0])
    closest = np.where(reached, distances[:, 0], np.float32(0))[:, None]
    falloff = _FALLOFF * smoothness + _FALLOFF_GROWTH * closest
    colours = superpixels.centres.T[2:]
    weights, apart = workers.both(
        lambda: np.exp((closest - distances) / falloff),
        lambda: sum(np.square((one.take(found) - one[:, None]) * (1 / _UNLIKE)) for one in colours),
    )
    weights *= weights >= _NEGLIGIBLE
    votes = weights / (1 + apart)
    for number in range(rounds):
        arguments = held, found, votes, weights, models.copy(), number, models
        workers.run(_improve, count, *arguments, pieces=8)
    # A search that gave up early saw too few matches for a model that others may borrow.
    counts = np.isfinite(distances).sum(axis=1)
    reached &= (counts == counts.max()) | (closest[:, 0] < 4 * _FALLOFF)
    if not reached.all():
        models = models[closest_marked(reached.reshape(superpixels.grid)).ravel()]
    field = Field(*(np.empty((planes, *superpixels.labels.shape), np.float32) for planes in (2, 4)))
    workers.run(_render, len(superpixels.labels), superpixels.labels, models, field)
    return field


@kernel
def _collect(
    matches: Matches, labels: np.ndarray, seen: np.ndarray, held: np.ndarray, models: np.ndarray
) -> None:
    """Hand each superpixel up to a vector's worth of its matches, and start it on their medoid."""
    for i in range(matches.weights.shape[0]):
        for j in range(matches.weights.shape[1]):
            if matches.weights[i, j] <= 0:
                continue
            y, x = (
                i * matches.stride + matches.stride // 2,
                j * matches.stride + matches.stride // 2,
            )
            k = labels[y // 2, x // 2]
            lane = seen[k] if seen[k] < LANES else (i * 7919 + j * 104729) % (seen[k] + 1)
            seen[k] += 1
            if lane < LANES:
                held[k, _X, lane], held[k, _Y, lane] = x, y
                held[k, _U, lane], held[k, _V, lane] = matches.flow[0, i, j], matches.flow[1, i, j]
                held[k, _WEIGHT, lane] = matches.weights[i, j]
    for k in range(len(held)):
        us, vs = read(held, (k, _U, 0), LANES), read(held, (k, _V, 0), LANES)
        weights, best = read(held, (k, _WEIGHT, 0), LANES), 1e30
        for lane in range(min(seen[k], LANES)):
            cost = total((abs(us - us[lane]) + abs(vs - vs[lane])) * weights)
            if cost < best:
                best, models[k, 0], models[k, 3] = cost, us[lane], vs[lane]


@helper
def _seen_from(models: np.ndarray, k: int, x: Any, y: Any) -> Any:
    """Model k, recentred on (x, y)."""
    dx, dy = x - models[k, 6], y - models[k, 7]
    ux, uy, vx, vy = models[k, 1], models[k, 2], models[k, 4], models[k, 5]
    return models[k, 0] + ux * dx + uy * dy, ux, uy, models[k, 3] + vx * dx + vy * dy, vx, vy


@helper
def _residuals(held: np.ndarray, k: int, model: Any, x: float, y: float) -> Any:
    dx, dy = read(held, (k, _X, 0), LANES) - x, read(held, (k, _Y, 0), LANES) - y
    miss_u = read(held, (k, _U, 0), LANES) - (model[0] + model[1] * dx + model[2] * dy)
    miss_v = read(held, (k, _V, 0), LANES) - (model[3] + model[4] * dx + model[5] * dy)
    return dx, dy, miss_u, miss_v, read(held, (k, _WEIGHT, 0), LANES)


@helper
def _misfit(
    held: np.ndarray, found: Any, weights: Any, model: Any, x: float, y: float, inlier: float
) -> float:
    cost = spread(0, np.float32, LANES)
    for n in range(len(found)):
        _, _, miss_u, miss_v, reliability = _residuals(held, found[n], model, x, y)
        # Within 4% of the length, without a square root.
        miss = 0.96 * max(abs(miss_u), abs(miss_v)) + 0.4 * min(abs(miss_u), abs(miss_v))
        cost += min(miss, inlier) * reliability * weights[n]
    return total(cost)


@helper
def _refitted(
    held: np.ndarray,
    found: Any,
    weights: Any,
    model: Any,
    x: float,
    y: float,
    scale: float,
) -> Any:
    """One step of reweighted least squares, with the Jacobian drawn lightly toward zero.

    Returns the model, and the matches' squared scatter about it over their squared extent.
    """
    s = sx = sy = sxx = sxy = syy = su = sux = suy = sv = svx = svy = spread(0, np.float32, LANES)
    scatter = spread(0, np.float32, LANES)
    for n in range(len(found)):
        dx, dy, miss_u, miss_v, reliability = _residuals(held, found[n], model, x, y)
        softness = 1 + (miss_u * miss_u + miss_v * miss_v) * (1 / scale**2)
        w = reliability * weights[n] / (softness * softness)
        scatter += w * (miss_u * miss_u + miss_v * miss_v)
        wx, wy = w * dx, w * dy
        s, sx, sy = s + w, sx + wx, sy + wy
        sxx, sxy, syy = sxx + wx * dx, sxy + wx * dy, syy + wy * dy
        su, sux, suy = su + w * miss_u, sux + wx * miss_u, suy + wy * miss_u
        sv, svx, svy = sv + w * miss_v, svx + wx * miss_v, svy + wy * miss_v
    share = 1 / (np.float64(total(s)) + 1e-12)
    mx, my, mu, mv = total(sx) * share, total(sy) * share, total(su) * share, total(sv) * share
    xx, yy = total(sxx) * share - mx * mx + _RIDGE, total(syy) * share - my * my + _RIDGE
    xy = total(sxy) * share - mx * my
    ux = total(sux) * share - mx * mu - _RIDGE * model[1]
    uy = total(suy) * share - my * mu - _RIDGE * model[2]
    vx = total(svx) * share - mx * mv - _RIDGE * model[4]
    vy = total(svy) * share - my * mv - _RIDGE * model[5]
    inverse = 1 / (xx * yy - xy * xy)
    ux, uy = (yy * ux - xy * uy) * inverse, (xx * uy - xy * ux) * inverse
    vx, vy = (yy * vx - xy * vy) * inverse, (xx * vy - xy * vx) * inverse
    return (
        np.float32(model[0] + mu - ux * mx - uy * my),
        np.float32(model[1] + ux),
        np.float32(model[2] + uy),
        np.float32(model[3] + mv - vx * mx - vy * my),
        np.float32(model[4] + vx),
        np.float32(model[5] + vy),
    ), max(total(scatter) * share - mu * mu - mv * mv, 0) / (xx + yy)


@kernel
def _improve(
    held: np.ndarray,
    found: np.ndarray,
    votes: np.ndarray,
    weights: np.ndarray,
    before: np.ndarray,
    number: int,
    models: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Adopt whichever nearby model the support agrees with most, and refit it."""
    for k in range(start, stop):
        support = 0
        while support < found.shape[1] and weights[k, support] > 0:
            support += 1
        # Sums about a centre far from the matches would lose the Jacobian to rounding.
        closest = found[k, 0]
        x, y = before[closest, 6], before[closest, 7]
        away_x, away_y = before[k, 6] - x, before[k, 7] - y
        speed = np.sqrt(before[closest, 0] ** 2 + before[closest, 3] ** 2)
        inlier = _INLIER + _INLIER_SHARE * speed
        model, best = _seen_from(before, k, x, y), -1.0
        for rank in range(1, min(_CANDIDATES, support) + 1):
            # The closest few, then ever sparser picks that differ from round to round.
            skipped = rank * rank * max(support - _CANDIDATES, 0) // _CANDIDATES**2 + number * (
                rank > 4
            )
            source = found[k, min(rank - 1 + skipped, support - 1)]
            candidate = _seen_from(before, source, x, y)
            if abs(candidate[0] - model[0]) + abs(candidate[3] - model[3]) < _ALIKE * inlier:
                continue
            if best < 0:
                best = _misfit(held, found[k, :support], votes[k], model, x, y, inlier)
            cost = _misfit(held, found[k, :support], votes[k], candidate, x, y, inlier)
            if cost < best:
                model, best = candidate, cost
        for _ in range(2):
            model, doubt = _refitted(
                held,
                found[k, :support],
                weights[k],
                model,
                x,
                y,
                0.7 * inlier,
            )
        fade = 1 / (1 + (doubt * (away_x**2 + away_y**2) / _DRIFT**2) ** 2)
        for c in (0, 3):
            by_x, by_y = fade * model[c + 1], fade * model[c + 2]
            models[k, c], models[k, c + 1], models[k, c + 2] = (
                model[c] + by_x * away_x + by_y * away_y,
                by_x,
                by_y,
            )


@kernel
def _render(labels: np.ndarray, models: np.ndarray, field: Field, start: int, stop: int) -> None:
    flow, jacobian = field
    for y in range(start, stop):
        for x in range(labels.shape[1]):
            at_x, at_y = np.float32(2 * x + 0.5), np.float32(2 * y + 0.5)
            u, ux, uy, v, vx, vy = _seen_from(models, np.uint32(labels[y, x]), at_x, at_y)
            flow[0, y, x], flow[1, y, x] = u / 2, v / 2
            jacobian[0, y, x], jacobian[1, y, x], jacobian[2, y, x], jacobian[3, y, x] = (
                ux,
                uy,
                vx,
                vy,
            )
