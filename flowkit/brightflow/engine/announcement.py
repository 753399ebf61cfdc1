"""What a run says before its first step."""

from flowkit.brightflow.config.plan import Plan
from flowkit.brightflow.config.schedule import typical_phases
from flowkit.brightflow.data.sources import Source
from flowkit.brightflow.engine.distributed import Processes
from flowkit.core.text import counted


def announcement(plan: Plan, source: Source, pairs: int, processes: Processes, step: int) -> str:
    recipe, device = plan.recipe, processes.device
    devices = f"{processes.size} × {device.type}" if processes.size > 1 else device
    parts = dict.fromkeys(part for phase in typical_phases(recipe) for part in phase.parts)
    parts.pop("corrector", None)
    used = "" if pairs == len(source.pairs) else f"{pairs:,} of "
    lines = [
        f"Recipe {' + '.join(plan.recipes)} on {devices}: {recipe.network.arch} from "
        f"{plan.init or 'random weights'}, {counted(recipe.schedule.steps, 'step')} of "
        f"{counted(recipe.data.batch, 'crop')} of {recipe.data.crop[1]}×{recipe.data.crop[0]}, "
        f"with {', '.join(parts)}.",
        f"Training on {used}{counted(len(source.pairs), 'pair')} from {source.description}.",
    ]
    holds_out = recipe.monitoring.keep == "best"
    if holds_out:
        lines.append("Keeping the weights that best follow known motions in held-out frames.")
    if source.validation:
        lines.append(_validation(source))
    elif not holds_out:
        lines.append("No truth is read, so there are no scores; the panels show progress.")
    if step:
        lines.append(f"Resuming at step {step:,}.")
    return "\n".join(lines)


def duration(seconds: float) -> str:
    if seconds < 120:
        return counted(max(round(seconds), 1), "second")
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"


def scored_pairs(count: int, labelled: int) -> str:
    subset = f"a subset, {count:,} of " if count < labelled else ""
    return subset + counted(labelled, "pair")


def _validation(source: Source) -> str:
    count = len(source.validation)
    scored = f"Validating on {scored_pairs(count, source.labelled or count)}"
    if source.held_out:
        return f"{scored}, held out."
    return f"{scored} of the same split, the only one present: the scores are not held out."
