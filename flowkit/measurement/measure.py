"""Displacement, strain and vorticity between two images of speckle or of particles."""

from contextlib import suppress

import numpy as np

from flowkit.classical.flow.mode import solve as optical_flow
from flowkit.classical.job import Job, new_job
from flowkit.classical.settings import SolverSettings
from flowkit.core.errors import InputError, NoMatchError
from flowkit.core.fields import leaving
from flowkit.core.pairs import checked_mask, checked_pair
from flowkit.core.parallel import checked_threads
from flowkit.filterflow.model import Bending, Data, Divergence, Model, SplineBasis
from flowkit.filterflow.model.levels import Images
from flowkit.filterflow.model.spline.solver import FittedSpline, fit_spline
from flowkit.filterflow.model.state import Term
from flowkit.imageops.planes import blurred
from flowkit.imageops.sampling import Sampler
from flowkit.imageops.workers import SERIAL, Workers
from flowkit.measurement.result import MEASURED, Measurement, in_units
from flowkit.measurement.settings import MeasureSettings, Strain
from flowkit.measurement.validity import failed_cells, flags

_EPOCHS = 8
"""Gauss–Newton steps. The evidence needs about six to stiffen a uniform field fully."""
_WORTH_A_SEARCH = 0.002
"""The share of cells that fail although they have a pattern, as a lost vortex core does."""
_GUESS_SIGMA = 3.0
"""Pixels. A guess's own noise would distort the pattern that is searched."""


def measure(
    first: np.ndarray,
    second: np.ndarray,
    *,
    pixel_size: float | str | None = None,
    dt: float | str | None = None,
    ignore: np.ndarray | tuple[np.ndarray, np.ndarray] | None = None,
    incompressible: bool = False,
    y_up: bool = False,
    strain: Strain = "green-lagrange",
    init: np.ndarray | None = None,
    threads: int | None = None,
) -> Measurement:
    """Measure a smooth deformation or a fluid's motion, with its gradient and uncertainty.

    Parameters
    ----------
    first, second : ndarray, shape (H, W) or (H, W, C)
        Speckle or particles. NaN pixels are masked.
    pixel_size, dt : float or str, optional
        Metres a pixel and seconds between the images, or text such as "0.1mm" and "2ms".
        By default results are in pixels, and are displacements.
    ignore : ndarray, shape (H, W), or a tuple of two, optional
        True or white pixels are masked: in both images, or in each.
    incompressible : bool, default False
        Keep areas, as a plane flow of a liquid does.
    y_up : bool, default False
        Count y upward from the last row. v, shear and vorticity change sign; rows keep their order.
    strain : {"small", "green-lagrange", "hencky"}, default "green-lagrange"
        What the result's `strain` holds.
    init : ndarray, shape (H, W, 2), optional
        A rough displacement in pixels, y down, such as an earlier frame's. NaN is unknown.
    threads : int, optional
        By default, every core.

    Returns
    -------
    Measurement
        With `flow`, `gradient`, `sigma`, `resolution`, `flag`, `strain`, `principal_strain`,
        `vorticity` and `divergence`.

    Raises
    ------
    InputError
        If an image or a setting cannot be used; `NoMatchError` if nothing can be measured.

    Examples
    --------
    >>> from scipy import ndimage
    >>> first = ndimage.gaussian_filter(np.random.default_rng(0).random((96, 96)), 1)
    >>> found = measure(first, np.roll(first, 2, axis=1), pixel_size="0.5mm", dt="1ms")
    >>> round(float(found.flow[48, 48, 0]), 2), found.settings.units["flow"]
    (1.0, 'm/s')
    """
    settings = MeasureSettings.of(
        pixel_size=pixel_size, dt=dt, incompressible=incompressible, y_up=y_up, strain=strain
    )
    if isinstance(ignore, tuple):
        if len(ignore) != 2:
            raise InputError(f"ignore takes one mask or two, not {len(ignore)}")
        first, second = map(masked, checked_pair(first, second), ignore)
        ignore = None
    terms: list[Term] = [Data(), Bending(), *[Divergence()] * incompressible]
    with Workers(checked_threads(threads)) as workers:
        job = _job(first, second, init, ignore, workers)
        model = Model(terms, basis=SplineBasis(), epochs=_EPOCHS)
        spline, failed = _fitted(model, job)
    flow = spline.flow()
    flag = flags(failed, spline.grid.spacing, flow, job.ignored)
    if not (flag == MEASURED).any():
        raise NoMatchError("nothing can be measured: no part of the two images correlates")
    planes = np.concatenate([flow, *spline.gradient(), spline.sigma(), spline.resolution()])
    return in_units(planes, flag, settings)


def followed(first: np.ndarray, second: np.ndarray, guess: np.ndarray | None) -> np.ndarray:
    """Rough (H, W, 2) flow, found near a guess. As the next frame's guess, it cannot drift."""
    return np.moveaxis(_start(_job(first, second, guess, None, SERIAL)), 0, 2)


def masked(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """An (H, W, C) image as floats, with NaN where the mask is true or white."""
    return np.where(checked_mask(mask, image)[..., None], np.float32(np.nan), image)


def _job(
    first: np.ndarray,
    second: np.ndarray,
    init: np.ndarray | None,
    ignore: np.ndarray | None,
    workers: Workers,
) -> Job:
    job = new_job(first, second, SolverSettings(preset="fast"), workers, init, ignore)
    return job._replace(occlusion=False)


def _fitted(model: Model, job: Job) -> tuple[FittedSpline, np.ndarray]:
    """The spline and its failed cells. Where the quick search is not enough, a full one follows."""
    images = Images(job.first, job.second, job.ignored)
    spline = fit_spline(model, images, _start(job), job.workers)
    failed, mismatched = failed_cells(spline)
    if mismatched > _WORTH_A_SEARCH:
        with suppress(NoMatchError):
            start = _start(job._replace(settings=SolverSettings(), guess=spline.flow()))
            other = fit_spline(model, images, start, job.workers)
            if (remaining := failed_cells(other)[0]).sum() < failed.sum():
                return other, remaining
    return spline, failed


def _start(job: Job) -> np.ndarray:
    """Optical flow. A guess is undone first, so that the search meets no large strain."""
    if (guess := job.dense_guess()) is None:
        return optical_flow(job).flow
    workers, guess = job.workers, blurred(guess, _GUESS_SIGMA, job.workers)
    own, other = job.ignored or np.zeros((2, *guess.shape[1:]), bool)
    other = Sampler(other[None].astype(np.float32), workers).warp(guess)[0] > 0.5
    second = Sampler(job.second, workers).warp(guess)
    undone = job._replace(second=second, guess=None, ignored=(own, other | leaving(guess)))
    rest = np.ascontiguousarray(optical_flow(undone).flow)
    return rest + Sampler(guess, workers).warp(rest)
