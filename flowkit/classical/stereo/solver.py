"""From one view's matches to dense disparity: interpolation, refinement and a vote."""

import numpy as np

from flowkit.classical.matching.interpolation import Field, interpolate
from flowkit.classical.matching.reliability import Matches
from flowkit.classical.matching.superpixels import Superpixels, slic
from flowkit.classical.stereo.census import grey
from flowkit.classical.stereo.confidence import Cues
from flowkit.classical.stereo.consistency import backgrounds, occluded
from flowkit.classical.stereo.levels import LEFT, Matched, doubled
from flowkit.classical.stereo.merge import DISPARITY, WEIGHT
from flowkit.classical.stereo.presets import StereoPreset
from flowkit.classical.variational.refiner import Refiner
from flowkit.imageops.jit import kernel
from flowkit.imageops.median import median, weighted_median
from flowkit.imageops.planes import blurred, doubled_slopes, halved
from flowkit.imageops.sampling import Sampler
from flowkit.imageops.simd import LANES, load, store, where
from flowkit.imageops.workers import Workers

_STRIDE = 3
"""Pixels between the matches that planes are fitted to, as in flow mode."""
_RADIUS = 0.7
"""A factor on how far matches count. They are denser than in flow."""
_FILLED_TRUST = 0.3
"""The vote of an interpolated pixel, beside a matched one's."""
_NEAR = 1.5
"""Pixels. Votes this close to their median are averaged, which takes it between whole pixels."""
_SPARSE_EVIDENCE, _CHANCE_GAIN, _GAIN_BLUR = 0.45, 2.5, 4.0
"""A pair that is mostly noise gets one disparity, unless some part of it speaks against that."""
_CLARITIES, _GUIDE_BLURS = (0.6, 0.8, 0.95), (1.0, 0.5, 0.2)
"""The guide's σ in pixels, at each clarity: a sharp pair needs little."""


def densify(
    matched: Matched, side: int, preset: StereoPreset, smoothness: float, workers: Workers
) -> Cues:
    """The disparity at the matched size, among the cues to how far it can be trusted."""
    (images, masks), view = matched.pair, matched.views[side]
    own, other = images[side], images[1 - side]
    shape, seen, weights = own.shape[1:], view.fused[DISPARITY], view.fused[WEIGHT]
    known, sign = weights == 1, -1 if side == LEFT else 1
    (guide, superpixels), (disparity, trust) = workers.both(
        lambda: _segmented(own, view.clarity, preset, workers),
        lambda: (
            backgrounds(seen, known, side == LEFT, workers),
            known * np.float32(1 - _FILLED_TRUST) + np.float32(_FILLED_TRUST),
        ),
    )
    seeds = np.s_[_STRIDE // 2 :: _STRIDE, _STRIDE // 2 :: _STRIDE]
    matches = Matches(_along_rows(seen[seeds], 1), weights[seeds].copy(), _STRIDE)
    # Disparity stands in for u here: the field is linear, so its sign does not matter.
    field = interpolate(
        superpixels, matches, preset.support, preset.fit_rounds, workers, _RADIUS * smoothness
    )
    jacobian, planes = workers.both(
        lambda: doubled_slopes(field.jacobian[:2], shape, workers),
        lambda: doubled(field.flow[0], shape, workers),
    )
    workers.run(_fill, shape[0], seen, known.view(np.uint8), planes, disparity, least=48)
    if preset.warps:
        ignored = _share(masks[side]), _share(masks[1 - side])
        refiner, start = workers.both(
            lambda: Refiner(own, other, workers, smoothness=smoothness, ignored=ignored),
            lambda: Field(_along_rows(disparity, sign), _along_rows(jacobian, sign)),
        )
        refined = refiner.refine(start, preset.warps).flow[0]
        arguments = sign * refined, known.view(np.uint8), disparity, disparity
        workers.run(_fill, shape[0], *arguments, least=48)
    window = preset.median_radius, 2 * smoothness**0.5
    votes = weighted_median(disparity[None], jacobian, guide, trust, *window, workers, _NEAR)
    median(votes[:1], disparity[None], workers)
    if view.mean_evidence < _SPARSE_EVIDENCE and known.any():
        constant = np.full_like(disparity, np.median(disparity[known]))
        if not _fits_better(own, other, sign * disparity, sign * constant, workers):
            disparity = constant
    hidden = occluded(disparity, side == LEFT, workers)
    return Cues(
        disparity, hidden, planes, votes, view, side == LEFT, matched.level, preset.full_check
    )


def _segmented(
    image: np.ndarray, clarity: float, preset: StereoPreset, workers: Workers
) -> tuple[np.ndarray, Superpixels]:
    """The image with less noise and brighter shadows, whose edges guide the rest."""
    guide = blurred(image, float(np.interp(clarity, _CLARITIES, _GUIDE_BLURS)), workers)
    np.sqrt(np.abs(np.add(guide, 0.02, out=guide), out=guide), out=guide)
    sizes = preset.superpixel_size, preset.superpixel_rounds
    return guide, slic(halved(guide, workers), *sizes, workers)


def _fits_better(
    own: np.ndarray, other: np.ndarray, u: np.ndarray, rival: np.ndarray, workers: Workers
) -> bool:
    """Whether `u` explains any part of the pair better than `rival`, by more than noise could."""
    sampler, columns = Sampler(grey(other, workers), workers), np.arange(u.shape[1])
    misfit, rival_misfit = (
        blurred(sampler.warp(_along_rows(one, 1)) - grey(own, workers), 0.7, workers) ** 2
        for one in (u, rival)
    )
    in_view = np.abs(2 * (columns + rival) + 1 - len(columns)) < len(columns)
    gain = blurred((rival_misfit - misfit) * in_view, _GAIN_BLUR, workers)
    return bool(gain.max() > _CHANCE_GAIN * rival_misfit[0][in_view].mean())


def _share(mask: np.ndarray | None) -> np.ndarray | None:
    return None if mask is None else mask[None].astype(np.float32)


def _along_rows(planes: np.ndarray, sign: int) -> np.ndarray:
    """Planes for u, followed by as many zero ones for v."""
    out = np.zeros((2, *planes.shape), np.float32)
    np.multiply(planes, sign, out=out[0])
    return out.reshape(-1, *planes.shape[-2:])


@kernel
def _fill(
    matches: np.ndarray,
    known: np.ndarray,
    planes: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """The matches where they are known, and elsewhere the farther of `planes` and `out`."""
    for y in range(start, stop):
        for x in range(0, out.shape[1], LANES):
            farther = min(load(planes, (y, x)), load(out, (y, x)))
            store(out, (y, x), where(load(known, (y, x)) > 0, load(matches, (y, x)), farther))
