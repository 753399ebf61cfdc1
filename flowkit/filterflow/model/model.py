"""`Model`: terms and constraints on ‖M·second − K·first‖², and how to descend them."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from importlib import import_module

import numpy as np

from flowkit.classical.job import new_job
from flowkit.classical.settings import SolverSettings
from flowkit.core.checks import Checked
from flowkit.core.errors import InputError
from flowkit.core.pairs import checked_pair
from flowkit.core.parallel import checked_threads
from flowkit.filterflow.estimate import FilterEstimate
from flowkit.filterflow.model import settings
from flowkit.filterflow.model.checker import check_term
from flowkit.filterflow.model.levels import Images
from flowkit.filterflow.model.solver import solve
from flowkit.filterflow.model.spline.basis import SplineBasis
from flowkit.filterflow.model.spline.solver import FittedSpline, fit_spline
from flowkit.filterflow.model.state import Constraint, State, Term
from flowkit.filterflow.model.terms import Bending
from flowkit.imageops.planes import interleaved
from flowkit.imageops.workers import Workers

_MAPS = ("log_gain", "blur")


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelEstimate(FilterEstimate):
    """A `FilterEstimate` from a `Model`.

    Attributes
    ----------
    objective : float
    gap : float
        The duality gap. If every term is convex, the optimum lies at most this far below. With a
        spline basis, it is the fall that the last Gauss–Newton step predicted.
    state : State
        What the terms saw last.
    spline : FittedSpline or None
        With a spline basis: the flow's gradient, uncertainty and resolution.
    """

    objective: float
    gap: float
    state: State = field(repr=False)
    spline: FittedSpline | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Model(Checked):
    """The sum of `terms`, over filters whose taps obey `constraints`. It is an `Estimator`.

    Parameters
    ----------
    terms : list of callable
        Each takes a `State` and gives a `Penalty`.
    constraints : list of callable, optional
        Each takes x, y, u and v, and says whether the pixel may move so.
    basis : SplineBasis, optional
        Holds the flow to a spline. An epoch is then one Gauss–Newton step, and of the options
        below only `epochs` applies.
    along_rows : bool, default False
        Filters are one row high, as for stereo.
    window, epochs, recentre, levels, data, step, kappa, median, resample, seed
        As in `PaperSettings`, but with a window of 3 and one level by default.

    Raises
    ------
    InputError
        If an option is out of range, or the terms do not go together.

    Examples
    --------
    >>> from flowkit.filterflow.model import Data, Smoothness, Variance
    >>> Model([Data(), Variance(), Smoothness()], window=5).rows
    5
    """

    terms: Sequence[Term]
    constraints: Sequence[Constraint] = ()
    _: KW_ONLY
    basis: SplineBasis | None = None
    along_rows: bool = False
    window: settings.Window = 3
    epochs: settings.Epochs = 16
    recentre: settings.Period = 4
    levels: settings.Levels = 1
    data: settings.Data = "features"
    step: settings.Step = "pairwise"
    kappa: settings.Weight = 7000.0
    median: settings.Median = 7
    resample: bool = True
    seed: settings.Seed = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        settings.check_odd(window=self.window, median=self.median)
        for name in ("terms", "constraints"):
            given = getattr(self, name)
            usable = isinstance(given, list | tuple) and all(map(callable, given))
            if not usable or any(isinstance(one, type) for one in given):
                raise InputError(f"{name} must be a list of functions or instances, not {given!r}")
            object.__setattr__(self, name, tuple(given))
        if self.basis is None and "spline" in self.blocks:
            raise InputError("Bending and Divergence need basis=SplineBasis()")
        if self.basis is not None and not isinstance(self.basis, SplineBasis):
            raise InputError(f"basis must be a SplineBasis, not {self.basis!r}")
        if self.basis and (self.blocks - {"spline"} or self.constraints or self.along_rows):
            raise InputError(
                "a spline goes with no constraint, along_rows, affine term, Lighting or Defocus"
            )
        if sum(isinstance(term, Bending) for term in self.terms) > 1:
            raise InputError("a model has one Bending at most")
        if self.shared and (self.constraints or "field" in self.blocks or self.along_rows):
            raise InputError("GlobalAffine goes with no constraint, AffineSmoothness or along_rows")
        if self.maps and self.levels != 1:
            raise InputError("a model with Lighting or Defocus has one level")
        if (self.maps or self.shared) and not self.resample:
            raise InputError("Lighting, Defocus and GlobalAffine need resample")

    @cached_property
    def blocks(self) -> set[str]:
        """The variables that the terms bring in beside the filters."""
        return {term.block for term in self.terms if hasattr(term, "block")}

    @property
    def maps(self) -> list[str]:
        return [name for name in _MAPS if name in self.blocks]

    @property
    def shared(self) -> bool:
        return "consensus" in self.blocks

    @property
    def most_blur(self) -> float:
        return max(getattr(term, "most", 1.0) for term in self.terms)

    @property
    def rows(self) -> int:
        return 1 if self.along_rows else self.window

    def estimate(
        self,
        first: np.ndarray,
        second: np.ndarray,
        init: np.ndarray | None = None,
        *,
        ignore: np.ndarray | None = None,
        threads: int | None = None,
        on_progress: Callable[[float], None] | None = None,
    ) -> ModelEstimate:
        """Descend the terms.

        Parameters
        ----------
        first, second, init, ignore : ndarray
            As for `FilterFlow.estimate`. Without `init`, the start is the `default` preset's. For
            one that is over a pixel or two off, make the model with `levels=0`.
        threads : int, optional
            By default, every core. Only one thread is reproducible.
        on_progress : callable, optional
            Is called with the fraction done.

        Returns
        -------
        ModelEstimate

        Raises
        ------
        InputError
            If the images cannot be used, or a term gives a wrong shape or a non-finite number.
        """
        mode = "affine" if self.shared else "stereo" if self.along_rows else "flow"
        first, second = checked_pair(first, second, same_size=not self.shared)
        if not self.basis:
            settings.check_memory(first.shape[0], first.shape[1], self.rows, self.window)
        with Workers(checked_threads(threads)) as workers:
            same_size = not self.shared
            job = new_job(
                first, second, SolverSettings(), workers, init, ignore, same_size=same_size
            )
            start = job.guess if self.shared else job.dense_guess()
            if start is None:
                start = import_module(f"flowkit.classical.{mode}.mode").solve(job).flow
            images = Images(job.first, job.second, job.ignored)
            if self.basis:
                spline = fit_spline(self, images, start, workers, on_progress)
                return ModelEstimate(
                    interleaved(spline.flow(), workers),
                    report={"epochs": spline.history},
                    second_shape=second.shape[:2],
                    objective=spline.history[-1]["objective"],
                    gap=spline.history[-1]["gap"],
                    state=spline.state,
                    spline=spline,
                )
            if self.maps:
                images = Images.raw((first, second), images.ignored)
            found = solve(self, images, start, workers, on_progress)
            flow = interleaved(found.flow, workers)
        return ModelEstimate(
            flow,
            -flow[..., 0] if self.along_rows else None,
            found.affine,
            None,
            {"epochs": found.history},
            found.filters,
            matrix=found.matrix,
            blur=found.blur,
            gain=found.gain,
            second_shape=second.shape[:2],
            objective=found.history[-1]["objective"],
            gap=found.history[-1]["gap"],
            state=found.state,
        )

    def check(self, first: np.ndarray, second: np.ndarray, init: np.ndarray | None = None) -> None:
        """Compare every term's derivatives and curvature with finite differences.

        Parameters
        ----------
        first, second, init : ndarray
            As for `estimate`.

        Raises
        ------
        InputError
            Naming a term that is wrong.
        """
        state = replace(self, epochs=1, levels=1).estimate(first, second, init, threads=1).state
        for term in self.terms:
            check_term(term, state)
