"""Photographs in, pictures out."""

import io
import re
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import imagecodecs
import numpy as np

from flowkit.core.errors import InputError, naming
from flowkit.core.limits import MAX_PIXELS, check_size
from flowkit.core.types import PathLike
from flowkit.io import png, tiff
from flowkit.io.files import decoding, opened, write_atomically
from flowkit.io.marks import DRAWN
from flowkit.io.pixels import ORIENTATION_TAG, upright, without_alpha

PREVIEW_ENDING = "_preview.png"
"""How every picture that a command names for itself ends. Such a file is never a frame."""
_NOT_DECODED = ("BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF")
"""Pillow recognises these, but has no decoder for them or would start another program."""
_UNREAD_SUFFIXES = (".dng", ".dpx", ".exr", ".heic", ".heif", ".jxl")
"""Images all the same, so that one among the frames is refused and not passed over."""
_NETPBM_HEADER = re.compile(rb"P([2356])" + rb"(?:\s|#[^\r\n]*+)++(\d+)" * 3 + rb"\s")
_QUALITY = 95


def read_image(path: PathLike) -> np.ndarray:
    """Read an image upright, as (H, W) grey or (H, W, 3) RGB, at the file's own bit depth.

    The format is recognised from the content. Alpha is dropped.
    """
    with opened(path) as stream, decoding("image"):
        head = stream.read(4096)
        stream.seek(0)
        netpbm = _NETPBM_HEADER.match(head)
        image = tiff.read_tiff(stream) if head.startswith(tiff.SIGNATURES) else None
        if netpbm and int(netpbm[4]) > 255:
            image = _read_deep_netpbm(stream, netpbm)
        elif image is None:
            image = _read_with_pillow(stream)
        return np.require(image, requirements=("C", "W"))


def is_image_name(path: Path) -> bool:
    """Whether the extension is an image's. A PFM beside frames is taken for disparity."""
    suffix = path.suffix.lower()
    if suffix in PICTURE_SUFFIXES or suffix in _UNREAD_SUFFIXES:
        return True
    from PIL import Image

    return suffix != ".pfm" and Image.registered_extensions().get(suffix) in _pillow_formats()


def write_image(path: PathLike, image: np.ndarray, mark: str | None = None) -> None:
    """Write a grey or RGB image, at its own bit depth, in the format that the extension names."""
    with naming(path):
        content = encode_picture(Path(path).suffix, image, mark)
    write_atomically(path, content, sealed=bool(mark))


def write_picture(path: PathLike, picture: np.ndarray) -> None:
    """Write what flowkit drew, with the mark that lets a later run replace it."""
    write_image(path, picture, DRAWN)


def encode_picture(suffix: str, image: np.ndarray, mark: str | None = DRAWN) -> bytes:
    if suffix.lower() not in _ENCODERS:
        raise InputError("not a picture's extension; use .png, .jpg, .webp or .tif")
    if not can_hold(suffix, image.dtype):
        raise InputError(f"this format cannot hold {image.dtype} values; use .tif")
    return _ENCODERS[suffix.lower()][0](image, mark or "")


def can_hold(suffix: str, dtype: np.dtype | str) -> bool:
    """Whether `write_image` can write such values under this extension."""
    _, types = _ENCODERS.get(suffix.lower(), (None, ()))
    return types is None or dtype in types


def _with_pillow(image: np.ndarray, kind: str, **options: Any) -> bytes:
    from PIL import Image

    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, kind, **options)
    return buffer.getvalue()


def _jpeg(image: np.ndarray, mark: str) -> bytes:
    return _with_pillow(image, "JPEG", quality=_QUALITY, comment=mark)


def _webp(image: np.ndarray, mark: str) -> bytes:
    from PIL import ExifTags, Image

    exif = Image.Exif()
    exif[ExifTags.Base.Software] = mark
    return _with_pillow(image, "WEBP", quality=_QUALITY, exif=exif if mark else b"")


def _tiff(image: np.ndarray, mark: str) -> bytes:
    import tifffile

    buffer = io.BytesIO()
    layout = "rgb" if image.ndim == 3 else "minisblack"
    tifffile.imwrite(buffer, image, photometric=layout, software=mark)
    return buffer.getvalue()


def _bmp(image: np.ndarray, mark: str) -> bytes:
    return _with_pillow(image, "BMP") + mark.encode()  # It has no tags; readers stop at the pixels.


def _netpbm(image: np.ndarray, mark: str) -> bytes:
    comment = f"# {mark}\n" if mark else ""
    size = f"{image.shape[1]} {image.shape[0]}\n{np.iinfo(image.dtype).max}\n"
    header = f"{'P6' if image.ndim == 3 else 'P5'}\n{comment}{size}"
    return header.encode() + image.astype(image.dtype.newbyteorder(">")).tobytes()


_ENCODERS: dict[str, tuple[Callable[[np.ndarray, str], bytes], tuple[str, ...] | None]] = {
    ".png": (png.encode, ("u1", "u2")),
    ".jpg": (_jpeg, ("u1",)),
    ".jpeg": (_jpeg, ("u1",)),
    ".webp": (_webp, ("u1",)),
    ".tif": (_tiff, None),
    ".tiff": (_tiff, None),
    ".bmp": (_bmp, ("u1",)),
    ".ppm": (_netpbm, ("u1", "u2")),
    ".pgm": (_netpbm, ("u1", "u2")),
}
"""For each extension, its encoder and the data types that it holds; None for all."""
PICTURE_SUFFIXES = tuple(suffix for suffix in _ENCODERS if suffix != ".pgm")
"""The formats that hold a colour picture."""


@cache
def _pillow_formats() -> list[str]:
    from PIL import Image

    Image.init()
    return [kind for kind in Image.ID if kind not in _NOT_DECODED]


def _opened_by_pillow(stream: BinaryIO) -> Any:
    from PIL import Image, UnidentifiedImageError

    # Pillow warns of odd metadata, and of sizes that `check_size` refuses anyway. The filter
    # stays, because taking it back is not safe while other threads read.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    try:
        try:  # Loading every plugin takes longer than reading a small image.
            return Image.open(stream, formats=("PNG", "JPEG"))
        except UnidentifiedImageError:
            return Image.open(stream, formats=_pillow_formats())
    except UnidentifiedImageError:
        raise InputError("not a readable image; PNG, JPEG and TIFF are among those read") from None
    except Image.DecompressionBombError:
        raise InputError(f"its size is over the limit of {MAX_PIXELS:,} pixels") from None


def _read_with_pillow(stream: BinaryIO) -> np.ndarray:
    picture = _opened_by_pillow(stream)
    check_size(*picture.size)
    # A phone's JPEG and a TIFF carry thumbnails as further frames.
    if picture.format not in ("MPO", "TIFF", "PSD") and getattr(picture, "n_frames", 1) > 1:
        raise InputError("it is an animation, not one image")
    image = _deep_samples(picture, stream)
    if image is None:
        picture.load()  # This turns a TIFF upright and removes its orientation tag.
        plain = "L" if picture.mode in ("1", "LA") else "RGB"
        keep = picture.mode in ("L", "RGB", "F") or picture.mode.startswith("I")
        image = np.asarray(picture if keep else picture.convert(plain))
    elif picture.format == "PNG" and "exif" not in picture.info:
        return without_alpha(image)  # Asking for EXIF would decode it again.
    return upright(without_alpha(image), picture.getexif().get(ORIENTATION_TAG, 1))


def _deep_samples(picture: Any, stream: BinaryIO) -> np.ndarray | None:
    """The samples of a file with more than 8 bits, which Pillow would cut down."""
    if picture.format == "PNG":
        return png.decode(stream) if png.bit_depth(stream) == 16 else None
    if picture.format not in ("AVIF", "JPEG2000"):
        return None
    stream.seek(0)
    decode = imagecodecs.avif_decode if picture.format == "AVIF" else imagecodecs.jpeg2k_decode
    samples = decode(stream.read())
    return samples if samples.itemsize > 1 else None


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
