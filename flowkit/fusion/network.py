"""A trained network, joined with the solver that starts, checks or refines its flow."""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from PIL import Image, ImageFilter

from flowkit.classical.guesses import checked_guess
from flowkit.core.checks import checked
from flowkit.core.errors import InputError, setting
from flowkit.core.fields import warp_bilinear
from flowkit.core.normalisation.planes import Planes
from flowkit.core.types import Estimate, PathLike
from flowkit.filterflow.estimator import FilterFlow
from flowkit.fusion.candidates import completed
from flowkit.fusion.cues import Candidates
from flowkit.fusion.joining import joined
from flowkit.imageops.planes import interleaved
from flowkit.imageops.workers import Workers
from flowkit.nets.devices import using_threads
from flowkit.nets.estimator import NetworkEstimator
from flowkit.nets.model import FlowModule, start_of
from flowkit.nets.settings import Padding, Precision
from flowkit.nets.weights.checkpoints import Checkpoint, load_checkpoint

_MASK_RADIUS = 12
"""In pixels: how far from a masked pixel a network's matching is still swayed by it."""


class FlowNetwork:
    """Optical flow from the bundled model, RAFT, GMA or SCV. Make one with `FlowNetwork.load`.

    Parameters
    ----------
    checkpoint : Checkpoint
        The weights, and where they came from.
    network : NetworkEstimator
        What runs them.
    refine : bool
    threads : int, optional
    alone, fuse : bool, default False
        As for `load`.

    Attributes
    ----------
    module : torch.nn.Module
        The network alone, for batches. It shares this object's weights.
    guided : bool
        Whether the network starts from the solver's flow.
    fuse : bool
        Whether its flow is one candidate among others.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        network: NetworkEstimator,
        refine: bool,
        threads: int | None = None,
        alone: bool = False,
        fuse: bool = False,
    ) -> None:
        self.checkpoint, self.network, self.refine, self.fuse = checkpoint, network, refine, fuse
        self.threads = threads
        architecture = checkpoint.model.architecture
        if alone and not architecture.guided:
            raise InputError(f"{setting('alone')}: {architecture.name} always runs alone")
        self.has_confidence = architecture.guided or fuse
        self.guided = architecture.guided and not alone
        self.module = FlowModule(network.model, network.iters, network.padding).eval()

    @property
    def threads(self) -> int | None:
        """For torch and the solver. None is every core."""
        return self._threads

    @threads.setter
    def threads(self, count: int | None) -> None:
        self._threads = checked("threads", count, Annotated[int, 1, math.inf] | None)
        self._solver = FilterFlow(threads=count)

    @classmethod
    def load(
        cls,
        path: PathLike | None = None,
        iters: int | None = None,
        device: str | None = None,
        refine: bool | None = None,
        *,
        fuse: bool | None = None,
        alone: bool | None = None,
        threads: int | None = None,
        precision: Precision = "auto",
        padding: Padding = "even",
        compile: bool = False,
        notify: Callable[[str], None] | None = None,
    ) -> "FlowNetwork":
        """Load a network.

        Parameters
        ----------
        path : path or str, optional
            A weights file, a run folder, or the name "raft-large" or "raft-small". By default,
            the bundled model.
        iters : int, optional
            The network's iterations. By default, as the weights store.
        device : str, optional
            "cpu", "mps", "cuda" or "cuda:N". By default CUDA, else MPS, else the CPU.
        refine : bool, optional
            Whether variational refinement comes last. By default, as the weights store.
        fuse : bool, optional
            Whether to choose, at each pixel, among the network's flow, the solver's and cheap
            others. By default only guided weights do, such as the bundled ones, unless `alone`.
        alone : bool, optional
            Whether a guided network does without the solver's flow as its start. By default only
            weights that were trained so do.
        threads : int, optional
            For torch and the solver. By default, every core.
        precision : {"auto", "float32", "float16", "bfloat16"}, default "auto"
            Of the convolutions. "auto" is float16 for RAFT, GMA and SCV on CUDA, else float32.
        padding : {"even", "bottom"}, default "even"
            Where rows are added to make a multiple of 8.
        compile : bool, default False
            Use `torch.compile`, which starts slowly.
        notify : callable, optional
            Is called with a message before a download.

        Returns
        -------
        FlowNetwork

        Raises
        ------
        InputError
            If the weights cannot be read, or a setting is not for them.

        Examples
        --------
        >>> import flowkit, skimage.data
        >>> photo = skimage.data.camera()
        >>> network = flowkit.FlowNetwork.load(device="cpu")
        >>> network.estimate(photo[100:260, 200:400], photo[98:258, 195:395]).flow[80, 100].round()
        array([5., 2.], dtype=float32)
        """
        checkpoint = load_checkpoint(path, notify)
        stored = checkpoint.inference
        network = NetworkEstimator(
            checkpoint.model,
            iters=stored.iters if iters is None else iters,
            device=device,
            precision=precision,
            padding=padding,
            compile=compile,
        )
        refine = stored.refine if refine is None else checked("refine", refine, bool)
        alone = stored.alone if alone is None else checked("alone", alone, bool)
        guided = checkpoint.model.architecture.guided and not alone
        fuse = guided if fuse is None else checked("fuse", fuse, bool)
        return cls(checkpoint, network, refine, threads, alone, fuse)

    def describe(self) -> dict[str, Any]:
        """The weights and settings.

        Returns
        -------
        dict
            Plain JSON values.
        """
        return {
            "method": "network",
            "checkpoint": str(self.checkpoint.path),
            "sha256": self.checkpoint.sha256,
            "layout": self.checkpoint.layout,
            "architecture": asdict(self.checkpoint.model.architecture),
            "iters": self.network.iters,
            "refine": self.refine,
            "padding": self.network.padding,
            "device": str(self.network.device),
            "precision": self.network.precision,
            **({"start": self._solver.describe()} if self.guided else {}),
            **({"fuse": True} if self.fuse else {}),
        }

    def estimate(
        self,
        first: np.ndarray,
        second: np.ndarray,
        init: np.ndarray | None = None,
        *,
        ignore: np.ndarray | None = None,
    ) -> Estimate:
        """The flow from `first` to `second`.

        Parameters
        ----------
        first, second : ndarray
            (H, W) grey, or (H, W, 3 or 4) colour, of one size. They are not changed.
        init : ndarray, optional
            Another program's (H, W, 2) flow in pixels, with NaN where it has none; or a disparity
            or a matrix. It is one more candidate, so the result is fused whatever `fuse` says.
        ignore : ndarray, optional
            (H, W), true or white at pixels to mask, as NaN pixels are. Around them the flow is
            the solver's, since a network cannot leave pixels out, and on them it is unsure.

        Returns
        -------
        Estimate
            With a confidence if it is fused, or the network is a guided one.

        Raises
        ------
        InputError
            If an array cannot be used; `NoMatchError` if the images show nothing in common.
        RunError
            If the network diverges, or its device runs out of memory.
        """
        planes = self.network.planes(first, second, ignore)
        guess = None if init is None else checked_guess(init, planes.first[0])
        blank = not (np.ptp(planes.first, (1, 2)).any() or np.ptp(planes.second, (1, 2)).any())
        still = blank or np.array_equal(planes.first, planes.second)
        solved = backward = None
        if (self.fuse or guess is not None) and not still:
            solved, backward = self._solver.estimate_both(first, second, ignore=ignore)
        elif self.guided or planes.ignored or still:
            solved = self._solver.estimate(first, second, ignore=ignore)
        else:
            self._solver.check_match(first, second)
        if solved and still:
            return Estimate(
                np.zeros_like(solved.flow), occluded=solved.occluded, confidence=solved.confidence
            )
        with using_threads(self.threads):
            found = self.network.run(planes, start_of(solved) if solved and self.guided else None)
            if solved and backward:
                found = self._fused(planes, found, solved, backward, guess)
            elif solved and self.guided:
                assert found.confidence is not None and solved.confidence is not None
                # The two err apart, so their mean is better calibrated than the network's own.
                confidence = (found.confidence + solved.confidence) / 2
                found = replace(found, occluded=solved.occluded, confidence=confidence)
        if self.refine:
            refined = self._solver.refine(first, second, found.flow, ignore=ignore)
            found = replace(refined, report=found.report, confidence=found.confidence)
        return _around_mask(found, solved, *planes.ignored) if solved and planes.ignored else found

    @cached_property
    def _bundled(self) -> NetworkEstimator:
        weights = load_checkpoint(None)
        device = str(self.network.device)
        return NetworkEstimator(weights.model, iters=weights.inference.iters, device=device)

    def _fused(
        self,
        planes: Planes,
        found: Estimate,
        solved: Estimate,
        backward: Estimate,
        guess: np.ndarray | None,
    ) -> Estimate:
        """The solver's flow as a guided network improves it is the one for the others to beat."""
        best = found if self.guided else self._bundled.run(planes, start_of(solved))
        flows = [np.moveaxis(one.flow, 2, 0) for one in (best, solved, found)[: 3 - self.guided]]
        opinions = [best.confidence, solved.confidence]
        arrays = planes.first, planes.second, flows, opinions, np.moveaxis(start_of(backward), 2, 0)
        with Workers(self._solver.threads) as workers:
            if guess is not None:
                flows.append(completed(guess, flows[0], workers))
            given = Candidates(*(np.ascontiguousarray(one, np.float32) for one in arrays))
            flow, confidence = joined(given, workers)
            flow = interleaved(flow, workers)
        return replace(found, flow=flow, occluded=solved.occluded, confidence=confidence)


def _around_mask(
    found: Estimate, solved: Estimate, in_first: np.ndarray, in_second: np.ndarray
) -> Estimate:
    """The network's result, with the solver's near pixels that are masked or land on such."""
    touched = in_first | (warp_bilinear(in_second, solved.flow)[0] > 0)
    spread = Image.fromarray(touched * np.uint8(255)).filter(ImageFilter.BoxBlur(_MASK_RADIUS))
    near = np.asarray(spread) > 2  # A lone pixel hardly sways it.
    confidence = found.confidence
    if confidence is not None and solved.confidence is not None:
        confidence = np.where(near | touched, solved.confidence, confidence)
    flow = np.where(near[..., None], solved.flow, found.flow)
    return replace(found, flow=flow, confidence=confidence)
