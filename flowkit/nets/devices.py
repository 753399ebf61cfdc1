"""Choosing where a network runs, and in which precision."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, cast, get_args

import torch

from flowkit.core.checks import check_choice
from flowkit.core.errors import InputError
from flowkit.nets.settings import Precision


def pick_device(name: str | None = None) -> torch.device:
    """The named device, checked; by default CUDA, else MPS, else the CPU."""
    counts = {
        "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    if name is None or name == "auto":
        return torch.device(next(kind for kind, count in counts.items() if count))
    kind, colon, index = str(name).partition(":")
    if kind not in counts or (colon and not index.isdecimal()):
        raise InputError(f"the device must be auto, cpu, mps, cuda or cuda:N, not {name!r}")
    if int(index or 0) >= counts[kind]:
        raise InputError(
            f"the device {name} is not available: torch sees {counts[kind]} of its kind"
        )
    return torch.device(kind, int(index)) if colon else torch.device(kind)


def pick_precision(precision: Precision, device: torch.device, on_cuda: Precision) -> Precision:
    """The named precision; by default `on_cuda` there, and float32 elsewhere."""
    check_choice("precision", precision, get_args(Precision))
    if precision == "auto":
        return on_cuda if device.type == "cuda" else "float32"
    return precision


@contextmanager
def computing_in(precision: Precision, device: torch.device) -> Iterator[None]:
    """Run convolutions in this precision. Left alone, cuDNN would round float32 to 10 bits."""
    cudnn: Any = torch.backends.cudnn
    with ExitStack() as stack:
        # A flag that is unset follows the one above it, and once set it cannot be unset. So the
        # convolutions' own is touched only where the caller has set it already.
        for flag in (cudnn, cudnn.conv):
            if cudnn.conv.fp32_precision != "ieee":
                before = flag.fp32_precision
                follows = flag is cudnn and before == cast(Any, torch.backends).fp32_precision
                stack.callback(setattr, flag, "fp32_precision", "none" if follows else before)
                flag.fp32_precision = "ieee"
        mixed = precision != "float32"
        with torch.autocast(device.type, getattr(torch, precision) if mixed else None, mixed):
            yield


@contextmanager
def using_threads(threads: int | None) -> Iterator[None]:
    """Limit torch to this many threads, and leave the caller's count as it was."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def full_precision(tensor: torch.Tensor) -> AbstractContextManager[object]:
    """Suspend mixed precision, for geometry: 16 bits cannot hold a sub-pixel position."""
    kind = "cpu" if tensor.is_meta else tensor.device.type
    # An exporter rewrites its whole graph for each such region, even one that changes nothing.
    return torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext()


@contextmanager
def measuring(tensor: torch.Tensor) -> Iterator[None]:
    """For evidence that has nothing to learn: in full precision, and without gradients."""
    with torch.no_grad() if torch.is_grad_enabled() else nullcontext(), full_precision(tensor):
        yield
