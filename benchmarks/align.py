"""`flowkit align --motion flow` beside scikit-image's iterative Lucas–Kanade."""

import sys
import time
from collections.abc import Callable, Iterator

import numpy as np
from skimage.registration import optical_flow_ilk

from benchmarks.footage import deforming_stack
from benchmarks.tables import Targets, print_table
from flowkit.alignment.deformation import Deformation

SPECIMENS = [
    ("cells", 20, 24),
    ("cells", 200, 12),
    ("immunohistochemistry", 30, 24),
    ("camera", 100, 40),
]
"""Each with its photons where it is bright, and the length of its deformation's waves."""
ILK_RADII = (7, 12, 20)
_MARGIN = 16


def deforming(targets: Targets, seed: int = 0) -> None:
    def rows() -> Iterator[list[str]]:
        for specimen, photons, wave in SPECIMENS:
            (first, _), *frames = deforming_stack(specimen, 5, photons, wave, seed=seed)

            def score(flow_to: Callable[[np.ndarray], np.ndarray], frames=frames) -> np.ndarray:
                began = time.process_time()
                errors = np.array([np.hypot(*(flow_to(frame) - flow)) for frame, flow in frames])
                seconds = (time.process_time() - began) / len(frames)
                return np.array([errors[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN].mean(), seconds])

            def ilk(radius: int, first=first) -> Callable[[np.ndarray], np.ndarray]:
                return lambda frame: optical_flow_ilk(
                    *((one - one.mean()) / one.std() for one in (first, frame)), radius=radius
                )[::-1]

            Deformation(first, None).flow_to(frames[0][0])
            own = score(Deformation(first, None).flow_to)
            peers = [score(ilk(radius)) for radius in ILK_RADII]
            best = min(peer[0] for peer in peers)
            targets.at_most(f"Error over ILK's best, {specimen}, {photons}", own[0] / best, 1)
            figures = (f"{error:.3f} px, {seconds:.2f} s" for error, seconds in (own, *peers))
            yield [specimen, str(photons), str(wave), *figures]

    radii = (f"ILK, radius {radius}" for radius in ILK_RADII)
    print_table(["Specimen", "Photons", "Waves, px", "flowkit", *radii], rows())


if __name__ == "__main__":
    found = Targets()
    deforming(found)
    print_table(["Target", "Measured", "Limit", ""], found.rows)
    sys.exit(not found.all_met())
