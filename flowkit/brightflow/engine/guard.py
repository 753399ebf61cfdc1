"""Noticing a run that has gone wrong."""

import math
from collections.abc import Mapping
from dataclasses import replace

from flowkit.brightflow.config.settings import Monitoring
from flowkit.core.errors import RunError

_LEAST_PATIENCE = 25
"""Steps. Fewer could stop a short run before it has begun to learn."""


class Diverged(RunError):
    """Training cannot usefully go on."""


class Guard:
    """Follows every step's figures. No checkpoint is written while it has a doubt."""

    def __init__(self, settings: Monitoring, steps: int) -> None:
        # A short run would otherwise end before its patience did.
        most = max(_LEAST_PATIENCE, steps // 10)
        self.settings = replace(
            settings,
            occluded_patience=min(settings.occluded_patience, most),
            collapse_patience=min(settings.collapse_patience, most),
        )
        self._occluded = self._still = 0

    @property
    def doubt(self) -> str | None:
        if self._occluded:
            return f"everything is occluded (under {self.settings.least_visible:.0%} is visible)"
        if self._still:
            return (
                f"the flow has collapsed to zero (under {self.settings.least_motion:g} px), "
                "or the frames do not move"
            )
        return None

    def check(self, step: int, figures: Mapping[str, float]) -> None:
        if broken := [name for name, value in figures.items() if not math.isfinite(value)]:
            raise Diverged(f"at step {step:,} the loss is not finite (in {', '.join(broken)})")
        settings = self.settings
        hidden = figures.get("visible", 1) < settings.least_visible
        self._occluded = self._occluded + 1 if hidden else 0
        self._still = self._still + 1 if figures["motion"] < settings.least_motion else 0
        if (
            self._occluded >= settings.occluded_patience
            or self._still >= settings.collapse_patience
        ):
            since = step + 1 - (self._occluded or self._still)
            raise Diverged(f"in steps {since:,} to {step:,}, {self.doubt}")
