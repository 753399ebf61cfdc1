"""The benchmarks by name: finding a copy, whole or partial, or saying how to get one."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from flowkit.datasets import layouts
from flowkit.datasets.layouts import SINTEL_PASSES, PairFiles, Split
from flowkit.errors import InputError
from flowkit.text import counted, some_of
from flowkit.types import PathLike, Sample


@dataclass(frozen=True)
class _Benchmark:
    pairs: Callable[[Path, str, Split], Iterator[PairFiles]]
    modes: tuple[str, ...]
    size: int
    """The scored pairs in each subset of a whole copy."""
    home: str
    layout: tuple[str, ...]


_BENCHMARKS = {
    "sintel": _Benchmark(
        layouts.sintel,
        ("flow",),
        1041,
        "http://sintel.is.tue.mpg.de/downloads",
        ("training/{clean,final}/SCENE/frame_0001.png", "training/flow/SCENE/frame_0001.flo"),
    ),
    "kitti2015": _Benchmark(
        layouts.kitti2015,
        ("flow", "stereo"),
        200,
        "https://www.cvlibs.net/datasets/kitti/eval_scene_flow.php",
        (
            "training/image_2/000000_{10,11}.png and training/flow_occ/000000_10.png (flow)",
            "training/{image_2,image_3,disp_occ_0}/000000_10.png (stereo)",
        ),
    ),
    "kitti2012": _Benchmark(
        layouts.kitti2012,
        ("flow", "stereo"),
        194,
        "https://www.cvlibs.net/datasets/kitti/eval_stereo_flow.php",
        (
            "training/image_0/000000_{10,11}.png and training/flow_occ/000000_10.png (flow)",
            "training/{image_0,image_1,disp_occ}/000000_10.png (stereo)",
        ),
    ),
    "hd1k": _Benchmark(
        layouts.hd1k,
        ("flow",),
        1047,
        "http://hci-benchmark.iwr.uni-heidelberg.de",
        ("hd1k_input/image_2/000000_0000.png", "hd1k_flow_gt/flow_occ/000000_0000.png"),
    ),
    "middlebury": _Benchmark(
        layouts.middlebury,
        ("flow",),
        8,
        "https://vision.middlebury.edu/flow/data",
        ("other-data/SCENE/frame{10,11}.png", "other-gt-flow/SCENE/flow10.flo"),
    ),
    "middeval3": _Benchmark(
        layouts.middeval3,
        ("stereo",),
        15,
        "https://vision.middlebury.edu/stereo/submit3",
        ("training{Q,H,F}/SCENE/{im0.png,im1.png,disp0GT.pfm,mask0nocc.png}",),
    ),
    "chairs": _Benchmark(
        layouts.chairs,
        ("flow",),
        640,
        "https://lmb.informatik.uni-freiburg.de/resources/datasets/FlyingChairs.en.html",
        ("data/00001_{img1.ppm,img2.ppm,flow.flo}", "FlyingChairs_train_val.txt"),
    ),
}
DATASETS = ("kitti", *_BENCHMARKS)


@dataclass(frozen=True)
class Dataset:
    """The pairs found in a copy of a benchmark. Iterating loads them one at a time."""

    name: str
    root: Path
    mode: str
    pairs: tuple[PairFiles, ...]
    notes: tuple[str, ...] = ()
    """Ways in which this copy's averages differ from published ones."""

    def __len__(self) -> int:
        return len(self.pairs)

    def __iter__(self) -> Iterator[Sample]:
        return (pair.load() for pair in self.pairs)


def open_dataset(
    name: str,
    root: PathLike | None = None,
    *,
    mode: str | None = None,
    sintel_pass: str | None = None,
    split: Split = "labelled",
) -> Dataset:
    """List a benchmark's pairs under `root`, else `$FLOWKIT_DATA/NAME`, else `data/NAME`.

    `mode` is "flow" or "stereo"; the default is flow where the benchmark has it.
    """
    if name not in DATASETS:
        raise InputError(f"there is no dataset {name!r}; use one of {', '.join(DATASETS)}")
    folder_names = [name]
    if name in ("kitti", "kitti2015"):
        folder_names.append("kitti2015" if name == "kitti" else "kitti")
        name = "kitti2015"
    benchmark = _BENCHMARKS[name]
    mode = mode or benchmark.modes[0]
    if mode not in benchmark.modes:
        raise InputError(f"{name} has truth for {' and '.join(benchmark.modes)}, not for {mode}")
    if sintel_pass is not None and (name != "sintel" or sintel_pass not in SINTEL_PASSES):
        raise InputError("only sintel has passes, and they are clean and final")

    bases = [Path(base) for base in (os.environ.get("FLOWKIT_DATA"), "data") if base]
    places = [Path(root)] if root else [base / folder for base in bases for folder in folder_names]
    for place in places:
        listed = [
            replace(pair, truth=_if_present(pair.truth), mask=_if_present(pair.mask))
            for pair in benchmark.pairs(place, mode, split)
            if sintel_pass in (None, pair.subset)
        ]
        wanted = [pair for pair in listed if pair.truth or split != "labelled"]
        if pairs := [pair for pair in wanted if pair.second.is_file()]:
            notes = _notes(name, place, pairs, listed) if split == "labelled" else ()
            return Dataset(name, place, mode, tuple(pairs), tuple(notes))

    looked = ", ".join(f"{path}{'' if path.is_dir() else ' (no such folder)'}" for path in places)
    what = " ".join(filter(None, (name, sintel_pass, mode)))
    raise InputError(
        f"{looked}: found no {what} pairs{' with truth' if split == 'labelled' else ''}. "
        "The root, from --root, $FLOWKIT_DATA/NAME or data/NAME, should hold\n"
        + "".join(f"  {line}\n" for line in benchmark.layout)
        + f"Get the data from {benchmark.home}"
    )


def _if_present(path: Path | None) -> Path | None:
    return path if path and path.is_file() else None


def _notes(name: str, root: Path, pairs: list[PairFiles], listed: list[PairFiles]) -> Iterator[str]:
    if name == "chairs" and not layouts.chairs_listing(root):
        yield "FlyingChairs_train_val.txt is absent, so training pairs are scored too."
    whole = _BENCHMARKS[name].size * len({pair.subset for pair in pairs})
    if len(pairs) < whole:
        yield (
            f"A partial copy, {len(pairs):,} of {whole:,} pairs: its averages do not compare "
            "with published ones."
        )
    if skipped := [pair.name for pair in listed if not (pair.truth and pair.second.is_file())]:
        yield (
            f"Left out {counted(len(skipped), 'pair')} without truth or a second image: "
            f"{some_of(skipped)}."
        )
