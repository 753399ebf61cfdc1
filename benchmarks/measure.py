"""`flowkit.measure` on generated scenes, and beside pyvale and OpenPIV on public pairs.

Times are CPU seconds on one thread. A peer that is not installed is left out.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy import ndimage

import flowkit
from benchmarks.cases import DATA, pairs
from benchmarks.measure_scenes import Scene, scenes
from benchmarks.tables import Targets, print_table
from flowkit.core.fields import leaving
from flowkit.measurement.measure import measure as measured

SUBSETS, STRAIN_WINDOWS, PEER_STEP = (15, 21, 31, 51), (3, 5, 9, 15), 5
"""Pyvale gets the best subset (px) and strain window (points) for each pair and each figure."""


def timed(job: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    began = time.process_time()
    return job(*arguments, **options), time.process_time() - began


def rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.nanmean(np.square(values))))


def scored(scene: Scene, **options: Any) -> tuple[float, float, float, float, float]:
    """EPE, RMS gradient error, the share of errors within σ, the share measured, and seconds."""
    runs = [timed(measured, *scene[:2], threads=1, **options) for _ in range(2)]
    found, seconds = runs[0][0], min(seconds for _, seconds in runs)
    errors = found.flow - scene.flow
    slopes = found.gradient - np.stack(np.gradient(scene.flow, axis=(1, 0)), -1)
    known = np.isfinite(errors[..., 0])
    possible = np.isfinite(scene.flow[..., 0]) & ~leaving(np.moveaxis(scene.flow, 2, 0))
    within = (np.abs(errors) < found.sigma)[known].mean()
    return np.hypot(*errors[known].T).mean(), rms(slopes), within, known[possible].mean(), seconds


def generated(seed: int = 0) -> None:
    print_table(
        ["Scene", "EPE, px", "Gradient error", "Within σ", "Measured", "s"],
        (
            [name, *map(format, scored(scene), (".4f", ".1e", ".0%", ".1%", ".3f"))]
            for name, scene in scenes(seed)
        ),
    )


def dic_challenge() -> Iterator[tuple[str, Scene, int]]:
    """Strips from pixel 100 to 400 across the motion, each with that motion's component."""
    for name, axis, column, files in (
        ("Sample14", 0, 3, ("Sample14 Reference.tif", "Sample14 L3 Amp0.1b.tif")),
        ("Sample15", 1, 4, ("Reference.tif", "P200_K200_N2.tif")),
    ):
        folder = DATA / "dic-challenge" / name
        first, second = (
            flowkit.read_image(folder / one).take(range(100, 400), axis) for one in files
        )
        stated = np.loadtxt(folder / "command.csv", delimiter=",")[:, column]
        places = np.arange(first.shape[1 - axis])
        moves = np.zeros(len(places))
        for _ in range(20):  # Sample 15 states the motion at the place where it ends.
            moves = np.interp(places + axis * moves, np.arange(len(stated)), stated)
        flow = np.zeros((*first.shape, 2))
        flow[..., axis] = np.expand_dims(moves, axis)
        yield name, Scene(first, second, flow), axis


def pyvale(scene: Scene, axis: int, subset: int) -> tuple[np.ndarray, ...]:
    """Its points' rows and columns, its flow there, and its derivative for each strain window."""
    from pyvale import dic

    region = np.pad(np.ones(np.subtract(scene.first.shape, 24), bool), 12)
    options = {"subset_step": PEER_STEP, "num_threads": 1, "max_displacement": 16, "print_level": 0}
    with tempfile.TemporaryDirectory() as folder:
        dic.calculate_2d(*scene[:2], region, [150, 150], subset, output_basepath=folder, **options)
        found = dic.import_2d(f"{folder}/dic_results_*", ",", print_level=0)
    flow, slopes = np.dstack([found.u_px[0], found.v_px[0]]), []
    for window in STRAIN_WINDOWS:  # A plane, fitted by least squares.
        offsets = np.arange(window) - window // 2
        taps = np.tile(offsets / (offsets @ offsets * window * PEER_STEP), (window, 1))
        slopes.append(
            ndimage.correlate(flow[..., axis], taps.T if axis else taps, None, "constant", np.nan)
        )
    return found.ss_y.astype(int), found.ss_x.astype(int), flow, np.array(slopes)


def speckle(targets: Targets) -> None:
    rows, ratios = [], []
    for name, scene, axis in dic_challenge():
        truth = np.full_like(scene.flow, np.nan)
        truth[30:-30, 30:-30] = scene.flow[30:-30, 30:-30]
        slope = np.gradient(truth[..., axis], axis=1 - axis)
        found, seconds = timed(measured, *scene[:2], threads=1)
        errors = found.flow - truth
        within = (np.abs(errors) < found.sigma)[np.isfinite(errors)].mean()
        own = rms(errors) * 2**0.5, rms(found.gradient[..., axis, axis] - slope), seconds
        targets.at_most(f"Share within σ, off 68%, {name}", abs(within - 0.68), 0.15)
        rows.append([name, "flowkit", *map(format, own, (".4f", ".2e", ".2f")), f"{within:.0%}"])
        if find_spec("pyvale"):
            runs = []
            for subset in SUBSETS:
                (y, x, flow, slopes), seconds = timed(pyvale, scene, axis, subset)
                best = min(rms(one - slope[y, x]) for one in slopes)
                runs.append((rms(flow - truth[y, x]) * 2**0.5, best, seconds))
            peer = np.min(runs, axis=0)
            ratios.append(own / peer)
            rows.append([name, "pyvale", *map(format, peer, (".4f", ".2e", ".2f")), ""])
    print_table(["Pair", "Method", "RMS error, px", "RMS strain error", "s", "Within σ"], rows)
    limits = ("Displacement error", 0.7), ("Strain error", 0.5), ("Time", 0.5)
    for (what, limit), values in zip(limits, np.transpose(ratios), strict=False):
        targets.at_most(f"{what} over pyvale's", np.exp(np.log(values).mean()), limit)


def openpiv(scene: Scene) -> float:
    """Its EPE at its own points, with windows of 64, 32 and 16 px that deform."""
    from openpiv import windef
    from openpiv.settings import PIVSettings

    x, y, u, v, _ = windef.simple_multipass(scene.first, scene.second, PIVSettings())
    truth = scene.flow[y[::-1].astype(int), x.astype(int)]
    return float(np.hypot(u - truth[..., 0], -v - truth[..., 1]).mean())


def particles(targets: Targets) -> None:
    rows, figures = [], []
    for sample in pairs("PIV"):
        name, scene = sample.name, Scene(sample.first, sample.second, sample.truth)
        error, _, within, share, seconds = scored(scene)
        peer = (
            min(timed(openpiv, scene) for _ in range(2)) if find_spec("openpiv") else [np.nan] * 2
        )
        figures.append((error, scored(scene, incompressible=True)[0], peer[0], seconds, peer[1]))
        rows.append([name, *(f"{one:.3f}" for one in figures[-1]), f"{within:.0%}", f"{share:.1%}"])
        targets.at_most(f"Share within σ, off 68%, {name}", abs(within - 0.68), 0.15)
    typical = np.exp(np.log(figures).mean(axis=0))
    header = ["Pair", "EPE", "Incompressible", "OpenPIV", "s", "OpenPIV, s", "Within σ", "Measured"]
    print_table(header, [*rows, ["Typical", *(f"{one:.3f}" for one in typical), "", ""]])
    targets.at_most("Typical EPE on piv", typical[0], 0.07)
    targets.at_most("Time over OpenPIV's", typical[3] / typical[4], 0.5)


def measure(targets: Targets) -> None:
    generated(seed=100)  # The constants were chosen on seed 0.
    if (DATA / "dic-challenge").is_dir():
        speckle(targets)
    if (DATA / "piv").is_dir():
        particles(targets)


if __name__ == "__main__":
    found = Targets()
    measure(found)
    print_table(["Target", "Measured", "Limit", ""], found.rows)
    sys.exit(not found.all_met())
