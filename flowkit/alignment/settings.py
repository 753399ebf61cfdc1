"""What frames are aligned to, and how. Light enough for `--help`."""

from dataclasses import dataclass
from typing import Annotated, Any

from flowkit.classical.settings import MOTIONS as MATRIX_MOTIONS
from flowkit.core.checks import Checked, check_choice
from flowkit.core.errors import InputError, setting

TARGETS = ("first", "mean", "smooth")
MOTIONS = (*MATRIX_MOTIONS, "flow")
SMOOTHING = 2.5
"""Seconds. A hand shakes faster than this, and a pan is slower."""
MAX_ZOOM = 1.2
"""A factor. It hides a twelfth of the frame on each side, which is enough for a walk."""


@dataclass(frozen=True)
class AlignSettings(Checked):
    to: str = "first"
    """One of `TARGETS`, or an image's path."""
    motion: str | None = None
    """One of `MOTIONS`. None is the simplest matrix that fits, or "flow" under "smooth"."""
    smoothing: Annotated[float, 0.1, 60] | None = None
    """Motion that repeats within this many seconds is shake. None is `SMOOTHING`."""
    max_zoom: Annotated[float, 1, 2] | None = None
    """The most by which stabilisation may enlarge a shot. None is `MAX_ZOOM`."""
    channel: Annotated[int, 1, 10_000] | None = None
    """The channel of a stack that is compared, from 1. None is the mean of them all."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(setting("motion"), self.motion or "rigid", MOTIONS)
        if self.to == "smooth" and self.motion is None:
            object.__setattr__(self, "motion", "flow")
        for name in ("smoothing", "max_zoom"):
            if self.to != "smooth" and getattr(self, name) is not None:
                raise InputError(f"{setting(name)} is for {setting('to')} smooth")

    def describe(self) -> dict[str, Any]:
        """As plain JSON values."""
        return {name: value for name, value in vars(self).items() if value is not None}
