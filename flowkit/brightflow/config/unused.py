"""Settings that a run would ignore."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from flowkit.brightflow.config.recipes import RecipeLayer, dotted
from flowkit.brightflow.config.schedule import typical_phases
from flowkit.brightflow.config.settings import Recipe
from flowkit.core.errors import InputError

_SWITCHED_OFF = {
    "correction.enabled": False,
    "teacher.name": "none",
    "data.known_motion": 0,
    "loss.smoothness": 0,
    "loss.self_supervision": 0,
}
"""Asking for less than a run does is granted, even if it had none of it."""


class Condition(NamedTuple):
    names: str
    """Patterns of the settings that depend on it."""
    holds: bool
    otherwise: str
    binds_files: bool = True
    """False where the command decides, since one file may serve many commands."""


def refuse_unused(
    layers: list[RecipeLayer], recipe: Recipe, dataset: str, *, guided: bool, from_weights: bool
) -> None:
    """Refuse any setting of the user's own `layers` that has no effect on this run."""
    conditions = [
        one for one in _conditions(recipe, dataset, guided, from_weights) if not one.holds
    ]
    for layer in layers:
        for name, value in dotted(layer.table):
            for names, _, otherwise, binds_files in conditions:
                if (
                    (binds_files or layer.is_option)
                    and _SWITCHED_OFF.get(name) != value
                    and any(fnmatchcase(name, pattern) for pattern in names.split())
                ):
                    raise InputError(f"{layer.source}: {name} would have no effect: {otherwise}")


def _conditions(recipe: Recipe, dataset: str, guided: bool, weights: bool) -> Iterator[Condition]:
    at, loss, teacher = recipe.schedule, recipe.loss, recipe.teacher
    parts = {part for phase in typical_phases(recipe) for part in phase.parts}
    census = "census" in parts

    yield Condition(
        "scenes.* data.scene*", dataset == "synthetic", "the dataset is not synthetic", False
    )
    yield Condition(
        "data.skip_cuts data.video_gb", dataset == "frames", "the dataset is not frames", False
    )
    yield Condition(
        "network.most_iters network.scv_*", not weights, "the starting weights decide it", False
    )
    yield Condition("network.scv_*", recipe.network.arch == "scv", "the network is not SCV", False)
    yield Condition(
        "network.alone_share teacher.confidence", guided, "the network is not guided", False
    )
    yield Condition(
        "teacher.*", bool({"teacher", "known motion"} & parts), "no step has a teacher", False
    )
    yield Condition(
        "teacher.name teacher.weight teacher.backward teacher.slack schedule.teacher_*",
        "teacher" in parts,
        "no step has a teacher",
        False,
    )
    yield Condition(
        "teacher.confidence",
        teacher.name == "truth" or "known motion" in parts,
        "no step has exact labels",
        False,
    )
    yield Condition(
        "teacher.improved", guided and weights, "the run starts from no guided weights", False
    )
    yield Condition("teacher.weight", census, "the teacher always works alone", False)
    yield Condition(
        "loss.occlusion",
        loss.occlusion != "teacher" or "teacher" in parts,
        "no step has a teacher",
        False,
    )
    yield Condition("data.known_motion_pairs", "known motion" in parts, "data.known_motion is zero")
    yield Condition(
        "teacher.preset", teacher.name == "filterflow", "the teacher is not filterflow", False
    )
    yield Condition(
        "loss.census loss.last loss.grey loss.occlusion loss.smoothness* loss.edge_constant "
        "loss.self_* data.context correction.* teacher.slack",
        census,
        "every step learns from the teacher alone, until schedule.teacher_alone_until",
    )
    yield Condition(
        "correction.* schedule.correct*",
        recipe.correction.active or not recipe.correction.weight,
        "correction is off",
        False,
    )
    yield Condition(
        "correction.size correction.zero_start correction.stop_gradient correction.visible_only",
        "corrector" in parts,
        "no step trains the corrector",
        recipe.correction.active,
    )
    yield Condition(
        "correction.clip correction.gate",
        "correction" in parts,
        "no step uses the correction",
        recipe.correction.active,
    )
    yield Condition(
        "loss.smoothness_* loss.edge_constant", loss.smoothness > 0, "loss.smoothness is zero"
    )
    yield Condition("loss.self_*", "self-supervision" in parts, "no step has self-supervision")
    yield Condition(
        "schedule.self_*",
        census and loss.self_supervision > 0,
        "there is no self-supervision",
        False,
    )
    yield Condition(
        "schedule.forward_backward_from",
        census and loss.occlusion == "forward-backward",
        "loss.occlusion is not forward-backward",
        False,
    )
    augmentation, optimiser = recipe.augmentation, recipe.optimiser
    yield Condition(
        "augmentation.octaves augmentation.stretch*",
        augmentation.rescale > 0,
        "augmentation.rescale is zero",
    )
    yield Condition(
        "augmentation.stretch_octaves", augmentation.stretch > 0, "augmentation.stretch is zero"
    )
    yield Condition(
        "augmentation.eraser_sides", augmentation.eraser > 0, "augmentation.eraser is zero", False
    )
    yield Condition(
        "optimiser.muon_weight_decay", optimiser.muon_rate > 0, "optimiser.muon_rate is zero"
    )
    yield Condition(
        "optimiser.decay optimiser.final_share",
        at.decay_from < at.steps,
        "schedule.decay_from is not before the last step",
        False,
    )
