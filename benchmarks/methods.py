"""Every method that the benchmarks run on a pair, ours and the peers', by mode and name."""

from collections.abc import Callable

import numpy as np

from benchmarks import peers
from benchmarks.tables import THREADS
from flowkit import Estimate, FilterFlow

Method = Callable[[np.ndarray, np.ndarray], Estimate]


def ours(mode: str, preset: str, threads: int = THREADS, **options: bool) -> Method:
    """A new solver for each pair, so that a repeated pair's features are not reused."""
    return lambda *pair: FilterFlow(mode, preset, threads, **options).estimate(*pair)


def _with_ours(mode: str, others: dict) -> dict[str, Method]:
    own = {preset: ours(mode, preset) for preset in ("default", "fast", "paper")}
    return own | {name: peer.estimate for name, peer in others.items()}


METHODS = {
    "flow": _with_ours("flow", peers.flow_peers()),
    "stereo": _with_ours("stereo", peers.stereo_peers()),
    "affine": _with_ours("affine", {"SIFT and ECC": peers.SiftEcc()}),
}


def chosen(mode: str, *names: str) -> dict[str, Method]:
    return {name: METHODS[mode][name] for name in names}
