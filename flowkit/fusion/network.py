"""A trained network, joined with the solver that starts, checks or refines its flow."""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Annotated, Any

import numpy as np
from PIL import Image, ImageFilter

from flowkit.core.checks import checked
from flowkit.core.errors import InputError, setting
from flowkit.core.fields import warp_bilinear
from flowkit.core.types import Estimate, PathLike
from flowkit.filterflow.estimator import FilterFlow
from flowkit.nets.devices import using_threads
from flowkit.nets.estimator import NetworkEstimator
from flowkit.nets.model import FlowModule, start_of
from flowkit.nets.settings import Padding, Precision
from flowkit.nets.weights.checkpoints import Checkpoint, load_checkpoint

_IGNORED_REACH = 12
"""In pixels: how far from an ignored pixel a network's matching is still swayed by it."""


class FlowNetwork:
    """Optical flow from the bundled model, RAFT, GMA or SCV. Make one with `FlowNetwork.load`."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        network: NetworkEstimator,
        refine: bool,
        threads: int | None = None,
        alone: bool = False,
    ) -> None:
        self.checkpoint, self.network, self.refine = checkpoint, network, refine
        self.threads = checked("threads", threads, Annotated[int, 1, math.inf] | None)
        architecture = checkpoint.model.architecture
        if alone and not architecture.guided:
            raise InputError(f"{setting('alone')}: {architecture.name} always runs alone")
        self.has_confidence = architecture.guided
        self.guided = architecture.guided and not alone
        """Whether the network starts from the solver's flow."""
        self.module = FlowModule(network.model, network.iters, network.padding).eval()
        """The network alone, as a torch module for batches. It shares this object's weights."""
        self._solver = FilterFlow(threads=threads)

    @classmethod
    def load(
        cls,
        path: PathLike | None = None,
        iters: int | None = None,
        device: str | None = None,
        refine: bool | None = None,
        *,
        alone: bool = False,
        threads: int | None = None,
        precision: Precision = "auto",
        padding: Padding = "even",
        compile: bool = False,
        notify: Callable[[str], None] | None = None,
    ) -> "FlowNetwork":
        """Load a weights file, a run folder, or the name "raft-large" or "raft-small".

        `path` defaults to the bundled model, `iters` and `refine` to what the weights store, and
        `device` to CUDA, else MPS, else the CPU. With `alone`, a guided network does without the
        solver's flow. `notify` is told before a download.
        """
        checkpoint = load_checkpoint(path, notify)
        network = NetworkEstimator(
            checkpoint.model,
            iters=checkpoint.inference.iters if iters is None else iters,
            device=device,
            precision=precision,
            padding=padding,
            compile=compile,
        )
        refine = checkpoint.inference.refine if refine is None else checked("refine", refine, bool)
        return cls(checkpoint, network, refine, threads, alone)

    def describe(self) -> dict[str, Any]:
        """The weights and settings, as plain JSON values."""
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
        }

    def estimate(
        self, first: np.ndarray, second: np.ndarray, *, ignore: np.ndarray | None = None
    ) -> Estimate:
        """The flow from `first` to `second`: grey, RGB or RGBA arrays of one size.

        Pixels that are true or white in `ignore`, or NaN in an image, are no evidence. Around
        them the flow is the solver's, since a network cannot leave evidence out.
        """
        planes = self.network.planes(first, second, ignore)
        blank = not (np.ptp(planes.first, (1, 2)).any() or np.ptp(planes.second, (1, 2)).any())
        still = blank or np.array_equal(planes.first, planes.second)
        solved = None
        if self.guided or planes.ignored or still:
            solved = self._solver.estimate(first, second, ignore=ignore)
        else:
            self._solver.check_match(first, second)
        if solved and still:
            return Estimate(
                np.zeros_like(solved.flow), occluded=solved.occluded, confidence=solved.confidence
            )
        with using_threads(self.threads):
            found = self.network.run(planes, start_of(solved) if solved and self.guided else None)
        if solved and self.guided:
            assert found.confidence is not None and solved.confidence is not None
            # The two err apart, so their mean is better calibrated than the network's own.
            confidence = (found.confidence + solved.confidence) / 2
            found = replace(found, occluded=solved.occluded, confidence=confidence)
        if self.refine:
            refined = self._solver.refine(first, second, found.flow)
            found = replace(refined, report=found.report, confidence=found.confidence)
        return (
            _around_ignored(found, solved, *planes.ignored) if solved and planes.ignored else found
        )


def _around_ignored(
    found: Estimate, solved: Estimate, in_first: np.ndarray, in_second: np.ndarray
) -> Estimate:
    """The network's result, with the solver's near pixels that are ignored or land on such."""
    touched = in_first | (warp_bilinear(in_second, solved.flow)[0] > 0)
    spread = Image.fromarray(touched * np.uint8(255)).filter(ImageFilter.BoxBlur(_IGNORED_REACH))
    near = np.asarray(spread) > 2  # A lone pixel hardly sways it.
    confidence = found.confidence
    if confidence is not None and solved.confidence is not None:
        confidence = np.where(near, solved.confidence, confidence)
    flow = np.where(near[..., None], solved.flow, found.flow)
    return replace(found, flow=flow, confidence=confidence)
