"""Training beside its plain version: `python -m benchmarks.training --help`."""

import argparse
import sys
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

from benchmarks.networks import best_seconds, sintel_sized_scene
from flowkit.brightflow import BrightFlowLoss
from flowkit.brightflow.config.plan import Plan, TrainingRequest, new_plan
from flowkit.brightflow.config.recipes import assignment_layer
from flowkit.brightflow.config.schedule import Phase, phase_at
from flowkit.brightflow.data.cache import Cache
from flowkit.brightflow.data.loader import Loader
from flowkit.brightflow.data.pairs import file_pair
from flowkit.brightflow.engine import dry_run
from flowkit.brightflow.engine.distributed import Processes
from flowkit.brightflow.engine.learner import Learner
from flowkit.brightflow.training import CUDA_WORKERS
from flowkit.core.parallel import ahead
from flowkit.io.images import write_image
from flowkit.nets.architectures import build
from flowkit.nets.settings import ARCHITECTURES
from tests.brightflow import plain

LEAST_SPEEDUP = 3
MOST_SAVED = 1 / 5
_CARD_BYTES = 24e9
_LOADED_STEPS = 24


def paper_plan(*assignments: str) -> Plan:
    layers = [assignment_layer(assignment) for assignment in assignments]
    return new_plan(TrainingRequest(dataset="sintel", layers=layers), cuda=True)


def sintel_sized_loader(plan: Plan, folder: Path) -> Loader:
    """Pairs that are PNG files, each listed so often that it is decoded at nearly every use."""
    scene, paths = sintel_sized_scene(), (folder / "1.png", folder / "2.png")
    for path, frame in zip(paths, (scene.first, scene.second), strict=True):
        write_image(path, frame)
    return Loader([file_pair("scene", *paths)] * 10_000, plan.recipe, Cache(folder))


def saved_bytes(loss: Callable[[], Tensor]) -> int:
    """The size of everything that autograd keeps for the backward pass."""
    storages = {}

    def keep(tensor: Tensor) -> Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        loss()
    return sum(storage.nbytes() for storage in storages.values())


def compare_losses(crop: tuple[int, int], device: str, repeats: int, *, compile: bool) -> bool:
    """Masks, census and smoothness of one pair's 12 predictions, forward and backward."""
    plan = paper_plan(f"data.crop={list(crop)}")
    with TemporaryDirectory() as folder:
        batch = sintel_sized_loader(plan, Path(folder)).batch(0, [0], Phase())
    batch = batch.to(torch.device(device))
    coarse = 3 * torch.randn(12, 2, 2, 4, 4, generator=torch.Generator().manual_seed(0))
    flows = [
        torch.nn.functional.interpolate(flow, crop, mode="bicubic").to(device).requires_grad_()
        for flow in coarse
    ]
    parts = (lambda *_, **__: flows), None, plan.recipe, len(flows)
    ours_alone = BrightFlowLoss(recipe=plan.recipe, compile=compile)
    losses = {
        "flowkit": lambda: ours_alone.terms(batch, flows, Phase(), parts[0])["loss"],
        "plain": lambda: plain.total(*parts, batch, Phase())["loss"],
    }

    def gradient(name: str) -> Tensor:
        return torch.stack(torch.autograd.grad(losses[name](), flows)).cpu()

    ours, theirs = map(gradient, losses)
    apart = float((ours - theirs).abs().mean() / theirs.abs().mean())
    seconds = best_seconds({name: partial(gradient, name) for name in losses}, repeats, device)
    saved = {name: saved_bytes(loss) for name, loss in losses.items()}
    speedup, share = seconds["plain"] / seconds["flowkit"], saved["flowkit"] / saved["plain"]
    print(
        f"losses at {crop[1]}×{crop[0]}{', compiled' * compile}: {speedup:.1f}× as fast as plain "
        f"({1000 * seconds['flowkit']:.0f} ms against {1000 * seconds['plain']:.0f}); "
        f"{share:.1%} of its activations ({saved['flowkit'] / 1e6:.0f} MB against "
        f"{saved['plain'] / 1e6:.0f}); gradients {apart:.2%} apart",
        flush=True,
    )
    return speedup >= LEAST_SPEEDUP and share <= MOST_SAVED and apart < 0.01


def compare_steps(plan: Plan, device: str, repeats: int) -> bool:
    """A whole step with every loss on, beside float32 eager code with the plain losses.

    True if it is finite and would fit a 24 GB card. The plain version takes one pair at a time.
    """
    recipe, cuda = plan.recipe, device == "cuda"
    phase, slots = phase_at(recipe, recipe.schedule.steps - 1), range(recipe.data.batch)
    processes, rate = Processes(torch.device(device)), recipe.optimiser.learning_rate
    ours, theirs = (
        Learner(build(plan.architecture), plan.inference.iters, recipe, processes, compile=compile)
        for compile in (cuda, False)
    )
    with TemporaryDirectory() as folder:
        loader = sintel_sized_loader(plan, Path(folder))
        most = dry_run.pairs_at_once(ours, loader, 0, [phase])
        split = dry_run.split(slots, most)
        parts = [loader.batch(0, part, phase) for part in split]
        singles = [loader.batch(0, [slot], phase) for slot in slots]
        start = time.perf_counter()
        load = partial(loader.batch, slots=slots, phase=phase)
        with closing(ahead(load, range(_LOADED_STEPS), CUDA_WORKERS)) as batches:
            loading = max(time.perf_counter() - start for _ in batches) / _LOADED_STEPS

    def step() -> Tensor:
        return ours.step(parts, phase, rate)["gradient_norm"].cpu()

    def plain_step() -> Tensor:
        networks = theirs.model, theirs.corrector, recipe, plan.inference.iters
        for single in singles:
            (
                plain.total(*networks, single.to(processes.device), phase)["loss"] / len(slots)
            ).backward()
        return theirs.optimisers.step(rate).cpu()

    runs, peaks = {"flowkit": step, "plain": plain_step}, {}
    finite = all(bool(run().isfinite()) for run in runs.values())
    for name, run in runs.items() if cuda else ():
        torch.cuda.reset_peak_memory_stats()
        run()
        peaks[name] = torch.cuda.max_memory_allocated()
    seconds = best_seconds(runs, repeats, device)
    print(
        f"{recipe.network.arch} step: {seconds['plain'] / seconds['flowkit']:.1f}× as fast as "
        f"plain ({seconds['flowkit']:.2f} s against {seconds['plain']:.2f}), {len(split[0])} at "
        f"a time; loading takes {loading:.2f} s",
        *(f"{name} peaks at {peak / 1e9:.1f} GB" for name, peak in peaks.items()),
        sep="; ",
        flush=True,
    )
    return finite and peaks.get("flowkit", 0) / len(split[0]) < _CARD_BYTES


def gpu_check() -> bool:
    """The losses, and every architecture's step, at the paper's size on CUDA."""
    torch.backends.cudnn.benchmark = True
    passed = compare_losses((368, 496), "cuda", 5, compile=True)
    for name in ARCHITECTURES:
        torch.compiler.reset()  # Otherwise later networks would exceed the limit on recompiling.
        torch.cuda.empty_cache()
        passed &= compare_steps(paper_plan(f"network.arch={name}"), "cuda", 3)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crop", type=int, nargs=2, default=(192, 256), metavar=("H", "W"))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--compile", action="store_true", help="compile the losses")
    parser.add_argument("--step", choices=ARCHITECTURES, help="time a step of one pair instead")
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.step:
        sizes = f"data.crop={list(options.crop)}", "data.batch=1"
        plan = paper_plan(f"network.arch={options.step}", *sizes)
        return int(not compare_steps(plan, "cpu", options.repeats))
    crop = tuple(options.crop)
    return int(not compare_losses(crop, "cpu", options.repeats, compile=options.compile))


if __name__ == "__main__":
    sys.exit(main())
