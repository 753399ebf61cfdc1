"""`flowkit train-bright`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import flowkit
from flowkit.brightflow.config.plan import BUNDLED, TrainingRequest, no_dataset
from flowkit.brightflow.config.recipes import RECIPES, assignment_layer, read_layer, setting_layer
from flowkit.brightflow.config.settings import TEACHERS, TRAINING_DATASETS
from flowkit.brightflow.engine.listener import Listener
from flowkit.core.text import counted
from flowkit.datasets.layouts import SINTEL_PASSES
from flowkit.nets.settings import ARCHITECTURES
from flowkit_cli.options import Json, Pattern, Threads, one_of, option
from flowkit_cli.terminal import ProgressBar, print_json, print_lines, say

SCHEMA = "flowkit.training/1"


DatasetName: Any = one_of(TRAINING_DATASETS)
SintelPass: Any = one_of(SINTEL_PASSES)
ArchitectureName: Any = one_of(ARCHITECTURES)
TeacherName: Any = one_of(TEACHERS)


def command(
    dataset: Annotated[DatasetName | None, option("--dataset", None, "What to train on.")] = None,
    root: Annotated[
        Path | None, option("--root", "DIR|VIDEO", "The dataset's folder, or your own footage.")
    ] = None,
    sintel_pass: Annotated[
        SintelPass | None, option("--pass", None, "Default: train on final, validate on both.")
    ] = None,
    pattern: Pattern = None,
    out: Annotated[
        Path | None,
        option("--out -o", "RUN_DIR", "Default: runs/DATASET."),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue the run in RUN_DIR, if there is one.")
    ] = False,
    arch: Annotated[ArchitectureName | None, option("--arch", None, "The flow network.")] = None,
    init: Annotated[
        str | None,
        option("--init", "CHECKPOINT", f"Fine-tune anything that infer loads, or '{BUNDLED}'."),
    ] = None,
    alone: Annotated[
        bool,
        typer.Option("--alone", help="Train a guided network to run without the solver's flow."),
    ] = False,
    teacher: Annotated[
        TeacherName | None, option("--teacher", None, "Start on this method's flow.")
    ] = None,
    recipes: Annotated[
        list[str] | None,
        option("--recipe", "R", f"A TOML file, or {', '.join(RECIPES)}. Repeat to combine."),
    ] = None,
    steps: Annotated[
        int | None, option("--steps", "N", "Scale the whole schedule.", least=1)
    ] = None,
    batch: Annotated[int | None, option("--batch", "N", "Pairs in each step.", least=1)] = None,
    seed: Annotated[int | None, option("--seed", "N", "Default: 0.", least=0)] = None,
    no_correction: Annotated[
        bool, typer.Option("--no-correction", help="Train without the brightness corrector.")
    ] = False,
    assignments: Annotated[
        list[str] | None,
        option("--set", "SECTION.NAME=VALUE", "Change any setting of the recipe. Repeatable."),
    ] = None,
    device: Annotated[
        str | None, option("--device", "D", "cpu, cuda or cuda:N. Default: CUDA if present.")
    ] = None,
    threads: Threads = None,
    workers: Annotated[
        int | None, option("--workers", "N", "Loader threads. Default: 6 on CUDA, else 0.", least=0)
    ] = None,
    micro_batch: Annotated[
        int | None, option("--micro-batch", "N", "Pairs at a time. Default: what fits.", least=1)
    ] = None,
    compile: Annotated[
        bool, option("--compile/--no-compile", None, "Use torch.compile, which needs a C compiler.")
    ] = False,
    cache: Annotated[
        Path | None,
        option("--cache", "DIR", "Share scenes and teacher's flow. Default: RUN_DIR/cache."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Train a flow network without labels, with BrightFlow's brightness correction.

    With CUDA it runs the paper's recipe for the dataset; without, one that Filter Flow teaches.
    With --init it adapts to the data, and keeps the start unless held-out frames show a gain.
    """
    if out is None and dataset is None:
        raise no_dataset()
    out = out or Path("runs", str(dataset))
    options = [
        ("--arch", "network.arch", arch),
        ("--alone", "network.alone_share", 1.0 if alone else None),
        ("--teacher", "teacher.name", teacher),
        ("--steps", "schedule.steps", steps),
        ("--batch", "data.batch", batch),
        ("--seed", "seed", seed),
        ("--no-correction", "correction.enabled", False if no_correction else None),
    ]
    layers = [
        *map(read_layer, recipes or ()),
        *(setting_layer(*given) for given in options if given[2] is not None),
        *map(assignment_layer, assignments or ()),
    ]

    def solver(preset: Any) -> "flowkit.FilterFlow":
        return flowkit.FilterFlow(mode="flow", preset=preset, threads=threads)

    from flowkit.brightflow.engine.validation import summary
    from flowkit.brightflow.training import Machine, train

    with ProgressBar() as progress:
        outcome = train(
            TrainingRequest(
                dataset=dataset,
                root=root,
                sintel_pass=sintel_pass,
                pattern=pattern,
                init=init,
                layers=layers,
            ),
            out,
            resume=resume,
            machine=Machine(
                device=device,
                threads=threads,
                workers=workers,
                micro_batch=micro_batch,
                compile=compile,
                cache=cache,
            ),
            solver=solver,
            listener=Listener(say, progress),
        )
    if outcome is None:
        return
    recipe = outcome.plan.recipe
    if as_json:
        print_json(
            {
                "schema": SCHEMA,
                "run": str(out),
                "weights": str(outcome.weights),
                "steps": recipe.schedule.steps,
                "validation": outcome.validation,
                "selection": outcome.selection and asdict(outcome.selection),
                "recipe": asdict(recipe),
            }
        )
    else:
        print_lines(
            f"Wrote {outcome.weights} after {counted(recipe.schedule.steps, 'step')}",
            *([outcome.selection.summary()] if outcome.selection else []),
            *([summary(outcome.validation)] if outcome.validation else []),
        )
