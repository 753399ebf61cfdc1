"""TIFF: single images, and stacks that are read a frame at a time."""

import logging
import math
import threading
import weakref
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from flowkit.core.errors import InputError, naming
from flowkit.core.limits import check_size
from flowkit.core.pairs import full_scale
from flowkit.io.files import decoding, opened
from flowkit.io.pixels import ORIENTATION_TAG, upright, without_alpha

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PHOTOMETRIC_TAG = 262
_JPEG_COMPRESSIONS = (6, 7)
# Without a handler, its remarks on odd tags would be printed.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def is_tiff(path: Path) -> bool:
    with opened(path) as stream:
        return stream.read(4) in SIGNATURES


def read_tiff(stream: BinaryIO) -> np.ndarray | None:
    """The file's one image; None if its colour model is one that only Pillow converts."""
    import tifffile

    # Without OME's description, a file of a series stands for itself and not for them all.
    with tifffile.TiffFile(stream, is_ome=False) as tiff:
        page = _checked_keyframe(tiff.series[0])
        frames = sum(other.size // page.size for other in tiff.series if other.size >= page.size)
        if frames > 1:
            raise InputError(f"it is a stack of {frames} images, not one")
        if colour_model(page) in ("YCBCR", "CIELAB") and page.bitspersample == 8:
            return None
        return _as_image(_arranged(page.asarray(), page), page)


class Stack:
    """A multi-page TIFF. Frames run along time, else along depth, else along its pages."""

    def __init__(self, path: Path) -> None:
        import tifffile

        self.path = path
        self._lock = threading.Lock()
        with naming(path), decoding("TIFF"):
            self.file = tifffile.TiffFile(path)
            if self.file.is_ome and self.file.series[0].is_multifile:
                self.file.close()
                self.file = tifffile.TiffFile(path, is_ome=False)
            weakref.finalize(self, self.file.close)
            series = self.file.series[0]
            self.page = _checked_keyframe(series)
            long = [one for one in zip(series.axes, series.shape, strict=True) if one[1] > 1]
            outer = long[: len(long) - sum(size > 1 for size in self.page.shape)] or [("I", 1)]
            self.axes = "".join(axis for axis, _ in outer)
            """The axes along which the pages lie, in tifffile's letters."""
            self.shape: tuple[int, ...] = tuple(size for _, size in outer)
            self._pages, self._offset = series, series.dataoffset
            others = [one for one in self.file.series[1:] if one.size >= self.page.size]
            if others:
                self._join([series, *others])
            self._check_complete()
        along = next((axis for axis in "TZ" if axis in self.axes), self.axes[0])
        self._inner = self.axes.replace(along, "", 1)
        self.page_numbers = np.moveaxis(
            np.arange(math.prod(self.shape)).reshape(self.shape), self.axes.index(along), 0
        )
        """For each frame, its pages: one, or one for each channel and depth."""

    def __len__(self) -> int:
        return len(self.page_numbers)

    @property
    def channels(self) -> int:
        """Pages for each plane if it has several, else samples in each pixel."""
        return self.shape[self.axes.index("C")] if "C" in self._inner else self.page.samplesperpixel

    def samples(self, number: int) -> np.ndarray:
        """One page's stored values, upright, as (H, W) or (H, W, samples)."""
        with self._lock, naming(self.path), decoding("TIFF"):
            if self._offset is None:
                samples = self._pages[number].asarray()
            else:  # ImageJ describes only the first page of a large stack.
                self.file.filehandle.seek(self._offset + int(number) * self.page.nbytes)
                stored = self.file.byteorder + self.page.dtype.char
                samples = self.file.filehandle.read_array(stored, self.page.size)
            return _arranged(samples.reshape(self.page.shape), self.page)

    def image(self, index: int, channel: int | None = None) -> np.ndarray:
        """A frame, or one channel of it, as grey or RGB. Where it has several pages, their mean."""
        numbers = self.page_numbers[index]
        if channel is not None and "C" in self._inner:
            numbers, channel = numbers.take(channel, self._inner.index("C")), None
        pages = (self._page_image(number, channel) for number in numbers.flat)
        first = next(pages)
        return first if numbers.size == 1 else sum(pages, first.astype(np.float32)) / numbers.size

    def _page_image(self, number: int, channel: int | None) -> np.ndarray:
        samples = self.samples(number)
        if channel is not None:
            return np.atleast_3d(samples)[..., channel]
        with naming(self.path):
            return _as_image(samples, self.page)

    def _join(self, series: list[Any]) -> None:
        """Pages that were appended one by one, or in batches, each come as a series."""
        if any(one.keyframe.shape != self.page.shape for one in series):
            raise InputError("its pages differ in size")
        if len(self.axes) > 1 or (self.file.is_ome and self.shape != (1,)):
            raise InputError(f"it holds {len(series)} stacks; save each in its own file")
        self._pages, self._offset = [page for one in series for page in one], None
        self.axes, self.shape = "I", (len(self._pages),)

    def _check_complete(self) -> None:
        """tifffile passes over the pages that a cut has removed."""
        stated = (self.file.imagej_metadata or {}).get("images", 0)
        pages, handle = self.file.pages, self.file.filehandle
        handle.seek(pages.next_page_offset)
        if stated > math.prod(self.shape) or any(handle.read(self.file.tiff.offsetsize)):
            raise InputError("truncated: some of its pages are missing")


def _checked_keyframe(series: Any) -> Any:
    page = series.keyframe
    check_size(page.imagewidth, page.imagelength)
    if page.samplesperpixel > 5:
        raise InputError(f"it has {page.samplesperpixel} channels; use grey or RGB")
    return page


def colour_model(page: Any) -> str:
    """That of the decoded samples."""
    if _PHOTOMETRIC_TAG not in page.tags:
        return "MINISBLACK"
    name = page.photometric.name
    return "RGB" if name == "YCBCR" and page.compression in _JPEG_COMPRESSIONS else name


def _arranged(samples: np.ndarray, page: Any) -> np.ndarray:
    samples = np.moveaxis(samples, 0, -1) if page.axes == "SYX" else samples
    return upright(samples, page.tags.valueof(ORIENTATION_TAG, 1))


def _as_image(image: np.ndarray, page: Any) -> np.ndarray:
    colours = colour_model(page)
    if colours == "PALETTE":
        palette = page.colormap.T
        if page.bitspersample <= 8:
            palette = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)
        image = palette.take(without_alpha(image), axis=0)
    elif page.bitspersample < 8:
        image = image * np.uint8(255 // (2**page.bitspersample - 1))
    if colours == "MINISWHITE":
        image = (full_scale(image) - image).astype(image.dtype)
    elif colours == "SEPARATED":
        paper = 1 - image / full_scale(image)
        light = paper[..., :3] * paper[..., 3:4]
        image = np.rint(255 * light).astype("u1") if image.dtype == "u1" else light.astype("f4")
    elif colours not in ("MINISBLACK", "RGB", "PALETTE"):
        raise InputError(f"its colour model, {colours}, is not supported at this bit depth")
    return without_alpha(image)
