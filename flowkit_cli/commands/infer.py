"""`flowkit infer`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from flowkit.core.parallel import checked_threads
from flowkit.core.text import counted
from flowkit.core.types import Estimator
from flowkit.nets.settings import Precision
from flowkit_cli import methods
from flowkit_cli import request as shared
from flowkit_cli.estimation import run
from flowkit_cli.options import Json, Threads, refuse_given
from flowkit_cli.terminal import announcing_compilation, say

_PIXELS_AT_ONCE = 2 * 1920 * 1080
_PLACES = ("checkpoint", "device")
"""Left out of the settings, so that a sequence can go on with moved weights or on another GPU."""

PrecisionName = Annotated[
    Precision,
    methods.method_option(
        "--precision", None, "Auto is float16 for RAFT, GMA and SCV on CUDA, else float32."
    ),
]
Init = Annotated[
    Path | None,
    methods.method_option(
        "--init",
        "FILE|FOLDER",
        "Another program's flow, as one more candidate. In a folder, named after the frames.",
    ),
]
Compile = Annotated[
    bool,
    methods.method_option(
        "--compile", None, "Use torch.compile: a slow start, for long sequences."
    ),
]


def command(
    first: shared.First,
    second: shared.Second = None,
    output: shared.Output = None,
    checkpoint: methods.Checkpoint = None,
    fuse: methods.Fuse = None,
    init: Init = None,
    preview: shared.Preview = None,
    ignore: shared.Ignore = None,
    iters: methods.Iters = None,
    alone: methods.Alone = None,
    refine: methods.Refine = None,
    device: methods.Device = None,
    precision: PrecisionName = "auto",
    compile: Compile = False,
    threads: Threads = None,
    overwrite: shared.Overwrite = False,
    as_json: Json = False,
    confidence: shared.Confidence = None,
    occlusion: shared.Occlusion = None,
    both: shared.Both = False,
    file_format: shared.Format = None,
    pattern: shared.Pattern = None,
    axes: shared.Axes = None,
    every: shared.Every = None,
    start: shared.Start = None,
    end: shared.End = None,
    scale: shared.Scale = None,
    resume: shared.Resume = False,
    shard: shared.Shard = None,
) -> None:
    """Estimate optical flow with a trained network, on a pair, a folder or a video."""
    request = shared.Request.among(locals())
    if fuse is False:
        refuse_given("is a candidate to fuse, so it does not go with --no-fuse", init=init)
    # Loaded before the images are checked, because --resume compares the weights' hash.
    network = methods.make_estimator(
        "network",
        checkpoint=checkpoint,
        fuse=True if init else fuse,
        iters=iters,
        alone=alone,
        device=device,
        refine=refine,
        precision=precision,
        compile=compile,
        threads=threads,
    )
    about = network.describe()
    name = about["architecture"]["name"]
    if not network.has_confidence:
        reason = f"needs a network that gives one, which {name} does only with --fuse"
        refuse_given(reason, confidence=confidence)

    def make(threads: int, _: object) -> Estimator:
        from flowkit.nets.devices import using_threads

        stack.enter_context(using_threads(threads))  # So that no pair restores another count.
        network.threads = threads
        guided = ", starting from Filter Flow" if network.guided else ""
        fused = ", then a choice among candidate flows" if network.fuse else ""
        refined = ", then variational refinement" if network.refine else ""
        say(
            f"Running {name} ({about['checkpoint']}) "
            f"on {about['device']}: {counted(about['iters'], 'iteration')}{guided}{fused}{refined}"
        )
        return network

    settings = {key: value for key, value in about.items() if key not in _PLACES}
    on_cpu = about["device"] == "cpu"
    # The guided network's many small steps share cores badly. RAFT's volume may fill the memory.
    light = on_cpu and not compile and network.checkpoint.model.architecture.guided
    solver = shared.ChosenMethod(
        make,
        settings,
        weights=[network.checkpoint.path],
        pixels_at_once=_PIXELS_AT_ONCE * light,
        repeatable=on_cpu,
    )
    with ExitStack() as stack, announcing_compilation(spare_core=checked_threads(threads) > 1):
        run(solver, request)
