"""Filter Flow's modes, presets and options. Light enough for `--help`."""

from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, Literal, get_args

from flowkit.classical.settings import Motion, SolverSettings
from flowkit.core.checks import Checked, check_choice, checked
from flowkit.core.errors import InputError, setting
from flowkit.filterflow.model.settings import PaperSettings
from flowkit.results.modes import MODES

Preset = Literal["fast", "default", "paper"]
PRESETS: tuple[Preset, ...] = get_args(Preset)

_MODES_OF = {
    "min_disparity": ("stereo",),
    "max_disparity": ("stereo",),
    "motion": ("affine",),
    "smoothness": ("flow", "stereo", "defocus"),
    "lighting": ("flow", "stereo", "defocus"),
}
"""The settings that only some modes have."""


@dataclass(frozen=True)
class Settings(Checked):
    """Everything that can change a result. The thread count cannot, except under `paper`."""

    mode: str = "flow"
    preset: Preset = "default"
    min_disparity: float | None = None
    max_disparity: float | None = None
    paper: PaperSettings | None = None
    motion: Motion | None = None
    """Affine mode's family of matrices. None is affine."""
    smoothness: float | None = None
    """A factor on what the solver chooses for the images. Under `paper`, that model's weight."""
    lighting: bool = False
    """Also solve for the gain between the images."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("mode", self.mode, MODES)
        for name, allowed in _MODES_OF.items():
            value = getattr(self, name)
            if name == "smoothness" and self.preset == "paper":
                continue  # All of the paper's models have that weight.
            if value is not None and value is not False and self.mode not in allowed:
                raise InputError(
                    f"{setting(name)} is for {' or '.join(allowed)} mode, not for {self.mode}"
                )
        limits = [limit for limit in (self.min_disparity, self.max_disparity) if limit is not None]
        if len(limits) == 2 and limits[0] >= limits[1]:
            raise InputError(
                f"the least disparity, {limits[0]:g}, must be below the greatest, {limits[1]:g}"
            )
        if len(limits) == 1 and self.max_disparity is not None and self.max_disparity <= 0:
            raise InputError("a greatest disparity of zero or less needs a least disparity too")
        if self.paper is not None and self.preset != "paper":
            raise InputError(f"the paper's options are for the paper preset, not for {self.preset}")
        if self.preset == "paper":
            weight: Any = {} if self.smoothness is None else {"smoothness": self.smoothness}
            object.__setattr__(self, "paper", replace(self.paper or PaperSettings(), **weight))
            object.__setattr__(self, "smoothness", None)
        checked("smoothness", self.smoothness, Annotated[float, 0.001, 1000] | None)

    @property
    def classical(self) -> SolverSettings:
        """For the conventional solver, whose result is also the start of `paper`."""
        return SolverSettings(
            preset="fast" if self.preset == "fast" else "default",
            min_disparity=self.min_disparity,
            max_disparity=self.max_disparity,
            motion=self.motion or "affine",
            smoothness=self.smoothness or 1.0,
        )

    def describe(self) -> dict[str, Any]:
        """As plain JSON values."""
        given = {
            name: value
            for name, value in asdict(self).items()
            if value is not None and value is not False
        }
        return {"method": "filterflow", **given}
