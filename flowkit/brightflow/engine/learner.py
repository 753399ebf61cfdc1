"""The two networks and their optimiser: one step, and the state to resume from."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from flowkit.brightflow.config.schedule import Phase, goes_both_ways
from flowkit.brightflow.config.settings import Recipe
from flowkit.brightflow.data.augmentation import Batch
from flowkit.brightflow.engine.distributed import Processes
from flowkit.brightflow.engine.optimisers import Optimisers
from flowkit.brightflow.method.objective import BrightFlowLoss
from flowkit.nets.model import FlowModel


@dataclass(frozen=True, eq=False)
class Objective:
    """A network run on a batch, and its loss."""

    network: nn.Module
    loss: BrightFlowLoss
    iters: int
    mixed: bool = False
    """Whether the two networks compute in bfloat16. The losses have no operation that would."""
    guided: bool = False

    def __call__(self, batch: Batch, phase: Phase) -> dict[str, Tensor]:
        teacher = self.loss.recipe.teacher
        options: dict[str, Any] = {"both": goes_both_ways(self.loss.recipe, phase)}
        if self.guided:
            exact = phase.known_motion or (phase.teacher and teacher.name == "truth")
            options |= {
                "start": batch.start,
                "confidence": bool(exact and teacher.confidence),
            }
        with (
            torch.autocast(batch.pixels.device.type, torch.bfloat16)
            if self.mixed
            else nullcontext()
        ):
            flows = self.network(*batch.coloured.crop.chunk(2), self.iters, **options)
            confidence = flows.pop() if options.get("confidence") else None
            return self.loss.terms(batch, flows, phase, partial(self.flows, batch), confidence)

    def flows(self, batch: Batch, crops: Tensor, taught: bool = False) -> list[Tensor]:
        """Both directions. Only the `taught` flow has the start, which would give it away."""
        start = {"start": batch.start} if self.guided and taught else {}
        return self.network(*crops.chunk(2), self.iters, both=True, last_only=taught, **start)


class Learner:
    def __init__(
        self,
        model: FlowModel,
        iters: int,
        recipe: Recipe,
        processes: Processes,
        *,
        freeze_norms: bool = False,
        compile: bool = False,
    ) -> None:
        self.model, self.recipe, self.processes = model, recipe, processes
        loss = BrightFlowLoss(recipe=recipe, compile=compile)
        self.corrector = loss.corrector
        self.networks = nn.ModuleDict({"model": model})
        if self.corrector:
            self.networks["corrector"] = self.corrector
        self.networks.to(processes.device).train()
        for module in model.modules():
            if freeze_norms and isinstance(module, nn.BatchNorm2d):
                module.eval()
        if freeze_norms and model.architecture.guided and recipe.network.alone_share == 1:
            model.eval()  # It then learns from its own global match, as it will run.
        if compile:
            model.compile_parts()
            if self.corrector:
                self.corrector.compile()
        self.parameters = dict(self.networks.named_parameters())
        self.optimisers = Optimisers(self.parameters, recipe.optimiser)
        mixed = recipe.network.precision == "bfloat16" or (
            recipe.network.precision == "auto"
            and processes.device.type == "cuda"
            and torch.cuda.is_bf16_supported(including_emulation=False)
        )
        guided = model.architecture.guided
        self.objective = Objective(model, loss, iters, mixed, guided)
        """Runs in this process alone."""
        # Wrapped apart, so that a corrector that is not yet in use is not waited for.
        corrector = self.corrector and processes.synchronised(self.corrector)
        self._shared = Objective(
            processes.synchronised(model, partly_used=guided),
            BrightFlowLoss(recipe=recipe, corrector=corrector, compile=compile),
            iters,
            mixed,
            guided,
        )

    def step(self, parts: Sequence[Batch], phase: Phase, rate: float) -> dict[str, Tensor]:
        """Learn from this process's parts of a batch. Summed over processes, the figures are
        the batch's means; they stay on the device, so nothing waits for it."""
        figures: dict[str, Tensor] = {}
        for part in parts:
            share = len(part.pixels) / 2 / self.recipe.data.batch
            with self._accumulating(part is not parts[-1]):
                terms = self._shared(part.to(self.processes.device), phase)
                (terms["loss"] * (share * self.processes.size)).backward()
            for name, value in terms.items():
                figures[name] = figures.get(name, 0) + share * value.detach()
        norm = self.optimisers.step(rate)
        return {**figures, "gradient_norm": norm / self.processes.size}

    def dry_step(self, batch: Batch, phase: Phase) -> None:
        """Do a step's work to its end, and learn nothing."""
        with self.undisturbed():
            loss = self.objective(batch.to(self.processes.device), phase)["loss"]
            torch.autograd.grad(loss, list(self.parameters.values()), allow_unused=True)
            loss.item()

    @contextmanager
    def undisturbed(self) -> Iterator[None]:
        """Put back the statistics that batch norm gathers inside the block."""
        before = [buffer.clone() for buffer in self.networks.buffers()]
        try:
            yield
        finally:
            for buffer, value in zip(self.networks.buffers(), before, strict=True):
                buffer.copy_(value)

    def state(self) -> dict[str, Tensor]:
        state = {**self.networks.state_dict(), **self.optimisers.state()}
        return {name: value.cpu().contiguous() for name, value in state.items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self.networks.load_state_dict(self.optimisers.restore(state))

    @contextmanager
    def _accumulating(self, more_to_come: bool) -> Iterator[None]:
        with ExitStack() as stack:
            for module in (self._shared.network, self._shared.loss.corrector):
                if more_to_come and isinstance(module, DistributedDataParallel):
                    stack.enter_context(module.no_sync())
            yield
