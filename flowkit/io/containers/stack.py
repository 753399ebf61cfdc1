"""A TIFF stack, written again with its type, channels, axes and pixel size."""

import math
import re
from collections.abc import Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from flowkit.core.errors import InputError, setting
from flowkit.core.samples import Plane
from flowkit.io.containers.base import Footage, OutputFrame, SourceFrame, Target
from flowkit.io.files import atomic_path, check_suffix
from flowkit.io.marks import ALIGNED
from flowkit.io.tiff import Stack, colour_model

_LARGEST_PLAIN_TIFF = 2**32 - 2**26
_OME_PLANES = re.compile(r"(?:<((?:\w+:)?TiffData)\b[^>]*?(?:/>|>.*?</\1>)\s*)+", re.DOTALL)


class StackFootage(Footage):
    def __init__(self, source: Path, channel: int | None) -> None:
        self._stack = stack = Stack(source)
        if channel and channel > stack.channels:
            raise InputError(
                f"{source}: it has no {setting('channel')} {channel}; its last is {stack.channels}"
            )
        self._channel = channel and channel - 1
        height, width = stack.image(0).shape[:2]
        self.source, self.files, self.size = source, [source], (width, height)
        self.count: int | None = len(stack)
        self.notes: list[str] = []

    def __iter__(self) -> Iterator[SourceFrame]:
        for index in range(len(self._stack)):
            image = cache(partial(self._stack.image, index, self._channel))
            yield SourceFrame(index, image, partial(self._planes, index))

    def outputs(self, target: Target) -> list[Path]:
        output = target.path
        check_suffix(output, (".tif", ".tiff"), "an aligned stack")
        return [output]

    def write(self, target: Target, frames: Iterable[OutputFrame]) -> None:
        """Pages are laid out first and filled in later, since a frame's may lie far apart."""
        import tifffile

        output, size, moved = target.path, target.size, map(self._pages, frames)
        with atomic_path(output) as temporary:
            offset, _ = tifffile.imwrite(temporary, returnoffset=True, **self._layout(size))
            with temporary.open("rb+") as file:
                for numbers, pages in zip(self._stack.page_numbers, moved, strict=True):
                    for number, page in zip(numbers.flat, pages, strict=True):
                        file.seek(offset + int(number) * page.nbytes)
                        file.write(page.data)
                file.seek(0, 2)
                file.write(ALIGNED.encode())  # A long description puts the tags out of reach.

    def _planes(self, index: int) -> list[Plane]:
        return [Plane(self._stack.samples(n)) for n in self._stack.page_numbers[index].flat]

    def _pages(self, frame: OutputFrame) -> list[np.ndarray]:
        pages = frame.samples or [plane.samples for plane in frame.template.planes()]
        planar = self._stack.page.axes == "SYX"
        return [np.ascontiguousarray(np.moveaxis(one, 2, 0) if planar else one) for one in pages]

    def _layout(self, size: tuple[int, int]) -> dict[str, Any]:
        stack, page, file = self._stack, self._stack.page, self._stack.file
        sides = {"Y": size[1], "X": size[0], "S": page.samplesperpixel}
        shape = (*stack.shape, *map(sides.__getitem__, page.axes))
        dtype = np.dtype("u1" if page.dtype == bool else page.dtype)
        large = math.prod(shape) * dtype.itemsize + 256 * stack.page_numbers.size
        large = large > _LARGEST_PLAIN_TIFF
        layout = {
            "shape": shape,
            "dtype": dtype,
            "photometric": colour_model(page).lower(),
            "planarconfig": page.planarconfig if page.samplesperpixel > 1 else None,
            "extrasamples": page.extrasamples or None,
            "colormap": page.colormap,
            "resolution": page.resolution,
            "resolutionunit": page.resolutionunit,
            "software": ALIGNED,
        }
        if file.is_ome:
            description = _ome_description(file.ome_metadata, stack.page_numbers.size, size)
            return {**layout, "bigtiff": large, "metadata": None, "description": description}
        axes = {"axes": stack.axes + page.axes}
        if file.is_imagej:
            counts = ("ImageJ", "images", "channels", "slices", "frames")
            kept = {key: value for key, value in file.imagej_metadata.items() if key not in counts}
            return {**layout, "imagej": True, "truncate": large, "metadata": {**kept, **axes}}
        kept = dict(file.shaped_metadata[0]) if file.is_shaped else {}
        kept.pop("shape", None)
        note = None if file.is_shaped else page.description.encode() or None
        metadata = {**kept, **axes} if "axes" in kept else kept
        return {**layout, "bigtiff": large, "metadata": metadata, "description": note}


def _ome_description(xml: str, pages: int, size: tuple[int, int]) -> bytes:
    """The source's own, but for what would lead a reader back to the source's pixels."""
    xml = _OME_PLANES.sub(rf'<\1 IFD="0" PlaneCount="{pages}"/>', xml, count=1)
    xml = re.sub(r"""\s(UUID|BigEndian)=(["']).*?\2""", "", xml)
    for name, side in zip(("SizeX", "SizeY"), size, strict=True):
        xml = re.sub(rf"""(?<=\s){name}=(["'])\d+\1""", f'{name}="{side}"', xml, count=1)
    return xml.encode()
