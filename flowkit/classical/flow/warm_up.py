"""Compiling flow mode's last stages, in a second process, while a first run compiles its first.

Numba compiles on one thread. The two meet in the middle, and share their work through the cache.
"""

import numpy as np

from flowkit.classical.matching.interpolation import Field, interpolate
from flowkit.classical.matching.reliability import Matches
from flowkit.classical.matching.superpixels import slic
from flowkit.classical.variational.refiner import Refiner
from flowkit.imageops.planes import doubled_flow, doubled_slopes, interleaved
from flowkit.imageops.workers import SERIAL


def warm_up() -> None:
    """Run each stage after matching on a blank, the last one first."""
    workers, shape, blank = SERIAL, (24, 24), np.zeros((4, 12, 12), np.float32)
    field = Field(doubled_flow(blank[:2], shape, workers), doubled_slopes(blank, shape, workers))
    image = field.jacobian[:3]
    interleaved(field.flow, workers)
    refiner = Refiner(image, image, workers)
    refiner.filter_boundaries(field, refiner.mismatch(field.flow), 1)
    refiner.refine(field, 1)
    interpolate(slic(image, 6, 1, workers), Matches(blank[:2], blank[0] + 1, 3), 4, 1, workers)


if __name__ == "__main__":
    warm_up()
