"""`flowkit visualize`: flow and disparity as pictures and animations."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from flowkit.core.errors import InputError
from flowkit.core.text import counted
from flowkit.io.files import check_outputs, check_suffix, write_atomically
from flowkit.io.images import PICTURE_SUFFIXES, PREVIEW_ENDING, encode_picture
from flowkit.io.outputs import check_replaceable, check_unchanged
from flowkit.io.video import ANIMATION_SUFFIXES, FASTEST_RATE, write_animation
from flowkit.viz import MAP_FOLDERS, STYLES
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
from flowkit_cli.terminal import ProgressBar, print_json, print_lines

SCHEMA = "flowkit.pictures/1"
_DEFAULT_FPS = 12.0
"""Slow enough to follow each field."""

Style: Any = one_of((*STYLES, *MAP_FOLDERS))


def command(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="FILE|FOLDER", help="Flow, disparity or a map, or a folder of them."
        ),
    ],
    output: Annotated[
        Path | None,
        option(
            "--output -o",
            "OUT",
            "A picture; for a folder, a folder, an .mp4 or a .gif. Default: NAME_preview.png, or "
            "the folder NAME_preview, in the current folder.",
        ),
    ] = None,
    style: Annotated[
        Style | None,
        option("--style", None, "Default: colour; arrows with --image; panels with more."),
    ] = None,
    truth: Annotated[
        Path | None, option("--truth", "FILE|FOLDER", "The truth, for the error map.")
    ] = None,
    image: Annotated[
        Path | None, option("--image", "FIRST", "The first image, to draw arrows on.")
    ] = None,
    images: Images = None,
    frames: FrameSource = None,
    pattern: Pattern = None,
    max_flow: Annotated[
        float | None, option("--max-flow", "PX", "The end of the scale. Default: from the values.")
    ] = None,
    legend: Annotated[
        bool, option("--legend/--no-legend", None, "Without it, a picture has the result's size.")
    ] = True,
    fps: Annotated[
        float | None,
        option("--fps", "N", f"An animation's rate. Default: the source's, else {_DEFAULT_FPS:g}."),
    ] = None,
    overwrite: Annotated[
        bool, option("--overwrite", None, "Replace a picture that flowkit did not draw.")
    ] = False,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Draw flow or disparity as colours, arrows, an error map, an overlay or panels.

    Confidence, blur and gain maps each have a style of their own.
    """
    from flowkit.saved.drawing import Drawing, plain_style

    beside = {"truth": truth, "image": image, "images": images, "frames": frames}
    style = style or (
        "panels" if truth or images or frames else "arrows" if image else plain_style(source)
    )
    if style in MAP_FOLDERS:
        refuse_given(f"is not for a {style} map", **beside, max_flow=style != "blur" and max_flow)
    if frames is None:
        refuse_given("needs --frames", pattern=pattern)
    is_named = output is not None
    if source.is_dir():
        refuse_given("is for one file; a folder takes --frames", image=image, images=images)
        drawing = Drawing.of_folder(source, style, truth, frames, pattern)
        output = output or Path(f"{source.resolve().name}_preview")
        targets = _folder_targets(drawing.fields, output)
    else:
        refuse_given(f"is for a folder, which {source} is not", frames=frames)
        refuse_given("goes without --images", image=images and image)
        truths = {source.stem: truth} if truth else {}
        drawing = Drawing(
            {source.stem: source}, style, truths, images or ((image,) if image else ())
        )
        output = output or Path(source.stem + PREVIEW_ENDING)
        check_suffix(output, PICTURE_SUFFIXES, "a picture")
        targets = {source.stem: output}
    if targets:
        refuse_given("is for an .mp4 or a .gif", fps=fps)
    elif fps is None:
        fps = min(
            max(drawing.frame_rate or _DEFAULT_FPS, 0.01), FASTEST_RATE[output.suffix.lower()]
        )
    outputs = list(targets.values()) or [output]
    check_outputs(outputs, drawing.inputs)
    check_replaceable(outputs, overwrite=overwrite)

    def save(name: str, picture: np.ndarray) -> None:
        content = encode_picture(targets[name].suffix, picture)
        check_unchanged(targets[name], content, overwrite=overwrite or is_named)
        write_atomically(targets[name], content)

    with ProgressBar() as progress:
        scale = drawing.scale(max_flow, threads, progress)
        shared: dict[str, Any] = {"legend": legend, "threads": threads, "progress": progress}
        if fps is None:
            list(drawing.draw(scale, save, **shared))
        else:
            write_animation(output, drawing.draw(scale, lambda _, one: one, **shared), fps)
    if as_json:
        drawn = {"style": style, "scale": {"low": scale.low, "high": scale.high}, "fps": fps}
        print_json({"schema": SCHEMA, **drawn, "outputs": [str(path) for path in outputs]})
    else:
        count = f"{counted(len(drawing.fields), 'picture')} to " if source.is_dir() else ""
        print_lines(f"Wrote {count}{output}")


def _folder_targets(names: Iterable[str], output: Path) -> dict[str, Path]:
    """Where each picture goes; nowhere if they make one animation."""
    if not output.is_dir():
        if output.suffix.lower() in ANIMATION_SUFFIXES:
            return {}
        if output.suffix.lower() in PICTURE_SUFFIXES:
            raise InputError(f"{output}: a folder is drawn to a folder, an .mp4 or a .gif")
    return {name: output / (name + PREVIEW_ENDING) for name in names}
