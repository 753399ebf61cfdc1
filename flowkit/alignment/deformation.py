"""The smooth flow from a reference to each frame of a specimen that deforms.

Optical flow finds the motion. It allows for objects' edges, which tissue lacks, and so follows
noise more than it need. The model's spline is then fitted to the images themselves.
"""

import numpy as np

from flowkit.filterflow.model import Bending, Data, Model, Penalty, SplineBasis, State

_BORDER_WEIGHT = 1000
"""1/σ² of a slope across the border, beyond the mean one. A σ of 3% is about tissue's strain."""


def _flat_borders(state: State) -> Penalty:
    """Every pixel must move somewhere, and a free spline swings wide where the evidence ends."""
    weights = np.zeros_like(state.roughness)
    weights[:, [0, -1], 0] = weights[[0, -1], :, 1] = _BORDER_WEIGHT
    return Penalty(weights * state.roughness, by_roughness=weights)


class Deformation:
    def __init__(self, reference: np.ndarray, ignore: np.ndarray | None) -> None:
        self._reference, self._ignore = reference, ignore
        terms = Data(), Bending(order=4, pooling=10), _flat_borders
        self._model = Model(terms, basis=SplineBasis(), epochs=8)

    def flow_to(self, image: np.ndarray) -> np.ndarray:
        """(2, H, W), or a `NoMatchError`."""
        found = self._model.estimate(self._reference, image, ignore=self._ignore, threads=1)
        return np.ascontiguousarray(np.moveaxis(found.flow, 2, 0))
