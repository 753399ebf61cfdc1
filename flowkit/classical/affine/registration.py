"""Aligning many frames to one reference.

Frames are (H, W) or (H, W, C) arrays of any type, in which NaN is missing. `ignore` is an (H, W)
mask of the pixels that are masked in every frame.
"""

import numpy as np

from flowkit.classical.affine.alignment import MAJORITY, Alignment
from flowkit.classical.affine.direct import align
from flowkit.classical.affine.pyramids import Pyramid, level_within
from flowkit.classical.affine.sensor import without_sensor_noise
from flowkit.classical.affine.solver import MisfitError, solve_matrix
from flowkit.classical.settings import Motion
from flowkit.core.errors import NoMatchError
from flowkit.core.normalisation.extremes import Levels, missing_data
from flowkit.core.normalisation.holes import filled
from flowkit.core.pairs import checked_pair, luma
from flowkit.imageops.geometry import resizing
from flowkit.imageops.warping import warped
from flowkit.imageops.workers import Workers

SURE = 0.1
"""Pixels. With a smaller standard error, no other size, reference or motion is worth trying."""
WORKING_PIXELS = 70_000
"""Frames are first compared at this size or less, which takes about a millisecond."""


class Reference:
    """An image that is prepared once, for any number of frames and threads.

    If it `repeats`, or its spectrum says so, every frame is searched for at every shift.
    """

    def __init__(
        self,
        image: np.ndarray,
        workers: Workers,
        ignore: np.ndarray | None = None,
        *,
        repeats: bool = False,
    ) -> None:
        self._workers, self._ignore = workers, ignore
        plane, ignored = _grey(image, ignore)
        self._dark = _dark_level(plane[0], ignored)
        self._pyramid = self._evened(plane, ignored)
        self.shape = self._pyramid.shape
        self._defective = without_sensor_noise(*[self._pyramid] * 2)[0] is not self._pyramid
        self._level = min(level_within(WORKING_PIXELS, plane.size), len(self._pyramid.levels) - 1)
        detail = self._pyramid.detail(self._level)
        self._window = np.outer(*(np.hanning(side).astype("f4") ** 0.5 for side in detail.shape))
        self._spectrum = np.fft.rfft2(detail * self._window)
        power = np.sort(abs(self._spectrum) ** 2, axis=None)
        self._floor = power[len(power) * 9 // 10] + 1e-12
        self._repeats = repeats or power[len(power) * 99 // 100 :].sum() > power.sum() / 2

    def register(
        self, frame: np.ndarray, motion: Motion, start: np.ndarray, *, wary: bool = False
    ) -> Alignment:
        """The alignment from the reference to the frame, or a `NoMatchError`.

        `start`, such as the previous frame's matrix, saves the search unless it is far off. A
        `wary` call searches anyway, since the start may match only what is fixed to the sensor.
        """
        pair = self._pyramid, self._evened(*_grey(frame, self._ignore))
        pair = without_sensor_noise(*pair) if self._defective else pair
        start, found = self._best_repeat(pair[1], start) if self._repeats else start, []
        # Smaller sizes reach farther, and see through noise and blur.
        for level in range(self._level, len(self._pyramid.levels))[: 0 if wary else 4]:
            if (one := align(*pair, start, motion, level, rough=False)).convinces(MAJORITY):
                found.append(one)
                if one.uncertainty < SURE * 2**level:
                    break
        for level in range(found[0].level if found else 0)[::-1]:
            one = align(*pair, found[-1].matrix, motion, level, rough=False)
            if one.convinces(found[0].share / 3):
                found.append(one)
        if all(one.level > self._level for one in found):
            try:
                found.append(solve_matrix(*pair, motion, start, quick=False))
            except NoMatchError as failure:
                if not found or isinstance(failure, MisfitError):
                    raise
        # Reduced sizes also have errors of aliasing, which their scatter does not show.
        return min(found, key=lambda one: one.uncertainty * 1.25**one.level)

    def _best_repeat(self, frame: Pyramid, start: np.ndarray) -> np.ndarray:
        """Whitening leaves what does not repeat. Of shifts that fit equally well, the shortest."""
        up, level = resizing(2**self._level), min(self._level, len(frame.levels) - 1)
        shape = self._window.shape
        view = warped(frame.detail(level), resizing(0.5**level) @ start @ up, self._workers, shape)
        spectra = self._spectrum.conj(), np.fft.rfft2(view * self._window)
        one, other = (spectrum / np.sqrt(abs(spectrum) ** 2 + self._floor) for spectrum in spectra)
        surface = np.fft.fftshift(np.fft.irfft2(one * other, shape))
        places = np.argwhere(surface >= surface.max() - 3 * surface.std()) - np.array(shape) // 2
        y, x = places[np.hypot(*places.T).argmin()] * 2**self._level
        return start @ np.array([[1, 0, x], [0, 1, y], [0, 0, 1]])

    def _evened(self, plane: np.ndarray, ignored: np.ndarray | None) -> Pyramid:
        """Shot noise is equally strong everywhere in the light's square root (Anscombe)."""
        if self._dark is not None:
            plane = np.sqrt(np.maximum(plane, np.float32(self._dark)) - np.float32(self._dark))
            plane *= np.float32(2 * (0.5 - self._dark) ** 0.5)
        return Pyramid(plane, ignored, self._workers)


def _dark_level(plane: np.ndarray, ignored: np.ndarray | None) -> float | None:
    """The value at which the noise's variance would reach zero; None unless it grows with light."""
    step = 2 * max(1, round(plane.size**0.5 / 256))
    a, b, c, d = (
        plane[y : y - 1 or None : step, x : x - 1 or None : step] for y in (0, 1) for x in (0, 1)
    )
    used = np.ones(a.shape, bool) if ignored is None else ~ignored[:-1:step, :-1:step]
    light, noise = (a + b + c + d)[used] / 4, np.abs(a - b - c + d)[used]
    if len(light) < 1000:  # Too few to show how the noise grows.
        return None
    order = light.argsort()
    ends = order[: len(order) // 2], order[-len(order) // 5 :]
    (low, high), (faint, strong) = (
        [float(np.median(one[end])) for end in ends] for one in (light, noise)
    )
    if strong <= 1.1 * faint:
        return None
    return min(low - (high - low) * faint**2 / (strong**2 - faint**2), -0.03)


def _grey(frame: np.ndarray, ignore: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
    """Blocks have their own gain, so each frame can be stretched without regard to the others."""
    image, _ = checked_pair(frame, frame)
    ignored = missing_data(image)
    if ignore is not None:
        ignored = ignore if ignored is None else ignore | ignored
    if ignored is not None:
        if ignored.all():
            raise NoMatchError("the frame has no usable pixel: all are missing or ignored")
        usable = image[np.unravel_index(ignored.argmin(), ignored.shape)]
        image = np.where(ignored[..., None], usable, image)
    low, high = Levels(image, ignored).used_range(image)
    exact = np.result_type(image, np.float32)
    planes = np.subtract(np.moveaxis(image, 2, 0), low, dtype=exact, order="C")
    planes *= 1 / ((high - low) or 1)
    plane = luma(planes.astype(np.float32, copy=False))[None]
    return plane if ignored is None else filled(plane, ignored), ignored
