"""Every set of real pairs with truth that the benchmarks score, by name."""

import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from benchmarks.damage import DAMAGES, damaged
from flowkit import read_flow, read_image
from flowkit.core.types import Sample
from flowkit.datasets.catalog import open_dataset

DATA = Path(os.environ.get("FLOWKIT_DATA", "data")).resolve()


def _dataset(name: str, **options: str) -> list[Sample]:
    return list(open_dataset(name, **options))


def _joined(*names: str) -> list[Sample]:
    return [sample for name in names for sample in pairs(name)]


def _particles() -> list[Sample]:
    def sample(truth: Path) -> Sample:
        stem = str(truth).removesuffix("flow.flo")
        images = (read_image(f"{stem}img{number}.tif") for number in (1, 2))
        return Sample(truth.stem.removesuffix("_flow"), *images, read_flow(truth))

    return list(map(sample, sorted(DATA.glob("piv/*_flow.flo"))))


FLOW_SETS: dict[str, Callable[[], list[Sample]]] = {
    "Middlebury": partial(_dataset, "middlebury"),
    "Sintel clean": partial(_dataset, "sintel", sintel_pass="clean"),
    "Sintel final": partial(_dataset, "sintel", sintel_pass="final"),
    "KITTI 2015": partial(_dataset, "kitti2015"),
    "KITTI 2012": partial(_dataset, "kitti2012"),
}
CASES = FLOW_SETS | {
    "flow": partial(_joined, *FLOW_SETS),
    "PIV": _particles,
    "MiddEval3": partial(_dataset, "middeval3"),
    "KITTI 2015 stereo": partial(_dataset, "kitti2015", mode="stereo"),
    "KITTI 2012 stereo": partial(_dataset, "kitti2012", mode="stereo"),
    "KITTI stereo": partial(_joined, "KITTI 2015 stereo", "KITTI 2012 stereo"),
    "stereo": partial(_joined, "MiddEval3", "KITTI stereo"),
}
CONDITIONS = ("Clean", *DAMAGES)


@cache
def pairs(name: str, condition: str = "Clean") -> list[Sample]:
    """One of `CASES`, in one of the `CONDITIONS`. Each pair's place is its damage's seed."""
    if condition == "Clean":
        return CASES[name]()
    return [damaged(sample, DAMAGES[condition], seed) for seed, sample in enumerate(pairs(name))]
