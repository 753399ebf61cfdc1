"""The benchmarks by name: finding a copy, whole or partial, or saying how to get one."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path

from flowkit.core.checks import check_choice
from flowkit.core.errors import InputError, setting
from flowkit.core.text import counted, some_of
from flowkit.core.types import PathLike, Sample
from flowkit.datasets import layouts
from flowkit.datasets.layouts import SINTEL_PASSES, PairFiles, Split


@dataclass(frozen=True)
class Benchmark:
    """All that is particular to one dataset. Its functions are in `layouts`."""

    pairs: Callable[[Path, str, Split], Iterator[PairFiles]]
    modes: tuple[str, ...]
    size: int
    """The scored pairs in each subset of a whole copy."""
    home: str
    layout: tuple[str, ...]
    _: KW_ONLY
    other_names: tuple[str, ...] = ()
    passes: tuple[str, ...] = ()
    """The subsets that can be chosen."""
    fills_png: bool = False
    """Whether its own evaluation fills the holes in a PNG prediction."""
    unscored: Callable[[Path, str], Sequence[str]] = lambda root, mode: ()
    """Regular expressions for the files and folders, among predictions, that have no truth."""
    notes: Callable[[Path], Iterable[str]] = lambda root: ()
    footage: Callable[[Sequence[PairFiles]], Iterable[PairFiles]] = iter
    """All the pairs of these scenes that training without labels can use."""


BENCHMARKS = {
    "sintel": Benchmark(
        layouts.sintel,
        ("flow",),
        1041,
        "http://sintel.is.tue.mpg.de/downloads",
        ("training/{clean,final}/SCENE/frame_0001.png", "training/flow/SCENE/frame_0001.flo"),
        passes=SINTEL_PASSES,
    ),
    "kitti2015": Benchmark(
        layouts.kitti2015,
        ("flow", "stereo"),
        200,
        "https://www.cvlibs.net/datasets/kitti/eval_scene_flow.php",
        (
            "training/image_2/000000_{10,11}.png and training/flow_occ/000000_10.png (flow)",
            "training/{image_2,image_3,disp_occ_0}/000000_10.png (stereo)",
        ),
        other_names=("kitti",),
        fills_png=True,
        unscored=layouts.kitti_unscored,
        footage=layouts.kitti_multiview,
    ),
    "kitti2012": Benchmark(
        layouts.kitti2012,
        ("flow", "stereo"),
        194,
        "https://www.cvlibs.net/datasets/kitti/eval_stereo_flow.php",
        (
            "training/image_0/000000_{10,11}.png and training/flow_occ/000000_10.png (flow)",
            "training/{image_0,image_1,disp_occ}/000000_10.png (stereo)",
        ),
        fills_png=True,
        unscored=layouts.kitti_unscored,
        footage=layouts.kitti_multiview,
    ),
    "hd1k": Benchmark(
        layouts.hd1k,
        ("flow",),
        1047,
        "http://hci-benchmark.iwr.uni-heidelberg.de",
        ("hd1k_input/image_2/000000_0000.png", "hd1k_flow_gt/flow_occ/000000_0000.png"),
    ),
    "spring": Benchmark(
        layouts.spring,
        ("flow", "stereo"),
        4963,
        "https://spring-benchmark.org",
        (
            "train/SCENE/frame_{left/frame_left,right/frame_right}_0001.png",
            "train/SCENE/{flow_FW_left/flow_FW_left_0001.flo5,disp1_left/disp1_left_0001.dsp5}",
        ),
        unscored=layouts.spring_unscored,
    ),
    "middlebury": Benchmark(
        layouts.middlebury,
        ("flow",),
        8,
        "https://vision.middlebury.edu/flow/data",
        ("other-data/SCENE/frame{10,11}.png", "other-gt-flow/SCENE/flow10.flo"),
        unscored=layouts.middlebury_unscored,
    ),
    "middeval3": Benchmark(
        layouts.middeval3,
        ("stereo",),
        15,
        "https://vision.middlebury.edu/stereo/submit3",
        ("training{Q,H,F}/SCENE/{im0.png,im1.png,disp0GT.pfm,mask0nocc.png}",),
        unscored=layouts.middeval3_unscored,
    ),
    "chairs": Benchmark(
        layouts.chairs,
        ("flow",),
        640,
        "https://lmb.informatik.uni-freiburg.de/resources/datasets/FlyingChairs.en.html",
        ("data/00001_{img1.ppm,img2.ppm,flow.flo}", "FlyingChairs_train_val.txt"),
        unscored=layouts.chairs_unscored,
        notes=layouts.chairs_notes,
    ),
}
DATASETS = {alias: name for name, one in BENCHMARKS.items() for alias in (*one.other_names, name)}
"""Every name that is accepted, with the benchmark's own."""


@dataclass(frozen=True)
class Dataset:
    """The pairs found in a copy of a benchmark. Iterating loads each as a `Sample`.

    Parameters
    ----------
    name : str
    root : Path
    mode : {"flow", "stereo"}
    pairs : tuple of PairFiles
    notes : tuple of str, optional
        Ways in which this copy's averages differ from published ones.
    left_out : tuple of PairFiles, optional
        Pairs of another pass, and incomplete ones that were skipped.
    """

    name: str
    root: Path
    mode: str
    pairs: tuple[PairFiles, ...]
    notes: tuple[str, ...] = ()
    left_out: tuple[PairFiles, ...] = ()

    @property
    def benchmark(self) -> Benchmark:
        return BENCHMARKS[self.name]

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
    skip_incomplete: bool = False,
) -> Dataset:
    """List the pairs in a copy of a benchmark; see the example of `evaluate`.

    Pairs never cross a sequence or a gap. Sintel's `invalid` masks are not applied. KITTI 2012
    is scored on `image_0`, else `colored_0`, and its multiview cameras serve for training only.

    Parameters
    ----------
    name : str
        As for `flowkit evaluate --dataset`.
    root : path, optional
        By default `$FLOWKIT_DATA/NAME`, else `data/NAME`.
    mode : {"flow", "stereo"}, optional
        By default flow, where the benchmark has it.
    sintel_pass : {"clean", "final"}, optional
        By default, both.
    split : {"labelled", "training", "test"}, default "labelled"
        The pairs that are scored, or all those of a part, with or without truth.
    skip_incomplete : bool, default False
        Leave out a labelled pair that lacks a frame or its truth.

    Returns
    -------
    Dataset

    Raises
    ------
    InputError
        If a pair is incomplete, or there are none; the message then has the expected layout.
    """
    check_choice("the dataset", name, DATASETS)
    asked, name = name, DATASETS[name]
    benchmark = BENCHMARKS[name]
    mode = mode or benchmark.modes[0]
    if mode not in benchmark.modes:
        raise InputError(f"{name} has truth for {' and '.join(benchmark.modes)}, not for {mode}")
    if sintel_pass not in (None, *benchmark.passes):
        raise InputError("only sintel has passes, and they are clean and final")

    bases = [Path(base) for base in (os.environ.get("FLOWKIT_DATA"), "data") if base]
    folders = dict.fromkeys([asked, name, *benchmark.other_names])
    places = [Path(root)] if root else [base / folder for base in bases for folder in folders]
    labelled = split == "labelled"
    for place in places:
        listed = [
            pair for pair in benchmark.pairs(place, mode, split) if pair.truth or not labelled
        ]
        chosen = [pair for pair in listed if sintel_pass in (None, pair.subset)]
        lacking = {pair.name: _lacking(pair, labelled) for pair in chosen}
        pairs = [_as_found(pair) for pair in chosen if not lacking[pair.name]]
        # A lone first image is no pair: KITTI's flow and stereo samples share a folder.
        broken = [one for one in chosen if lacking[one.name] not in ([], [one.second, one.truth])]
        has_truth = any(pair.truth not in lacking[pair.name] for pair in chosen)
        if broken and labelled and has_truth and not skip_incomplete:
            listing = some_of([f"{pair.name} ({lacking[pair.name][0]})" for pair in broken])
            raise InputError(
                f"{place}: a frame or the truth is missing for {counted(len(broken), 'pair')}: "
                f"{listing}. To score the others alone, add {setting('skip_incomplete')}"
            )
        if pairs:
            notes = (*benchmark.notes(place), *_notes(benchmark, pairs, broken)) if labelled else ()
            left_out = (*broken, *(pair for pair in listed if pair.name not in lacking))
            return Dataset(name, place, mode, tuple(pairs), notes, left_out)

    looked = ", ".join(f"{path}{'' if path.is_dir() else ' (no such folder)'}" for path in places)
    what = " ".join(filter(None, (name, sintel_pass, mode)))
    raise InputError(
        f"{looked}: found no {what} pairs{' with truth' if labelled else ''}. "
        f"The root, from {setting('root')}, $FLOWKIT_DATA/NAME or data/NAME, should hold\n"
        + "".join(f"  {line}\n" for line in benchmark.layout)
        + f"Get the data from {benchmark.home}"
    )


def _lacking(pair: PairFiles, labelled: bool) -> list[Path]:
    needed = (pair.first, pair.second, pair.truth if labelled else None)
    return [path for path in needed if path and not path.is_file()]


def _as_found(pair: PairFiles) -> PairFiles:
    """Without the optional files that are absent. A dangling link stays, so that reading fails."""
    truth, mask = (one if one and os.path.lexists(one) else None for one in (pair.truth, pair.mask))
    return replace(pair, truth=truth, mask=mask)


def _notes(benchmark: Benchmark, pairs: list[PairFiles], broken: list[PairFiles]) -> Iterator[str]:
    whole = benchmark.size * len({pair.subset for pair in pairs})
    if len(pairs) < whole:
        yield (
            f"A partial copy, {len(pairs):,} of {whole:,} pairs: its averages do not compare "
            "with published ones."
        )
    if broken:
        names = some_of([pair.name for pair in broken])
        yield f"Left out {counted(len(broken), 'pair')} without truth or a frame: {names}."
