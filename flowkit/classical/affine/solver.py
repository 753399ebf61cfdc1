"""From two images to a checked and refined matrix."""

import math

import numpy as np

from flowkit.classical.affine.alignment import (
    FEW,
    MANY,
    NEARLY_ALL,
    Alignment,
    distance,
    unmoved,
    zoom_of,
)
from flowkit.classical.affine.direct import align, standing_still
from flowkit.classical.affine.motions import PARAMETERS, closest_matrix
from flowkit.classical.affine.pyramids import Pyramid
from flowkit.classical.affine.search import MatrixSearch
from flowkit.classical.affine.sensor import (
    still_and_changed,
    without_fixed_detail,
    without_sensor_noise,
)
from flowkit.classical.flow.cuts import related
from flowkit.classical.job import grey_job
from flowkit.classical.settings import MOTIONS, Motion
from flowkit.core.errors import NoMatchError, setting
from flowkit.imageops.geometry import projected
from flowkit.imageops.warping import warped

_FIXED_SHARE = 0.08
"""A pattern on the sensor that takes less of the texture is merely an outlier."""
_SIDE_TO_SIDE = 0.8
"""Of the width or the height. Inliers that reach so far run from one side to the other."""
_MISFIT = 0.0015
"""A family fits if it comes this share of the diagonal, or one pixel, close to a homography."""
_NOISY = 0.08
"""The uncertainty, in pixels, above which parameters that only follow noise are dropped."""
_FLAT = 0.6
"""A larger residual is depth or distortion, not noise."""
_NOUNS = {"affine": "affine map", "rigid": "rigid motion"}
"""For messages, where the name of a family is no noun."""


class MisfitError(NoMatchError):
    """The images show one plane, whose motion the chosen family cannot follow."""


def solve_matrix(
    first: Pyramid, second: Pyramid, motion: Motion, guess: np.ndarray | None, *, quick: bool
) -> Alignment:
    """Raises `NoMatchError` unless enough of the images agree with a matrix of the family.

    A `quick` alignment stops at the reduced size at which starts are judged.
    """
    unguided = guess is None or np.allclose(guess, np.eye(3))
    if unguided and np.array_equal(first.levels[0], second.levels[0]):
        return unmoved()
    search = MatrixSearch(*without_sensor_noise(first, second), guess)
    search, best = behind_fixed_pattern(search, search.best(motion), motion)
    best = search.shortest_repeat(best, motion)
    refuse_cut(search, best)
    if motion != "homography" and not (best and best.share >= NEARLY_ALL):
        best = _checked_by_homography(search, best, motion)
    if best is None:
        raise NoMatchError(
            f"no {_NOUNS.get(motion, motion)} aligns these images: they may be unrelated, overlap "
            "too little, or have too little texture"
        )
    best = _refined(search.first, search.second, best, motion, best.level if quick else 0)
    if best.uncertainty > _NOISY and best.residual < _FLAT and motion in ("affine", "homography"):
        best = _simplest(search.first, search.second, best, motion)
    # A homography's last entry is 1 by custom, unless the origin lies beyond its horizon.
    return best._replace(matrix=best.matrix / (abs(best.matrix[2, 2]) or 1))


def behind_fixed_pattern(
    search: MatrixSearch, best: Alignment | None, motion: Motion
) -> tuple[MatrixSearch, Alignment | None]:
    """Search again without what stands still, if that is on the sensor and the scene has moved.

    That is so if it is a mere outline, or if the rest moves all over the field, or from side to
    side with most of the detail, as beside a panel or under a sky that a codec froze. An object
    before a fixed camera does neither.
    """
    first, second = search.first, search.second
    clear = best and best.share >= NEARLY_ALL and best.clearly_moves
    if clear or first.shape != second.shape:
        return search, best
    level = max(search.judged_level(np.eye(3)) - 1, 0)
    still = standing_still(first, second, min(level, len(first.levels) - 1))
    if still.share < _FIXED_SHARE:
        return search, best
    masked = without_fixed_detail(first, second, still.level)
    moving = MatrixSearch(*masked, search.guess, hurried=True).best(motion)
    if moving is None or moving.share < MANY:
        return search, best
    travel = moving.travel - moving.uncertainty / 2
    scene = moving.spans(still.field) and moving.votes.sum() > still.votes.sum() / 8
    if not scene and (np.ptp(moving.points, axis=1) / first.shape[::-1]).max() > _SIDE_TO_SIDE:
        # A horizon fits both motions, so each is judged by the detail that it leaves changed.
        aligned = warped(second.levels[0][0], moving.matrix, first.workers, fill=None)
        changed = still_and_changed(first, second.changed(aligned[None]))[1]
        scene = changed.sum() < search.layers[1].sum()
    if (still.outline and travel > 0.1) or (scene and travel > 0.3):
        return MatrixSearch(*masked, search.guess), moving
    return search, best


def refuse_cut(search: MatrixSearch, best: Alignment | None) -> None:
    """Raise `NoMatchError` if `best` aligns only an overlay or bars, over unrelated images."""
    first, second = search.first, search.second
    if not best or first.shape != second.shape:
        return
    if best.outline or not (best.clearly_moves or best.share >= NEARLY_ALL):
        still, changed, level = search.layers
        x, y = best.points.astype(int) >> level
        explained = best.votes @ (changed[y, x] > 0) / 4**level
        # Neither a scene that mostly stands still nor one that `best` follows needs matching.
        if np.count_nonzero(changed) > max(np.count_nonzero(still) / 2, explained / FEW):
            related(grey_job(first, second))


def _checked_by_homography(
    search: MatrixSearch, best: Alignment | None, motion: Motion
) -> Alignment | None:
    """Tell a family that is too simple from a scene with foreground or depth, which none fits."""
    general = search.best("homography", best)
    if general is None or general.share < MANY:
        return best
    # The more clearly the scene is one plane, the more of it the family has to hold.
    needed = general.votes.sum() * (0.6 if general.share >= NEARLY_ALL else 0.3)
    if best and best.votes.sum() > needed:
        return best
    targets = projected(general.matrix, general.points)
    limit = max(1, _MISFIT * math.hypot(*search.second.shape))
    matrices = {name: closest_matrix(name, general.points, targets) for name in MOTIONS}
    misses = {name: distance(matrices[name], general.matrix, general.points) for name in MOTIONS}
    if misses[motion] <= limit:
        return search.judged(matrices[motion], motion) or best
    fitting = next(name for name in MOTIONS if misses[name] <= limit)
    raise MisfitError(
        f"no {_NOUNS.get(motion, motion)} fits these images: the closest is {misses[motion]:.1f} "
        f"px off on average. Set {setting('motion')} to {fitting}, which fits"
    )


def _refined(
    first: Pyramid, second: Pyramid, rough: Alignment, motion: Motion, finest: int
) -> Alignment:
    """The most certain of the levels' alignments: under blur or noise, that is not the finest."""
    finest = max(finest, round(-math.log2(zoom_of(rough.matrix, first.shape))))
    found = [rough]
    for level in range(rough.level, min(finest, rough.level) - 1, -1):
        finer = align(first, second, found[-1].matrix, motion, level, rough=False)
        if finer.convinces(rough.share / 3):
            found.append(finer)
    # Reduced sizes also have errors of aliasing, which their scatter does not show.
    return min(found[1:], key=lambda one: one.uncertainty * 1.25**one.level, default=rough)


def _simplest(first: Pyramid, second: Pyramid, best: Alignment, motion: Motion) -> Alignment:
    """The alignment in the simplest family that lies within the error of `best`."""
    targets = projected(best.matrix, best.points)
    for simpler in (name for name in MOTIONS if PARAMETERS[name] < PARAMETERS[motion]):
        matrix = closest_matrix(simpler, best.points, targets)
        if distance(matrix, best.matrix, best.points) < 1.5 * best.uncertainty:
            found = align(first, second, matrix, simpler, best.level, rough=False)
            return found if found.convinces(0.9 * best.share) else best
    return best
