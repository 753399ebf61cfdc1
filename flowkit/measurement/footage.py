"""The pairs of a measured sequence, and its frames without their masks and still background."""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
from scipy import ndimage

from flowkit.core.errors import InputError, NoMatchError, naming, setting
from flowkit.core.pairs import checked_pair, full_scale, luma
from flowkit.imageops.warping import warp
from flowkit.io.clips import Clip
from flowkit.io.frames import Frame, list_images
from flowkit.io.images import read_image
from flowkit.measurement.measure import followed, masked
from flowkit.measurement.settings import Pairing

_BACKGROUND_FRAMES = 3, 32
"""The fewest whose minimum is free of most particles, and as many as make it any better."""
_CLEARLY_BETTER = 0.8
"""The share of the residual that removing a background must get below."""


@dataclass(frozen=True)
class PairedClip(Clip):
    pairing: Pairing = "consecutive"

    def __post_init__(self) -> None:
        frames = self.frames
        if self.pairing == "double" and frames.gaps:
            raise InputError(
                f"{frames.source}: a frame is missing between {' and '.join(frames.gaps[0])}, so "
                "later shots would be paired wrongly; list the files in a .txt file"
            )
        if self.pairing == "double" and frames.kind != "video" and (frames.count or 0) % 2:
            raise InputError(f"{frames.source}: double shots come in twos, not in {frames.count}")

    @property
    def pair_count(self) -> int | None:
        count = self.frames.count
        return count and (count // 2 if self.pairing == "double" else count - 1)

    def pairs(self) -> Iterator[tuple[Frame, Frame]]:
        """A reference takes the name of each other frame in turn, and so do its results."""
        pairs, reference = super().pairs(), None
        for first, second in islice(pairs, 0, None, 2 if self.pairing == "double" else 1):
            if self.pairing == "reference":
                reference = reference or first
                first = replace(reference, name=second.name)
            yield first, second


class Masks:
    """One image for all frames, or a folder with one under each frame's name."""

    def __init__(self, source: Path | None) -> None:
        self._source = source
        self.files = [] if source is None else list_images(source) if source.is_dir() else [source]
        if source and not source.exists():
            raise InputError(f"{source}: there is no such file or folder")
        self._named = {path.stem: path for path in self.files}

    def applied(self, image: np.ndarray, name: str) -> np.ndarray:
        """An (H, W, C) image, with NaN where it is masked."""
        if (path := self._source) is None:
            return image
        if path.is_dir() and (path := self._named.get(name)) is None:
            raise InputError(f"{self._source}: {setting('ignore')} has no mask named {name}")
        mask = read_image(path)
        with naming(path):
            return masked(image, mask)


class Footage:
    """Gives each pair as it is to be measured. That does not depend on which others are."""

    def __init__(self, clip: PairedClip, masks: Masks) -> None:
        self._clip, self._masks, self._first = clip, masks, next(iter(clip.frames))
        self._later, self._reached = islice(clip.frames, 1, None), self._first.number
        self._guess: np.ndarray | None = None
        self.backgrounds = [] if clip.pairing == "reference" else self._still_backgrounds()

    def digest(self) -> str:
        """Of all that a result depends on beside its own two frames."""
        shared = [self._grey(self._first)] if self._clip.pairing == "reference" else []
        checksum = zlib.crc32(b"".join(one.tobytes() for one in shared + self.backgrounds))
        for path in self._masks.files:
            checksum = zlib.crc32(path.read_bytes(), checksum)
        return f"{checksum:08x}"

    def images(self, first: Frame, second: Frame) -> list[np.ndarray]:
        images = [self._grey(self._first if self._clip.pairing == "reference" else first)]
        images.append(self._grey(second))
        return [
            image - still for image, still in zip(images, self.backgrounds or (0, 0), strict=True)
        ]

    def guess(self, second: Frame) -> np.ndarray | None:
        """The reference's flow to the frame before, through all between. Ask in order."""
        while self._clip.pairing == "reference" and self._reached < second.number:
            self._reached = (frame := next(self._later)).number
            before = self._guess
            with suppress(NoMatchError):  # A lost frame, as under a flash, leaves the guess be.
                self._guess = followed(self._grey(self._first), self._grey(frame), before)
            if self._reached == second.number:
                return before
        return None

    def _grey(self, frame: Frame) -> np.ndarray:
        images = self._first.read(), frame.read()
        with naming(self._first.label, frame.label):
            image = checked_pair(*images)[1]
        planes = np.moveaxis(self._masks.applied(image, frame.name), 2, 0)
        return (luma(planes) / full_scale(image)).astype(np.float32)

    def _still_backgrounds(self) -> list[np.ndarray]:
        """Each shot's minimum over time, if the frames match better without it.

        Speckle that barely moves is its own minimum, and removing that would leave only noise.
        """
        frames, shots = self._clip.frames, 2 if self._clip.pairing == "double" else 1
        fewest, most = _BACKGROUND_FRAMES
        if (count := (frames.count or most) // shots) < fewest:
            return []
        stride = -(-count // most)
        least: dict[int, np.ndarray] = {}
        for index, frame in enumerate(islice(frames, count * shots)):
            if index // shots % stride == 0:
                image = self._grey(frame)
                least[index % shots] = np.fmin(least.get(index % shots, image), image)
        still = [np.nan_to_num(least[0]), np.nan_to_num(least[len(least) - 1])]
        probe = [self._grey(frame) for frame in islice(frames, 2)]
        cleaned = _residual(probe[0] - still[0], probe[1] - still[1])
        return still if cleaned < _CLEARLY_BETTER * _residual(*probe) else []


def _residual(first: np.ndarray, second: np.ndarray) -> float:
    """What optical flow leaves unexplained, at the scale of a particle."""
    try:
        left = np.nan_to_num(warp(second, followed(first, second, None)) - first)
    except NoMatchError:
        return np.inf
    return float(np.var(ndimage.gaussian_filter(left, 1) - ndimage.gaussian_filter(left, 4)))
