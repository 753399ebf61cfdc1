"""Errors of flow or disparity against truth, kept as sums so that either average follows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flowkit.core.checks import check_choice
from flowkit.core.errors import InputError
from flowkit.core.fields import check_comparable, known, row_blocks

AVERAGES = ("per-image", "pooled")
SPEED_BANDS = {"speed_0_10": (0, 10), "speed_10_40": (10, 40), "speed_40_up": (40, np.inf)}
"""Regions by the true length in pixels, lower bound included."""
_BAD_THRESHOLDS = (0.5, 1, 2, 4)
"""Pixels: MiddEval3's."""


@dataclass(frozen=True)
class Tally:
    """Each metric summed over some pixels. `tally["epe"]` is its mean.

    Parameters
    ----------
    pixels : int
    sums : dict
        By the metric's name.
    """

    pixels: int
    sums: dict[str, float]

    def __getitem__(self, metric: str) -> float:
        return self.sums[metric] / self.pixels

    def means(self) -> dict[str, Any]:
        return {metric: self[metric] for metric in self.sums}


def measure(prediction: np.ndarray, truth: np.ndarray, where: np.ndarray | None = None) -> Tally:
    """Score dense flow or disparity over the pixels that have truth.

    Parameters
    ----------
    prediction, truth : ndarray, shape (H, W, 2) or (H, W)
        In pixels. The truth is NaN where it is unknown.
    where : ndarray, shape (H, W), bool, optional
        Count only these pixels.

    Returns
    -------
    Tally
        `epe` is the distance to the truth in pixels. `er` is the percentage over both 3 px and 5%
        of the true length, and `bad_0.5`, `bad_1`, `bad_2` and `bad_4` those over so many pixels.
        `ae`, for flow, is the angle in degrees between (u, v, 1) and its true counterpart.

    Raises
    ------
    InputError
        If the shapes differ, there is no truth, or the prediction is unknown where there is.

    Examples
    --------
    >>> tally = measure(np.array([[[3.0, 4], [0, 0]]]), np.zeros((1, 2, 2)))
    >>> tally["epe"], tally["er"]
    (2.5, 50.0)
    """
    masks = {} if where is None else {"chosen": np.asarray(where, bool)}
    whole, regions = measure_regions(prediction, truth, masks)
    return regions.get("chosen", whole)


def measure_regions(
    prediction: np.ndarray, truth: np.ndarray, masks: Mapping[str, np.ndarray]
) -> tuple[Tally, dict[str, Tally]]:
    """The whole, and the part of it in each (H, W) mask and each of `SPEED_BANDS`."""
    check_comparable(prediction, truth)
    names = [*masks, *SPEED_BANDS]
    totals: Any = 0
    for rows in row_blocks(truth):
        valid = known(truth[rows]).ravel()
        picked = slice(None) if valid.all() else np.flatnonzero(valid)
        values, speed = _errors(*(_components(one[rows], picked) for one in (prediction, truth)))
        selections = [mask[rows].ravel()[picked] for mask in masks.values()]
        selections += [(speed >= low) & (speed < high) for low, high in SPEED_BANDS.values()]
        totals += _sums(list(values.values()), selections)
    tallies = [
        Tally(int(row[0]), dict(zip(values, row[1:], strict=True))) for row in totals.tolist()
    ]
    if not tallies[0].pixels:
        raise InputError("the truth has no valid pixel")
    if not np.isfinite(tallies[0]["epe"]):
        holes = np.count_nonzero(known(truth) & ~known(prediction))
        raise InputError(
            f"the prediction is unknown or NaN at {holes:,} of the {tallies[0].pixels:,} pixels "
            "with truth"
        )
    return tallies[0], dict(zip(names, tallies[1:], strict=True))


def average(tallies: Iterable[Tally], how: str = "per-image") -> dict[str, float]:
    """Each metric's mean of per-image values, or its mean over all pixels pooled."""
    check_choice("the average", how, AVERAGES)
    filled: Sequence[Tally] = [tally for tally in tallies if tally.pixels]
    if not filled:
        raise InputError("there are no pixels to average")
    weights = [tally.pixels if how == "pooled" else 1 for tally in filled]
    return {
        metric: float(np.average([tally[metric] for tally in filled], weights=weights))
        for metric in filled[0].sums
    }


def _components(field: np.ndarray, picked: slice | np.ndarray) -> list[np.ndarray]:
    planes = np.atleast_3d(field).reshape(field.shape[0] * field.shape[1], -1).T
    return [plane[picked].astype(np.float64) for plane in planes]


@np.errstate(invalid="ignore", over="ignore")  # Holes are reported once they have been counted.
def _errors(
    found: list[np.ndarray], true: list[np.ndarray]
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Each metric at each pixel, and the true length."""
    if len(true) == 1:
        error, speed, angle = np.abs(found[0] - true[0]), np.abs(true[0]), {}
    else:
        (u, v), (true_u, true_v) = found, true
        squared = np.square(u - true_u) + np.square(v - true_v)
        error, speed = np.sqrt(squared), np.sqrt(true_u * true_u + true_v * true_v)
        # Unlike the arccosine, this is exact for small angles, so single precision will do.
        squared += np.square(u * true_v - v * true_u)
        cosine = (u * true_u + v * true_v + 1).astype(np.float32)
        angle = {"ae": np.arctan2(np.sqrt(squared.astype(np.float32)), cosine) * (180 / np.pi)}
    bad = {f"bad_{limit}": error > limit for limit in _BAD_THRESHOLDS}
    return {"epe": error, "er": (error > 3) & (error > 0.05 * speed), **angle, **bad}, speed


@np.errstate(invalid="ignore")
def _sums(values: list[np.ndarray], selections: list[np.ndarray]) -> np.ndarray:
    """A row for all pixels and one for each selection: their number, then each metric's sum."""

    def total(value: np.ndarray) -> Any:
        return 100 * np.count_nonzero(value) if value.dtype == bool else value.sum()

    sums = np.zeros((1 + len(selections), 1 + len(values)))
    sums[0] = values[0].size, *map(total, values)
    for row, where in zip(sums[1:], selections, strict=True):
        if (pixels := np.count_nonzero(where)) == where.size:
            row[:] = sums[0]
        elif pixels:
            row[:] = pixels, *(total(value * where) for value in values)
    return sums
