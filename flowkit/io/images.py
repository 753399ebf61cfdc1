"""Photographs in, pictures out."""

import re
import warnings
from pathlib import Path
from typing import BinaryIO

import numpy as np

from flowkit.errors import InputError
from flowkit.io import png
from flowkit.io.files import decoding, opened, write_atomically
from flowkit.limits import MAX_PIXELS, check_size
from flowkit.pairs import full_scale
from flowkit.types import PathLike

IMAGE_SUFFIXES = frozenset(
    {".bmp", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"}
)
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".bmp", ".ppm")
"""The formats that hold a colour picture."""
PREVIEW_ENDING = "_preview.png"
"""How every picture that a command names for itself ends. Such a file is never a frame."""
_FORMATS = ("PNG", "JPEG", "TIFF", "PPM", "BMP", "WEBP")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_NETPBM_HEADER = re.compile(rb"P([2356])" + rb"(?:\s|#[^\r\n]*+)++(\d+)" * 3 + rb"\s")
_ORIENTATION_TAG = 274


def read_image(path: PathLike) -> np.ndarray:
    """Read an image upright, as (H, W) grey or (H, W, 3) RGB, at the file's own bit depth.

    The format is recognised from the content. Alpha is dropped.
    """
    with opened(path) as stream, decoding("image"), warnings.catch_warnings():
        # Pillow warns of odd metadata, and of sizes that `check_size` refuses anyway.
        warnings.filterwarnings("ignore", module="PIL")
        head = stream.read(4096)
        stream.seek(0)
        netpbm = _NETPBM_HEADER.match(head)
        if netpbm and int(netpbm[4]) > 255:
            image = _read_deep_netpbm(stream, netpbm)
        elif head.startswith(_TIFF_SIGNATURES):
            image = _read_tiff(stream)
        else:
            image = _read_with_pillow(stream)
        if image.dtype.kind == "f" and not np.isfinite(image).all():
            raise InputError("the image has non-finite values (NaN or infinity)")
        return np.require(image, requirements=("C", "W"))


def write_image(path: PathLike, image: np.ndarray) -> None:
    """Write a grey or RGB image, at its own bit depth, in the format that the extension names."""
    import imageio.v3 as iio

    suffix = Path(path).suffix.lower()
    if suffix not in IMAGE_SUFFIXES:
        raise InputError(f"{path}: not a picture's extension; use .png, .jpg, .webp or .tif")
    if image.dtype == np.uint8:
        content = iio.imwrite("<bytes>", image, plugin="pillow", extension=suffix)
    elif suffix in (".tif", ".tiff"):
        layout = "rgb" if image.ndim == 3 else "minisblack"
        content = iio.imwrite("<bytes>", image, extension=".tif", photometric=layout)
    elif suffix == ".png" and image.dtype == np.uint16:
        content = png.encode(image)
    else:
        raise InputError(f"{path}: this format cannot hold {image.dtype} values; use .tif")
    write_atomically(path, content)


def _read_with_pillow(stream: BinaryIO) -> np.ndarray:
    from PIL import Image, UnidentifiedImageError

    try:
        picture = Image.open(stream, formats=_FORMATS)
    except UnidentifiedImageError:
        raise InputError("not a readable PNG, JPEG, TIFF, PPM/PGM, BMP or WebP image") from None
    except Image.DecompressionBombError:
        raise InputError(f"its size is over the limit of {MAX_PIXELS:,} pixels") from None
    check_size(*picture.size)
    # A phone's JPEG and a TIFF carry thumbnails as further frames.
    if picture.format in ("PNG", "WEBP") and getattr(picture, "n_frames", 1) > 1:
        raise InputError("it is an animation, not one image")
    picture.load()  # This turns a TIFF upright and removes its orientation tag.
    orientation = picture.getexif().get(_ORIENTATION_TAG, 1)
    if picture.format == "PNG" and png.bit_depth(stream) == 16:
        image = _without_alpha(png.decode(stream))
    elif picture.mode == "F":
        image = np.asarray(picture)
    else:
        image = np.asarray(picture.convert("L" if picture.mode in ("1", "L", "LA") else "RGB"))
    return _upright(image, orientation)


def _read_tiff(stream: BinaryIO) -> np.ndarray:
    import tifffile

    with tifffile.TiffFile(stream) as tiff:
        series = tiff.series[0]
        page = series.keyframe
        check_size(page.imagewidth, page.imagelength)
        frames = sum(other.size // page.size for other in tiff.series if other.size >= page.size)
        if frames > 1:
            raise InputError(f"it is a stack of {frames} images, not one")
        if page.samplesperpixel > 5:
            raise InputError(f"it has {page.samplesperpixel} channels; use grey or RGB")
        if page.bitspersample <= 8 and page.dtype.kind != "i":
            stream.seek(0)
            return _read_with_pillow(stream)
        image = page.asarray()
        if page.axes == "SYX":
            image = np.moveaxis(image, 0, -1)
        colours = page.photometric.name
        if colours == "PALETTE":
            image = page.colormap.T[image]
        elif colours == "MINISWHITE":
            image = (full_scale(image) - image).astype(image.dtype)
        elif colours == "SEPARATED":
            paper = 1 - image / full_scale(image)
            image = (paper[..., :3] * paper[..., 3:4]).astype(np.float32)
        elif colours not in ("MINISBLACK", "RGB"):
            raise InputError(f"its colour model, {colours}, is not supported at this bit depth")
        return _upright(_without_alpha(image), page.tags.valueof(_ORIENTATION_TAG, 1))


def _read_deep_netpbm(stream: BinaryIO, header: re.Match[bytes]) -> np.ndarray:
    """Pillow would cut a PPM of more than 8 bits down to 8."""
    kind, width, height, white = map(int, header.groups())
    check_size(width, height)
    shape = (height, width, 3) if kind in (3, 6) else (height, width)
    stream.seek(header.end())
    if kind in (2, 3):
        samples = np.array(stream.read().split(), np.uint16)
    else:
        samples = np.frombuffer(stream.read(2 * int(np.prod(shape))), ">u2")
    return np.round(samples.reshape(shape) * (65535 / white)).astype(np.uint16)


def _without_alpha(image: np.ndarray) -> np.ndarray:
    if image.ndim == 2:
        return image
    return image[..., :3] if image.shape[2] >= 3 else image[..., 0]


def _upright(image: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation, 1 to 8."""
    if orientation in (5, 6, 7, 8):
        image = image.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        image = image[:, ::-1]
    if orientation in (3, 4, 7, 8):
        image = image[::-1]
    return image
