"""Everything that decides a run's result. Importing this does not load torch.

The defaults are the paper's Sintel recipe. Run folders store these fields by name, so a new
field needs a default that describes the runs made before it existed.
"""

import math
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any, Literal

from flowkit.core.checks import Checked, check_choice, checked
from flowkit.core.errors import InputError
from flowkit.datasets.catalog import DATASETS
from flowkit.datasets.synthetic import SceneSettings
from flowkit.nets.settings import ARCHITECTURES, MAX_ITERS

Share = Annotated[float, 0, 1]
Amount = Annotated[float, 0, math.inf]
Octaves = Annotated[float, -4, 4]
Whole = Annotated[int, 0, 10**9]
Count = Annotated[int, 1, 10**9]
Side = Annotated[int, 32, 4096]

TEACHERS = ("none", "filterflow", "truth")
TRAINING_DATASETS = (*DATASETS, "frames", "synthetic")


def _needs(*needs: str) -> dict[str, tuple[str, ...]]:
    """Marks a setting that acts only in a run with all of these, as `plan.features` names them."""
    return {"needs": needs}


@dataclass(frozen=True, kw_only=True)
class Network(Checked):
    arch: str = "raft"
    options: dict = field(default_factory=dict)
    """Fields of `Architecture` to change, such as SCV's `stride`."""
    iters: Annotated[int, 0, MAX_ITERS] = 0
    """K. Zero means the starting weights' count, or else the architecture's."""
    most_iters: Annotated[int, 1, MAX_ITERS] = field(
        metadata=_needs("random weights"), default=MAX_ITERS
    )
    """A limit on the architecture's count."""
    scv_norm: Literal["instance", "batch"] = field(
        metadata=_needs("random weights", "SCV"), default="instance"
    )
    scv_matches: Annotated[int, 1, 128] = field(metadata=_needs("random weights", "SCV"), default=8)
    alone_share: Share = field(metadata=_needs("a guided network"), default=0.0)
    """The share of steps in which a guided network is not shown the solver's flow."""
    refine: bool = False
    """Stored with the weights: whether Filter Flow's sub-pixel stage follows them."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    export: Literal["float32", "float16"] = "float32"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("arch", self.arch, tuple(ARCHITECTURES))


@dataclass(frozen=True, kw_only=True)
class DataSettings(Checked):
    batch: Annotated[int, 1, 4096] = 8
    """Pairs in a step, over all processes."""
    crop: tuple[Side, Side] = (368, 496)
    """Height and width."""
    context: Whole = field(metadata=_needs("census"), default=100_000)
    """How far past the crop a warp can read. Zero switches full-image warping off."""
    reshuffle: bool = True
    skip_cuts: bool = field(metadata=_needs("the dataset frames"), default=True)
    video_gb: Annotated[float, 1e-6, math.inf] = field(
        metadata=_needs("the dataset frames"), default=8.0
    )
    """The most disk space for decoded video. Longer footage is thinned evenly."""
    most_pairs: Whole = 0
    """Train on at most this many pairs, evenly spaced. Zero means all."""
    known_motion: Share = 0.0
    """The share of steps that learn from the pairs' own frames, rendered with a known motion."""
    known_motion_pairs: Annotated[int, 1, 10**6] = field(
        metadata=_needs("data.known_motion"), default=128
    )
    scenes: Annotated[int, 1, 10**6] = field(metadata=_needs("the dataset synthetic"), default=2000)
    scene_seed: Whole = field(metadata=_needs("the dataset synthetic"), default=0)
    scene_variants: tuple[dict, ...] = field(metadata=_needs("the dataset synthetic"), default=())
    """Changes to the generator's settings, which the scenes take in turn."""


@dataclass(frozen=True, kw_only=True)
class Augmentation(Checked):
    """Each `Share` but the four strengths is a probability."""

    brightness: Share = 0.4
    contrast: Share = 0.4
    saturation: Share = 0.4
    hue: Share = 0.159
    separate_colours: Share = 0.2
    noise: Annotated[float, 0, 255] = 0.0
    """The largest standard deviation of the noise added to A, in levels."""
    rescale: Share = 0.8
    octaves: tuple[Octaves, Octaves] = field(
        metadata=_needs("augmentation.rescale"), default=(-0.2, 0.6)
    )
    stretch: Share = field(metadata=_needs("augmentation.rescale"), default=0.8)
    stretch_octaves: Annotated[float, 0, 2] = field(
        metadata=_needs("augmentation.rescale", "augmentation.stretch"), default=0.2
    )
    flip_horizontal: Share = 0.5
    flip_vertical: Share = 0.1
    eraser: Share = 0.0
    eraser_sides: tuple[Count, Count] = field(
        metadata=_needs("augmentation.eraser"), default=(50, 99)
    )


@dataclass(frozen=True, kw_only=True)
class LossSettings(Checked):
    sequence_decay: Share = 0.8
    last: Whole = field(metadata=_needs("census"), default=0)
    """Census and smoothness score only this many of the last predictions. Zero means all."""
    census: Amount = field(metadata=_needs("census"), default=1.0)
    """Its weight."""
    grey: tuple[Share, Share, Share] = field(
        metadata=_needs("census"), default=(0.2989, 0.5870, 0.1140)
    )
    occlusion: Literal["range-map", "forward-backward", "teacher", "none"] = field(
        metadata=_needs("census"), default="range-map"
    )
    """`teacher` keeps the pixels where the teacher's round trip holds, while there is one."""
    smoothness: Amount = field(metadata=_needs("census"), default=2.5)
    smoothness_order: Annotated[int, 1, 2] = field(
        metadata=_needs("census", "loss.smoothness"), default=1
    )
    edge_constant: Amount = field(metadata=_needs("census", "loss.smoothness"), default=150 / 255)
    """λ/s, for intensities from 0 to 255."""
    smoothness_components: Literal["mean", "sum"] = field(
        metadata=_needs("census", "loss.smoothness"), default="mean"
    )
    self_supervision: Amount = field(metadata=_needs("self-supervision"), default=0.3)
    self_margin: Count = field(metadata=_needs("self-supervision"), default=64)
    """The student's margin, which never exceeds a quarter of the crop's shorter side."""


@dataclass(frozen=True, kw_only=True)
class Correction(Checked):
    enabled: bool = field(metadata=_needs("census"), default=True)
    size: Literal["basic", "small", "sharp"] = field(metadata=_needs("corrector"), default="basic")
    """The paper's; a light one, for smooth changes; or that one with moving shadows' edges too."""
    zero_start: bool = field(metadata=_needs("corrector"), default=True)
    """Whether it starts by changing nothing, so that a short warm-up does no harm. The sharp
    corrector's single pixels start small, but not at zero."""
    weight: Amount = field(metadata=_needs("corrector"), default=0.1)
    stop_gradient: bool = field(metadata=_needs("corrector"), default=True)
    clip: bool = field(metadata=_needs("correction"), default=True)
    gate: Literal["splat", "paper", "census", "edges", "none"] = field(
        metadata=_needs("correction"), default="splat"
    )
    """The first two ask whether a pixel's colour matches better; `census` asks the loss itself.
    `edges` changes no frame, and hides from the census wherever the correction has a step."""
    visible_only: bool = field(metadata=_needs("corrector"), default=True)
    """Whether C₂ is multiplied by O₂."""

    @property
    def active(self) -> bool:
        """Without a weight, the corrector would never train."""
        return self.enabled and self.weight > 0


@dataclass(frozen=True, kw_only=True)
class Teacher(Checked):
    name: str = field(metadata=_needs("teacher"), default="none")
    """`truth` is the generator's own flow, for synthetic scenes."""
    preset: Literal["fast", "default"] = field(
        metadata=_needs("the solver's labels"), default="default"
    )
    weight: Amount = field(metadata=_needs("teacher", "census"), default=1.0)
    occluded_weight: Share = field(metadata=_needs("labels"), default=0.0)
    backward: bool = field(metadata=_needs("teacher"), default=True)
    """Whether it labels both directions."""
    improved: bool = field(metadata=_needs("labels", "guided weights"), default=False)
    """Whether guided starting weights improve the solver's flow before it serves as labels."""
    slack: Amount = field(metadata=_needs("teacher", "census"), default=0.0)
    """How far the last prediction may leave a label for free, in pixels, where the census sees."""
    relative: bool = field(metadata=_needs("labels"), default=False)
    """Take the logarithm of each pair's error, so that easy pairs count as much as hard ones."""
    confidence: Amount = field(metadata=_needs("exact labels", "a guided network"), default=0.0)
    """The weight of the loss on a guided network's confidence."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("name", self.name, TEACHERS)


@dataclass(frozen=True, kw_only=True)
class Optimiser(Checked):
    learning_rate: Annotated[float, 1e-12, 1] = 2e-4
    muon_rate: Share = 0.0
    """Muon's step at the full learning rate. Zero leaves everything to Adam, as in the paper."""
    muon_weight_decay: Share = field(metadata=_needs("optimiser.muon_rate"), default=0.02)
    final_share: Share = field(metadata=_needs("decay"), default=0.001)
    decay: Literal["exponential", "linear"] = field(metadata=_needs("decay"), default="exponential")
    weight_decay: Share = 0.0
    clip_norm: Annotated[float, 1e-6, math.inf] = 1.0


@dataclass(frozen=True, kw_only=True)
class Schedule(Checked):
    """Step numbers, which all scale with `steps`."""

    steps: Count = 75_000
    warmup_until: Whole = 0
    teacher_alone_until: Whole = field(metadata=_needs("teacher"), default=7_500)
    teacher_until: Whole = field(metadata=_needs("teacher"), default=15_000)
    corrector_from: Whole = field(metadata=_needs("correction.enabled"), default=20_000)
    corrected_from: Whole = field(metadata=_needs("correction.enabled"), default=25_000)
    forward_backward_from: Whole = field(
        metadata=_needs("forward-backward occlusion"), default=25_000
    )
    self_from: Whole = field(metadata=_needs("census", "loss.self_supervision"), default=30_000)
    self_full_from: Whole = field(
        metadata=_needs("census", "loss.self_supervision"), default=37_500
    )
    decay_from: Whole = 60_000

    def scaled(self, steps: int) -> "Schedule":
        points = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        return Schedule(**{name: round(at * steps / self.steps) for name, at in points.items()})


@dataclass(frozen=True, kw_only=True)
class Monitoring(Checked):
    log_every: Count = 20
    checkpoint_every: Count = 500
    validate_every: Count = 1000
    validation_pairs: Whole = 200
    """The most pairs to score, evenly spaced. Zero reads no truth at all."""
    keep: Literal["last", "best"] = "last"
    """`best` holds frames out, and keeps the weights that follow known motions in them best."""
    least_visible: Share = 0.02
    occluded_patience: Count = 50
    least_motion: Amount = 0.05
    collapse_patience: Count = 300


@dataclass(frozen=True, kw_only=True)
class Recipe(Checked):
    seed: Whole = 0
    network: Network = field(default_factory=Network)
    data: DataSettings = field(default_factory=DataSettings)
    scenes: SceneSettings = field(
        metadata=_needs("the dataset synthetic"),
        default_factory=lambda: SceneSettings(
            width=640, height=480, motion=32.0, shadows=2, exposure=0.3
        ),
    )
    augmentation: Augmentation = field(default_factory=Augmentation)
    loss: LossSettings = field(default_factory=LossSettings)
    correction: Correction = field(default_factory=Correction)
    teacher: Teacher = field(default_factory=Teacher)
    optimiser: Optimiser = field(default_factory=Optimiser)
    schedule: Schedule = field(default_factory=Schedule)
    monitoring: Monitoring = field(default_factory=Monitoring)

    def check(self) -> None:
        """Refuse settings that contradict each other, once all have been gathered."""
        at = self.schedule
        alone = at.teacher_alone_until if self.teacher.name != "none" else 0
        corrects = self.correction.active and max(alone, at.corrected_from) < at.steps
        if corrects and not alone <= at.corrector_from <= at.corrected_from:
            raise InputError(
                "the corrector must train before it is used: the schedule needs "
                "teacher_alone_until ≤ corrector_from ≤ corrected_from, "
                f"not {alone}, {at.corrector_from}, {at.corrected_from}"
            )
        teacher = self.teacher
        if teacher.name == "truth" and teacher.backward:
            raise InputError("truth has one direction, so it needs teacher.backward = false")
        anchors = teacher.slack or self.loss.occlusion == "teacher"
        if anchors and teacher.name != "none" and alone < at.steps and not teacher.backward:
            raise InputError("a teacher that anchors the census needs teacher.backward = true")
        for name in ("octaves", "eraser_sides"):
            low, high = getattr(self.augmentation, name)
            if low > high:
                raise InputError(f"augmentation.{name} must be [lowest, highest]")
        self.scene_settings()

    def scene_settings(self) -> list[SceneSettings]:
        return [changed(self.scenes, table) for table in self.data.scene_variants or ({},)]


def needs_of(name: str) -> list[str]:
    """What a run must have for the setting of this dotted name to act."""
    needs, kind = list[str](), Recipe
    for part in name.split("."):
        if entry := getattr(kind, "__dataclass_fields__", {}).get(part):
            needs, kind = [*needs, *entry.metadata.get("needs", ())], entry.type
    return needs


def changed(settings: Any, table: dict[str, Any]) -> Any:
    """A settings value with the entries of a table, whose tables change its sections."""
    kinds = {entry.name: entry.type for entry in fields(settings)}
    values = {}
    for name, value in table.items():
        if name not in kinds:
            raise InputError(f"there is no setting {name!r}; use one of {', '.join(kinds)}")
        current = getattr(settings, name)
        if not hasattr(current, "__dataclass_fields__"):
            value = checked(name, value, kinds[name])
            values[name] = current | value if isinstance(current, dict) else value
            continue
        section = checked(name, value, dict)
        try:
            if isinstance(current, Schedule) and "steps" in section:
                current = current.scaled(checked("steps", section["steps"], Count))
            values[name] = changed(current, section)
        except InputError as error:
            raise InputError(f"in [{name}], {error}") from error
    return replace(settings, **values)
