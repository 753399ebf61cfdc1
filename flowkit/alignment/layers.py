"""A scene that drifts and a layer that is fixed to the sensor, solved for together.

Each frame is  scene_gain · scene(pose⁻¹ x) + fixed_gain · fixed(x) + noise.  Gauss–Newton steps
find the scene, the poses and the gains by conjugate gradients, with the fixed layer eliminated.
Alternating between the layers stalls, since a fainter scene that moves farther fits almost as well.
"""

from collections.abc import Sequence

import numpy as np
from numpy.fft import fftfreq, irfft2, rfft2, rfftfreq

from flowkit.classical.affine.motions import increment, jacobian
from flowkit.imageops.geometry import projected
from flowkit.imageops.planes import blurred
from flowkit.imageops.warping import resample
from flowkit.imageops.workers import SERIAL


class TwoLayers:
    """The model of (T, H, W) frames without shading, in which (H, W) `masked` pixels do not count.

    It starts with all of the frames' mean in the fixed layer.
    """

    def __init__(self, frames: np.ndarray, masked: np.ndarray, poses: np.ndarray) -> None:
        self.frames, self.masked = frames, masked
        corners = np.indices((2, 2)).reshape(2, 4) * np.array(masked.shape)[::-1, None]
        corners = projected(np.linalg.inv(poses), corners)
        low, high = corners.min(axis=(0, 2)) // 1 - 4, corners.max(axis=(0, 2))
        self._scene = np.zeros(((high - low)[::-1] // 16 * 16 + 32).astype(int), np.float32)
        self.poses = poses @ _translation(*low)
        self.gains = np.array([_gains(frames, frames.mean(axis=0))] * 2)
        """(2, T, 1, 1): the scene's and the fixed layer's."""
        self._update(np.zeros_like(frames))
        # The fixed layer's gains show best where nothing else changes.
        steady = self.noise**0.5 / (self.variance + self.noise) ** 0.5
        self.gains[1] = _gains(frames * steady, self.fixed * steady)
        self._update(self.views)
        self.changes = self.variance
        """(H, W): the variance that no motion would leave."""

    def one_layer_residuals(self) -> np.ndarray:
        """(T, H, W): what these poses leave if nothing is fixed."""
        frames, used = self.frames * ~self.masked, np.ones_like(self.frames) * ~self.masked
        views = self._viewed(self._gathered(frames) / self._gathered(used).clip(0.1)) * used
        return frames - _gains(frames, views) * views

    def step(self, parameters: int, *, posed: bool = False) -> float:
        """Improve the model, and return by how many pixels its poses moved.

        A pose has so many `parameters`. If the frames are `posed` already, only the layers change.
        """
        (count, *shape), (scene_gain, fixed_gain) = self.frames.shape, self.gains
        # Only what changes can show a motion, and what changes otherwise, as a clock does, cannot.
        changing = smooth((1 - 1.5 * self.noise / (self.changes + 1e-20)).clip(0), 2)
        changing += 0.5 if posed else 0.01
        typical = np.exp(np.average(np.log(self.variance + self.noise / 10), weights=changing))
        weights = ~self.masked * changing / (1 + self.variance / (2 * typical))
        # Where the fixed layer is hardly above the noise it is held at zero, which sets the scale.
        strength = count * smooth(self.fixed**2) / (5 * (self.variance + self.noise))
        free = 1 - (not posed) / (1 + strength**2)

        size, centre = max(shape), np.array(shape)[::-1, None] / 2
        points = (np.indices(shape)[::-1].reshape(2, -1) - centre) / size
        basis = jacobian(points, parameters).T.astype("f4", "C").reshape(2, -1, *shape)
        down, across = np.gradient(self.views[:, None] * (posed - 1), axis=(2, 3))
        fixed = np.broadcast_to(self.fixed * free, down.shape)
        columns = across * basis[0] + down * basis[1], self.views[:, None], fixed
        design = np.concatenate(columns, axis=1).reshape(count, parameters + 2, -1)
        compliance = np.linalg.pinv((design * weights.ravel()) @ design.mT)
        smear = _phases(self.poses, centre, self._scene.shape)[2]
        stiffness = count / 2 * (1.001 - np.average(free, weights=weights) * smear)

        def split(unknowns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """The scene's and each frame's own. What all frames share belongs to the layers."""
            own = unknowns[self._scene.size :].reshape(count, 1, -1)
            return unknowns[: self._scene.size].reshape(self._scene.shape), own - own.mean(axis=0)

        def descent(residuals: np.ndarray) -> np.ndarray:
            left = weights * (residuals - fixed_gain * (free * self._fixed_part(residuals)))
            return np.append(self._gathered(scene_gain * left), design @ left.reshape(count, -1, 1))

        def curvature(unknowns: np.ndarray) -> np.ndarray:
            scene, own = split(unknowns)
            change = scene_gain * self._viewed(scene) + (own @ design).reshape(self.frames.shape)
            return descent(change) + np.append(scene * (count / 2000), own * 0)

        def preconditioned(unknowns: np.ndarray) -> np.ndarray:
            """Exact for plain shifts and even weights."""
            scene, own = split(unknowns)
            scene = irfft2(rfft2(scene) / stiffness, scene.shape)
            return np.append(*split(np.append(scene, own @ compliance)))

        left = descent(self.frames - self.views)
        solution, direction, before = left * 0, left * 0, np.float32(1)
        for _ in range(10):
            now = left @ (guess := preconditioned(left))
            direction = guess + now / before * direction
            stiff = direction @ (change := curvature(direction))
            if not min(now, stiff) > 1e-12:
                break
            solution += now / stiff * direction
            left, before = left - now / stiff * change, now
        scene, own = split(solution)
        out_of = _translation(*centre[:, 0]) @ np.diag([size, size, 1])
        steps = np.array([increment(one[0, :parameters].clip(-8, 8) / size) for one in own])
        self.poses = out_of @ steps @ np.linalg.inv(out_of) @ self.poses
        scene_step, fixed_step = own[:, 0, -2:].T[..., None, None].clip(-0.3, 0.3)
        self.gains = np.array([scene_gain * (1 + scene_step), fixed_gain + fixed_step])
        self._scene += scene
        self._update(self.gains[0] * self._viewed(self._scene))
        return float(np.abs(own[..., :parameters]).max())

    def guessed_poses(self) -> np.ndarray:
        """Of these poses and of shifts by correlation, those that explain most of the changes.

        Without their mean, frames lack the fixed layer and correlate at long shifts. Short ones
        show only with some of the mean left in, and then come out too short.
        """
        shape = [side // 12 * 16 + 16 for side in self.fixed.shape]
        floor = self.changes + 4 * self.noise + smooth(self.fixed**2) / 10
        weights = smooth(np.sqrt(self.changes) / floor) * ~self.masked
        changes = rfft2((self.frames - self.gains[1] * self.fixed) * weights, shape)
        mean = rfft2(self.fixed * weights, shape)
        power, mean_power = (smooth(p, 1.5) for p in ((abs(changes) ** 2).mean(0), abs(mean) ** 2))
        guesses = [self.poses @ np.linalg.inv(self.poses[0])]
        for share in (1, 0.3, 0):
            spectra = changes + share * mean
            gain = power / (power + power.mean() + share / 10 * mean_power + 1e-9) ** 2
            surfaces = irfft2(spectra * (spectra[len(spectra) // 2].conj() * gain), shape)
            shifts = np.array([_peak(surface) for surface in surfaces])
            for scale in (0.5, 0.7, 1, 1.4, 2, 3, 5, 8):
                if (scale * np.abs(shifts) < self.fixed.shape[::-1]).all():
                    guesses.append(np.array([_translation(*shift) for shift in scale * shifts]))
        changes = (changes - changes.mean(axis=0)) / np.sqrt(power + 4 * power.mean() + 1e-9)

        def explained(poses: np.ndarray) -> float:
            down, across, smear = _phases(poses, np.array(self.fixed.shape)[::-1, None] / 2, shape)
            scene = (changes * down[:, :, None] * across[:, None]).sum(axis=0)
            return float((abs(scene) ** 2 / (1.003 - smear)).sum())

        return max(guesses, key=explained)

    def _update(self, views: np.ndarray) -> None:
        self.views, residuals = views, self.frames - views
        self.fixed = self._fixed_part(residuals) * ~self.masked
        self.variance = local_variance((residuals - self.gains[1] * self.fixed) * ~self.masked)
        self.noise = np.median(self.variance[~self.masked]) + self.variance.mean() / 100 + 1e-12

    def _fixed_part(self, frames: np.ndarray) -> np.ndarray:
        return np.einsum("t,tyx->yx", self.gains[1].ravel() / (self.gains[1] ** 2).sum(), frames)

    def _viewed(self, scene: np.ndarray) -> np.ndarray:
        views = np.empty_like(self.frames)
        for inverse, view in zip(np.linalg.inv(self.poses), views, strict=True):
            resample(scene, inverse, 0, 0, False, 0.0, view)
        return views

    def _gathered(self, frames: np.ndarray) -> np.ndarray:
        """The sum of frames in the scene's place: the adjoint of `_viewed`, but for aliasing."""
        total, moved = np.zeros_like(self._scene), np.empty_like(self._scene)
        for frame, pose in zip(frames, self.poses, strict=True):
            resample(frame, pose, 0, 0, False, 0.0, moved)
            total += moved
        return total


def local_variance(residuals: np.ndarray) -> np.ndarray:
    """(H, W): the mean square of (T, H, W) residuals around each pixel."""
    return smooth(np.einsum("tyx,tyx->yx", residuals, residuals) / len(residuals))


def smooth(plane: np.ndarray, sigma: float = 4) -> np.ndarray:
    """By default, over enough pixels to measure a variance."""
    return blurred(plane[None], sigma, SERIAL)[0]


def _gains(frames: np.ndarray, models: np.ndarray) -> np.ndarray:
    """(T, 1, 1): the factor by which each frame's model, or one for all, fits it best."""
    both, own = (np.einsum("...yx,...yx->...", one, models) for one in (frames, models))
    return ((both + 1e-20) / (own + 1e-20))[:, None, None]


def _phases(poses: np.ndarray, centre: np.ndarray, shape: Sequence[int]) -> list[np.ndarray]:
    """The factors of each row and column of a spectrum that undo the centre's shift in each frame,
    and the share of each frequency's power that the shifts leave in the frames' mean."""
    x, y = 2j * np.pi * projected(poses, centre).swapaxes(0, 1)
    down, across = np.exp(y * fftfreq(shape[0])), np.exp(x * rfftfreq(shape[1]))
    down, across = down.astype("c8"), across.astype("c8")
    return [down, across, abs(down.T @ across / len(poses)) ** 2]


def _peak(surface: np.ndarray) -> np.ndarray:
    """The shift (x, y) at the top of a cyclic correlation, by a parabola."""
    y, x = np.unravel_index(surface.argmax(), surface.shape)
    size, near = np.array(surface.shape[::-1]), np.arange(-1, 2)
    before, top, after = np.c_[surface[y, (x + near) % size[0]], surface[(y + near) % size[1], x]]
    place = (after - before) / (2 * (2 * top - before - after) + 1e-20) + (x, y)
    return (place + size / 2) % size - size / 2


def _translation(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1.0]])
