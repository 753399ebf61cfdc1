"""`flowkit convert`: flow and disparity from one format to another."""

from pathlib import Path
from typing import Annotated

import typer

from flowkit.errors import InputError
from flowkit.io import conversion
from flowkit.io.fields import FIELD_SUFFIXES
from flowkit.io.files import check_outputs, check_suffix
from flowkit.text import counted
from flowkit_cli.options import Json, choice, option, refuse_given
from flowkit_cli.terminal import Progress, print_json, print_lines, say

SCHEMA = "flowkit.conversion/1"
_FORMATS = [suffix[1:] for suffix in FIELD_SUFFIXES]


def command(
    source: Annotated[Path, typer.Argument(metavar="IN", help="A file, or a folder of them.")],
    output: Annotated[
        Path,
        typer.Argument(
            metavar="OUT", help="A file, whose extension picks the format, or a folder."
        ),
    ],
    file_format: Annotated[
        str | None, choice("--format", _FORMATS, "The format, where OUT is a folder.")
    ] = None,
    layout: Annotated[
        str | None,
        choice("--layout", conversion.SUBMISSION_SIZES, "Write a submission: a folder or a .zip."),
    ] = None,
    clip: Annotated[
        bool, option("--clip", None, "Clip values to the range of KITTI's PNG, and count them.")
    ] = False,
    overwrite: Annotated[
        bool, option("--overwrite", None, "Replace pictures, and files already in the folder.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Convert between .flo, KITTI PNG, PFM and .npy, and say what precision is lost."""
    archive = output if layout and output.suffix.lower() == ".zip" else None
    one_file = not (layout or source.is_dir())
    notes: list[str] = []
    if not one_file and output.suffix.lower() in FIELD_SUFFIXES and not output.is_dir():
        raise InputError(f"{output}: this conversion writes a folder; --format picks the format")
    if layout:
        plan, notes = conversion.plan_submission(source, layout)
        plan = plan if archive else {path: output / place for path, place in plan.items()}
    elif one_file:
        check_suffix(output, FIELD_SUFFIXES, "flow or disparity")
        plan = {source: output}
    elif file_format:
        plan = conversion.plan_folder(source, output, f".{file_format}")
    else:
        raise InputError(f"{source}: a folder needs --format {'|'.join(_FORMATS)}, or --layout")
    suffix = next(iter(plan.values())).suffix.lower()
    if file_format and suffix != f".{file_format}":
        raise InputError(f"{output}: it gets {suffix}, which contradicts --format {file_format}")
    if suffix != ".png":
        refuse_given("is for KITTI's PNG", clip=clip)
    check_outputs([archive] if archive else plan.values(), plan)
    if not (archive or overwrite):
        conversion.check_unclaimed(plan.values(), named_by_user=one_file)

    with Progress("Converting") as progress:
        losses = conversion.convert(plan, archive=archive, clip=clip, progress=progress)
    change = max(loss.largest_change for loss in losses.values())
    clipped = sum(loss.clipped for loss in losses.values())
    if as_json:
        files = [
            {"input": str(path), "output": str(plan[path]), **loss._asdict()}
            for path, loss in losses.items()
        ]
        totals = {"largest_change": change, "clipped": clipped}
        print_json({"schema": SCHEMA, **totals, "notes": notes, "files": files})
    else:
        written = output if one_file else f"{counted(len(plan), 'file')} to {output}"
        print_lines(f"Wrote {written}", _precision(suffix, change, clipped))
    for note in notes:
        say(f"Note: {note}")


def _precision(suffix: str, change: float, clipped: int) -> str:
    lost = []
    if change:
        steps = "1/64 px (flow) or 1/256 px (disparity)" if suffix == ".png" else "float32"
        lost.append(f"rounding to {steps} changed values by up to {change:.2g} px")
    if clipped:
        lost.append(f"clipped {counted(clipped, 'value')}")
    return f"Precision lost: {'; '.join(lost) or 'none, every value is exact'}"
