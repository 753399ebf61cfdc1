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


@dataclass(frozen=True)
class AlignSettings(Checked):
    to: str = "first"
    """One of `TARGETS`, or an image's path."""
    motion: str = "rigid"
    smoothing: Annotated[float, 0.1, 60] | None = None
    """Motion that repeats within this many seconds is shake. None is `SMOOTHING`."""
    channel: Annotated[int, 1, 10_000] | None = None
    """The channel of a stack that is compared, from 1. None is the mean of them all."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(setting("motion"), self.motion, MOTIONS)
        if self.to == "smooth" and self.motion == "flow":
            raise InputError(
                f"{setting('to')} smooth stabilises the camera, so it needs a {setting('motion')} "
                f"of {', '.join(MATRIX_MOTIONS)}"
            )
        if self.to != "smooth" and self.smoothing is not None:
            raise InputError(f"{setting('smoothing')} is for {setting('to')} smooth")

    def describe(self) -> dict[str, Any]:
        """As plain JSON values."""
        return {name: value for name, value in vars(self).items() if value is not None}
