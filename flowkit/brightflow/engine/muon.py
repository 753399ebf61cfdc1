"""Muon (Jordan and others, 2024): momentum whose matrices are made nearly orthogonal.

torch's own takes only two-dimensional parameters, not convolution kernels.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.9
"""The share of the running gradient that each step keeps."""
_QUINTIC = (3.4445, -4.775, 2.0315)
"""Muon's published coefficients, which draw singular values toward one."""
_ROUNDS = 5
"""Of Newton–Schulz, as published with those coefficients."""


class Muon(torch.optim.Optimizer):
    def __init__(self, kernels: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(kernels, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        [group] = self.param_groups
        for kernel in group["params"]:
            if kernel.grad is None:
                continue
            momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
            momentum.lerp_(kernel.grad, 1 - _MOMENTUM)
            update = _orthogonalised(kernel.grad.lerp(momentum, _MOMENTUM).flatten(1))
            kernel.mul_(1 - group["lr"] * group["weight_decay"])
            kernel.sub_(update.reshape(kernel.shape), alpha=group["lr"])


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Newton–Schulz rounds, which bring every singular value near one."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    linear, cubic, quintic = _QUINTIC
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(_ROUNDS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(
            gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear
        )
    return matrix
