"""Compiling flow mode's last stages, in a second process, while a first run compiles its first.

Numba compiles on one thread. Each takes about half of the work, and they share it by the cache.
"""

import gc

import numpy as np

from flowkit.classical.flow.objects import add_lost_objects
from flowkit.classical.matching.interpolation import Field, interpolate
from flowkit.classical.matching.reliability import Matches
from flowkit.classical.matching.superpixels import Superpixels
from flowkit.classical.variational.refiner import Refiner
from flowkit.imageops.perceptron import predict, stored_weights
from flowkit.imageops.planes import doubled_flow, doubled_slopes, interleaved
from flowkit.imageops.simd import LANES
from flowkit.imageops.workers import SERIAL


def warm_up() -> None:
    """Run each stage after matching on a square that vanishes."""
    shape, blank = (64, 64), np.zeros((4, 32, 32), np.float32)
    # These come first, since they need no kernel that the other process is compiling now.
    labels, centres = np.zeros((48, 48), np.int32), np.zeros((1, 5), np.float32)
    lone = Superpixels(labels, (1, 1), centres, labels[:1, :16] - 1, blank[0, :1, :16])
    interpolate(lone, Matches(blank[:2], blank[0] + 1, 3), 4, 1, SERIAL)
    hidden, output = stored_weights("flowkit.classical.flow")
    predict(
        np.zeros((1, 1, len(hidden) - 1, LANES), np.float32), hidden, output, 0, blank[0].copy()
    )
    field = Field(doubled_flow(blank[:2], shape, SERIAL), doubled_slopes(blank, shape, SERIAL))
    interleaved(field.flow, SERIAL)
    first, second = np.zeros((2, 3, *shape), np.float32)
    first[:, 24:40, 24:40] = 1
    refiner = Refiner(first, second, SERIAL)
    refiner.filter_boundaries(field, refiner.mismatch(field.flow), 1)
    add_lost_objects(field, refiner, SERIAL)
    refiner.refine(field, 1)


if __name__ == "__main__":
    gc.disable()
    warm_up()
