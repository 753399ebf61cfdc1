"""Which pages of a TIFF file, or of a set of them, make up each frame."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from flowkit.core.errors import InputError, naming, setting
from flowkit.core.samples import Plane, is_mosaic
from flowkit.core.text import some_of
from flowkit.io import ome
from flowkit.io.ome import Place
from flowkit.io.pixels import for_matching
from flowkit.io.tiff import Page, Tiff, as_image, is_tiff, plane_of

_UNNAMED, _POSITIONS = "IQ", "RPM"
"""Axes, in tifffile's letters."""
_CFA_PERIOD_TAG = 33421
"""TIFF/EP's tag for the size of a mosaic's tile."""
_DERIVED = 1 | 4
"""The bits of a page's subfile type that mark an overview and a mask."""
_OPEN_FILES = 16
"""A set may have more files than a process may keep open."""


class PageSeries(NamedTuple):
    """Pages of one size, on a grid."""

    axes: str
    pages: dict[Place, Page]

    @property
    def shape(self) -> list[int]:
        """How many places along each axis have a page."""
        return [len(set(values)) for values in zip(*self.pages, strict=True)]

    def along(self) -> int:
        """The axis that frames run along: time, else one without a name, else depth."""
        long = [axis for axis, size in zip(self.axes, self.shape, strict=True) if size > 1]
        return self.axes.index(
            min(long or self.axes, key=lambda axis: f"T{_UNNAMED}Z{axis}".index(axis))
        )


class StackFrame(NamedTuple):
    """The pages of one moment, at one stage position."""

    series: int
    position: int
    number: int
    """Among its position's frames, from 0."""
    pages: dict[Place, Page]


class Stack:
    """The frames of TIFF files that belong together, one stage position after another.

    Parameters
    ----------
    paths
        One file, or those of an OME set. Planes in files that are not given are left out.
    axes
        Names the axes of a file, such as "TCYX", in place of its own description.
    whole
        Take the file as one frame, which may have several channels and depths.
    period
        That of its mosaic, if it is known.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        axes: str | None = None,
        *,
        whole: bool = False,
        period: int | None = None,
    ) -> None:
        if period:
            self.period = period
        self.alongs: dict[int, int] = {}
        """The axis of frames, in each series that has them."""
        self.paths, self.open = list(paths), lru_cache(_OPEN_FILES)(Tiff)
        self.series: list[PageSeries] = []
        self.documents: list[tuple[Any, range]] = []
        """Each OME description, and the series that are its images."""
        self.absent: set[Path] = set()
        """The files of the set that were not given."""
        described: set[Path] = set()
        for path in self.paths:
            if path not in described:
                with (tiff := self.open(path)).reading():
                    found = self._described(tiff) or _declared(tiff)
                self.series += found
                described.update(page.path for one in found for page in one.pages.values())
        with naming(self.paths[0]):
            self._shapes = [self._shape(one) for one in self.series]
            self.frames = self._frames(axes, whole)
        self.positions = self.frames[-1].position + 1

    @property
    def notes(self) -> list[str]:
        """What the user should know."""
        if not self.absent:
            return []
        others = some_of(sorted(path.name for path in self.absent))
        return [
            f"Note: {self.paths[0].name} is taken without the rest of its set, {others}; "
            "give their folder to take all."
        ]

    @cached_property
    def companions(self) -> dict[Page | None, list[Page]]:
        """The overviews and masks that follow each frame's page. Under None, all other pages."""
        framed = {page for frame in self.frames for page in frame.pages.values()}
        found, owner = defaultdict(list), None
        for path in self.paths:
            with (tiff := self.open(path)).reading():
                for page in (Page(path, at) for at in range(len(tiff.offsets))):
                    if page in framed:
                        owner = page
                    else:
                        follows = (
                            owner and owner.path == path and tiff.page(page).subfiletype & _DERIVED
                        )
                        found[owner if follows else None].append(page)
        return dict(found)

    def masks(self, page: Page) -> list[Page]:
        """The page, if any, that says at full size which of this one's pixels hold data."""
        return [
            one
            for one in self.companions.get(page, ())
            if self.page(one).subfiletype & _DERIVED == 4
        ]

    def page(self, page: Page) -> Any:
        """tifffile's view of a page."""
        with (tiff := self.open(page.path)).reading():
            return tiff.page(page)

    def plane(self, page: Page) -> tuple[Plane, Any]:
        """A page's samples, and tifffile's view of it."""
        with (tiff := self.open(page.path)).reading():
            view = tiff.page(page)
            return plane_of(view), view

    def channels(self) -> list[int]:
        """The places along the channel axis, if a frame has several."""
        series, first = self.series[self.frames[0].series], self.frames[0].pages
        found = {place[series.axes.find("C")] for place in first} if "C" in series.axes else ()
        return sorted(found) if len(found) > 1 else []

    @cached_property
    def period(self) -> int:
        """Pixels after which a mosaic's colours repeat; 1 if it is none."""
        for frame in dict.fromkeys((0, len(self.frames) // 2)):
            plane, view = self.plane(next(iter(self.frames[frame].pages.values())))
            if _CFA_PERIOD_TAG in view.tags:
                return math.lcm(*view.tags[_CFA_PERIOD_TAG].value)
            if not plane.indexed and is_mosaic(plane.samples):
                return 2
        return 1

    def image(self, index: int, channel: int | None = None) -> np.ndarray:
        """A frame, or one channel of it, as grey or RGB. Where it has several pages, their mean."""
        frame, total = self.frames[index], None
        pages = list(frame.pages.values())
        if channel is not None and (channels := self.channels()):
            axis = self.series[frame.series].axes.index("C")
            chosen = [one for at, one in frame.pages.items() if at[axis] == channels[channel]]
            pages, channel = chosen or pages, None
        for plane, view in map(self.plane, pages):
            if channel is not None:
                plane = plane.bands()[channel]
            image = as_image(plane.samples, view) if channel is None else plane.samples
            image = for_matching(image, plane, self.period)
            total = image if total is None else np.add(total, image, dtype=np.float32)
        return image if total is None or len(pages) == 1 else total / len(pages)

    def _described(self, tiff: Tiff) -> list[PageSeries]:
        if not (document := ome.document_of(tiff)):
            return []
        images, given = ome.planes_in(document, tiff), set(self.paths)
        others = {page.path for pages in images for page in pages.values()} - given
        images = [{at: one for at, one in pages.items() if one.path in given} for pages in images]
        if not any(page.path == tiff.path for pages in images for page in pages.values()):
            images = [{} for _ in images]  # It was renamed, or another program kept the old text.
        else:
            self.absent |= others
        start = len(self.series)
        self.documents.append((document, range(start, start + len(images))))
        found = [PageSeries(ome.AXES, pages) for pages in images]
        return found if any(images) else found + _declared(tiff)

    def _shape(self, series: PageSeries) -> tuple[int, ...]:
        """Height and width. Overviews and masks belong to other pages, and count as empty."""
        view = self.page(min(series.pages.values())) if series.pages else None
        if not view or view.is_mask or (view.is_reduced and len(self.series) > 1):
            return 0, 0
        return view.imagelength, view.imagewidth

    def _frames(self, axes: str | None, whole: bool) -> list[StackFrame]:
        longest = max(
            range(len(self.series)),
            key=lambda at: (
                len(self.series[at].pages) > 1 and any(self._shapes[at]),
                math.prod(self._shapes[at]),
            ),
        )
        main = [at for at, shape in enumerate(self._shapes) if shape == self._shapes[longest]]
        for at, (series, shape) in enumerate(zip(self.series, self._shapes, strict=True)):
            if at not in main and any(shape) and len(series.pages) > 1:
                raise InputError("its pages differ in size; save each size in its own file")
        # Pages that were appended one by one, or in batches, each come as a series.
        if len(main) > 1 and all(
            len(self.series[at].pages) == 1 or self.series[at].axes in _UNNAMED for at in main
        ):
            pages = sorted(page for at in main for page in self.series[at].pages.values())
            self.series.append(_on_grid("I", [len(pages)], pages))
            main = [len(self.series) - 1]
        frames: list[StackFrame] = []
        for at in main:
            series = self.series[at] = self._named(self.series[at], axes)
            if whole:
                series = self.series[at] = self._as_one_frame(series, len(main))
            along = self.alongs[at] = 0 if whole else series.along()
            moments: dict[Place, Any] = defaultdict(lambda: defaultdict(dict))
            stages = [k for k, axis in enumerate(series.axes) if axis in _POSITIONS and k != along]
            for place, page in sorted(series.pages.items()):
                moments[tuple(place[k] for k in stages)][place[along]][place] = page
            for groups in moments.values():
                position = frames[-1].position + 1 if frames else 0
                ordered = (groups[moment] for moment in sorted(groups))
                frames += [StackFrame(at, position, *one) for one in enumerate(ordered)]
        return frames

    def _as_one_frame(self, series: PageSeries, count: int) -> PageSeries:
        long = {axis for axis, size in zip(series.axes, series.shape, strict=True) if size > 1}
        # ImageJ calls the pages of any plain stack depths.
        if count > 1 or long - {"C", "Z"} or (long == {"Z"} and not self.documents):
            raise InputError(f"it is a stack of {count * len(series.pages)} images, not one")
        if series.axes[0] == "T":
            return series
        return PageSeries("T" + series.axes, {(0, *at): page for at, page in series.pages.items()})

    def _named(self, series: PageSeries, axes: str | None) -> PageSeries:
        long = [k for k, size in enumerate(series.shape) if size > 1]
        view = self.page(min(series.pages.values()))
        sizes = " × ".join(map(str, [*(series.shape[k] for k in long), *view.shape]))
        if axes is None:
            if sum(series.axes[k] in _UNNAMED for k in long) > 1:
                longest = sorted(long, key=lambda k: -series.shape[k])
                guess = "".join("TCZP"[longest.index(k) % 4] for k in long)
                raise InputError(
                    f"its shape is {sizes}, and it does not say which axis is time; name them "
                    f"with {setting('axes')}, such as {guess}{view.axes}"
                )
            return series
        outer = axes.upper()[: len(long)]
        inner = axes.upper()[len(long) :].replace("C", "S")
        if inner not in ("", "YX", view.axes) or len(set(outer) & set("TZCP")) != len(long):
            raise InputError(
                f"{setting('axes')} {axes} does not fit its shape, {sizes}, which needs "
                f"{len(long)} of the letters T, Z, C and P (stage position) before {view.axes}"
            )
        if series.axes == ome.AXES and self.documents:
            raise InputError(f"{setting('axes')} is not for OME files, which name their own")
        pages = {tuple(place[k] for k in long): page for place, page in series.pages.items()}
        return PageSeries(outer, pages) if long else series


def is_stack(path: Path) -> bool:
    """Whether a file is a TIFF of several images, not counting overviews and masks."""
    if not is_tiff(path):
        return False
    with (tiff := Tiff(path)).reading():
        count = tiff.file.series[0].size // tiff.first.size if len(tiff.offsets) == 1 else 1
        count = max(count, (tiff.file.imagej_metadata or {}).get("images", 1))
        others = (tiff.page_at(offset) for offset in tiff.offsets[1:])
        return count > 1 or any(one.size >= tiff.first.size and not one.is_mask for one in others)


def set_files(images: Sequence[Path]) -> list[Path]:
    """A folder's TIFF files, if OME's description makes stacks of them; else none."""
    files = [path for path in images if path.suffix.lower() in (".tif", ".tiff", ".btf")]
    if not files or not is_tiff(files[0]):
        return []
    with (tiff := Tiff(files[0])).reading():
        described = ome.planes_in(document, tiff) if (document := ome.document_of(tiff)) else []
    pages = [one for image in described for one in image.items()]
    named = {page.path for _, page in pages}
    # Files that were renamed, or that each hold one moment of their own, are frames.
    joined = len(named & set(files)) > 1
    moments = {place[0] for place, page in pages if page.path == files[0]}
    return files if joined or len(moments) > 1 or (len(files) == 1 and len(pages) > 1) else []


def _declared(tiff: Tiff) -> list[PageSeries]:
    """The series of a file without OME's description."""
    file, count = tiff.file, len(tiff.offsets)
    if file.is_scanimage:
        pages = [Page(tiff.path, at) for at in range(count)]
        return [
            _on_grid(*_scanimage_grid(tiff.first.software + tiff.first.description, count), pages)
        ]
    if file.is_micromanager and len(rows := (file.micromanager_metadata or {}).get("IndexMap", ())):
        at = {offset: Page(tiff.path, index) for index, offset in enumerate(tiff.offsets)}
        return [
            PageSeries(
                "CZTR", {tuple(row[:4]): at[row[4]] for row in rows.tolist() if row[4] in at}
            )
        ]
    found = []
    for series in file.series:
        view = series.keyframe
        if view.is_subifd:
            continue
        long = [one for one in zip(series.axes, series.shape, strict=True) if one[1] > 1]
        outer = long[: len(long) - sum(size > 1 for size in view.shape)] or [("I", 1)]
        shape, first = [size for _, size in outer], tiff.offsets.index(view.offset)
        if series.is_truncated:
            tiff.read(view.dataoffsets[0] + math.prod(shape) * view.nbytes, 0)
            pages = [Page(tiff.path, first, at) for at in range(math.prod(shape))]
        elif series.kind in ("shaped", "imagej", "uniform"):
            pages = [Page(tiff.path, at) for at in range(first, count)[: math.prod(shape)]]
        else:
            pages = [Page(tiff.path, page.index) for page in series]
        if len(pages) < max(math.prod(shape), (file.imagej_metadata or {}).get("images", 0)):
            raise InputError("truncated: some of its pages are missing")
        found.append(_on_grid("".join(axis for axis, _ in outer), shape, pages))
    return found


def _scanimage_grid(header: str, pages: int) -> tuple[str, list[int]]:
    """The header states what was planned, so the outermost axis follows from the pages."""
    values = dict(re.findall(r"(\w+) ?= ?(.*)", header))

    def number(*names: str) -> int:
        return (
            next((int(values[n]) for n in names if values.get(n, "").strip().isdecimal()), 1) or 1
        )

    channels = len(re.findall(r"\d+", values.get("channelSave", values.get("channelsSave", "1"))))
    moments, depth = (
        -(-pages // channels),
        number("numFramesPerVolumeWithFlyback", "numFramesPerVolume"),
    )
    if re.search(r"hFastZ\.enable = (true|1)", header) and depth > 1:
        return "TZC", [-(-moments // depth), depth, channels]
    # A slow stack records each depth's frames in turn, as it would stage positions.
    frames = number("framesPerSlice") if number("actualNumSlices", "numSlices") > 1 else 1
    return (
        ("RTC", [-(-moments // frames), frames, channels])
        if frames > 1
        else ("TC", [moments, channels])
    )


def _on_grid(axes: str, shape: Sequence[int], pages: Iterable[Page]) -> PageSeries:
    return PageSeries(axes, dict(zip(np.ndindex(*shape), pages, strict=False)))
