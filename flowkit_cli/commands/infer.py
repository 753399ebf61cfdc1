"""`flowkit infer`."""

from typing import Annotated, cast, get_args

import typer

import flowkit
from flowkit.nets.settings import Precision
from flowkit.text import counted
from flowkit.types import Estimator
from flowkit_cli import estimation as shared
from flowkit_cli.options import Json, choice
from flowkit_cli.terminal import Progress, say

_PLACES = ("checkpoint", "device")
"""Left out of the settings, so that a sequence can go on with moved weights or on another GPU."""

Checkpoint = Annotated[
    str | None,
    typer.Option(
        "--checkpoint",
        metavar="FILE|RUN_DIR|NAME",
        help="Weights, a run folder, or raft-large or raft-small, which are downloaded once. "
        "Default: the bundled model.",
    ),
]
Iters = Annotated[
    int | None,
    typer.Option("--iters", metavar="N", help="Iterations. Default: as stored with the weights."),
]
Device = Annotated[
    str | None,
    typer.Option(
        "--device", metavar="D", help="cuda, cuda:N, mps or cpu. Default: the first found."
    ),
]
Refine = Annotated[
    bool | None,
    typer.Option(
        "--refine/--no-refine",
        help="Finish with Filter Flow's sub-pixel stage. Default: as stored with the weights.",
    ),
]
PrecisionName = Annotated[
    str, choice("--precision", get_args(Precision), "Auto is float16 on CUDA, else float32.")
]
Compile = Annotated[
    bool, typer.Option("--compile", help="Use torch.compile: a slow start, for long sequences.")
]


def command(
    first: shared.First,
    second: shared.Second = None,
    checkpoint: Checkpoint = None,
    iters: Iters = None,
    device: Device = None,
    refine: Refine = None,
    precision: PrecisionName = "auto",
    compile: Compile = False,
    output: shared.Output = None,
    preview: shared.Preview = None,
    occlusion: shared.Occlusion = None,
    both: shared.Both = False,
    file_format: shared.Format = None,
    resume: shared.Resume = False,
    shard: shared.ShardText = None,
    overwrite: shared.Overwrite = False,
    as_json: Json = False,
) -> None:
    """Estimate optical flow with a trained network, on a pair, a folder or a video."""
    # Loaded before the images are checked, because --resume compares the weights' hash.
    network = flowkit.FlowNetwork.load(
        checkpoint,
        iters,
        device,
        refine,
        precision=cast(Precision, precision),
        compile=compile,
        notify=say,
    )
    about = network.describe()

    def make(_: Progress) -> Estimator:
        refined = ", then Filter Flow's refinement" if network.refine else ""
        say(
            f"Running {about['architecture']['name']} ({about['checkpoint']}) "
            f"on {about['device']}: {counted(about['iters'], 'iteration')}{refined}"
        )
        return network

    settings = {name: value for name, value in about.items() if name not in _PLACES}
    shared.run(
        shared.Method(make, settings, weights=[network.checkpoint.path]),
        shared.Request(
            first,
            second,
            output,
            preview,
            occlusion,
            both,
            file_format,
            resume,
            shard,
            overwrite,
            as_json,
        ),
    )
