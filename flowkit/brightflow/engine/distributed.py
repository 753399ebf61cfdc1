"""The processes that `torchrun` starts, or the single one without it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from inspect import signature
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch import distributed as dist
from torch.nn.parallel import DistributedDataParallel

from flowkit.core.errors import FlowkitError, InputError
from flowkit.nets.devices import pick_device

_PATIENCE = timedelta(hours=6)
"""One process may wait this long while another decodes a video or labels its share."""

Item = TypeVar("Item")


@dataclass(frozen=True)
class Processes:
    device: torch.device
    rank: int = 0
    size: int = 1
    launched: bool = False
    """Whether `torchrun` started it. Even one such process goes through the process group."""

    @property
    def leads(self) -> bool:
        """Whether this is the one process that writes the run folder."""
        return self.rank == 0

    def share(self, items: Sequence[Item]) -> Sequence[Item]:
        return items[self.rank :: self.size]

    def gathered(self, value: Item) -> list[Item]:
        """Every process's value, by rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def summed(self, values: Tensor) -> Tensor:
        """A host tensor, added up over the processes without waiting for any GPU."""
        if self.size > 1:
            dist.all_reduce(values)
        return values

    @contextmanager
    def together(self) -> Iterator[None]:
        """Wait for all processes after the block. If it failed in one, it fails in all."""
        failure = None
        try:
            yield
        except FlowkitError as error:
            failure = error
        for found in (failure, *self.gathered(failure)):
            if found:
                raise found

    def synchronised(self, module: nn.Module, *, partly_used: bool = False) -> nn.Module:
        """Gradients are averaged. Batch norm's statistics stay each process's own."""
        if not self.launched:
            return module
        renamed = "forward_sync_buffers" in signature(DistributedDataParallel).parameters
        buffers: Any = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
        return DistributedDataParallel(module, find_unused_parameters=partly_used, **buffers)


@contextmanager
def joined(device_name: str | None) -> Iterator[Processes]:
    if device_name in (None, "auto"):
        device_name = "cuda" if torch.cuda.is_available() else "cpu"
    size, device = int(os.environ.get("WORLD_SIZE", 1)), pick_device(device_name)
    if device.type == "cuda":
        if size > 1 and device.index is not None:
            raise InputError(f"several processes cannot share {device}; name the device cuda")
        device = pick_device(f"cuda:{os.environ['LOCAL_RANK'] if size > 1 else device.index or 0}")
        torch.cuda.set_device(device)
    if "RANK" not in os.environ or "WORLD_SIZE" not in os.environ:
        yield Processes(device)
        return
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, timeout=_PATIENCE)
    try:
        yield Processes(device, dist.get_rank(), size, launched=True)
    finally:
        dist.destroy_process_group()
