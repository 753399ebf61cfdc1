"""The choices of a measurement, and their units. Light enough for `--help`."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from flowkit.core.checks import Checked
from flowkit.core.errors import InputError, setting

Strain = Literal["small", "green-lagrange", "hencky"]
Pairing = Literal["consecutive", "double", "reference"]
Format = Literal["csv", "vtk", "h5", "npz"]
STEP = 4
"""Pixels between the points of a file: the spline's own spacing, so that no detail is lost."""

_PREFIXES = {"": 1, "c": 1e-2, "m": 1e-3, "u": 1e-6, "µ": 1e-6, "μ": 1e-6, "n": 1e-9, "k": 1e3}
_UNITS = {
    "pixel_size": {f"{prefix}m": size for prefix, size in _PREFIXES.items()} | {"in": 0.0254},
    "dt": {f"{prefix}s": size for prefix, size in _PREFIXES.items()} | {"min": 60, "h": 3600},
}
_Size = Annotated[float, 1e-12, 1e9]


@dataclass(frozen=True, kw_only=True)
class MeasureSettings(Checked):
    """`flowkit.measure` describes each."""

    pixel_size: _Size | None = None
    dt: _Size | None = None
    incompressible: bool = False
    y_up: bool = False
    strain: Strain = "green-lagrange"

    @classmethod
    def of(cls, **given: Any) -> "MeasureSettings":
        """Sizes may be text with a unit, such as "0.1mm" and "2ms"."""
        for name, units in _UNITS.items():
            if isinstance(text := given.get(name), str):
                match = re.fullmatch(r"\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(\w+)\s*", text)
                if not match or match[2] not in units:
                    example = "2ms" if name == "dt" else "0.1mm"
                    raise InputError(
                        f"{setting(name)} needs a number and a unit, like {example}, not {text!r}"
                    )
                given[name] = float(f"{float(match[1]) * units[match[2]]:.15g}")
        return cls(**given)

    @property
    def units(self) -> dict[str, str]:
        """Of lengths, of u and v, and of their derivatives."""
        length, rate = "m" if self.pixel_size else "px", "/s" if self.dt else ""
        return {"length": length, "flow": length + rate, "gradient": "1" + rate}
