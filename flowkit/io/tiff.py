"""The pages of a TIFF file, and how they are seen."""

import logging
import struct
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from flowkit.core.errors import InputError, naming
from flowkit.core.limits import check_size
from flowkit.core.pairs import full_scale
from flowkit.core.samples import Plane
from flowkit.io.files import decoding, opened
from flowkit.io.pixels import ORIENTATION_TAG, upright, without_alpha

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
JPEG_COMPRESSIONS = (6, 7)
"""TIFF's numbers for the old and the new style."""
_PHOTOMETRIC_TAG, _NO_DATA_TAG = 262, 42113
"""TIFF's tag for the colour model, and GDAL's for missing samples."""
_ALONE = {"is_ome": False, "is_mmstack": False}
"""Without these, tifffile opens the other files of a set, and one file stands for them all."""
# Without a handler, its remarks on odd tags would be printed.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class Page(NamedTuple):
    """Where one image of a TIFF file lies."""

    path: Path
    directory: int
    """Which of the file's directories describes it, from 0."""
    skip: int = 0
    """Images between that directory's and this one: a large ImageJ stack describes only one."""


class Tiff:
    """An open TIFF file, which any thread may read."""

    def __init__(self, path: Path) -> None:
        import tifffile

        self.path = path
        with naming(path), decoding("TIFF"):
            self.file: Any = tifffile.TiffFile(path, **_ALONE)
            weakref.finalize(self, self.file.close)
            self.file.filehandle.set_lock(True)  # Long tags are read when they are first used.
            self.first = self.file.pages.first

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Hold the file, and report any failure as its own."""
        with self.file.filehandle.lock, naming(self.path), decoding("TIFF"):
            yield

    def read(self, offset: int, size: int) -> bytes:
        """Exactly these bytes."""
        if offset + size > self.file.filehandle.size:
            raise InputError("truncated: some of its pages are missing")
        self.file.filehandle.seek(offset)
        return self.file.filehandle.read(size)

    @cached_property
    def offsets(self) -> list[int]:
        """Where each directory lies. tifffile would pass over those that a cut has removed."""
        form, found, at = self.file.tiff, {}, self.first.offset
        # These programs link each page to the next before they know that there is one.
        open_ended = self.file.is_scanimage or self.file.is_micromanager
        while at and at not in found and not (open_ended and at >= self.file.filehandle.size):
            (found[at],) = struct.unpack(form.tagnoformat, self.read(at, form.tagnosize))
            link = at + form.tagnosize + found[at] * form.tagsize
            (at,) = struct.unpack(form.offsetformat, self.read(link, form.offsetsize))
        return [at for at, tags in found.items() if tags]

    def page_at(self, offset: int, skip: int = 0) -> Any:
        """tifffile's view of the directory there."""
        import tifffile

        self.file.filehandle.seek(offset)
        page = tifffile.TiffPage(self.file, index=0 if offset == self.first.offset else 1)
        check_size(page.imagewidth, page.imagelength)
        page.dataoffsets = tuple(at + skip * page.nbytes for at in page.dataoffsets)
        return page

    def page(self, page: Page) -> Any:
        """tifffile's view of a page."""
        return self.page_at(self.offsets[page.directory], page.skip)


def is_tiff(path: Path) -> bool:
    with opened(path) as stream:
        return stream.read(4) in SIGNATURES


def read_tiff(stream: BinaryIO) -> np.ndarray | None:
    """The file's one image; None if its colour model is one that only Pillow converts."""
    import tifffile

    with tifffile.TiffFile(stream, **_ALONE) as tiff:
        page = tiff.series[0].keyframe
        check_size(page.imagewidth, page.imagelength)
        others = [one for one in tiff.series if one.size >= page.size and not one.keyframe.is_mask]
        if (frames := sum(one.size // page.size for one in others)) > 1:
            raise InputError(f"it is a stack of {frames} images, not one")
        if needs_pillow(page):
            return None
        return as_image(plane_of(page).samples, page)


def needs_pillow(page: Any) -> bool:
    """Whether only Pillow converts a page's colour model to RGB."""
    return _colour_model(page) in ("YCBCR", "CIELAB") and page.bitspersample == 8


def plane_of(page: Any) -> Plane:
    """A page's stored values, upright, as (H, W) or (H, W, samples)."""
    if page.imagedepth > 1 or page.dtype is None or page.dtype.kind == "c":
        raise InputError("its pages hold volumes, complex numbers or samples of mixed types")
    if page.is_reduced and page.subifds:
        raise InputError(
            "its first image is only a preview, as in a camera's raw file; develop it first"
        )
    check_size(page.imagewidth, page.imagelength * -(-page.samplesperpixel // 64))
    samples, colours = page.asarray(maxworkers=1), _colour_model(page)
    samples = np.moveaxis(samples, 0, -1) if page.axes == "SYX" else samples
    bits = np.max(page.bitspersample)
    return Plane(
        upright(samples, page.tags.valueof(ORIENTATION_TAG, 1)),
        black=(0, 128, 128) if colours == "YCBCR" else 0,
        limit=2 ** int(bits) - 1 if bits % 8 else None,
        no_data=_no_data(page),
        # CIELAB keeps signed values in an unsigned type.
        indexed=colours == "CIELAB" or (colours == "PALETTE" and not _is_lookup_table(page)),
    )


def _no_data(page: Any) -> Any:
    """GDAL's, if the page's type can hold it."""
    try:
        value = page.tags.valueof(_NO_DATA_TAG, "").strip()
        with np.errstate(over="ignore"):
            return page.dtype.type(int(value) if value.lstrip("-").isdecimal() else float(value))
    except (ValueError, OverflowError):
        return None


def _is_lookup_table(page: Any) -> bool:
    """Whether a palette only tints intensities, so that neighbouring entries look alike."""
    steps = np.abs(np.diff(page.colormap.astype(float)))
    return page.bitspersample >= 8 and steps.max() <= page.colormap.max() / 8


def _colour_model(page: Any) -> str:
    """That of the decoded samples."""
    if _PHOTOMETRIC_TAG not in page.tags:
        return "MINISBLACK"
    name = page.photometric.name
    return "RGB" if name == "YCBCR" and page.compression in JPEG_COMPRESSIONS else name


def as_image(image: np.ndarray, page: Any) -> np.ndarray:
    """A page's samples as grey or RGB. More than four bands of no colour give their mean."""
    colours = _colour_model(page)
    if colours == "PALETTE":
        palette = page.colormap.T
        if page.bitspersample <= 8:
            palette = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)
        image = palette.take(without_alpha(image).astype(np.intp), axis=0)
    elif np.max(page.bitspersample) < 8:
        image = image * np.uint8(255 // (2 ** np.max(page.bitspersample) - 1))
    if colours == "MINISWHITE":
        image = (full_scale(image) - image).astype(image.dtype)
    elif colours == "SEPARATED":
        paper = 1 - image / full_scale(image)
        light = paper[..., :3] * paper[..., 3:4]
        image = np.rint(255 * light).astype("u1") if image.dtype == "u1" else light.astype("f4")
    elif colours in ("YCBCR", "CIELAB"):
        image = image[..., 0]
    elif colours == "MINISBLACK" and page.samplesperpixel > 4:
        image = image.mean(axis=2).astype(image.dtype)
    return without_alpha(image)
