"""Writing the files of a stack again, page for page."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from flowkit.core.errors import InputError
from flowkit.core.parallel import ahead
from flowkit.core.samples import Plane, split
from flowkit.io import ome
from flowkit.io.containers import headers
from flowkit.io.containers.base import Target
from flowkit.io.containers.directories import (
    SHORT,
    SUB_IMAGES,
    TEXT,
    Directory,
    FilePlan,
    encode,
    read_directory,
    segments_of,
)
from flowkit.io.containers.headers import DESCRIPTION, Change, MicroManagerHeader
from flowkit.io.pixels import ORIENTATION_TAG
from flowkit.io.stacks import Stack, StackFrame
from flowkit.io.tiff import Page, Tiff, plane_of

_LARGEST_PLAIN_TIFF = 2**32 - 2**26
"""Bytes, with room for what follows the pages."""
_OLD_JPEG = 6
"""A compression whose tables lie outside its strips, which so cannot be copied."""
_PAGE_NUMBER, _SOFTWARE = 297, 305
"""TIFF tags."""
_UNMOVABLE = {
    34412: "Zeiss LSM's header",
    65420: "Hamamatsu's header",
    33560: "Olympus SIS's header",
}
_UNMOVABLE |= dict.fromkeys(range(33628, 33632), "MetaMorph's header")
"""Tags whose values point at other places in their file, in ways that only their makers publish."""


class _Written(NamedTuple):
    source: Page
    place: ome.Place
    series: int
    number: int | None
    """Its frame's in the output; None for a page that belongs to no frame."""
    offset: float
    directory: Directory
    after: Page | None = None
    """The page whose overview or mask it is."""


class StackWriter:
    """Pages wait in a spool until all are known, since a frame's may lie far apart in a file."""

    def __init__(self, stack: Stack, target: Target) -> None:
        self._stack, self._target = stack, target
        self._shared: dict[Any, Any] = {}
        self.lost: set[str] = set()
        """What the new files lack."""

    def write(
        self,
        paths: dict[Path, Path],
        frames: Iterable[tuple[StackFrame, float, list[np.ndarray] | None]],
        threads: int = 1,
    ) -> None:
        """Each source's new file, from frames with their offsets and, like `layers_of`, samples."""
        stack, written, counts = self._stack, [], Counter[int]()
        with tempfile.TemporaryFile(dir=next(iter(paths.values())).parent) as spool:

            def keep(directory: Directory, segments: dict[Directory, list[bytes]]) -> Directory:
                for one in (directory, *directory.below()):
                    one.spooled, one.lengths = spool.tell(), list(map(len, segments.get(one, ())))
                    one.tags = [self._shared.setdefault(tag, tag) for tag in one.tags]
                    spool.writelines(segments.get(one, ()))
                return directory

            same_frames = []
            for frame, offset, pages in ahead(self._frame, frames, threads if threads > 1 else 0):
                number = counts[frame.position]
                counts[frame.position] += 1
                same_frames.append(number == frame.number and not offset)
                for page, place, after, *made in pages:
                    written.append(
                        _Written(page, place, frame.series, number, offset, keep(*made), after)
                    )
            self._retimed = not all(same_frames) or len(same_frames) != len(stack.frames)
            for page in stack.companions.get(None, ()):
                written.append(
                    _Written(page, (), len(stack.series), None, 0, keep(*self._page(page, None)))
                )
            files = defaultdict(list)
            for one in sorted(written, key=self._order):
                files[one.source.path].append(one)
            descriptions = self._ome_descriptions(files, paths)
            for source, pages in files.items():
                with (tiff := stack.open(source)).reading():
                    plan, ends = self._plan(tiff, pages, descriptions.get(paths[source]))
                with paths[source].open("wb") as file:
                    plan.write(file, spool, ends[0])
                    file.write(ends[1] + self._target.mark.encode())

    def _frame(self, job: tuple[StackFrame, float, Any]) -> tuple[StackFrame, float, list[Any]]:
        frame, offset, layers = job
        pages, new = [], iter(layers or ())
        for place, page in frame.pages.items():
            full = {one: next(new, None) for one in (page, *self._stack.masks(page))}
            for one in (page, *self._stack.companions.get(page, ())):
                is_mask = one != page and self._stack.page(one).is_mask
                samples = full[[*full][-1] if is_mask else page] if len(full) > is_mask else None
                pages.append(
                    (
                        one,
                        place,
                        page if one != page else None,
                        *self._page(one, samples, None if one in full else page),
                    )
                )
        return frame, offset, pages

    def _page(
        self, page: Page, samples: np.ndarray | None, owner: Page | None = None
    ) -> tuple[Directory, dict]:
        """A new directory, and the segments of it and its children. An overview has an `owner`."""
        tiff, segments = self._stack.open(page.path), {}

        def rewritten(view: Any, samples: np.ndarray | None, is_full: bool) -> Directory:
            if samples is not None and not is_full:
                samples = _overview(samples, view, self._stack.page(owner or page))
            with tiff.reading():
                directory = read_directory(tiff, view.offset)
                below = [tiff.page_at(at) for at in view.subifds or () if is_full]
                if samples is None and view.compression == _OLD_JPEG:
                    samples = plane_of(view).samples
                if samples is None:
                    segments[directory] = segments_of(tiff, view)
            if samples is not None:
                segments[directory], kept = encode(samples, view, directory)
                self.lost.update(() if kept else [f"{view.compression.name} compression"])
            self.lost.update(
                _UNMOVABLE[tag.code] for tag in directory.tags if tag.code in _UNMOVABLE
            )
            directory.drop(*_UNMOVABLE)
            if below:
                directory.children[SUB_IMAGES] = [rewritten(one, samples, False) for one in below]
            return directory

        return rewritten(self._stack.page(page), samples, not owner), segments

    def _new_place(self, one: _Written) -> ome.Place:
        along = self._stack.alongs[one.series]
        return (*one.place[:along], one.number or 0, *one.place[along + 1 :])

    def _order(self, one: _Written) -> Any:
        if not self._retimed:
            return one.source
        return one.series, () if one.number is None else self._new_place(one), one.source

    def _factors(self) -> dict[str, float]:
        at, target = self._stack.frames[0].series, self._target
        interval = float(target.slowdown / target.density)
        if self._stack.series[at].axes[self._stack.alongs[at]] == "Z":
            step = float(1 / target.density)
            return {
                "spacing": step,
                "PhysicalSizeZ": step,
                "finterval": interval,
                "fps": 1 / interval,
            }
        return {"finterval": interval, "TimeIncrement": interval, "fps": 1 / interval}

    def _ome_descriptions(
        self, files: dict[Path, list[_Written]], paths: dict[Path, Path]
    ) -> dict[Path, bytes]:
        stack, moved, found = self._stack, defaultdict(list), dict[Path, bytes]()
        for source, pages in files.items():
            for index, one in enumerate(pages):
                moved[one.source].append((one, Page(paths[source], index)))
        for document, indices in stack.documents:
            images: list[list[ome.Move]] = [[] for _ in indices]
            sizes = {}
            for image, at in enumerate(indices):
                for place, page in stack.series[at].pages.items():
                    for one, new in moved[page]:
                        if one.series != at and len(moved[page]) > 1:
                            raise InputError(
                                f"{page.path}: each frame is its own OME image; none can be added"
                            )
                        new_place = self._new_place(one) if one.series == at else place
                        images[image].append(ome.Move(place, new_place, new, one.offset))
                        sizes[image] = _size(one.directory)
            found |= ome.describe(document, images, sizes, self._factors())
        return found

    def _plan(
        self, tiff: Tiff, pages: list[_Written], xml: bytes | None
    ) -> tuple[FilePlan, Sequence[bytes]]:
        """Bring one file's tags up to date, and give what goes before and after its pages."""
        file, directories = tiff.file, [one.directory for one in pages]
        own = [one for one in pages if one.number is not None and one.after is None] or pages
        at = own[0].series if own[0].number is not None else self._stack.frames[0].series
        first, axes, along = own[0].directory, self._stack.series[at].axes, self._stack.alongs[at]
        self._move_file_tags(tiff, pages)
        view = tiff.page(own[0].source)
        resized = _size(first) != (view.imagewidth, view.imagelength)
        foreign = any(code in view.tags for code in _UNMOVABLE)
        change = None
        if own is not pages and (self._retimed or resized or foreign or own[-1].source.skip):
            sources = [one.source.directory + one.source.skip for one in own]
            change = Change(
                axes, self._shape(own), along, _size(first), self._factors(), sources, self._retimed
            )
            self._update(tiff, view, pages, change)
        if xml:
            directories[0].set(DESCRIPTION, TEXT, xml + b"\0")
        elif tiff.first.is_ome:
            directories[0].drop(DESCRIPTION)
            self.lost.add("the OME description, which is of other files")
        is_scanimage = file.is_scanimage and file.is_bigtiff
        preamble = headers.scanimage_header(tiff, change) if is_scanimage else b""
        manager = MicroManagerHeader(tiff, change) if MicroManagerHeader.is_in(tiff) else None
        start = manager.length if manager else len(preamble)
        plan = FilePlan(
            directories, big=file.is_bigtiff, start=start, interleaved=bool(manager or is_scanimage)
        )
        if plan.end > _LARGEST_PLAIN_TIFF and not plan.big:
            # ImageJ reads no BigTIFF, and needs only the first page's table.
            short = file.is_imagej and not xml and view.compression == 1
            self.lost.update(["Micro-Manager's header"] if manager else ())
            return FilePlan(
                directories, big=not short, start=0, interleaved=False, listed=1 if short else None
            ), (b"", b"")
        if not manager:
            return plan, (preamble, b"")
        rows = []
        for one in own:
            if place := manager.places.get(tiff.offsets[one.source.directory]):
                row = [*place, plan.tables[one.directory]]
                if self._retimed:
                    row["CZT".find(axes[along])] = one.number
                rows.append(row)
        return plan, manager.encode(rows, plan.end)

    def _shape(self, pages: list[_Written]) -> list[int]:
        places = [self._new_place(one) for one in pages if one.series == pages[0].series]
        return [len(set(values)) for values in zip(*places, strict=True)]

    def _move_file_tags(self, tiff: Tiff, pages: list[_Written]) -> None:
        """Tags that only the source's first page has are the file's, and go to the new first."""
        if not self._retimed:
            return
        first = read_directory(tiff, tiff.offsets[0])
        usual = read_directory(tiff, tiff.offsets[1]) if len(tiff.offsets) > 1 else None
        codes = {tag.code for tag in first.tags} - {*_UNMOVABLE}
        codes = codes - {tag.code for tag in usual.tags} if usual else codes & {50838, 50839}
        if tiff.first.is_ome or tiff.first.is_imagej or tiff.first.is_shaped:
            codes.add(DESCRIPTION)
        for one in pages:
            if one is pages[0] or one.source.directory == 0:
                one.directory.drop(*codes)
        pages[0].directory.tags += [tag for tag in first.tags if tag.code in codes]

    def _update(self, tiff: Tiff, view: Any, pages: list[_Written], change: Change) -> None:
        file, first = tiff.file, pages[0].directory
        for index, one in enumerate(pages):
            directory, text = one.directory, one.directory.get(DESCRIPTION)
            if directory.get(_PAGE_NUMBER) and len(pages) < 2**16:
                directory.set(_PAGE_NUMBER, SHORT, [index, len(pages)])
            if file.is_scanimage and self._retimed and directory.get(_SOFTWARE):
                directory.set(
                    _SOFTWARE, TEXT, headers.scanimage_text(directory.get(_SOFTWARE), change)
                )
            opens = (
                one.number is not None
                and not one.after
                and (index == 0 or one.series != pages[index - 1].series)
            )
            if opens and (
                file.is_shaped or (not text and any(code in view.tags for code in _UNMOVABLE))
            ):
                shape = self._shape(
                    [p for p in pages[index:] if p.number is not None and not p.after]
                )
                own = change._replace(axes=self._stack.series[one.series].axes, shape=shape)
                directory.set(
                    DESCRIPTION, TEXT, headers.shaped(text, own, view.axes, view.samplesperpixel)
                )
            elif file.is_shaped and one.number is not None and text.startswith(b'{"shape"'):
                directory.drop(DESCRIPTION)
        if file.is_imagej:
            headers.update_imagej(first, change)


def _size(directory: Directory) -> tuple[int, int]:
    order: Any = "little" if directory.order == "<" else "big"
    return int.from_bytes(directory.get(256), order), int.from_bytes(directory.get(257), order)


def _overview(samples: np.ndarray, view: Any, full: Any) -> np.ndarray | None:
    """New samples at the scale of a reduced page; None if that shows something else."""
    if (view.dtype, view.samplesperpixel) != (samples.dtype, np.atleast_3d(samples).shape[2]):
        return None
    scales = [view.imagelength / full.imagelength, view.imagewidth / full.imagewidth]
    scales = scales[:: -1 if view.tags.valueof(ORIENTATION_TAG, 1) > 4 else 1]
    # Labels and no-data values have no mean.
    blends = not (
        view.colormap is not None
        or 42113 in view.tags
        or any(one.discrete for one in split(Plane(samples)))
    )
    small = samples
    for axis, scale in enumerate(scales):
        edges = np.linspace(
            0, samples.shape[axis], max(round(samples.shape[axis] * scale), 1) + 1
        ).astype(int)
        if blends:
            sums = np.add.reduceat(small, edges[:-1], axis, np.float64)
            small = (sums.swapaxes(axis, -1) / np.diff(edges).clip(1)).swapaxes(axis, -1)
        else:
            small = small.take((edges[:-1] + edges[1:]) // 2, axis)
    return (np.rint(small) if blends and samples.dtype.kind != "f" else small).astype(samples.dtype)
