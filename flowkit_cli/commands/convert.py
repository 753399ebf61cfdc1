"""`flowkit convert`: flow and disparity to another format, and disparity to depth or points."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from flowkit.core.errors import InputError
from flowkit.core.text import counted
from flowkit.depth import Calibration
from flowkit.io import conversion
from flowkit.io.calibration import CAMERAS, read_calibration
from flowkit.io.fields import FIELD_SUFFIXES
from flowkit.io.files import check_outputs, check_suffix
from flowkit.io.marks import DRAWN
from flowkit.io.outputs import check_replaceable
from flowkit.saved.reading import workers_for
from flowkit.saved.reconstruction import DEPTH_SUFFIXES, LEAST_CONFIDENCE, Reconstruction
from flowkit_cli.options import Json, Threads, one_of, option, refuse_given
from flowkit_cli.terminal import ProgressBar, print_json, print_lines, say

SCHEMA = "flowkit.conversion/1"
_SUFFIXES = (*FIELD_SUFFIXES, ".ply")
FormatName: Any = one_of(suffix[1:] for suffix in _SUFFIXES)
LayoutName: Any = one_of(conversion.SUBMISSION_SIZES)
CamerasName: Any = one_of(CAMERAS)
_depth_option = partial(option, group="Depth and points")


def command(
    source: Annotated[Path, typer.Argument(metavar="IN", help="A file, or a folder of them.")],
    output: Annotated[
        Path,
        typer.Argument(
            metavar="OUT", help="A file, whose extension picks the format, or a folder."
        ),
    ],
    file_format: Annotated[
        FormatName | None, option("--format", None, "The format, where OUT is a folder.")
    ] = None,
    layout: Annotated[
        LayoutName | None, option("--layout", None, "Write a submission: a folder or a .zip.")
    ] = None,
    clip: Annotated[
        bool, option("--clip", None, "Clip values to the range of KITTI's PNG, and count them.")
    ] = False,
    calib: Annotated[
        Path | None,
        _depth_option("--calib", "FILE", "Middlebury's, KITTI's, OpenCV's or ROS's: write metres."),
    ] = None,
    cameras: Annotated[
        CamerasName | None,
        _depth_option("--cameras", None, "KITTI's pair. Default: the one its benchmark uses."),
    ] = None,
    focal: Annotated[
        float | None, _depth_option("--focal", "PX", "The focal length, instead of --calib.")
    ] = None,
    baseline: Annotated[
        float | None, _depth_option("--baseline", "METRES", "The distance between the cameras.")
    ] = None,
    centre: Annotated[
        tuple[float, float] | None,
        _depth_option("--centre", "X Y", "The principal point. Default: the image's middle."),
    ] = None,
    image: Annotated[
        Path | None,
        _depth_option("--image", "LEFT", "Colour a .ply by this image, or these frames."),
    ] = None,
    confidence: Annotated[
        Path | None,
        _depth_option("--confidence", "FILE|FOLDER", "Drop the points that this doubts."),
    ] = None,
    min_confidence: Annotated[
        float | None,
        _depth_option(
            "--min-confidence",
            "P",
            f"The least kept. Default: {LEAST_CONFIDENCE}.",
            least=0,
            most=1,
        ),
    ] = None,
    overwrite: Annotated[
        bool, option("--overwrite", None, "Replace files that flowkit did not write.")
    ] = False,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Convert between .flo, KITTI PNG, PFM and .npy, or disparity to depth and point clouds."""
    calibration = _calibration(calib, cameras, focal, baseline, centre)
    if calibration:
        refuse_given("is for flow and disparity, not for depth", layout=layout)
    else:
        refuse_given("needs --calib, or --focal and --baseline", image=image, confidence=confidence)
    if not confidence:
        refuse_given("needs --confidence", min_confidence=min_confidence)
    archive = output if layout and output.suffix.lower() == ".zip" else None
    one_file = not (layout or source.is_dir())
    notes: list[str] = []
    if not one_file and output.suffix.lower() in _SUFFIXES and not output.is_dir():
        raise InputError(f"{output}: this conversion writes a folder; --format picks the format")
    if layout:
        plan, notes = conversion.plan_submission(source, layout)
        plan = plan if archive else {path: output / place for path, place in plan.items()}
    elif one_file:
        plan = {source: output}
    elif file_format:
        # A run's subfolders hold confidence and the right view, which are not its left disparity.
        plan = conversion.plan_folder(source, output, f".{file_format}", deep=not calibration)
    else:
        raise InputError(f"{source}: a folder needs --format, or --layout")
    suffix = _checked_suffix(next(iter(plan.values())), file_format, bool(calibration))
    if suffix != ".png":
        refuse_given("is for KITTI's PNG", clip=clip)
    if suffix != ".ply":
        refuse_given("colours a .ply", image=image)

    inputs = list(plan)
    jobs: Any = (partial(conversion.recoded, *paths, clip) for paths in plan.items())
    if calibration:
        reconstruction = Reconstruction(
            calibration=calibration,
            calibration_file=calib,
            image=image,
            confidence=confidence,
            least_confidence=LEAST_CONFIDENCE if min_confidence is None else min_confidence,
            clip=clip,
        )
        jobs, inputs = reconstruction.jobs(source, plan), [*inputs, *reconstruction.inputs()]
    targets = [archive] if archive else list(plan.values())
    check_outputs(targets, inputs)
    # Truth often bears the very names that a folder of results gets in another format.
    check_replaceable(targets, overwrite=overwrite, mark=DRAWN if one_file or archive else None)
    workers = 0 if one_file else workers_for(threads)
    with ProgressBar() as progress:
        done = conversion.write_all(plan, jobs, archive=archive, workers=workers, progress=progress)

    files = [{"input": str(path), "output": str(plan[path]), **done[path]} for path in done]
    totals = _totals(files, calibration)
    if as_json:
        print_json({"schema": SCHEMA, **totals, "notes": notes, "files": files})
    else:
        written = output if one_file else f"{counted(len(plan), 'file')} to {output}"
        print_lines(f"Wrote {written}", *_summary(suffix, totals))
    for note in notes:
        say(f"Note: {note}")


def _calibration(
    path: Path | None,
    cameras: str | None,
    focal: float | None,
    baseline: float | None,
    centre: tuple[float, float] | None,
) -> Calibration | None:
    if path:
        refuse_given("contradicts --calib", focal=focal, centre=centre)
        return read_calibration(path, cameras, baseline)
    refuse_given("needs --calib", cameras=cameras)
    if focal is None or baseline is None:
        given = {"focal": focal, "baseline": baseline, "centre": centre}
        refuse_given("is not enough: depth needs both --focal and --baseline", **given)
        return None
    return Calibration(focal, baseline, centre)


def _checked_suffix(target: Path, file_format: str | None, metric: bool) -> str:
    suffix = target.suffix.lower()
    if metric:
        check_suffix(target, DEPTH_SUFFIXES, "depth or a point cloud")
    elif suffix == ".ply":
        raise InputError(f"{target}: a point cloud needs --calib, or --focal and --baseline")
    else:
        check_suffix(target, FIELD_SUFFIXES, "flow or disparity")
    if file_format and suffix != f".{file_format}":
        raise InputError(f"{target}: it gets {suffix}, which contradicts --format {file_format}")
    return suffix


def _totals(files: list[dict[str, Any]], calibration: Calibration | None) -> dict[str, Any]:
    def over_files(combine: Any, key: str) -> Any:
        values = [entry[key] for entry in files if entry[key] is not None]
        return combine(values) if values else None

    combined = {"largest_change": max, "clipped": sum}
    if not calibration:
        return {key: over_files(combine, key) for key, combine in combined.items()}
    combined |= {"points": sum, "doubtful": sum, "nearest": min, "farthest": max}
    totals = {key: over_files(combine, key) for key, combine in combined.items()}
    return totals | {"focal": calibration.focal, "baseline": calibration.baseline}


def _summary(suffix: str, totals: dict[str, Any]) -> list[str]:
    metric, lost, lines = "points" in totals, [], []
    if change := totals["largest_change"]:
        steps = "1/256 m" if metric else "1/64 px (flow) or 1/256 px (disparity)"
        steps, unit = steps if suffix == ".png" else "float32", "m" if metric else "px"
        lost.append(f"rounding to {steps} changed values by up to {change:.2g} {unit}")
    if totals["clipped"]:
        lost.append(f"clipped {counted(totals['clipped'], 'value')}")
    if metric:
        found = counted(totals["points"], "point")
        if totals["points"]:
            found += " from {nearest:.4g} to {farthest:.4g} m".format_map(totals)
        if totals["doubtful"]:
            found += f"; dropped {totals['doubtful']:,} as doubtful"
        lines = [
            found,
            "Calibration: focal length {focal:g} px, baseline {baseline:.4g} m".format_map(totals),
        ]
    if lost or not metric:
        lines.append(f"Precision lost: {'; '.join(lost) or 'none, every value is exact'}")
    return lines
