"""The official folder layouts of the benchmarks.

Each benchmark's function lists every pair of which the first image or the truth lies under a root,
whole or not. A pair's `truth` is None only where the benchmark publishes none.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from pathlib import Path
from typing import Literal

import numpy as np

from flowkit.core.errors import InputError
from flowkit.core.fields import known
from flowkit.core.pairs import size_of
from flowkit.core.types import Sample
from flowkit.io.fields import read_field
from flowkit.io.files import opened
from flowkit.io.images import read_image

Split = Literal["labelled", "training", "test"]
"""The pairs that are scored; the training part, with or without truth; the test part."""

SINTEL_PASSES = ("clean", "final")
_MIDDLEBURY_WITHOUT_TRUTH = ("Beanbags", "DogDance", "MiniCooper", "Walking")
_MIDDLEBURY_TEST = (
    *("Army", "Backyard", "Basketball", "Dumptruck", "Evergreen", "Grove"),
    *("Mequon", "Schefflera", "Teddy", "Urban", "Wooden", "Yosemite"),
)
_KITTI_RIGHT = {"image_0": "image_1", "colored_0": "colored_1", "image_2": "image_3"}
_KITTI_MULTIVIEW_FRAMES = 21
"""For each scene, numbered from 00."""


@dataclass(frozen=True, eq=False)
class SupersampledPair(Sample):
    """A pair with four true values at each pixel, of which `truth` has the top left one."""

    fine_truth: np.ndarray | None = None
    """At twice the images' size, and in their pixels."""


@dataclass(frozen=True)
class PairFiles:
    """Where one pair lies. `load` reads it."""

    name: str
    first: Path
    second: Path
    truth: Path | None = None
    mask: Path | None = None
    read_visible: Callable[[Path], np.ndarray] | None = None
    """Turns `mask` into the pixels that both images show. None if `mask` is their own truth."""
    subset: str = ""
    """A part that is also averaged and gated alone, such as a Sintel pass."""
    aliases: tuple[str, ...] = ()
    """Other names, without extension, for a saved prediction. A last `*` is any ending."""
    supersampled: bool = False
    """Whether the truth has twice the images' width and height."""

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.first, self.second, self.truth, self.mask) if path]

    def load(self, read: Callable[[Path], np.ndarray] = read_image) -> Sample:
        first, second = read(self.first), read(self.second)
        truth = fine = read_field(self.truth) if self.truth else None
        if fine is not None and self.supersampled:
            if fine.shape[:2] != (2 * first.shape[0], 2 * first.shape[1]):
                raise InputError(f"{self.truth}: it is {size_of(fine)}, not twice {size_of(first)}")
            return SupersampledPair(self.name, first, second, fine[::2, ::2], fine_truth=fine)
        visible = visible_truth = None
        if self.mask and self.read_visible:
            visible = self.read_visible(self.mask)
        elif self.mask:
            visible_truth = read_field(self.mask)
            visible = known(visible_truth)
        for path, array in ((self.second, second), (self.truth, truth), (self.mask, visible)):
            if array is not None and array.shape[:2] != first.shape[:2]:
                raise InputError(f"{path}: it is {size_of(array)}, {self.first} {size_of(first)}")
        return Sample(self.name, first, second, truth, visible, visible_truth)


def sintel(root: Path, mode: str, split: Split) -> Iterator[PairFiles]:
    part = _part(root, "test" if split == "test" else "training")
    flows = _names(part / "flow", "*/frame_*.flo")
    for render in [one for one in SINTEL_PASSES if os.path.lexists(part / one)]:
        for frame, later in _consecutive(part / render, "*/frame_*.png", flows):
            first, second = (part / render / f"{name}.png" for name in (frame, later))
            elsewhere = any((part / other / f"{frame}.png").exists() for other in SINTEL_PASSES)
            if elsewhere and not (os.path.lexists(first) or os.path.lexists(second)):
                continue  # The passes share their truth, and a copy may have more of one.
            scene, _, stem = frame.partition("/")
            yield PairFiles(
                f"{render}/{frame}",
                first,
                second,
                None if split == "test" else part / "flow" / f"{frame}.flo",
                part / "occlusions" / f"{frame}.png",
                lambda path: _grey(path) == 0,
                subset=render,
                aliases=(f"{render}/{scene}/{stem.replace('_', '')}",),
            )


def kitti2015(root: Path, mode: str, split: Split) -> Iterator[PairFiles]:
    return _kitti(_kitti_part(root, split), mode, ["image_2"], "disp_{}_0")


def kitti2012(root: Path, mode: str, split: Split) -> Iterator[PairFiles]:
    """The multiview extension adds `image_2`, a camera that the truth does not belong to."""
    part = _kitti_part(root, split)
    if split != "labelled" and (part / "image_2").is_dir():
        pairs = _kitti(part, mode, ["image_2"], "disp_{}")
        return (replace(pair, truth=None, mask=None) for pair in pairs)
    return _kitti(part, mode, ["image_0", "colored_0"], "disp_{}")


def kitti_multiview(pairs: Sequence[PairFiles]) -> Iterator[PairFiles]:
    """The consecutive frames of these scenes from both cameras, as far as the copy has them."""
    left = pairs[0].first.parent
    for pair, camera in product(pairs, (left, left.with_name(_KITTI_RIGHT[left.name]))):
        scene = pair.name.partition("_")[0]
        frames = [camera / f"{scene}_{number:02}.png" for number in range(_KITTI_MULTIVIEW_FRAMES)]
        for first, second in pairwise(frames):
            if first.is_file() and second.is_file():
                yield PairFiles(f"{camera.name}/{first.stem}", first, second)


def kitti_unscored(root: Path, mode: str) -> list[str]:
    """A submission holds the flow and both frames' disparities."""
    return ["flow" if mode == "stereo" else "disp_0", "disp_1"]


def hd1k(root: Path, mode: str, split: Split) -> Iterator[PairFiles]:
    images = root / ("hd1k_challenge" if split == "test" else "hd1k_input") / "image_2"
    flows = root / "hd1k_flow_gt" / "flow_occ"
    # The last of several consecutive frames has a truth file too, and starts no pair.
    labelled = set() if split == "test" else _names(flows, "*_*.png")
    starts = {name for name in labelled if _next(name) in labelled}
    starts |= labelled - {_next(name) for name in labelled}
    for name, later in _consecutive(images, "*_*.png", starts):
        first, second = images / f"{name}.png", images / f"{later}.png"
        truth = None if split == "test" else flows / first.name
        yield PairFiles(name, first, second, truth, aliases=(f"flow/{name}",))


def spring(root: Path, mode: str, split: Split) -> Iterator[PairFiles]:
    """The left camera's forward flow, or its disparity."""
    part, stereo = _part(root, "test" if split == "test" else "train"), mode == "stereo"
    kind, suffix = ("disp1_left", ".dsp5") if stereo else ("flow_FW_left", ".flo5")
    images = "*/frame_left/frame_left_*.png"
    truths = _names(part, f"*/{kind}/{kind}_*{suffix}")
    labelled = {name.replace(kind, "frame_left") for name in truths}
    views = [(one, one.replace("_left", "_right")) for one in _names(part, images) | labelled]
    for frame, other in sorted(views) if stereo else _consecutive(part, images, labelled):
        name = frame.replace("frame_left", kind)
        yield PairFiles(
            name,
            part / f"{frame}.png",
            part / f"{other}.png",
            None if split == "test" else part / f"{name}{suffix}",
            aliases=(frame, frame.replace("/frame_left/", "/")),
            supersampled=True,
        )


def spring_unscored(root: Path, mode: str) -> list[str]:
    """A submission also holds the right camera's, the backward and the other mode's results."""
    other = "flow_FW_left" if mode == "stereo" else "disp1_left"
    return [other, "flow_BW_left", "flow_[FB]W_right", "disp1_right", "disp2"]


def middlebury(root: Path, mode: str, split: Split) -> Iterator[PairFiles]:
    images = root / ("eval-data" if split == "test" else "other-data")
    flows = root / "other-gt-flow"
    names = _names(images, "*/frame1[01].png") | _names(flows, "*/flow10.flo")
    for scene in sorted({name.partition("/")[0] for name in names}):
        labelled = split != "test" and scene not in _MIDDLEBURY_WITHOUT_TRUTH
        yield PairFiles(
            scene,
            images / scene / "frame10.png",
            images / scene / "frame11.png",
            flows / scene / "flow10.flo" if labelled else None,
            aliases=(f"{scene}/flow10", f"{scene}/frame10"),
        )


def middlebury_unscored(root: Path, mode: str) -> list[str]:
    return [*_MIDDLEBURY_WITHOUT_TRUTH, *_MIDDLEBURY_TEST]


def middeval3(root: Path, mode: str, split: Split) -> Iterator[PairFiles]:
    for size in "QHF":
        subset = f"{'test' if split == 'test' else 'training'}{size}"
        part = _part(root, subset)
        names = _names(part, "*/im[01].png") | _names(part, "*/disp0GT.pfm")
        for scene in sorted({name.partition("/")[0] for name in names}):
            name = f"{subset}/{scene}"
            yield PairFiles(
                name,
                part / scene / "im0.png",
                part / scene / "im1.png",
                None if split == "test" else part / scene / "disp0GT.pfm",
                part / scene / "mask0nocc.png",
                lambda path: _grey(path) == 255,
                subset=subset,
                aliases=(f"{name}/disp0*", f"{name}/im0"),
            )


def middeval3_unscored(root: Path, mode: str) -> list[str]:
    """Its kit keeps results in the scenes' folders, beside the truth and the right view's."""
    return ["test[QHF]", "disp0GT", "disp1.*"]


def chairs(root: Path, mode: str, split: Split) -> Iterator[PairFiles]:
    """Without the file that lists the split, every pair belongs to every split."""
    folder, roles = root / "data", _chairs_roles(root)
    for name in sorted({name[:5] for name in _names(folder, "[0-9]" * 5 + "_*")}):
        if roles is not None:
            if not 1 <= int(name) <= len(roles):
                raise InputError(f"{_chairs_listing(root)}: it has no line for the pair {name}")
            if roles[int(name) - 1] != ("1" if split == "training" else "2"):
                continue
        files = (folder / f"{name}_{end}" for end in ("img1.ppm", "img2.ppm", "flow.flo"))
        first, second, truth = files
        yield PairFiles(name, first, second, truth, aliases=(first.stem,))


def chairs_unscored(root: Path, mode: str) -> list[str]:
    roles = enumerate(_chairs_roles(root) or (), 1)
    return [f"{number:05}" for number, role in roles if role == "1"]


def chairs_notes(root: Path) -> Iterator[str]:
    if not _chairs_listing(root):
        yield "FlyingChairs_train_val.txt is absent, so training pairs are scored too."


def _chairs_listing(root: Path) -> Path | None:
    places = (folder / "FlyingChairs_train_val.txt" for folder in (root, root.resolve().parent))
    return next((path for path in places if os.path.lexists(path)), None)


def _chairs_roles(root: Path) -> list[str] | None:
    if not (listing := _chairs_listing(root)):
        return None
    with opened(listing) as stream:
        roles = stream.read().decode("utf-8-sig", "replace").split()
        if set(roles) - {"1", "2"}:
            raise InputError("each line should be 1 (training) or 2 (validation)")
    return roles


def _kitti_part(root: Path, split: Split) -> Path:
    return _part(root, "testing" if split == "test" else "training")


def _kitti(
    part: Path, mode: str, cameras: Sequence[str], disparity_folder: str
) -> Iterator[PairFiles]:
    left = next((name for name in cameras if os.path.lexists(part / name)), cameras[0])
    stereo = mode == "stereo"
    every, visible = (
        part / (disparity_folder if stereo else "flow_{}").format(kind) for kind in ("occ", "noc")
    )
    for name in sorted(_names(part / left, "*_10.png") | _names(every, "*_10.png")):
        file = f"{name}.png"
        yield PairFiles(
            name,
            part / left / file,
            part / _KITTI_RIGHT[left] / file if stereo else part / left / f"{_next(name)}.png",
            every / file,
            visible / file,
            aliases=(f"{'disp_0' if stereo else 'flow'}/{name}",),
        )


def _part(root: Path, name: str) -> Path:
    """A root may also point at the part itself, such as `sintel/training`."""
    return root if root.resolve().name == name and not (root / name).is_dir() else root / name


def _names(folder: Path, pattern: str) -> set[str]:
    """Relative names without their extensions. Hidden files are left out."""
    names = (path.relative_to(folder).with_suffix("").as_posix() for path in folder.glob(pattern))
    return {name for name in names if "/." not in f"/{name}"}


def _next(name: str) -> str:
    """The name that is numbered next; empty if this one has no number."""
    numbered = re.fullmatch(r"(.*_)(\d+)", name)
    return f"{numbered[1]}{int(numbered[2]) + 1:0{len(numbered[2])}}" if numbered else ""


def _consecutive(folder: Path, pattern: str, labelled: set[str]) -> Iterator[tuple[str, str]]:
    """Each frame that has a successor or a truth, with that successor: no pair spans a gap."""
    frames = _names(folder, pattern)
    for name in sorted(frames | labelled):
        if (later := _next(name)) and (later in frames or name in labelled):
            yield name, later


def _grey(path: Path) -> np.ndarray:
    return np.atleast_3d(read_image(path))[..., 0]
