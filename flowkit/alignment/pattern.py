"""Finding a pattern that is fixed to the sensor in a sample of frames, and taking it out of any.

Offsets, dust, fringes, hot pixels and overlays are all one second layer.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flowkit.alignment.layers import TwoLayers, local_variance, smooth
from flowkit.classical.affine.motions import closest_matrix
from flowkit.classical.affine.pyramids import level_within
from flowkit.classical.affine.registration import SURE, WORKING_PIXELS
from flowkit.core.normalisation.extremes import missing_data
from flowkit.core.normalisation.holes import filled
from flowkit.core.pairs import checked_pair, luma
from flowkit.imageops.geometry import projected, resizing
from flowkit.imageops.planes import pyramid
from flowkit.imageops.workers import SERIAL

_CLEARLY = 4
"""A ratio of local variances, which noise does not reach."""


class Band(NamedTuple):
    """Frames at one level of a pyramid, without their shading, and scaled together."""

    level: int
    frames: np.ndarray
    masked: np.ndarray
    """(H, W): the pixels that any of them lacks."""

    @classmethod
    def of(
        cls,
        images: Sequence[np.ndarray],
        ignore: np.ndarray | None,
        level: int,
        sigma: float = 0,
        *,
        inner: bool = False,
    ) -> "Band":
        """Noise is blurred away by `sigma`. Shading is what is 3.5 times as wide, or 5 pixels.

        It is misjudged near the edge, which is masked: for `inner`, until no trace of that error
        could pass for a pattern.
        """
        frames, masks, wide = [], [], 3.5 * sigma or 5
        for image in (checked_pair(one, one)[0] for one in images):
            masked = np.zeros(image.shape[:2], bool)
            for mask in (missing_data(image), ignore):
                masked = masked if mask is None else masked | mask
            grey = luma(image.transpose(2, 0, 1)).astype(np.result_type(image, "f4"))
            grey = np.where(masked, 0, grey - grey.flat[masked.argmin()]).astype("f4", "C")
            plane = pyramid(filled(grey[None], masked), level + 1, SERIAL)[-1][0]
            frames.append((smooth(plane, sigma) if sigma else plane) - smooth(plane, wide))
            masks.append(masked[:: 2**level, :: 2**level])
        scaled, masked = np.array(frames), np.any(masks, axis=0)
        edge = round(wide * (1.4 if inner else 0.7))
        masked[:edge] = masked[-edge:] = masked[:, :edge] = masked[:, -edge:] = True
        return cls(level, scaled / (np.abs(scaled).mean() or 1), masked)

    def model(self, poses: np.ndarray) -> TwoLayers:
        """From full-size poses."""
        return TwoLayers(self.frames, self.masked, rescaled(poses, -self.level))


class FixedPattern:
    """Is made from frames whose full-size `poses` are known, and works at a reduced `level`."""

    def __init__(self, band: Band, poses: np.ndarray, ignore: np.ndarray | None) -> None:
        self.level, self.poses, self._ignore = band.level, poses, ignore
        model = band.model(poses)
        for _ in range(3):
            model.step(2, posed=True)
        # Where the pattern hides the scene or itself changes, no subtraction helps.
        allowed = np.minimum(model.changes + model.noise, model.changes / 4 + 4 * model.noise)
        self._opaque = (model.variance > _CLEARLY * allowed) | band.masked
        self._fixed = model.fixed * ~self._opaque
        self._unit = (self._fixed * band.frames.mean(axis=0)).sum() + 1e-20

    def removed(self, image: np.ndarray) -> np.ndarray:
        """The image's `Band`, less as much of the pattern as it holds, and NaN where masked."""
        _, (plane,), masked = Band.of([image], self._ignore, self.level)
        if plane.shape == self._fixed.shape:
            plane -= (plane * self._fixed).sum() / self._unit * self._fixed
            masked |= self._opaque
        return np.where(masked, np.nan, plane)


def one_layer_fits(band: Band, poses: np.ndarray) -> bool:
    """Whether the poses leave mere noise, or explain a wide area and disturb nothing still."""
    if band.masked.all():
        return True
    model = band.model(poses)
    residuals = model.one_layer_residuals()
    variance, changes = local_variance(residuals), model.changes
    if variance.max() < 1e-4:
        return True
    # By area, since the strongest changes may be those of an object with a motion of its own.
    followed = (changes > _CLEARLY * variance).mean()
    disturbed = (variance > _CLEARLY * changes).mean()
    # Whatever its spectrum, noise does not correlate from one frame to another.
    rows = residuals.reshape(len(poses), -1)
    rows = rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-20)
    structure = np.linalg.eigvalsh(rows @ rows.T)[-1] * (1 - 1 / len(poses))
    return bool((followed > 1 / 3 and disturbed < 0.002) or structure < 1.3)


def second_layer(
    images: list[np.ndarray], ignore: np.ndarray | None, poses: np.ndarray, parameters: int
) -> FixedPattern | np.ndarray | None:
    """What misled the full-size `poses` that were found for one layer, if anything did.

    That is a pattern behind which the scene drifts, or the (H, W) mask of where an object moves
    before a still scene.
    """
    height, width = images[0].shape[:2]
    level = level_within(WORKING_PIXELS, height * width)
    band = Band.of(images, ignore, level, 1.4, inner=True)
    if band.masked.all():
        return None
    rival = band.model(poses)
    model = TwoLayers(band.frames, band.masked, rival.guessed_poses())
    model.step(parameters)  # Finds only the scene.
    if not any(model.step(parameters) < SURE / 5 for _ in range(20)):
        return None
    centre = np.array(band.masked.shape)[::-1, None] / 2
    paths = [projected(one.poses @ np.linalg.inv(one.poses[0]), centre) for one in (model, rival)]
    agrees = np.abs(paths[0] - paths[1]).max() < 2 * SURE
    if not _is_better(model, rival, 0.05 if agrees else 0):
        return None
    if not _is_a_scene(model):
        moving = model.changes > _CLEARLY * (model.variance + model.noise)
        return None if agrees else np.kron(moving, np.ones((2**level,) * 2, bool))[:height, :width]
    # A rotation that only follows the noise would stay in the layers.
    shifts = [closest_matrix("translation", centre, landed) for landed in paths[0]]
    shifted = TwoLayers(band.frames, band.masked, np.array(shifts))
    for _ in range(6):
        shifted.step(2)
    loss = np.log((shifted.variance + model.noise) / (model.variance + model.noise)).sum()
    if loss < 150:  # Noise gives about 25, the pixels that share one of its blurred grains.
        model, parameters = shifted, 2
    poses, level = rescaled(model.poses, level), max(level - 1, 0)
    model = Band.of(images, ignore, level, 1.4).model(poses)
    for _ in range(4):
        model.step(parameters)
    poses = rescaled(model.poses @ np.linalg.inv(model.poses[0]), level)
    return FixedPattern(Band.of(images, ignore, level), poses, ignore)


def rescaled(matrices: np.ndarray, levels: int) -> np.ndarray:
    """For images that are twice as large with each of `levels`."""
    return resizing(2.0**levels) @ matrices @ resizing(0.5**levels)


def _is_better(model: TwoLayers, rival: TwoLayers, share: float) -> bool:
    """Whether both layers are real, and halve the rival's variance in over a `share` of the pixels.

    Any gradual change could pass for a layer that fades in, or for some scene's slight motion. But
    a real pattern changes only with the lamp, and a real scene shows in the frames themselves.
    """
    variance = model.variance + model.noise / 4
    ratio = (local_variance(rival.one_layer_residuals()) + model.noise / 4) / variance
    energy = smooth(model.fixed**2)
    seen = (model.views * (model.frames - model.views / 2)).sum(axis=0) / (energy + variance)
    gains = *model.gains, model.gains[1] / model.gains[0]
    of_scene, of_pattern, between = (one.min() / one.max() for one in gains)
    return bool(
        (ratio > 2).mean() > max(share, 2 * (ratio < 1 / 2).mean())
        and (energy > _CLEARLY * variance)[~model.masked].any()
        and of_scene > 0.25
        and max(of_pattern, between) > 0.75
        and seen[ratio > 2].sum() > 0
    )


def _is_a_scene(model: TwoLayers) -> bool:
    """Whether what moves is the scene, and no object before a still one.

    It is if it is spread like what stays; if it is large or in pieces, and only specks stay; or if
    it is large and what stays shows through it.
    """
    from scipy import ndimage

    variance = model.variance + model.noise / 4
    view = model.views[len(model.views) // 2] * (model.changes > 1.5 * variance)
    energies = [smooth(one**2, 2) * ~model.masked for one in (view, model.fixed)]
    moving, fixed = (
        one > np.maximum(2 * variance, np.quantile(one, 0.999) / 50) for one in energies
    )
    if min(moving.sum(), fixed.sum()) < 3:
        return False
    own, other = (abs(np.linalg.det(np.cov(np.nonzero(one)))) ** 0.5 for one in (moving, fixed))
    large = (energies[0] > _CLEARLY * variance).mean() > 0.18
    in_pieces = np.bincount(ndimage.label(moving)[0][moving]).max() < 0.75 * moving.sum()
    shows_through = (smooth(model.fixed**2) > _CLEARLY * variance)[moving].mean() > 0.9
    specks = fixed.mean() < 0.4
    return bool(
        own > 0.35 * other or (specks and (large or in_pieces)) or (large and shows_through)
    )
