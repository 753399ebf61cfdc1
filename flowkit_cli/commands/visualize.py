"""`flowkit visualize`: flow and disparity as pictures and animations."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from flowkit.errors import InputError
from flowkit.io.files import check_outputs, check_suffix
from flowkit.io.images import PICTURE_SUFFIXES, PREVIEW_ENDING, write_image
from flowkit.io.video import ANIMATION_SUFFIXES, write_animation
from flowkit.text import counted
from flowkit.viz import STYLES
from flowkit_cli.options import Frames, Images, Json, choice, option, refuse_given
from flowkit_cli.terminal import Progress, print_json, print_lines

SCHEMA = "flowkit.pictures/1"
_DEFAULT_FPS = 12.0


def command(
    source: Annotated[
        Path, typer.Argument(metavar="FILE|FOLDER", help="Flow or disparity, or a folder of it.")
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="OUT",
            help="A picture; for a folder, a folder, an .mp4 or a .gif. Default: NAME_preview.png, "
            "or the folder NAME_preview, in the current folder.",
        ),
    ] = None,
    style: Annotated[
        str | None,
        choice("--style", STYLES, "Default: colour; arrows with --image; panels with more."),
    ] = None,
    truth: Annotated[
        Path | None, option("--truth", "FILE|FOLDER", "The truth, for the error map.")
    ] = None,
    image: Annotated[
        Path | None, option("--image", "FIRST", "The first image, to draw arrows on.")
    ] = None,
    images: Images = None,
    frames: Frames = None,
    max_flow: Annotated[
        float | None, option("--max-flow", "PX", "The end of the scale. Default: from the values.")
    ] = None,
    legend: Annotated[
        bool, option("--legend/--no-legend", None, "Without it, a picture has the result's size.")
    ] = True,
    fps: Annotated[
        float | None, option("--fps", "N", f"An animation's rate. Default: {_DEFAULT_FPS:g}.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Draw flow or disparity: colours, arrows, the error, the warped image, or all as panels."""
    from flowkit.viz.series import Series

    if source.is_dir():
        refuse_given("is for one file; a folder takes --frames", image=image, images=images)
        series = Series.of_folder(source, truth, frames)
        output = output or Path(f"{source.resolve().name}_preview")
        targets = _folder_targets(series.fields, output)
    else:
        refuse_given(f"is for a folder, which {source} is not", frames=frames)
        refuse_given("goes without --images", image=images and image)
        truths = {source.stem: truth} if truth else {}
        series = Series({source.stem: source}, truths, images or ((image,) if image else ()))
        output = output or Path(source.stem + PREVIEW_ENDING)
        check_suffix(output, PICTURE_SUFFIXES, "a picture")
        targets = {source.stem: output}
    if targets:
        refuse_given("is for an .mp4 or a .gif", fps=fps)
    outputs = list(targets.values()) or [output]
    check_outputs(outputs, series.inputs)
    style = style or ("panels" if truth or images or frames else "arrows" if image else "colour")

    with Progress("Measuring") as progress:
        scale = series.scale(max_flow, progress)
    with Progress("Drawing") as progress:
        pictures = series.draw(style, scale, legend, progress)
        if targets:
            for name, picture in pictures:
                write_image(targets[name], picture)
        else:
            rate = _DEFAULT_FPS if fps is None else fps
            write_animation(output, (picture for _, picture in pictures), rate)
    if as_json:
        drawn = {"style": style, "scale": {"low": scale.low, "high": scale.high}}
        print_json({"schema": SCHEMA, **drawn, "outputs": [str(path) for path in outputs]})
    else:
        count = f"{counted(len(series.fields), 'picture')} to " if source.is_dir() else ""
        print_lines(f"Wrote {count}{output}")


def _folder_targets(names: Iterable[str], output: Path) -> dict[str, Path]:
    """Where each picture goes; nowhere if they make one animation."""
    if not output.is_dir():
        if output.suffix.lower() in ANIMATION_SUFFIXES:
            return {}
        if output.suffix.lower() in PICTURE_SUFFIXES:
            raise InputError(f"{output}: a folder is drawn to a folder, an .mp4 or a .gif")
    return {name: output / (name + PREVIEW_ENDING) for name in names}
