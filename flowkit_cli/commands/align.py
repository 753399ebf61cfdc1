"""`flowkit align`: registered stacks and steady video."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

import flowkit
from flowkit.alignment.settings import MAX_ZOOM, MOTIONS, SMOOTHING
from flowkit.core.errors import InputError
from flowkit.core.samples import INTERPOLATIONS
from flowkit.core.text import counted, some_of
from flowkit_cli.options import Axes, Json, Pattern, Threads, one_of, option
from flowkit_cli.terminal import ProgressBar, announcing_compilation, print_json, print_lines, say

SCHEMA = "flowkit.alignment/1"
Motion: Any = one_of(MOTIONS)
Interpolation: Any = one_of(INTERPOLATIONS)


def command(
    source: Annotated[
        Path, typer.Argument(metavar="STACK|FOLDER|VIDEO", help="The frames to align.")
    ],
    output: Annotated[
        Path | None, option("--output -o", "OUT", "The aligned frames, of the same kind.")
    ] = None,
    to: Annotated[
        str | None,
        option(
            "--to",
            "first|mean|smooth|FILE",
            "Align to the first frame (the default), the mean or an image; or stabilise.",
        ),
    ] = None,
    motion: Annotated[
        Motion | None,
        option(
            "--motion",
            None,
            "Flow follows deformation. Default: the simplest that fits; for smooth, flow.",
        ),
    ] = None,
    ignore: Annotated[
        Path | None, option("--ignore", "MASK", "White pixels are masked in every frame.")
    ] = None,
    transforms: Annotated[
        Path | None, option("--transforms", "FILE.json", "Save each frame's matrix or field.")
    ] = None,
    apply: Annotated[
        Path | None, option("--apply", "FILE.json", "Use saved transforms, as on another channel.")
    ] = None,
    channel: Annotated[
        int | None,
        option("--channel", "N", "Compare only this channel of a stack, from 1.", least=1),
    ] = None,
    smoothing: Annotated[
        float | None,
        option(
            "--smoothing",
            "SECONDS",
            f"Motion that repeats within this time is shake. Default: {SMOOTHING:g}.",
        ),
    ] = None,
    max_zoom: Annotated[
        float | None,
        option("--max-zoom", "Z", f"Stabilising enlarges by at most this. Default: {MAX_ZOOM:g}."),
    ] = None,
    interpolation: Annotated[
        Interpolation | None,
        option(
            "--interpolation", None, "Default: nearest for labels, cubic for video, else lanczos."
        ),
    ] = None,
    axes: Axes = None,
    pattern: Pattern = None,
    threads: Threads = None,
    overwrite: Annotated[
        bool, option("--overwrite", None, "Replace footage that this command did not write.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Align a TIFF stack, a folder of frames or a video, or stabilise a shaky one."""
    if not (output or transforms):
        raise InputError(f"name the output: flowkit align {source} -o aligned{source.suffix}")
    from flowkit.alignment.run import align

    start = time.perf_counter()
    with announcing_compilation(), ProgressBar() as progress:
        aligned = align(
            source,
            output,
            to=to,
            motion=motion,
            smoothing=smoothing,
            max_zoom=max_zoom,
            channel=channel,
            ignore=ignore,
            pattern=pattern,
            axes=axes,
            interpolation=interpolation,
            transforms=transforms,
            apply=apply,
            overwrite=overwrite,
            threads=threads,
            progress=progress,
        )
    for note in aligned.notes:
        say(note)
    zoom = aligned.transforms.zoom
    if as_json:
        outputs = {"aligned": output, "transforms": transforms}
        print_json(
            {
                "schema": SCHEMA,
                "flowkit": flowkit.__version__,
                "settings": aligned.settings,
                "inputs": [str(source)],
                "outputs": {role: str(path) for role, path in outputs.items() if path},
                "frames": aligned.count,
                "unaligned": aligned.unaligned,
                "cuts": aligned.cuts,
                "zoom": zoom,
                "seconds": round(time.perf_counter() - start, 4),
            }
        )
        return
    lines = [f"Wrote {counted(aligned.count, 'frame')} to {output}"] if output else []
    if transforms:
        lines.append(f"Wrote {transforms}")
    if not (motion or apply or to == "smooth"):
        lines.append(f"Chose --motion {aligned.settings['motion']}, the simplest that fits")
    if zoom and zoom > 1.0005:
        lines.append(f"Enlarged by up to {zoom - 1:.1%}, to keep the edges out of view")
    for what, noun, names in (
        ("Started anew at", "cut", aligned.cuts),
        ("Could not align", "frame", aligned.unaligned),
    ):
        if names:
            lines.append(f"{what} {counted(len(names), noun)}: {some_of(names, 10)}")
    print_lines(*lines)
