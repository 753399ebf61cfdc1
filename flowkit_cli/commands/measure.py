"""`flowkit measure`: velocity and strain, from particles or speckle."""

import time
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from flowkit.core.errors import InputError
from flowkit.core.text import counted, some_of
from flowkit.measurement.settings import STEP, Format, MeasureSettings, Pairing, Strain
from flowkit_cli.options import Json, Pattern, Threads, option, refuse_given
from flowkit_cli.terminal import ProgressBar, announcing_compilation, print_json, print_lines, say

SCHEMA = "flowkit.measure/1"
_SUFFIXES = [f".{name}" for name in get_args(Format)]
_OTHER_FILES = ".flo", ".hdf5", ".json", ".mat", ".npy", ".png", ".txt", ".vti", ".xlsx"
"""Endings that ask for a file, and would surprise as a folder's name."""


def command(
    first: Annotated[
        Path, typer.Argument(metavar="IMG1|SEQUENCE", help="The first image, or a sequence.")
    ],
    output: Annotated[
        Path, option("--output -o", "OUT", "A folder. For two images, also a file such as out.csv.")
    ],
    second: Annotated[Path | None, typer.Argument(metavar="IMG2", help="The second image.")] = None,
    pairs: Annotated[
        Pairing | None,
        option(
            "--pairs",
            None,
            "Each frame with the next (the default), 1-2 3-4, or the first with each.",
        ),
    ] = None,
    pixel_size: Annotated[
        str | None, option("--pixel-size", "0.1mm", "Give lengths in metres.")
    ] = None,
    dt: Annotated[
        str | None, option("--dt", "2ms", "The time within a pair. Makes u and v velocities.")
    ] = None,
    ignore: Annotated[
        Path | None,
        option("--ignore", "MASK", "White is masked. A folder has a mask under each frame's name."),
    ] = None,
    incompressible: Annotated[
        bool, option("--incompressible", None, "Keep areas, as a plane flow of a liquid does.")
    ] = False,
    y_up: Annotated[
        bool, option("--y-up", None, "Count y upward; v and the vorticity change sign.")
    ] = False,
    strain: Annotated[Strain, option("--strain", None, "The kind to write.")] = "green-lagrange",
    step: Annotated[int, option("--step", "PX", "Between the points written.", least=1)] = STEP,
    file_format: Annotated[Format | None, option("--format", None, "Default: csv.")] = None,
    preview: Annotated[bool, option("--preview", None, "Also draw each result.")] = False,
    pattern: Pattern = None,
    axes: Annotated[
        str | None, option("--axes", "TCYX", "Name a stack's axes, where its file does not.")
    ] = None,
    resume: Annotated[bool, option("--resume", None, "Keep the pairs already measured.")] = False,
    shard: Annotated[
        str | None, option("--shard", "I/N", "Measure every Nth pair, from the Ith.")
    ] = None,
    overwrite: Annotated[
        bool,
        option("--overwrite", None, "Replace a file that flowkit did not write, or another run."),
    ] = False,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Measure displacement or velocity, strain and vorticity, with their uncertainty (PIV, DIC)."""
    settings = MeasureSettings.of(
        pixel_size=pixel_size, dt=dt, incompressible=incompressible, y_up=y_up, strain=strain
    )
    is_file = output.suffix.lower() in _SUFFIXES and not output.is_dir()
    suffix = output.suffix.lower() if is_file else f".{file_format or 'csv'}"
    if output.suffix.lower() in _OTHER_FILES and not output.is_dir():
        raise InputError(f"{output}: name a folder, or a file that ends in {', '.join(_SUFFIXES)}")
    if file_format and suffix != f".{file_format}":
        raise InputError(f"{output}: its extension contradicts --format {file_format}")
    if second:
        refuse_given("is for a sequence", pattern=pattern, axes=axes, resume=resume, shard=shard)
    elif is_file:
        raise InputError(f"{output}: a sequence is written to a folder; --format picks the format")
    elif pairs == "reference":
        refuse_given("is one time for all pairs, which reference pairs do not have", dt=dt)
    from flowkit.measurement.footage import Masks
    from flowkit.measurement.run import Measurer

    measurer, start = Measurer(settings, Masks(ignore), step, suffix, preview, threads), time.time()
    with announcing_compilation():
        if second:
            result = output if is_file else output / (first.stem + suffix)
            found, outputs = measurer.write_pair((first, second), result, overwrite=overwrite)
            details, lines = _summary(found)
        else:
            from flowkit.io.frames import Frames

            frames = Frames(first, pattern, doubles=pairs == "double", axes=axes)
            options = {"resume": resume, "overwrite": overwrite, "shard": shard}
            outputs, details, lines = _sequence(measurer, frames, output, pairs, options)
    if as_json:
        files = {
            "inputs": [str(path) for path in (first, second) if path],
            "outputs": {role: str(path) for role, path in outputs.items()},
        }
        seconds = round(time.time() - start, 4)
        print_json({**measurer.record, "schema": SCHEMA, **files, **details, "seconds": seconds})
    else:
        print_lines(
            *lines, *(f"Wrote {path}" for role, path in outputs.items() if role != "folder")
        )


def _summary(found: Any) -> tuple[dict[str, Any], list[str]]:
    import numpy as np

    from flowkit.measurement.result import FLAGS

    shares = {name: float(np.mean(found.flag == value)) for name, value in FLAGS.items()}
    measured, units = found.flag == FLAGS["measured"], found.settings.units
    sigma = float(np.median(found.sigma[measured]))
    resolution = float(np.median(found.resolution[measured].min(axis=1)))
    line = (
        f"{', '.join(f'{share:.1%} {name}' for name, share in shares.items())}. Typical σ: "
        f"{sigma:.2g} {units['flow']}; shortest wavelength: {resolution:.3g} {units['length']}"
    )
    return {"shares": shares, "median_sigma": sigma, "median_resolution": resolution}, [line]


def _sequence(
    measurer: Any, frames: Any, folder: Path, pairs: Pairing | None, options: dict[str, Any]
) -> tuple[dict[str, Path], dict[str, Any], list[str]]:
    from flowkit.measurement.run import MeasureRun
    from flowkit.records import unmatched
    from flowkit.sequences import Shard

    for note in frames.notes:
        say(note)
    options["shard"] = options["shard"] and Shard.parse(options["shard"])
    run = MeasureRun(frames, folder, {}, measurer=measurer, pairing=pairs or "consecutive")
    with ProgressBar() as progress:
        (computed, kept), outputs = run.measure_all(**options, progress=progress, notify=say)
    lost, removed = unmatched(folder), bool(run.footage.backgrounds)
    earlier = f"; kept {kept:,} from before" if kept else ""
    lines = [f"Wrote {counted(computed, 'pair')} to {folder}{earlier}"]
    if removed:
        lines.append("Took out a still background")
    if lost:
        lines.append(
            f"Nothing could be measured in {counted(len(lost), 'pair')}: {some_of(list(lost))}"
        )
    details = {
        "computed": computed,
        "kept": kept,
        "background_removed": removed,
        "unmatched": [{"name": name, "reason": reason} for name, reason in lost.items()],
    }
    return {"folder": folder, **outputs}, details, lines
