"""From what the user asked for, or a stored run, to everything that a run is made of."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from flowkit.brightflow.config.recipes import (
    RECIPES,
    RecipeLayer,
    compose,
    default_layers,
    dotted,
    in_order,
)
from flowkit.brightflow.config.schedule import typical_phases
from flowkit.brightflow.config.settings import Recipe, changed, needs_of
from flowkit.core.errors import InputError, naming, setting
from flowkit.io.files import decoding
from flowkit.nets.settings import ARCHITECTURES, Architecture, Inference

BUNDLED = "bundled"
"""As `init`, the weights that `flowkit infer` uses by default."""
_SWITCHES = (
    *("correction.enabled", "correction.weight", "teacher.name"),
    *("loss.smoothness", "loss.self_supervision"),
)
"""Switching one of these off is granted, even in a run that would have had none of it."""


@dataclass(frozen=True, kw_only=True)
class TrainingRequest:
    """What decides the result. When resuming, whatever is left out comes from the run."""

    dataset: str | None = None
    root: Path | None = None
    sintel_pass: str | None = None
    pattern: str | None = None
    init: str | None = None
    layers: Sequence[RecipeLayer] = ()


@dataclass(frozen=True, kw_only=True)
class Plan:
    """`run.json` stores these fields by name."""

    dataset: str
    root: str | None
    sintel_pass: str | None
    pattern: str | None = None
    init: str | None
    recipes: list[str]
    """The names of the recipes that it was made from."""
    recipe: Recipe
    asked: dict[str, Any] = field(default_factory=dict)
    """The user's own settings, before the schedule was scaled."""
    architecture: Architecture
    inference: Inference
    cache: str | None = None
    pairs_digest: str = ""
    older_pairing: bool = False
    """Whether the digest is from another release, which may have found other gaps and cuts."""

    @property
    def teaches_itself(self) -> bool:
        """Whether the labels come from the starting weights, as `infer` runs them."""
        return self.recipe.teacher.improved and self.architecture.guided and bool(self.init)


def new_plan(
    request: TrainingRequest, cuda: bool, start: tuple[Architecture, Inference] | None = None
) -> Plan:
    """`start` describes the weights that `request.init` names."""
    if request.dataset is None:
        raise no_dataset()
    tuned, chosen = start[0].name if start else None, in_order(request.layers)
    layers = default_layers(chosen, request.dataset, cuda=cuda, start=tuned) + chosen
    recipe = compose(layers)
    own = [layer for layer in chosen if not layer.is_built_in]
    network, asked = recipe.network, _asked(own)
    if start:
        architecture, inference = start
        if network.options or asked.get("network.arch", architecture.name) != architecture.name:
            raise InputError(
                f"{request.init}: its architecture, {architecture.name}, cannot be changed"
            )
    else:
        architecture = ARCHITECTURES[network.arch]
        if architecture.context_norm == "batch":  # Unreliable with a pair or two at a time.
            norm = network.scv_norm if network.arch == "scv" else "instance"
            architecture = replace(architecture, context_norm=norm)
        if architecture.matches:
            architecture = replace(architecture, matches=network.scv_matches)
        with naming("network.options"):
            architecture = changed(architecture, network.options)
        inference = Inference(iters=min(architecture.usual_iters, network.most_iters))
    refine = network.refine if "network.refine" in asked else inference.refine
    network = replace(
        network, arch=architecture.name, iters=network.iters or inference.iters, refine=refine
    )
    recipe = replace(recipe, network=network)
    if start and "monitoring.keep" not in asked:  # Fine-tuning can always make things worse.
        recipe = replace(recipe, monitoring=replace(recipe.monitoring, keep="best"))
    if recipe.teacher.name == "truth" and request.dataset != "synthetic":
        raise InputError("only synthetic scenes can be taught by their truth")
    alone = architecture.guided and network.alone_share == 1
    plan = Plan(
        dataset=request.dataset,
        root=str(request.root.absolute()) if request.root else None,
        sintel_pass=request.sintel_pass,
        pattern=request.pattern,
        init=_located(request.init),
        recipes=[layer.source for layer in layers if not layer.is_option],
        recipe=recipe,
        asked=asked,
        architecture=architecture,
        inference=replace(inference, iters=network.iters, refine=refine, alone=alone),
    )
    _refuse_idle(own, features(plan))
    return plan


def features(plan: Plan) -> set[str]:
    """What a run has: the parts of its steps, the settings that are on, its data and network."""
    recipe, guided = plan.recipe, plan.architecture.guided
    parts = {part for phase in typical_phases(recipe) for part in phase.parts}
    labelled = bool({"teacher", "known motion"} & parts)
    holds = {
        f"the dataset {plan.dataset}": True,
        "random weights": not plan.init,
        "SCV": bool(plan.architecture.matches),
        "a guided network": guided,
        "guided weights": guided and bool(plan.init),
        "labels": labelled,
        "exact labels": recipe.teacher.name == "truth" or "known motion" in parts,
        "the solver's labels": labelled and recipe.teacher.name == "filterflow",
        f"{recipe.loss.occlusion} occlusion": "census" in parts,
        "decay": recipe.schedule.decay_from < recipe.schedule.steps,
    }
    return parts | {name for name, on in (*holds.items(), *dotted(asdict(recipe))) if on}


def _refuse_idle(layers: Sequence[RecipeLayer], present: set[str]) -> None:
    """Only options are held to this: one file may serve many commands."""
    for layer in filter(lambda layer: layer.is_option, layers):
        for name, value in dotted(layer.table):
            lacking = [need for need in needs_of(name) if need not in present]
            if lacking and (name not in _SWITCHES or value not in (0, "none")):
                raise InputError(
                    f"{layer.source}: {name} would have no effect in a run without {lacking[0]}"
                )


def resumed_plan(request: TrainingRequest, stored: dict[str, Any]) -> Plan:
    """The stored plan, provided that the request does not contradict it. Data may have moved."""
    with decoding("run description"):
        values = {name: stored[name] for name in Plan.__dataclass_fields__ if name in stored}
        values["recipe"] = changed(Recipe(), stored["recipe"])
        values["architecture"] = Architecture(**stored["architecture"])
        values["inference"] = Inference(**stored["inference"])
        plan = Plan(**values)
    had = dict(dotted(stored["recipe"]))
    had |= _data_choices(plan) | {setting("init"): plan.init}
    # A built-in recipe is known by its name, since a later release may have changed its values.
    known = set(RECIPES) & set(plan.recipes)
    wanted = {
        name: None if layer.source in known else value
        for layer in request.layers
        for name, value in dotted(layer.table)
    }
    wanted |= _data_choices(request) | {setting("init"): _located(request.init)}
    for name, value in wanted.items():
        if value is not None and value not in (had.get(name), plan.asked.get(name)):
            raise InputError(
                f"the run was started with {name} = {json.dumps(had.get(name))}, not "
                f"{json.dumps(value)}; to go on with other settings, start a new run with "
                f"{setting('init')}"
            )
    root = str(request.root.absolute()) if request.root else plan.root
    return replace(plan, root=root, older_pairing=plan.older_pairing and root == plan.root)


def no_dataset() -> InputError:
    return InputError(
        f"give a dataset ({setting('dataset')}), "
        f"or the folder of a run to resume ({setting('out')})"
    )


def _data_choices(source: Plan | TrainingRequest) -> dict[str, str | None]:
    choices = {"dataset": source.dataset, "pass": source.sintel_pass, "pattern": source.pattern}
    return {setting(name): value for name, value in choices.items()}


def _asked(layers: Sequence[RecipeLayer]) -> dict[str, Any]:
    return {name: value for layer in layers for name, value in dotted(layer.table)}


def _located(init: str | None) -> str | None:
    return str(Path(init).resolve()) if init and Path(init).exists() else init
