"""Aligning every frame to one image: a good early frame, the mean of the frames, or a file."""

from collections.abc import Iterable, Iterator
from itertools import compress
from typing import NamedTuple

import numpy as np

from flowkit.alignment.pattern import (
    Band,
    FixedPattern,
    one_layer_fits,
    rescaled,
    second_layer,
)
from flowkit.classical.affine.alignment import NEARLY_ALL, Alignment, distance
from flowkit.classical.affine.motions import PARAMETERS, closest_matrix
from flowkit.classical.affine.pyramids import level_within
from flowkit.classical.affine.registration import SURE, WORKING_PIXELS, Reference
from flowkit.classical.affine.solver import MisfitError
from flowkit.classical.settings import MOTIONS, Motion
from flowkit.core.errors import NoMatchError
from flowkit.core.samples import Plane
from flowkit.imageops.geometry import projected, resizing
from flowkit.imageops.warping import Warp
from flowkit.imageops.workers import Workers

_FEWEST_FRAMES = 4
"""Two layers fit fewer frames too freely to tell anything by."""
_LEAST_OVERLAP = 0.5
"""The share of a reference that a frame must show, for the fit to be well spread."""


class Pose(NamedTuple):
    """Where a frame lies."""

    matrix: np.ndarray
    """From the reference to the frame."""
    shift: np.ndarray
    """The closest matrix that only shifts."""
    shift_error: float = 0
    """Their distance, in standard errors."""
    uncertainty: float = 0
    """The standard error, in pixels."""


Found = Pose | NoMatchError
"""Where a frame lies, or why that is not known."""


class _Anchor(NamedTuple):
    reference: Reference
    matrix: np.ndarray
    """From the reference to this image."""


class Follower:
    """Registers frames in order, each from where the one before was found.

    All are compared with the reference, so that errors do not add up. Only when the specimen has
    changed much, or drifted mostly out of view, does a later frame take its place. A `motion` of
    None widens as the frames need it.
    """

    def __init__(self, motion: Motion | None, workers: Workers, ignore: np.ndarray | None) -> None:
        self.motion: Motion = motion or "rigid"
        self.misfit: Motion | None = None
        """A wider motion than the one given, which would follow the frames better."""
        self._widens, self._workers, self._ignore = motion is None, workers, ignore
        self._pattern: FixedPattern | None = None
        self._anchors: list[_Anchor] = []
        self._level = 0
        self.chosen = 0
        """The place in the sample of its first frame that is bright, sharp and matches another."""

    def survey(
        self, sample: list[np.ndarray], file: np.ndarray | None, *, plain: bool = False
    ) -> list[Found]:
        """Choose the reference and the motion, and locate the sample. This comes first.

        Unless `plain`, a fixed pattern is looked for, and noisy frames get their mean as reference.
        """
        shape, least, self._few = sample[0].shape[:2], self.motion, len(sample) < _FEWEST_FRAMES
        level = level_within(WORKING_PIXELS // 4, shape[0] * shape[1]) or 1
        band = Band.of(sample, self._ignore, level, 0.7, inner=True)
        contrast = band.frames.var(axis=(1, 2))
        good = contrast >= 0.4 * np.sort(contrast)[len(sample) // 2]
        # There are spares, since a title has contrast but matches nothing.
        candidates = dict.fromkeys([*np.flatnonzero(good)[:2], contrast.argmax(), len(sample) // 2])
        for self.chosen in [*candidates][: None if file is None else 1]:
            self._refer_to(sample[self.chosen] if file is None else file)
            found = self._locate(sample, good, self.chosen if file is None else None)
            if self.misfit or sum(isinstance(one, Pose) for one in found) > 1:
                break
        else:
            self.chosen = int(good.argmax())
        matrices = held([one.matrix if isinstance(one, Pose) else None for one in found])
        poses = matrices @ np.linalg.inv(matrices[self.chosen])
        used = good & [overlap(pose, shape, shape) > _LEAST_OVERLAP for pose in poses]
        if plain or used.sum() < _FEWEST_FRAMES:
            return found
        images = list(compress(sample, used))
        fits = one_layer_fits(band._replace(frames=band.frames[used]), poses[used])
        parameters = PARAMETERS[self.misfit or least]
        layer = None if fits else second_layer(images, self._ignore, poses[used], parameters)
        errors = np.array([one.uncertainty if isinstance(one, Pose) else np.inf for one in found])
        if isinstance(layer, np.ndarray) and (file is None or file.shape[:2] == shape):
            self.motion, self.misfit = least, None
            self._ignore = layer if self._ignore is None else layer | self._ignore
            return self.survey(sample, file, plain=True)
        if isinstance(layer, FixedPattern):
            self.motion, self.misfit, self._ignore = least, None, None
            self._pattern, self._level, matrices = layer, layer.level, layer.poses
            self._refer_to(images[0] if file is None else file)
        elif file is None and not self.misfit and np.mean(errors[used] > SURE) > 0.25:
            used &= np.isfinite(errors)
            images, matrices = list(compress(sample, used)), matrices[used]
        else:
            return found
        if file is None:
            self.average(zip(images, matrices, strict=True))
        return self._locate(sample, good)

    def average(self, frames: Iterable[tuple[np.ndarray, np.ndarray]]) -> None:
        """From now on, the reference is the mean of these frames, each with its matrix."""
        height, width = self._anchors[0].reference.shape
        mean = mean_of(
            (self._cleaned(image), Warp(rescaled(matrix, -self._level), (width, height)))
            for image, matrix in frames
        )
        if mean is not None:
            self._anchors = [_Anchor(self._prepared(mean), np.eye(3))]

    def rewind(self) -> None:
        """Get ready for the first frame."""
        self._anchors[1:], self._matrix = [], np.eye(3)
        self._latest: np.ndarray | None = None

    def follow(self, image: np.ndarray, *, probing: bool = False) -> Found:
        """Locate the next frame. Only `probing` widens the motion."""
        image, failures, best = self._cleaned(image), [], None
        for anchor in self._candidates():
            start = self._matrix @ np.linalg.inv(anchor.matrix)
            newest = np.array_equal(anchor.matrix, self._matrix)
            if not newest and overlap(start, anchor.reference.shape, image.shape) < _LEAST_OVERLAP:
                continue
            try:
                found = self._registered(anchor.reference, image, start, probing)
            except NoMatchError as failure:
                failures.append(NoMatchError(str(failure)))  # Without its frames.
                continue
            if best is None or found.uncertainty < best[0].uncertainty / 2:
                best = found, anchor
            if best[0].uncertainty < SURE * 2**found.level:
                break
        if best is None:
            return failures[0]
        found, anchor = best
        if anchor is not self._anchors[0]:
            self._anchors[1:] = [anchor]
        self._matrix, self._latest = found.matrix @ anchor.matrix, image
        matrix, error = rescaled(self._matrix, self._level), found.uncertainty * 2**self._level
        points = projected(resizing(2**self._level) @ np.linalg.inv(anchor.matrix), found.points)
        if not error:  # The frame is the anchor's twin.
            return Pose(matrix, matrix)
        shift = closest_matrix("translation", points, projected(matrix, points))
        return Pose(matrix, shift, distance(shift, matrix, points) / error, error)

    def _registered(
        self, reference: Reference, image: np.ndarray, start: np.ndarray, probing: bool
    ) -> Alignment:
        """The motion widens if that moves the frame, and nearly halves the blocks' misses."""
        wider, found = MOTIONS[MOTIONS.index(self.motion) + 1 :] if probing else (), None
        try:
            found = reference.register(image, self.motion, start, wary=self._few)
            wider = wider if found.residual > (SURE if self._widens else 5 * SURE) else ()
        except NoMatchError as error:
            failure, wider = error, wider if isinstance(error, MisfitError) else wider[:1]
        for motion in wider:
            try:
                other = reference.register(image, motion, found.matrix if found else start)
            except NoMatchError:
                continue
            points = other.points
            closest = closest_matrix(self.motion, points, projected(other.matrix, points))
            if (
                other.residual < 0.6 * (found.residual if found else np.inf)
                and distance(other.matrix, closest, points) > max(3 * other.uncertainty, 2 * SURE)
                # A band of sharp detail fits a stretch or a tilt by chance.
                and (motion in ("rigid", "similarity") or other.share > NEARLY_ALL)
            ):
                if not self._widens:
                    self.misfit = motion
                    break
                found, self.motion = other, motion
        if found is None:
            raise failure
        return found

    def _locate(
        self, sample: list[np.ndarray], good: np.ndarray, own: int | None = None
    ) -> list[Found]:
        """All under one motion. `own` is the reference's place in the sample."""
        self.rewind()
        motion, found, probed = self.motion, list[Found](), np.flatnonzero(good)[::-3]
        for at, image in enumerate(sample):
            if at == own:
                self.rewind()
                found.append(Pose(np.eye(3), np.eye(3)))
            else:
                found.append(self.follow(image, probing=at in probed))
        return found if motion == self.motion else self._locate(sample, good, own)

    def _refer_to(self, image: np.ndarray) -> None:
        self._anchors = [_Anchor(self._prepared(self._cleaned(image)), np.eye(3))]

    def _prepared(self, image: np.ndarray) -> Reference:
        """What is left of a pattern can match where the scene was before a jump."""
        return Reference(image, self._workers, self._ignore, repeats=bool(self._pattern))

    def _cleaned(self, image: np.ndarray) -> np.ndarray:
        return self._pattern.removed(image) if self._pattern else image

    def _candidates(self) -> Iterator[_Anchor]:
        yield from self._anchors
        if self._latest is not None:
            yield _Anchor(self._prepared(self._latest), self._matrix)


def only_shifts(poses: list[Pose]) -> bool:
    """Whether all that the poses have beyond a shift is within their errors."""
    errors = [pose.shift_error for pose in poses]
    return bool(errors and np.mean(errors) < 1.4 and max(errors) < 4)


def held(matrices: list[np.ndarray | None]) -> np.ndarray:
    """(n, 3, 3), in which a missing matrix is the one before it, or else the first there is."""
    known = [one for one in matrices if one is not None] or [np.eye(3)]
    return np.array(known)[np.maximum(np.cumsum([one is not None for one in matrices]) - 1, 0)]


def overlap(matrix: np.ndarray, shape: tuple[int, ...], other: tuple[int, ...]) -> float:
    """The larger share of either image that the other shows."""
    grid, shares = (np.indices((8, 8)).reshape(2, -1) + 0.5) / 8, []
    sizes = np.array([shape[1::-1], other[1::-1]])[..., None]
    for onto, (here, there) in ((matrix, sizes), (np.linalg.inv(matrix), sizes[::-1])):
        landed = projected(onto, grid * here)
        shares.append(((landed >= 0) & (landed < there)).all(axis=0).mean())
    return max(shares)


def mean_of(frames: Iterable[tuple[np.ndarray, Warp]]) -> np.ndarray | None:
    """The grey mean of aligned frames, NaN where none shows anything; None without frames."""
    total = counts = None
    for image, warp in frames:
        grey = np.atleast_3d(image).mean(axis=2, dtype=np.float32)
        moved = warp(Plane(grey), "cubic", fill=np.nan)
        shown = np.isfinite(moved)
        if total is None or counts is None:
            total, counts = np.zeros(moved.shape), np.zeros(moved.shape, np.int32)
        # Frames that have bleached would otherwise leave a step where they end.
        both = shown & (counts > 0)
        offset = np.mean(total[both] / counts[both] - moved[both]) if both.any() else 0
        total += np.where(shown, moved + offset, 0)
        counts += shown
    if total is None or counts is None:
        return None
    return np.where(counts > 0, total / np.maximum(counts, 1), np.nan).astype(np.float32)
