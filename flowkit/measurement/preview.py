"""A measurement at a glance: its size with arrows, vorticity, strain and uncertainty."""

import numpy as np

from flowkit.core.fields import magnitude
from flowkit.measurement.result import Measurement
from flowkit.viz import legends
from flowkit.viz.arrows import draw_arrows
from flowkit.viz.maps import quantity_picture
from flowkit.viz.pictures import tiled

_SIDES = 400, 1100
"""Pixels: a panel's least width, which its legend needs, and its greatest side."""


def preview_of(found: Measurement) -> np.ndarray:
    """(H, W, 3) uint8. What was not measured is black."""
    found, settings = found.sampled(-(-max(found.flag.shape) // _SIDES[1])), found.settings
    zoom = min(-(-_SIDES[0] // len(found.x)), _SIDES[1] // max(found.flag.shape))
    units = settings.units | {"gradient": "1/s" if settings.dt else "per pair"}
    axes = "anticlockwise" if settings.y_up else "clockwise"

    def enlarged(values: np.ndarray) -> np.ndarray:
        return values.repeat(zoom, 0).repeat(zoom, 1)

    tiles: list[np.ndarray] = []
    for title, detail, values in (
        ("Speed" if settings.dt else "Displacement", units["flow"], magnitude(found.flow)),
        ("Vorticity", f"{units['gradient']}; red is {axes}", found.vorticity),
        ("Major principal strain", settings.strain.title(), found.principal_strain[..., 0]),
        ("Uncertainty", f"sigma, {units['flow']}", magnitude(found.sigma)),
    ):
        picture, ramp, scale = quantity_picture(enlarged(values), signed=title == "Vorticity")
        if not tiles and scale.high > 0:
            arrows = enlarged(found.flow) * (1, -1 if settings.y_up else 1) / scale.high
            picture, _ = draw_arrows(picture, arrows, 1)
        labels = [f"{value:.3g}" for value in np.linspace(scale.low, scale.high, 3)]
        tiles.append(legends.with_colour_bar(picture, title, detail, ramp, labels))
    return tiled(tiles)
