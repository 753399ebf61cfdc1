"""One image file as a frame: its stored samples, and the same file with others in their place."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import imagecodecs
import numpy as np

from flowkit.core.errors import InputError, naming
from flowkit.core.samples import Plane, is_mosaic
from flowkit.io import images, png
from flowkit.io.containers.base import Target
from flowkit.io.containers.stack import layers_of, pixel_aspect
from flowkit.io.containers.stack_writer import StackWriter
from flowkit.io.files import decoding, opened
from flowkit.io.formats import exr
from flowkit.io.pixels import ORIENTATION_TAG, as_stored, for_matching, upright
from flowkit.io.stacks import Stack
from flowkit.io.tiff import Tiff, is_tiff, needs_pillow

_BY_PILLOW = (".bmp", ".gif", ".jpeg", ".jpg", ".jfif", ".pbm", ".pcx", ".tga", ".webp", ".jpe")
REWRITTEN = (*_BY_PILLOW, ".exr", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".btf", ".jp2")
"""The extensions whose files keep their format. The others become TIFF."""
_MARKER = re.compile(rb"\xff[^\xff\0]")


class Still(NamedTuple):
    """An image file that has been read."""

    layers: list[Plane]
    write: Callable[[Path, Sequence[np.ndarray], Target], Sequence[str]]
    """Writes it to a path, with each layer's new samples if there are any. Names what is lost."""
    pixel_aspect: float = 1


class _Codec(NamedTuple):
    layers: list[Plane]
    encode: Callable[..., bytes]
    """From each layer's samples, as they are stored."""
    orientation: int = 1
    lost: Any = ()
    pixel_aspect: float = 1


def image_of(path: Path, period: int) -> np.ndarray:
    """What is matched of a file, whose mosaic repeats after `period` pixels."""
    if is_tiff(path) and not needs_pillow(Tiff(path).first):
        return Stack([path], whole=True, period=period).image(0)
    image = images.read_image(path)
    return for_matching(image, Plane(image), period if image.ndim == 2 else 1)


def period_of(paths: Sequence[Path]) -> int:
    """After how many pixels the colours of these frames' mosaic repeat; 1 if they have none."""
    for path in dict.fromkeys((paths[0], paths[len(paths) // 2])):
        with suppress(InputError):  # A damaged frame is reported when its turn comes.
            if is_tiff(path):
                period = Stack([path], whole=True).period
            else:
                period = 1 + is_mosaic(images.read_image(path))
            if period > 1:
                return period
    return 1


def read_still(path: Path) -> Still:
    """Its format is recognised from its content."""
    # tifffile decodes no subsampled colour but JPEG's.
    subsampled = is_tiff(path) and needs_pillow(page := Tiff(path).first) and page.is_subsampled
    if is_tiff(path) and not subsampled:
        return _tiff(path)
    with opened(path) as stream, decoding("image"):
        head = stream.read(4096)
        if subsampled or path.suffix.lower() not in REWRITTEN:
            codec = _foreign(stream, path)
        elif head.startswith(png.SIGNATURE):
            codec = _png(stream)
        elif head.startswith(exr.SIGNATURE):
            codec = _exr(stream)
        elif header := images.NETPBM_HEADER.match(head):
            codec = _netpbm(stream, header)
        else:
            codec = _by_pillow(stream)

    def write(new: Path, layers: Sequence[np.ndarray], target: Target) -> Sequence[str]:
        if not layers and new.suffix == path.suffix:
            content, lost = path.read_bytes(), list[str]()
        else:
            stored = [as_stored(one, codec.orientation) for one in layers]
            with naming(path):
                content, lost = (
                    codec.encode(*stored or [one.samples for one in codec.layers]),
                    codec.lost,
                )
        new.write_bytes(_marked(content, target.mark.encode()))
        return lost

    layers = [replace(one, samples=upright(one.samples, codec.orientation)) for one in codec.layers]
    return Still(layers, write, codec.pixel_aspect ** (-1 if codec.orientation > 4 else 1))


def _marked(content: bytes, mark: bytes) -> bytes:
    """With the mark where it replaces no tag. The other formats have only their seal."""
    if mark in content:
        return content
    if content.endswith(b"IEND\xaeB`\x82"):
        return content[:-12] + png.chunk(b"tEXt", b"flowkit\0" + mark) + content[-12:]
    if content.startswith((b"P5", b"P6")):
        return b"%b\n# %b%b" % (content[:2], mark, content[2:])
    # The readers of these stop where their format ends.
    return content + mark * content.startswith((b"\xff\xd8", b"BM", b"RIFF", exr.SIGNATURE))


def _tiff(path: Path) -> Still:
    stack = Stack([path], whole=True)

    def write(new: Path, layers: Sequence[np.ndarray], target: Target) -> Sequence[str]:
        writer = StackWriter(stack, target)
        writer.write({path: new}, [(stack.frames[0], 0, list(layers) or None)])
        return sorted(writer.lost)

    view = stack.page(min(stack.frames[0].pages.values()))
    return Still(layers_of(stack, stack.frames[0]), write, pixel_aspect(view))


def _png(stream: BinaryIO) -> _Codec:
    """Every chunk but the header and the samples is copied."""
    depth, chunks = png.bit_depth(stream), png.chunks(stream)
    found, picture = dict(chunks), images.opened_by_pillow(stream)
    kind, key = found[b"IHDR"][9], found.get(b"tRNS")
    if depth <= 8:
        samples = np.asarray(picture)
        samples = samples >> (8 - depth) if picture.mode == "L" else samples
    else:  # The decoder turns a transparent colour into a band.
        samples = png.decode(stream)
        samples = (
            (samples[..., :3] if kind else samples[..., 0])
            if key and samples.ndim == 3
            else samples
        )
    no_data = samples.dtype.type(int.from_bytes(key)) if key and not kind else None
    plane = Plane(
        samples,
        limit=2**depth - 1,
        no_data=no_data,
        indexed=kind == png.PALETTE or bool(key and kind),
    )
    orientation = (
        picture.getexif().get(ORIENTATION_TAG, 1) if depth <= 8 or "exif" in picture.info else 1
    )
    return _Codec([plane], lambda new: png.encode(new, like=chunks), orientation)


def _exr(stream: BinaryIO) -> _Codec:
    parts = exr.read_parts(stream)

    def encode(*layers: np.ndarray) -> bytes:
        new, growth = iter(layers), np.subtract(layers[0].shape, planes[0].samples.shape)[::-1]
        built = []
        for header, channels in parts:
            windows = {
                key: (header[key][0], np.int32(header[key][1] + growth))
                for key in ("dataWindow", "displayWindow")
            }
            built.append((header | windows, {name: next(new) for name in channels}))
        return exr.encode_parts(built)

    # Integer channels hold identifiers, and Cryptomatte's floats are hashes.
    planes = [
        Plane(values, indexed=values.dtype.kind == "u" or "crypto" in name.lower())
        for _, channels in parts
        for name, values in channels.items()
    ]
    return _Codec(planes, encode, pixel_aspect=parts[0][0]["pixelAspectRatio"])


def _netpbm(stream: BinaryIO, header: re.Match[bytes]) -> _Codec:
    comments = b"".join(line + b"\n" for line in re.findall(rb"#[^\r\n]*", header[0]))
    plane = Plane(images.netpbm_samples(stream, header), limit=int(header[4]))
    return _Codec([plane], lambda new: images.encode_netpbm(new, comments, int(header[4])))


def _by_pillow(stream: BinaryIO) -> _Codec:
    from PIL import Image, JpegImagePlugin

    picture = images.opened_by_pillow(stream)
    stream.seek(0)
    content, kind, lost = stream.read(), picture.format, []
    if kind == "JPEG2000":
        samples = imagecodecs.jpeg2k_decode(content)
        lost = ["the boxes of tags in JPEG 2000"] * any(
            box in content for box in (b"uuid", b"xml ")
        )
        return _Codec(
            [Plane(samples)],
            lambda new: imagecodecs.jpeg2k_encode(new, codecformat="jp2"),
            lost=lost,
        )
    options = dict(picture.info)
    if kind in ("JPEG", "MPO"):
        lost = ["the further pictures inside a JPEG"] * (b"MPF\0" in content[: 2**18])
        kind, tables = "JPEG", picture.quantization
        options = {"qtables": tables, "subsampling": JpegImagePlugin.get_sampling(picture)}
        options["progressive"] = "progressive" in picture.info
    elif kind == "WEBP":
        options |= {
            "lossless": b"VP8L" in dict(_riff_chunks(content)),
            "quality": images.QUALITY,
            "exact": True,
        }
    elif kind == "BMP" and picture.mode == "RGB" and content[28] == 32:
        lost = ["the fourth byte of a BMP's pixels"]
    elif kind == "GIF":
        options["optimize"] = False

    def encode(samples: np.ndarray) -> bytes:
        new, buffer = Image.fromarray(samples), io.BytesIO()
        new = (
            new
            if new.mode == picture.mode
            else Image.frombytes(picture.mode, new.size, new.tobytes())
        )
        if picture.mode == "P":
            new.putpalette(picture.getpalette(None), picture.palette.mode)
        new.save(buffer, kind, **options)
        return _with_segments(buffer.getvalue(), content) if kind == "JPEG" else buffer.getvalue()

    plane = Plane(np.asarray(picture), indexed=picture.mode == "P")
    return _Codec([plane], encode, picture.getexif().get(ORIENTATION_TAG, 1), lost)


def _riff_chunks(content: bytes) -> Iterator[tuple[bytes, int]]:
    at = 12
    while at < len(content):
        yield content[at : at + 4], (size := int.from_bytes(content[at + 4 : at + 8], "little"))
        at += 8 + size + size % 2


def _with_segments(new: bytes, old: bytes) -> bytes:
    """A JPEG with the comments and application segments of another, which hold all of its tags."""

    def segments(content: bytes) -> tuple[list[bytes], list[bytes]]:
        at, tags, coding = 2, list[bytes](), list[bytes]()
        while content[(at := _MARKER.search(content, at).start()) + 1] != 0xDA:  # type: ignore[union-attr]
            segment = content[at : (at := at + 2 + int.from_bytes(content[at + 2 : at + 4]))]
            # Adobe's says how the colours were coded.
            is_tag = segment[1] >= 0xE0 and not (segment[4:9] == b"Adobe" and segment[-1] != 1)
            (tags if is_tag else coding).append(segment)
        return [one for one in tags if one[4:8] != b"MPF\0"], [*coding, content[at:]]

    return b"".join([new[:2], *segments(old)[0], *segments(new)[1]])


def _foreign(stream: BinaryIO, path: Path) -> _Codec:
    stream.seek(0)
    samples = images.with_alpha(stream)
    lost = [f"the format and tags of {path.suffix.lower()} files, which became plain TIFF"]
    return _Codec([Plane(samples)], lambda new: images.encode_picture(".tif", new, None), lost=lost)
