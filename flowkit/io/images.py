"""Photographs in, pictures out.

imageio reads JPEG and writes 8-bit pictures. The rest goes round it: it cuts 16 bits to 8.
"""

import io
import re
import struct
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
from flowkit.io.formats import exr
from flowkit.io.marks import DRAWN
from flowkit.io.pixels import ORIENTATION_TAG, upright, without_alpha

PREVIEW_ENDING = "_preview.png"
"""How every picture that a command names for itself ends. Such a file is never a frame."""
_NOT_DECODED = ("BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF")
"""Pillow recognises these, but has no decoder for them or would start another program."""
_OTHER_SUFFIXES = (".btf", ".dng", ".dpx", ".exr", ".heic", ".heif", ".jxl")
"""Images that Pillow does not list. One that cannot be read is then refused, not passed over."""
_DPX_SIGNATURES = (b"SDPX", b"XPDS")
NETPBM_HEADER = re.compile(rb"P([2356])" + rb"(?:\s|#[^\r\n]*+)++(\d+)" * 3 + rb"\s")
QUALITY = 95
"""Of JPEG and WebP, out of 100: errors of about one level."""


def read_image(path: PathLike) -> np.ndarray:
    """Read an image upright, at the file's own bit depth. Alpha is dropped.

    Parameters
    ----------
    path : path
        The format is recognised from the content.

    Returns
    -------
    ndarray, shape (H, W) or (H, W, 3)
        Grey or RGB.

    Raises
    ------
    InputError
        If the file is missing, damaged or too large.

    Examples
    --------
    >>> flowkit.read_image("data/samples/flow/frame10.png").shape
    (240, 320, 3)
    """
    with opened(path) as stream, decoding("image"):
        return np.require(without_alpha(with_alpha(stream)), requirements=("C", "W"))


def with_alpha(stream: BinaryIO) -> np.ndarray:
    """Like `read_image`, but a last band of alpha may remain."""
    head = stream.read(4096)
    stream.seek(0)
    if head.startswith(exr.SIGNATURE):
        return exr.as_image(exr.read_parts(stream)[0][1])
    if head.startswith(_DPX_SIGNATURES):
        return _read_dpx(stream)
    if (netpbm := NETPBM_HEADER.match(head)) and int(netpbm[4]) > 255:
        return np.round(netpbm_samples(stream, netpbm) * (65535 / int(netpbm[4]))).astype(np.uint16)
    image = tiff.read_tiff(stream) if head.startswith(tiff.SIGNATURES) else None
    return _read_with_pillow(stream) if image is None else image


def is_image_name(path: Path) -> bool:
    """Whether the extension is an image's. A PFM beside frames is taken for disparity."""
    suffix = path.suffix.lower()
    if suffix in PICTURE_SUFFIXES or suffix in _OTHER_SUFFIXES:
        return True
    from PIL import Image

    return suffix != ".pfm" and Image.registered_extensions().get(suffix) in _pillow_formats()


def write_image(path: PathLike, image: np.ndarray, mark: str | None = None) -> None:
    """Write a grey or RGB image, at its own bit depth, in the format that the extension names."""
    with naming(path):
        content = encode_picture(Path(path).suffix, image, mark)
    write_atomically(path, content, sealed=bool(mark))


def encode_picture(suffix: str, image: np.ndarray, mark: str | None = DRAWN) -> bytes:
    if suffix.lower() not in _ENCODERS:
        raise InputError("not a picture's extension; use .png, .jpg, .webp or .tif")
    encode, types = _ENCODERS[suffix.lower()]
    if types is not None and image.dtype not in types:
        raise InputError(f"this format cannot hold {image.dtype} values; use .tif")
    return encode(image, mark or "")


def _with_pillow(image: np.ndarray, kind: str, **options: Any) -> bytes:
    import imageio.v3 as iio

    return iio.imwrite("<bytes>", image, plugin="pillow", extension=f".{kind.lower()}", **options)


def _jpeg(image: np.ndarray, mark: str) -> bytes:
    return _with_pillow(image, "JPEG", quality=QUALITY, comment=mark)


def _webp(image: np.ndarray, mark: str) -> bytes:
    from PIL import ExifTags, Image

    exif = Image.Exif()
    exif[ExifTags.Base.Software] = mark
    return _with_pillow(image, "WEBP", quality=QUALITY, exif=exif if mark else b"")


def _tiff(image: np.ndarray, mark: str) -> bytes:
    import tifffile

    buffer = io.BytesIO()
    layout = "rgb" if image.shape[2:] >= (3,) else "minisblack"
    tifffile.imwrite(buffer, image, photometric=layout, planarconfig="contig", software=mark)
    return buffer.getvalue()


def _bmp(image: np.ndarray, mark: str) -> bytes:
    return _with_pillow(image, "BMP") + mark.encode()  # It has no tags; readers stop at the pixels.


def _netpbm(image: np.ndarray, mark: str) -> bytes:
    return encode_netpbm(image, f"# {mark}\n".encode() if mark else b"", np.iinfo(image.dtype).max)


def encode_netpbm(samples: np.ndarray, comments: bytes, white: int) -> bytes:
    """A binary PGM or PPM."""
    size = (samples.shape[1], samples.shape[0], white)
    header = b"P%d\n%b%d %d\n%d\n" % (3 + samples.ndim, comments, *size)
    return header + samples.astype(samples.dtype.newbyteorder(">")).tobytes()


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


def opened_by_pillow(stream: BinaryIO) -> Any:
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
    picture = opened_by_pillow(stream)
    check_size(*picture.size)
    # A phone's JPEG and a TIFF carry thumbnails as further frames.
    if picture.format not in ("MPO", "TIFF", "PSD") and getattr(picture, "n_frames", 1) > 1:
        raise InputError("it is an animation, not one image")
    image = _deep_samples(picture, stream)
    if picture.format == "JPEG" and picture.mode in ("L", "RGB"):
        import imageio.v3 as iio

        stream.seek(0)
        image = iio.imread(stream.read(), plugin="pillow")
    elif image is None:
        picture.load()  # This turns a TIFF upright and removes its orientation tag.
        plain = "L" if picture.mode in ("1", "LA") else "RGB"
        keep = picture.mode in ("L", "RGB", "RGBA", "F") or picture.mode.startswith("I")
        image = np.asarray(picture if keep else picture.convert(plain))
    elif picture.format == "PNG" and "exif" not in picture.info:
        return image  # Asking for EXIF would decode it again.
    return upright(image, picture.getexif().get(ORIENTATION_TAG, 1))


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


def netpbm_samples(stream: BinaryIO, header: re.Match[bytes]) -> np.ndarray:
    """As they are stored. Pillow would scale them, and cut a PPM of more than 8 bits down to 8."""
    kind, width, height, white = map(int, header.groups())
    check_size(width, height)
    shape = (height, width, 3) if kind in (3, 6) else (height, width)
    stream.seek(header.end())
    dtype = "u2" if white > 255 else "u1"
    if kind in (2, 3):
        return np.array(stream.read().split(), dtype).reshape(shape)
    return (
        np.frombuffer(stream.read(), f">{dtype}", int(np.prod(shape))).reshape(shape).astype(dtype)
    )


def _read_dpx(stream: BinaryIO) -> np.ndarray:
    """Its code values, with no transfer curve applied. 10 and 12 bits are scaled to 16."""
    import av

    content = stream.read()
    orientation, _, width, height = struct.unpack_from(
        ">HHII" if content[:1] == b"S" else "<HHII", content, 768
    )
    check_size(width, height)
    (frame,) = av.CodecContext.create("dpx", "r").decode(av.Packet(content))
    if frame.format.is_rgb or frame.format.name.startswith("gray"):
        image, bits = frame.to_ndarray(), frame.format.components[0].bits
        image = (
            np.round(image * (65535 / (2**bits - 1))).astype(np.uint16) if 8 < bits <= 16 else image
        )
    else:
        image = frame.to_ndarray(format="rgb48le")
    return upright(image, (1, 2, 4, 3, 5, 6, 8, 7)[orientation] if orientation < 8 else 1)
