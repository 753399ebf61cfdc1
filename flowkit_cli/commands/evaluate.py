"""`flowkit evaluate`: score results, and gate on them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from flowkit.core.errors import InputError
from flowkit.core.text import some_of
from flowkit.datasets.catalog import DATASETS, open_dataset
from flowkit.datasets.layouts import SINTEL_PASSES
from flowkit.evaluation import cases, comparison, tables
from flowkit.evaluation.gates import DEFAULT_TOLERANCE, Baseline, Gate
from flowkit.evaluation.metrics import AVERAGES
from flowkit.evaluation.report import evaluate
from flowkit.evaluation.report_files import FORMATS, ReportFiles
from flowkit.evaluation.stored import Entry
from flowkit_cli import methods
from flowkit_cli.options import (
    FrameSource,
    Images,
    Json,
    Pattern,
    Threads,
    one_of,
    option,
    refuse_given,
)
from flowkit_cli.terminal import GateFailed, ProgressBar, print_json, print_lines, say

_LISTED_PAIRS = 10
"""Rows that leave the summary on one screen."""
_LISTED_HINTS = 5
"""Lines, likewise."""
_EXAMPLES = """give a prediction and its truth, or a --dataset. For example:
  flowkit evaluate out.flo truth.flo
  flowkit evaluate predictions/ truth/ --max-epe 2 --report report.html
  flowkit evaluate out.flo --images first.png second.png    # without truth
  flowkit evaluate --dataset sintel --root data/sintel --method filterflow -o default.json
  flowkit evaluate --compare default.json fast.json"""
_COMPARE_TAKES = ("paths", "compare", "average", "output", "report", "csv", "overwrite", "as_json")
_DATA, _GATE, _REPORTS = "A dataset", "The gate", "Reports"

DatasetName: Any = one_of(DATASETS)
Pass: Any = one_of(SINTEL_PASSES)
MethodName: Any = one_of(methods.METHODS)
Average: Any = one_of(AVERAGES)


def command(
    context: typer.Context,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[PREDICTION [TRUTH]]",
            help="Two files or two folders; with --compare, JSON reports.",
        ),
    ] = None,
    images: Images = None,
    frames: FrameSource = None,
    pattern: Pattern = None,
    occlusion: Annotated[
        Path | None,
        option(
            "--occlusion", "FILE|FOLDER", "Masks (white is occluded), KITTI's noc or MiddEval3's."
        ),
    ] = None,
    confidence: Annotated[
        Path | None,
        option("--confidence", "FILE|FOLDER", "Judge this confidence. Default: the run's own."),
    ] = None,
    mode: Annotated[
        Literal["flow", "stereo"] | None, option("--mode", None, "Default: what the truth holds.")
    ] = None,
    fill: Annotated[
        bool | None,
        option("--fill/--no-fill", None, "Fill holes as KITTI does. Default: in its PNGs only."),
    ] = None,
    skip_incomplete: Annotated[
        bool,
        option("--skip-incomplete", None, "Leave out pairs that lack their truth or a frame."),
    ] = False,
    compare: Annotated[
        bool, option("--compare", None, "Put several JSON reports side by side.")
    ] = False,
    dataset: Annotated[
        DatasetName | None, option("--dataset", "NAME", f"{', '.join(DATASETS)}.", group=_DATA)
    ] = None,
    root: Annotated[
        Path | None,
        option("--root", "DIR", "Default: $FLOWKIT_DATA/NAME, else data/NAME.", group=_DATA),
    ] = None,
    sintel_pass: Annotated[
        Pass | None, option("--pass", None, "Sintel's pass. Default: both.", group=_DATA)
    ] = None,
    predictions: Annotated[
        Path | None, option("--predictions", "DIR", "Score these saved results.", group=_DATA)
    ] = None,
    method: Annotated[
        MethodName | None, option("--method", None, "Run this method and score it.", group=_DATA)
    ] = None,
    preset: methods.Preset = None,
    checkpoint: methods.Checkpoint = None,
    fuse: methods.Fuse = None,
    alone: methods.Alone = None,
    iters: methods.Iters = None,
    device: methods.Device = None,
    refine: methods.Refine = None,
    padding: methods.Padding = None,
    threads: Threads = None,
    max_epe: Annotated[
        float | None, option("--max-epe", "PX", "Fail above this EPE.", group=_GATE)
    ] = None,
    max_er: Annotated[
        float | None, option("--max-er", "PERCENT", "Fail above this ER.", group=_GATE)
    ] = None,
    baseline: Annotated[
        Path | None,
        option("--baseline", "REPORT.json", "Fail if worse than this report.", group=_GATE),
    ] = None,
    tolerance: Annotated[
        float | None,
        option(
            "--tolerance",
            "PERCENT",
            f"The rise allowed. Default: {DEFAULT_TOLERANCE:g}.",
            group=_GATE,
        ),
    ] = None,
    each_pair: Annotated[
        bool, option("--each-pair", None, "Gate every pair too.", group=_GATE)
    ] = False,
    average: Annotated[
        Average, option("--average", None, "The one in the headline and the gate.", group=_GATE)
    ] = "per-image",
    output: Annotated[
        Path | None, option("--output -o", "REPORT.json", "Save the JSON.", group=_REPORTS)
    ] = None,
    report: Annotated[
        Path | None, option("--report", "REPORT.html", "Save a page with pictures.", group=_REPORTS)
    ] = None,
    worst: Annotated[
        int, option("--worst", "N", "Pairs drawn on the page.", least=0, most=100, group=_REPORTS)
    ] = 5,
    csv: Annotated[
        Path | None, option("--csv", "FILE.csv", "Save one row a pair.", group=_REPORTS)
    ] = None,
    junit: Annotated[
        Path | None, option("--junit", "FILE.xml", "Save JUnit XML.", group=_REPORTS)
    ] = None,
    name: Annotated[
        str | None, option("--name", "TEXT", "What the report calls the method.", group=_REPORTS)
    ] = None,
    overwrite: Annotated[
        bool, option("--overwrite", None, "Replace a file that is no report.", group=_REPORTS)
    ] = False,
    as_json: Json = False,
) -> None:
    """Score flow or disparity, and fail if it is worse than allowed.

    Give a prediction and its truth, as two files or two folders, or a --dataset with one of
    --predictions, --method and --checkpoint. Without truth, --images or --frames gives the warp
    residual. Exit code 1 means that a gate failed; whatever cannot be scored gives 2.
    """
    files = _report_files(context.params)
    if compare:
        with _withdrawing(files):
            _compare(context, paths or [], average, files, overwrite, as_json)
        return
    with _withdrawing(files):
        if baseline is None:
            refuse_given("needs --baseline", tolerance=tolerance)
        tolerance = DEFAULT_TOLERANCE if tolerance is None else tolerance
        gate = Gate(max_epe, max_er, Baseline(baseline, tolerance) if baseline else None, each_pair)
        method = method or ("network" if checkpoint is not None else None)
        chosen: dict[str, Any] = {"preset": preset, "checkpoint": checkpoint, "iters": iters}
        chosen |= {"device": device, "refine": refine, "padding": padding}
        chosen |= {"fuse": fuse, "alone": alone}
        methods.refuse_foreign(method, **chosen)
        if frames is None:
            refuse_given("needs --frames", pattern=pattern)
        beside: dict[str, Any] = {"images": images, "frames": frames, "occlusion": occlusion}
        saved: dict[str, Any] = {"confidence": confidence, "skip_incomplete": skip_incomplete}
        if dataset is None:
            needing = {"root": root, "pass": sintel_pass, "predictions": predictions}
            refuse_given("needs --dataset", **needing, checkpoint=checkpoint, method=method)
            found = _given_cases(
                paths or [], pattern, mode=mode, fill=bool(fill), **beside, **saved
            )
        else:
            refuse_given("is not for --dataset", **beside)
            if paths or (predictions is None) == (method is None):
                raise InputError(
                    "--dataset takes one of --predictions DIR, --method and --checkpoint"
                )
            data = open_dataset(
                dataset, root, mode=mode, sintel_pass=sintel_pass, skip_incomplete=skip_incomplete
            )
            if predictions:
                found = cases.saved_cases(data, predictions, fill=fill, **saved)
            else:
                refuse_given("is for saved predictions", fill=fill, confidence=confidence)
                estimator = methods.make_estimator(
                    str(method), data.mode, threads=threads, **chosen
                )
                found = cases.estimated_cases(data, estimator, estimator.describe())
        files.check(found.inputs, overwrite=overwrite)
        with ProgressBar() as progress:
            evaluation = evaluate(
                replace(found, method=name) if name else found,
                gate,
                headline=average,
                keep_worst=worst if report else 0,
                threads=threads,
                progress=progress,
            )
        for kind, path in files.paths.items():
            FORMATS[kind].write(path, evaluation)
            say(f"Wrote {path}")
    _conclude(evaluation.report, as_json)


def on_bad_usage(given: dict[str, Any], message: str) -> None:
    _report_files(given).withdraw(message)


def _report_files(given: dict[str, Any]) -> ReportFiles:
    return ReportFiles(given, [given.get("baseline"), *(given.get("paths") or ())])


@contextmanager
def _withdrawing(files: ReportFiles) -> Iterator[None]:
    """The last run's reports are withdrawn first, so that not even a kill leaves them passing."""
    files.withdraw("the run did not finish")
    try:
        yield
    except Exception as error:
        files.withdraw(str(error) or type(error).__name__)
        raise


def _given_cases(
    paths: list[Path],
    pattern: str | None,
    *,
    images: tuple[Path, Path] | None,
    frames: Path | None,
    skip_incomplete: bool,
    **shared: Any,
) -> cases.Cases:
    if not (len(paths) == 2 or (len(paths) == 1 and (images or frames))):
        raise InputError(_EXAMPLES)
    prediction, truth = paths[0], paths[1] if paths[1:] else None
    if truth is None:
        unusable = {key: shared[key] for key in ("occlusion", "confidence")}
        refuse_given("needs the truth", **unusable, skip_incomplete=skip_incomplete)
    if any(path.is_dir() for path in paths):
        refuse_given("is for one file; a folder takes --frames", images=images)
        return cases.folder_cases(
            prediction,
            truth,
            frames=frames,
            pattern=pattern,
            skip_incomplete=skip_incomplete,
            **shared,
        )
    refuse_given(
        f"is for a folder, which {prediction} is not",
        frames=frames,
        skip_incomplete=skip_incomplete,
    )
    return cases.file_cases(prediction, truth, images=images, **shared)


def _compare(
    context: Any,
    paths: list[Path],
    average: str,
    files: ReportFiles,
    overwrite: bool,
    as_json: bool,
) -> None:
    for one in context.command.params:
        if one.name not in _COMPARE_TAKES and context.params[one.name] not in (
            one.default,
            (),
            None,
        ):
            raise InputError(f"{one.opts[0]} is not for --compare, which takes finished reports")
    files.check([], overwrite=overwrite)
    result = comparison.compare(paths, average)
    for kind, path in files.paths.items():
        if write := FORMATS[kind].write_comparison:
            write(path, result)
            say(f"Wrote {path}")
    if as_json:
        print_json(result)
    else:
        print_lines(f"{comparison.headline(result)} ({comparison.basis(result)})")
        shown = (comparison.method_table, comparison.part_table, comparison.winner_table)
        print_lines(*_spaced(table(result) for table in shown))
    for note in result["notes"]:
        say(f"Note: {note}")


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
    yield f"{tables.headline(report)} ({tables.basis(report)}) for {report['method']}"
    shown = tables.summary_tables(report)
    if len(pairs := report["pairs"]) > 1:
        key = "residual" if report["metrics"]["epe"] is None else "epe"
        ranked = sorted(pairs, key=lambda pair: pair["metrics"][key], reverse=True)
        title = "Worst pairs" if len(pairs) > _LISTED_PAIRS else "Pairs, worst first"
        shown.append(tables.pair_table(ranked[:_LISTED_PAIRS], title))
    yield from _spaced([*shown, tables.worse_table(report)])
    if confidence := report["confidence"]:
        yield from _spaced([tables.calibration_table(confidence)])
        yield from tables.confidence_verdicts(confidence)
    if report["gates"]:
        yield ""
    for held, text in tables.verdicts(report):
        yield f"{'PASS' if held else 'FAIL'}  {text}"


def _spaced(shown: Iterable[tables.Table]) -> Iterator[str]:
    return (line for table in shown if table.rows for line in ("", *table.lines()))
