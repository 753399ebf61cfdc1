"""TIFF's directories, copied byte for byte. tifffile only encodes the samples.

Its writer would take each tag apart and build it again, and it refuses some that real files hold.
"""

import io
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from flowkit.io.images import QUALITY
from flowkit.io.pixels import ORIENTATION_TAG, as_stored
from flowkit.io.tiff import JPEG_COMPRESSIONS, Tiff

TEXT, SHORT, LONG, _LONG8 = 2, 3, 4, 16
"""Types of value."""
_WIDTHS = dict(enumerate((1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4), 1)) | {16: 8, 17: 8, 18: 8}
"""Bytes in a value of each type."""
SUB_IMAGES, _FILL_ORDER = 330, 266
"""TIFF tags."""
_CHILDREN = (SUB_IMAGES, 400, 34665, 34853, 40965)
"""Tags that point at directories: also global parameters, EXIF, GPS and interoperability."""
_STRIPS, _TILES = (273, 279), (324, 325)
"""The tags for their offsets and their lengths."""
_PLACES = (*_STRIPS, *_TILES, 288, 289, *range(512, 522))
"""Tags that say where samples lie, also in the old style of JPEG."""
_CODING = (256, 257, 259, 278, 317, 322, 323, 347, 50674)
"""Tags that follow from how the samples were encoded."""
_JPEG_CODING = (262, 284, 530, 532)
"""Tags that JPEG's encoder decides too: the colour model and its subsampling."""
_FAXES = {2: "tiff_ccitt", 3: "group3", 4: "group4"}


class Tag(NamedTuple):
    """A field as its file stores it."""

    code: int
    kind: int
    value: bytes


@dataclass(eq=False)
class Directory:
    """The tags of one image, the directories under them, and where its samples wait."""

    order: str
    """The byte order of its values."""
    tags: list[Tag] = field(default_factory=list)
    children: dict[int, list["Directory"]] = field(default_factory=dict)
    spooled: int = 0
    """Where in the spool its segments begin."""
    lengths: Sequence[int] = ()
    """Of its strips or tiles, in bytes."""

    def get(self, code: int) -> bytes:
        """A tag's bytes; none if it is absent."""
        return next((tag.value for tag in self.tags if tag.code == code), b"")

    def set(self, code: int, kind: int, value: bytes | Sequence[int] | np.ndarray) -> None:
        """Replace the first tag of this code, or add one."""
        if not isinstance(value, bytes):
            value = np.array(value, f"{self.order}u{_WIDTHS[kind]}").tobytes()
        at = next((at for at, tag in enumerate(self.tags) if tag.code == code), len(self.tags))
        self.tags[at : at + 1] = [Tag(code, kind, value)]

    def drop(self, *codes: int) -> None:
        """Remove every tag of these codes."""
        self.tags = [tag for tag in self.tags if tag.code not in codes]

    def below(self) -> Iterator["Directory"]:
        """Its children, and theirs."""
        for children in self.children.values():
            for child in children:
                yield child
                yield from child.below()


def read_directory(tiff: Tiff, offset: int, depth: int = 0) -> Directory:
    """All but its samples and its sub-images. A tag that points beyond the file is left out."""
    form = tiff.file.tiff
    found = Directory(form.byteorder)
    (count,) = struct.unpack(form.tagnoformat, tiff.read(offset, form.tagnosize))
    table = tiff.read(offset + form.tagnosize, count * form.tagsize)
    for code, kind, count, value in struct.iter_unpack(form.tagheaderformat, table):
        size, (at,) = count * _WIDTHS.get(kind, 0), struct.unpack(form.offsetformat, value)
        inline = size <= form.offsetsize
        if (
            not size
            or code in (*_PLACES, SUB_IMAGES)
            or (not inline and at + size > tiff.file.filehandle.size)
        ):
            continue
        value = value[:size] if inline else tiff.read(at, size)
        if code not in _CHILDREN:
            found.tags.append(Tag(code, kind, value))
        elif depth < 2 and (
            at := int(np.frombuffer(value, f"{form.byteorder}u{_WIDTHS[kind]}")[0])
        ):
            found.children[code] = [read_directory(tiff, at, depth + 1)]
    return found


def segments_of(tiff: Tiff, page: Any) -> list[bytes]:
    """A page's strips or tiles, still encoded."""
    if page.is_final:
        return _strips(tiff.read(page.dataoffsets[0], page.nbytes), page)
    return list(map(tiff.read, page.dataoffsets, page.databytecounts))


def _strips(content: bytes, page: Any) -> list[bytes]:
    ends = [*accumulate(page.databytecounts[:-1]), len(content)]
    return [content[start:stop] for start, stop in pairwise([0, *ends])]


def encode(samples: np.ndarray, page: Any, directory: Directory) -> tuple[list[bytes], bool]:
    """Upright samples as `page` holds its own, and whether its compression could be kept.

    `directory` is brought up to date. Deflate stands in for a codec that only decodes.
    """
    import tifffile

    samples = as_stored(samples, page.tags.valueof(ORIENTATION_TAG, 1))
    stored = np.moveaxis(samples, 2, 0) if page.axes == "SYX" else samples
    if page.is_final and stored.shape == page.shape:  # Plain samples need no encoder.
        return _strips(
            stored.astype(page.dtype.newbyteorder(directory.order)).tobytes(), page
        ), True
    tall = page.rowsperstrip < page.imagelength
    is_jpeg, bands = page.compression in JPEG_COMPRESSIONS, page.samplesperpixel
    colour = (
        page.compression in tifffile.TIFF.IMAGE_COMPRESSIONS
        and bands in (3, 4)
        and page.photometric in (2, 6)
    )
    options = {
        "byteorder": directory.order,
        "photometric": "rgb" if colour else "minisblack",
        "planarconfig": page.planarconfig if bands > 1 else None,
        "bitspersample": page.bitspersample if np.max(page.bitspersample) % 8 else None,
        "tile": page.tile if page.is_tiled else None,
        "rowsperstrip": page.rowsperstrip if tall else len(samples),
        "metadata": None,
        "maxworkers": 1,
    }
    coding = {
        "compression": JPEG_COMPRESSIONS[-1] if is_jpeg else page.compression,
        "predictor": page.predictor,
    }
    if is_jpeg:
        model = "RGB" if page.photometric == 2 else "YCBCR"
        coding["compressionargs"] = {"level": QUALITY} | (
            {"outcolorspace": model} if colour else {}
        )
        coding["subsampling"] = (
            (page.subsampling if page.photometric == 6 else (1, 1)) if colour else None
        )
    buffer, kept = io.BytesIO(), True
    try:
        if page.compression in _FAXES:
            from PIL import Image

            Image.fromarray(samples).save(buffer, "TIFF", compression=_FAXES[page.compression])
        else:
            tifffile.imwrite(buffer, stored, **options, **coding)
    except (KeyError, ValueError, RuntimeError, ImportError):
        buffer, kept = io.BytesIO(), False
        tifffile.imwrite(buffer, stored, **options | {"bitspersample": None}, compression="zlib")
    content = buffer.getvalue()
    new = tifffile.TiffFile(io.BytesIO(content)).pages.first
    codes = (
        *_CODING,
        *(_JPEG_CODING if is_jpeg else ()),
        *((258, 292) if not kept or page.compression in _FAXES else ()),
    )
    if page.fillorder != 1:
        directory.set(_FILL_ORDER, SHORT, [1])
    for code in codes:
        if (tag := new.tags.get(code)) is None:
            directory.drop(code)
        elif code not in page.tags or tag.value != page.tags[code].value:
            directory.set(
                code, tag.dtype, _raw(tag, content) if tag.dtype > LONG else np.ravel(tag.value)
            )
    return [
        content[at : at + n] for at, n in zip(new.dataoffsets, new.databytecounts, strict=True)
    ], kept


def _raw(tag: Any, content: bytes) -> bytes:
    return content[tag.valueoffset : tag.valueoffset + tag.valuebytecount]


class FilePlan:
    """Where each part of a new file goes.

    Samples follow one another without a gap, as ImageJ and memory maps need. Micro-Manager
    instead needs each page's samples right behind its table, and is `interleaved`.
    """

    def __init__(
        self,
        pages: list[Directory],
        *,
        big: bool,
        start: int,
        interleaved: bool,
        listed: int | None = None,
    ) -> None:
        """`start` bytes are left after the header. Only the first `listed` pages get a table."""
        self.big, self._order, self._chain = big, pages[0].order, pages[:listed]
        self._word, self._count = ("Q", "Q") if big else ("I", "H")
        self._width = 8 if big else 4
        self.end = 2 * self._width + start
        self.tables: dict[Directory, int] = {}
        self._values: dict[Directory, int] = {}
        self._samples: dict[Directory, int] = {}
        for page in [*self._chain, *(child for one in self._chain for child in one.below())]:
            tags = self._tags(page)
            self.tables[page] = self._claim(
                struct.calcsize(self._count) + len(tags) * (4 + 2 * self._width) + self._width
            )
            if interleaved:
                self._samples[page] = self._claim(sum(page.lengths))
            sizes = [len(tag.value) for tag in tags if len(tag.value) > self._width]
            self._values[page] = self._claim(sum(size + size % 2 for size in sizes))
            for one in () if page in self._samples else pages if page is pages[0] else [page]:
                self._samples[one] = self.end
                self.end += sum(one.lengths)

    def write(self, file: BinaryIO, spool: BinaryIO, preamble: bytes) -> None:
        """Leave the file at its end."""
        header = ("HHHQ", 43, 8, 0) if self.big else ("HI", 42)
        file.write(b"II" if self._order == "<" else b"MM")
        file.write(self._pack(*header, self.tables[self._chain[0]]) + preamble)
        for page, at in self._samples.items():
            spool.seek(page.spooled)
            file.seek(at)
            file.write(spool.read(sum(page.lengths)))
        following = dict(zip(self._chain, self._chain[1:], strict=False))
        for page, at in self.tables.items():
            tags, values = self._tags(page), bytearray()
            table = [self._pack(self._count, len(tags))]
            for code, kind, value in tags:
                table.append(self._pack("HH" + self._word, code, kind, len(value) // _WIDTHS[kind]))
                if len(value) <= self._width:
                    table.append(value.ljust(self._width, b"\0"))
                else:
                    table.append(self._pack(self._word, self._values[page] + len(values)))
                    values += value + bytes(len(value) % 2)
            table.append(
                self._pack(self._word, self.tables[following[page]] if page in following else 0)
            )
            file.seek(at)
            file.writelines(table)
            file.seek(self._values[page])
            file.write(values)
        file.seek(self.end)

    def _claim(self, size: int) -> int:
        start = self.end + self.end % 2
        self.end = start + size
        return start

    def _tags(self, page: Directory) -> list[Tag]:
        """With the offsets that are known so far."""
        lists: dict[int, Any] = {
            code: [self.tables.get(one, 0) for one in children]
            for code, children in page.children.items()
        }
        if page.lengths:
            offsets, lengths = _TILES if page.get(322) else _STRIPS
            starts = accumulate(page.lengths[:-1], initial=self._samples.get(page, 0))
            lists[offsets] = [at if n else 0 for at, n in zip(starts, page.lengths, strict=True)]
            lists[lengths] = page.lengths
        kind, dtype = (_LONG8 if self.big else LONG), self._order + self._word
        placed = [
            Tag(code, kind, np.array(values).astype(dtype).tobytes())
            for code, values in lists.items()
        ]
        return sorted([*page.tags, *placed], key=lambda tag: tag.code)

    def _pack(self, layout: str, *values: int) -> bytes:
        return struct.pack(self._order + layout, *values)
