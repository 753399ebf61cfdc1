"""`flowkit evaluate`: score results, and gate on them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

import flowkit
from flowkit.datasets.catalog import DATASETS, Dataset, open_dataset
from flowkit.datasets.layouts import SINTEL_PASSES
from flowkit.errors import InputError
from flowkit.evaluation import cases, tables
from flowkit.evaluation.gates import DEFAULT_TOLERANCE, Baseline, Entry, Gate
from flowkit.evaluation.metrics import AVERAGES
from flowkit.evaluation.report import Evaluation, evaluate
from flowkit.filterflow.settings import PRESETS
from flowkit.io.documents import write_document
from flowkit.io.files import check_outputs, check_suffix
from flowkit.text import some_of
from flowkit_cli.options import Frames, Images, Json, Threads, choice, option, refuse_given
from flowkit_cli.terminal import GateFailed, Progress, print_json, print_lines, say

_OUTPUT_SUFFIXES = {
    "--output": (".json",),
    "--report": (".html", ".htm"),
    "--csv": (".csv",),
    "--junit": (".xml",),
}
_LISTED_PAIRS = 10
_LISTED_HINTS = 5


def command(
    prediction: Annotated[
        Path | None, typer.Argument(metavar="PREDICTION", help="A result, or a folder of them.")
    ] = None,
    truth: Annotated[
        Path | None, typer.Argument(metavar="TRUTH", help="Its truth: a file, or a folder.")
    ] = None,
    images: Images = None,
    frames: Frames = None,
    occlusion: Annotated[
        Path | None,
        option("--occlusion", "FILE|FOLDER", "True masks (white is occluded), or KITTI's noc."),
    ] = None,
    dataset: Annotated[str | None, choice("--dataset", DATASETS, "Score a benchmark.")] = None,
    root: Annotated[
        Path | None, option("--root", "DIR", "Default: $FLOWKIT_DATA/NAME, else data/NAME.")
    ] = None,
    sintel_pass: Annotated[
        str | None, choice("--pass", SINTEL_PASSES, "Sintel's pass. Default: both.")
    ] = None,
    mode: Annotated[
        str | None, choice("--mode", ("flow", "stereo"), "Default: what the data holds.")
    ] = None,
    predictions: Annotated[
        Path | None, option("--predictions", "DIR", "Saved results for the dataset.")
    ] = None,
    method: Annotated[
        str | None,
        choice("--method", ("filterflow", "network"), "Run Filter Flow, or the bundled network."),
    ] = None,
    preset: Annotated[str | None, choice("--preset", PRESETS, "Filter Flow's preset.")] = None,
    threads: Threads = None,
    checkpoint: Annotated[
        str | None, option("--checkpoint", "FILE|RUN_DIR|NAME", "Run this network.")
    ] = None,
    iters: Annotated[int | None, option("--iters", "N", "The network's iterations.")] = None,
    device: Annotated[str | None, option("--device", "D", "cpu, cuda or mps.")] = None,
    refine: Annotated[
        bool | None, option("--refine/--no-refine", None, "Refine the network's flow.")
    ] = None,
    padding: Annotated[
        str | None, choice("--padding", ("even", "bottom"), "RAFT's paper pads KITTI's bottom.")
    ] = None,
    fill: Annotated[
        bool | None,
        option("--fill/--no-fill", None, "Fill holes as KITTI does. Default: in its PNGs only."),
    ] = None,
    average: Annotated[
        str, choice("--average", AVERAGES, "The average in the headline and the gate.")
    ] = "per-image",
    max_epe: Annotated[float | None, option("--max-epe", "PX", "Fail above this EPE.")] = None,
    max_er: Annotated[float | None, option("--max-er", "PERCENT", "Fail above this ER.")] = None,
    baseline: Annotated[
        Path | None, option("--baseline", "REPORT.json", "Fail if worse than this earlier report.")
    ] = None,
    tolerance: Annotated[
        float | None,
        option("--tolerance", "PERCENT", f"The rise allowed. Default: {DEFAULT_TOLERANCE:g}."),
    ] = None,
    each_pair: Annotated[bool, option("--each-pair", None, "Gate every pair too.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="REPORT.json", help="Save the JSON.")
    ] = None,
    report: Annotated[
        Path | None, option("--report", "REPORT.html", "Save a page with pictures.")
    ] = None,
    worst: Annotated[
        int, typer.Option("--worst", min=0, max=100, metavar="N", help="Pairs drawn on the page.")
    ] = 5,
    csv: Annotated[Path | None, option("--csv", "FILE.csv", "Save one row a pair.")] = None,
    junit: Annotated[Path | None, option("--junit", "FILE.xml", "Save JUnit XML.")] = None,
    as_json: Json = False,
) -> None:
    """Score flow or disparity, and fail if it is worse than allowed.

    Give a prediction and its truth, as two files or two folders, or a --dataset with one of
    --predictions, --method and --checkpoint. Without truth, --images or --frames gives the warp
    residual. Exit code 1 means that a gate failed; whatever cannot be scored gives 2.
    """
    if baseline is None:
        refuse_given("needs --baseline", tolerance=tolerance)
    tolerance = DEFAULT_TOLERANCE if tolerance is None else tolerance
    gate = Gate(max_epe, max_er, Baseline(baseline, tolerance) if baseline else None, each_pair)
    given = zip(_OUTPUT_SUFFIXES, (output, report, csv, junit), strict=True)
    outputs = {flag: path for flag, path in given if path}
    for flag, path in outputs.items():
        check_suffix(path, _OUTPUT_SUFFIXES[flag], flag)

    if checkpoint is not None and method is None:
        method = "network"
    solver = {"preset": preset, "threads": threads}
    network = {"iters": iters, "device": device, "refine": refine, "padding": padding}
    if method != "filterflow":
        refuse_given("is for --method filterflow", **solver)
    if method != "network":
        refuse_given("is for a network, not for this source", checkpoint=checkpoint, **network)
    if dataset is None:
        needing = {"root": root, "pass": sintel_pass, "predictions": predictions}
        refuse_given("needs --dataset", **needing, checkpoint=checkpoint, method=method)
        found = _given_cases(prediction, truth, images, frames, occlusion, mode, bool(fill))
    else:
        refuse_given("is not for --dataset", images=images, frames=frames, occlusion=occlusion)
        if prediction or (predictions is None) == (method is None):
            raise InputError("--dataset takes one of --predictions DIR, --method and --checkpoint")
        data = open_dataset(dataset, root, mode=mode, sintel_pass=sintel_pass)
        if predictions:
            found = cases.saved_cases(data, predictions, fill=fill)
        else:
            refuse_given("is for saved predictions", fill=fill)
            found = _estimated_cases(data, method, checkpoint, {**solver, **network})
    check_outputs(outputs.values(), [*found.inputs, *filter(None, [baseline])] if outputs else [])

    with Progress("Scoring") as progress:
        evaluation = evaluate(
            found, gate, headline=average, keep_worst=worst if report else 0, progress=progress
        )
    for flag, path in outputs.items():
        _write(flag, path, evaluation)
        say(f"Wrote {path}")
    _conclude(evaluation.report, as_json)


def _given_cases(
    prediction: Path | None,
    truth: Path | None,
    images: tuple[Path, Path] | None,
    frames: Path | None,
    occlusion: Path | None,
    mode: str | None,
    fill: bool,
) -> cases.Cases:
    if prediction is None or not (truth or images or frames):
        raise InputError(
            "give a prediction and its truth, or --dataset; without truth, give a prediction with "
            "--images FIRST SECOND or --frames FOLDER|VIDEO"
        )
    if truth is None:
        refuse_given("needs the truth", occlusion=occlusion)
    shared: dict[str, Any] = {"occlusion": occlusion, "mode": mode, "fill": fill}
    if prediction.is_dir() or (truth and truth.is_dir()):
        refuse_given("is for one file; a folder takes --frames", images=images)
        return cases.folder_cases(prediction, truth, frames=frames, **shared)
    refuse_given(f"is for a folder, which {prediction} is not", frames=frames)
    return cases.file_cases(prediction, truth, images=images, **shared)


def _estimated_cases(
    data: Dataset, method: str | None, checkpoint: str | None, options: dict[str, Any]
) -> cases.Cases:
    chosen = {name: value for name, value in options.items() if value is not None}
    estimator: Any
    if method == "filterflow":
        estimator = flowkit.FilterFlow("stereo" if data.mode == "stereo" else "flow", **chosen)
    else:
        estimator = flowkit.FlowNetwork.load(checkpoint, notify=say, **chosen)
    return cases.estimated_cases(data, estimator, estimator.describe())


def _write(flag: str, path: Path, evaluation: Evaluation) -> None:
    from flowkit.evaluation.exports import write_csv, write_junit
    from flowkit.viz.report import write_page

    if flag == "--report":
        write_page(path, evaluation)
    else:
        writers = {"--output": write_document, "--csv": write_csv, "--junit": write_junit}
        writers[flag](path, evaluation.report)


def _conclude(report: Entry, as_json: bool) -> None:
    if as_json:
        print_json(report)
    else:
        print_lines(*_text(report))
    hints = tables.hints(report)
    for hint in hints[:_LISTED_HINTS]:
        say(f"Hint: {hint}")
    if len(hints) > _LISTED_HINTS:
        say(f"{len(hints) - _LISTED_HINTS:,} more pairs have hints; see --json or --report.")
    for note in report["notes"]:
        say(f"Note: {note}")
    if not report["passed"]:
        message = some_of([text for held, text in tables.verdicts(report) if not held], join="; ")
        if worse := [row[0] for row in tables.worse_table(report).rows]:
            message += f". Got worse: {some_of(worse)}"
        raise GateFailed(message)


def _text(report: Entry) -> Iterator[str]:
    yield f"{tables.headline(report)} ({tables.basis(report)})"
    shown = tables.summary_tables(report)
    if len(pairs := report["pairs"]) > 1:
        key = "residual" if report["metrics"]["epe"] is None else "epe"
        ranked = sorted(pairs, key=lambda pair: pair["metrics"][key], reverse=True)
        shown.append(tables.pair_table(ranked[:_LISTED_PAIRS]))
        shown[-1].header[0] = "Worst pairs" if len(pairs) > _LISTED_PAIRS else "Pairs, worst first"
    for table in (*shown, tables.worse_table(report)):
        if table.rows:
            yield from ("", *table.lines())
    if report["gates"]:
        yield ""
    for held, text in tables.verdicts(report):
        yield f"{'PASS' if held else 'FAIL'}  {text}"
