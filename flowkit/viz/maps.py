"""Pictures of the (H, W) maps that come with a result: confidence, blur and gain."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from flowkit.core.checks import check_choice
from flowkit.core.errors import InputError
from flowkit.viz import legends
from flowkit.viz.colours import DEPTH_RAMP, Ramp, Scale, ramp_colours

_DOUBT: Ramp = ((104, 8, 40), (204, 48, 40), (244, 140, 56), (252, 212, 128), (250, 250, 244))
_SIGNED: Ramp = ((24, 72, 150), (110, 168, 214), (246, 246, 244), (236, 150, 96), (160, 36, 32))


@dataclass(frozen=True)
class _MapStyle:
    detail: str
    ramp: Ramp
    scale: Callable[[np.ndarray], Scale]
    label: Callable[[float], str] = legends.number
    spread: Callable[[np.ndarray], np.ndarray] = np.asarray
    """From the map's values to those over which the colours are spread evenly."""


def _around_zero(least: float) -> Callable[[np.ndarray], Scale]:
    """Both signs share one limit, of at least `least`, so that noise about zero stays pale."""

    def scale(values: np.ndarray) -> Scale:
        sizes = np.abs(values[np.isfinite(values)])
        limit = max(least, float(np.percentile(sizes, 99))) if sizes.size else least
        return Scale(-limit, limit)

    return scale


def _stops(gain: np.ndarray) -> np.ndarray:
    """Half and twice lie equally far from 1."""
    return np.log2(np.maximum(gain, 2.0**-10))


def _confidence_scale(values: np.ndarray) -> Scale:
    if np.any((values < 0) | (values > 1)):
        raise InputError(
            f"a confidence runs from 0 to 1, and this reaches {np.nanmax(abs(values)):g}"
        )
    return Scale(0, 1)


MAP_STYLES = {
    "confidence": _MapStyle("error within 1 px", _DOUBT, _confidence_scale),
    "blur": _MapStyle(
        "red: 2nd is blurrier", _SIGNED, _around_zero(0.5), lambda value: f"{value:.2g} px"
    ),
    "gain": _MapStyle(
        "second over first",
        _SIGNED,
        _around_zero(0.25),
        lambda stops: f"{2**stops:.2f}",
        _stops,
    ),
}


def quantity_picture(values: np.ndarray, *, signed: bool) -> tuple[np.ndarray, Ramp, Scale]:
    """An (H, W) quantity in colours that span all but its extremes. `signed` centres them on 0."""
    finite = values[np.isfinite(values)]
    low, high = map(float, np.percentile(finite, [0.5, 99.5])) if finite.size else (0.0, 1.0)
    if signed:
        low, high = -max(-low, high), max(-low, high)
    scale = Scale(low, high if high > low else low + (abs(low) or 1))
    ramp = _SIGNED if signed else DEPTH_RAMP
    return ramp_colours(values, scale, ramp), ramp, scale


def map_scale(name: str, values: np.ndarray) -> Scale:
    """The scale that suits one map. That of a gain is in stops."""
    check_choice("the map", name, MAP_STYLES)
    if values.ndim != 2:
        raise InputError(f"it holds flow, and a {name} map has one value a pixel")
    return MAP_STYLES[name].scale(MAP_STYLES[name].spread(values))


def map_picture(
    name: str, values: np.ndarray, *, scale: Scale | None = None, legend: bool = True
) -> np.ndarray:
    """Draw a map that comes with a result.

    Parameters
    ----------
    name : {"confidence", "blur", "gain"}
    values : ndarray, shape (H, W)
        NaN is drawn black.
    scale : flowkit.viz.colours.Scale, optional
        `Scale(low, high)`; a gain's is in stops. By default it suits the values.
    legend : bool, default True
        Without it, the picture has the map's size.

    Returns
    -------
    ndarray, shape (rows, columns, 3), uint8

    Raises
    ------
    InputError
        If `values` is flow, or a confidence outside 0 to 1.

    Examples
    --------
    >>> map_picture("confidence", np.ones((40, 60)), legend=False).shape
    (40, 60, 3)
    """
    own = map_scale(name, values)
    style, scale = MAP_STYLES[name], scale or own
    picture = ramp_colours(style.spread(values), scale, style.ramp)
    if not legend:
        return picture
    labels = [style.label(value) for value in (scale.low, (scale.low + scale.high) / 2, scale.high)]
    return legends.with_colour_bar(picture, name.capitalize(), style.detail, style.ramp, labels)
