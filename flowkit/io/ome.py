"""OME's XML: which page of which file holds each plane, and the same for a new set of files."""

import uuid
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from flowkit.io.tiff import Page, Tiff

AXES = "TZC"
Place = tuple[int, ...]
"""A page's index along each of a stack's axes."""


class Move(NamedTuple):
    """Where a plane has gone."""

    old: Place
    new: Place
    page: Page
    offset: float
    """How many frames it lies after the old one."""


def document_of(tiff: Tiff) -> Any:
    """The parsed description, or that of the file beside it to which it refers; else None."""
    from xml.dom import minidom

    if not tiff.first.is_ome:
        return None
    document = minidom.parseString(tiff.first.description)
    for link in _all(document, "BinaryOnly"):
        master = tiff.path.with_name(Path(link.getAttribute("MetadataFile")).name)
        if not master.is_file():
            return None
        is_xml = master.suffix.lower() not in (".tif", ".tiff")
        text = master.read_bytes() if is_xml else Tiff(master).first.description
        document = minidom.parseString(text)
    return document


def planes_in(document: Any, tiff: Tiff) -> list[dict[Place, Page]]:
    """For each image, its pages by `AXES`. Other files are taken to lie beside this one."""
    root = document.documentElement
    own = root.getAttribute("UUID")
    own = own if own and own in tiff.first.description[:2000] else None
    # With one file named, that is this one, even if it has been renamed.
    alone = len({link.getAttribute("FileName") for link in _all(root, "UUID")}) < 2
    images = []
    for pixels in _all(root, "Pixels"):
        order = pixels.getAttribute("DimensionOrder")[:1:-1]
        sizes = {axis: int(pixels.getAttribute(f"Size{axis}")) for axis in AXES}
        sizes["C"] = max(sizes["C"] // _samples(pixels), 1)
        pages = {}
        for run in _all(pixels, "TiffData"):
            path = tiff.path
            for link in () if alone else _all(run, "UUID"):
                name = Path(link.getAttribute("FileName")).name
                if name and (not link.firstChild or link.firstChild.data.strip() != own):
                    path = path.with_name(name)
            start = 0
            for axis in order:
                start = start * sizes[axis] + int(run.getAttribute(f"First{axis}") or 0)
            first, count = run.getAttribute("IFD"), run.getAttribute("PlaneCount")
            count = int(count or run.getAttribute("NumPlanes") or (1 if first else 2**31))
            # An acquisition that was stopped describes more than it holds.
            most = len(tiff.offsets) - int(first or 0) if path == tiff.path else 2**16
            stop = start + min(count, most)
            for at in range(start, min(stop, sizes["T"] * sizes["Z"] * sizes["C"])):
                place, rest = {}, at
                for axis in order[::-1]:
                    rest, place[axis] = divmod(rest, sizes[axis])
                pages[tuple(map(place.__getitem__, AXES))] = Page(
                    path, int(first or 0) + at - start
                )
        images.append(pages)
    return images


def describe(
    document: Any,
    images: Sequence[Sequence[Move]],
    sizes: Mapping[int, tuple[int, int]],
    factors: Mapping[str, float],
) -> dict[Path, bytes]:
    """Each new file's description: the old one, with these planes and no others.

    `sizes` are those of the images that were resampled. `factors` multiply attributes of `Pixels`.
    """
    root = document.cloneNode(True).documentElement
    paths = {move.page.path for moves in images for move in moves}
    seed = root.getAttribute("UUID")
    names = {path: uuid.uuid5(uuid.NAMESPACE_URL, seed + ascii(path.name)).urn for path in paths}
    for index, (pixels, moves) in enumerate(zip(_all(root, "Pixels"), images, strict=True)):
        if not moves:
            root.removeChild(pixels.parentNode)
            continue
        for name, factor in factors.items():
            if factor != 1 and pixels.hasAttribute(name):
                _set(pixels, **{name: float(pixels.getAttribute(name)) * factor})
        if index in sizes:
            _set(pixels, SizeX=sizes[index][0], SizeY=sizes[index][1])
        _place(pixels, moves, names if len(paths) > 1 else {})
    descriptions = {}
    for path in paths:
        if seed or len(paths) > 1:
            _set(root, UUID=names[path])
        descriptions[path] = root.ownerDocument.toxml("UTF-8")
    return descriptions


def _place(pixels: Any, moves: Sequence[Move], names: Mapping[Path, str]) -> None:
    """Make an image's sizes, channels and planes those of `moves`."""
    kept = [sorted(set(values)) for values in zip(*(move.new for move in moves), strict=True)]
    ranks = [{value: rank for rank, value in enumerate(values)} for values in kept]
    _set(pixels, SizeT=len(kept[0]), SizeZ=len(kept[1]), SizeC=len(kept[2]) * _samples(pixels))
    channels = _all(pixels, "Channel")
    dropped = [one for at, one in enumerate(channels) if at not in kept[2]]
    dropped = dropped if len(dropped) < len(channels) else []
    planes = {
        tuple(int(one.getAttribute(f"The{axis}")) for axis in AXES): one
        for one in _all(pixels, "Plane")
    }
    gone = {*dropped, *_all(pixels, "TiffData"), *planes.values()}
    for child in [one for one in pixels.childNodes if one in gone]:
        pixels.removeChild(child)

    def add(parent: Any, name: str, **attributes: object) -> Any:
        child = pixels.ownerDocument.createElement(pixels.tagName.replace("Pixels", name))
        _set(child, **attributes)
        return parent.appendChild(child)

    for is_plane, move in product((False, True), sorted(moves, key=lambda one: one.page)):
        t, z, c = (rank[value] for rank, value in zip(ranks, move.new, strict=True))
        if not is_plane:
            place = {"FirstT": t, "FirstZ": z, "FirstC": c}
            run = add(pixels, "TiffData", **place, IFD=move.page.directory, PlaneCount=1)
            if names:
                link = add(run, "UUID", FileName=move.page.path.name)
                link.appendChild(pixels.ownerDocument.createTextNode(names[move.page.path]))
        elif old := planes.get(move.old):
            plane = pixels.appendChild(old.cloneNode(True))
            _set(plane, TheT=t, TheZ=z, TheC=c)
            side = 1 if move.offset > 0 else -1
            other = planes.get((move.old[0] + side, *move.old[1:]), old)
            if move.offset and old.hasAttribute("DeltaT") and other.hasAttribute("DeltaT"):
                here, there = (float(one.getAttribute("DeltaT")) for one in (old, other))
                _set(plane, DeltaT=here + abs(move.offset) * (there - here))


def _samples(pixels: Any) -> int:
    """In each pixel of a page. `SizeC` counts them too."""
    counts = [one.getAttribute("SamplesPerPixel") for one in _all(pixels, "Channel")]
    return int((counts and counts[0]) or 1)


def _all(element: Any, name: str) -> list[Any]:
    return element.getElementsByTagNameNS("*", name)


def _set(element: Any, **attributes: object) -> None:
    for name, value in attributes.items():
        element.setAttribute(name, str(value))
