"""`flowkit filterflow`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from flowkit.classical.settings import Motion
from flowkit.core.parallel import checked_threads
from flowkit.core.types import Estimator
from flowkit.filterflow.model.settings import PRINTED, Data, PaperSettings, Step
from flowkit.filterflow.settings import Preset, Settings
from flowkit.results.modes import MODES
from flowkit_cli import request as shared
from flowkit_cli.estimation import run
from flowkit_cli.methods import make_estimator
from flowkit_cli.options import Json, Threads, one_of, option, refuse_given
from flowkit_cli.terminal import announcing_compilation

_PIXELS_AT_ONCE = 4 * 1920 * 1080
_EPOCHS_A_LINE = 10
"""Of the paper preset's account, to keep it short."""
_NOTICEABLE_SHARE = 0.01
"""Of the matches. Fewer outside the range can be false ones."""
_TUNING, _PAPER = "Guiding the solver", "The paper preset"
_MODES: Any = one_of(MODES)


def _paper(flag: str, help: str, metavar: str | None = "X") -> Any:
    default = getattr(PaperSettings(), flag.replace("-", "_"))
    return option(f"--{flag}", metavar, f"{help} Default: {default}.", group=_PAPER)


Second = Annotated[
    Path | None,
    typer.Argument(
        metavar="IMG2", help="The second image; in stereo, the right image or sequence."
    ),
]
RightPattern = Annotated[
    str | None,
    option(
        "--right-pattern",
        "GLOB",
        "Stereo: the right folder's, if it differs.",
        group=shared.SEQUENCES,
    ),
]
Warped = Annotated[
    Path | None, option("--warped", "FILE", "IMG2 aligned to IMG1.", group=shared.EXTRAS)
]
Lighting = Annotated[
    Path | None,
    option(
        "--lighting",
        "FILE",
        "Solve for the gain from IMG1 to IMG2 too, and write it as .npy or .pfm. For a sequence, "
        "give only the format.",
        group=shared.EXTRAS,
    ),
]
MotionName = Annotated[
    Motion | None, option("--motion", None, "Affine mode's model. Default: affine.")
]
Init = Annotated[
    Path | None,
    option("--init", "FILE", "A guess: flow, disparity or a matrix's .json.", group=_TUNING),
]
Smoothness = Annotated[
    float | None,
    option(
        "--smoothness",
        "X",
        "Above 1 for smooth deformation, below 1 for fine detail; 1 follows the images. Under "
        f"the paper preset, the weight itself, by default {PaperSettings().smoothness}.",
        group=_TUNING,
    ),
]


def _disparity(flag: str) -> Any:
    return option(flag, "PX", "Stereo. Default: found from the images.", group=_TUNING)


Printed = Annotated[
    bool, option("--printed", None, "Start from the model exactly as printed.", group=_PAPER)
]


def _switch(flag: str, help: str) -> Any:
    return option(f"--{flag}/--no-{flag}", None, help, group=_PAPER)


def command(
    first: shared.First,
    second: Second = None,
    output: shared.Output = None,
    mode: Annotated[_MODES, option("--mode", None, "What to estimate.")] = "flow",
    preset: Annotated[Preset, option("--preset", None, "Which solver.")] = "default",
    motion: MotionName = None,
    preview: shared.Preview = None,
    ignore: shared.Ignore = None,
    threads: Threads = None,
    overwrite: shared.Overwrite = False,
    as_json: Json = False,
    confidence: shared.Confidence = None,
    occlusion: shared.Occlusion = None,
    both: shared.Both = False,
    warped: Warped = None,
    lighting: Lighting = None,
    file_format: shared.Format = None,
    pattern: shared.Pattern = None,
    axes: shared.Axes = None,
    right_pattern: RightPattern = None,
    every: shared.Every = None,
    start: shared.Start = None,
    end: shared.End = None,
    scale: shared.Scale = None,
    resume: shared.Resume = False,
    shard: shared.Shard = None,
    smoothness: Smoothness = None,
    init: Init = None,
    min_disparity: Annotated[float | None, _disparity("--min-disparity")] = None,
    max_disparity: Annotated[float | None, _disparity("--max-disparity")] = None,
    printed: Printed = False,
    window: Annotated[int | None, _paper("window", "A filter's side.", "N")] = None,
    epochs: Annotated[int | None, _paper("epochs", "Visits to each pixel.", "N")] = None,
    recentre: Annotated[int | None, _paper("recentre", "Epochs until windows move.", "N")] = None,
    levels: Annotated[int | None, _paper("levels", "Of the pyramid; 0 chooses.", "N")] = None,
    data: Annotated[Data | None, _paper("data", "The data term.", None)] = None,
    robust: Annotated[bool | None, _switch("robust", "Robust weights.")] = None,
    resample: Annotated[
        bool | None, _switch("resample", "Let filters act on IMG2 as warped so far.")
    ] = None,
    lucas_kanade: Annotated[
        bool | None, _switch("lucas-kanade", "Start from Lucas–Kanade, not the default preset.")
    ] = None,
    step: Annotated[Step | None, _paper("step", "The step rule.", None)] = None,
    kappa: Annotated[float | None, _paper("kappa", "Shortens scheduled steps.")] = None,
    group_norm: Annotated[float | None, _paper("group-norm", "Its weight.")] = None,
    variance: Annotated[float | None, _paper("variance", "Its weight.")] = None,
    coupling: Annotated[float | None, _paper("coupling", "Its starting weight.")] = None,
    ascent: Annotated[float | None, _paper("ascent", "The rate of dual ascent.")] = None,
    median: Annotated[int | None, _paper("median", "The median filter's side.", "N")] = None,
    seed: Annotated[int | None, _paper("seed", "For the order of visits.", "N")] = None,
) -> None:
    """Estimate flow, disparity, an alignment or defocus without training.

    Give two images, or one folder, video or TIFF stack; for stereo, two of those.
    """
    parameters = dict(locals())
    given = {
        name: value
        for name, value in parameters.items()
        if name in PaperSettings.__dataclass_fields__ and value is not None
    }
    paper = None
    if preset == "paper":
        paper, smoothness = replace(PRINTED if printed else PaperSettings(), **given), None
    else:
        given.pop("smoothness", None)
        refuse_given("is for --preset paper", printed=printed, **dict.fromkeys(given, True))
    settings = Settings(
        mode, preset, min_disparity, max_disparity, paper, motion, smoothness, lighting is not None
    )

    with ExitStack() as listening:

        def make(threads: int, progress: Callable[[float], None] | None) -> Estimator:
            spare = mode == "flow" and checked_threads(parameters["threads"]) > 1
            listening.enter_context(announcing_compilation(spare_core=spare))
            return make_estimator(
                "filterflow",
                **vars(settings),
                threads=threads,
                confidence=confidence is not None,
                occlusion=both or occlusion is not None,
                on_progress=progress,
            )

        # The paper's solver is lock-free, and its dense filters can fill the memory alone.
        solver = shared.ChosenMethod(
            make,
            settings.describe(),
            mode,
            account=_account,
            pixels_at_once=0 if paper else _PIXELS_AT_ONCE,
            repeatable=not paper,
        )
        run(solver, shared.Request.among(parameters))


def _account(report: Mapping[str, Any]) -> Iterator[str]:
    for entry in report.get("epochs", ()):
        if entry["epoch"] == 1 or entry["epoch"] % _EPOCHS_A_LINE == 0:
            yield "Level {level}, epoch {epoch}: objective {objective:.6g}, gap {gap:.4g}".format(
                **entry
            )
    if "disparity_range" in report:
        yield "Disparity range: {} to {}".format(*report["disparity_range"])
    if report.get("out_of_range_share", 0) > _NOTICEABLE_SHARE:
        yield "Warning: {out_of_range_share:.0%} of the matches lie outside that range".format(
            **report
        )
    if "inlier_share" in report:
        yield "Residual {residual:.3f} px, inliers {inlier_share:.0%}".format(**report)
