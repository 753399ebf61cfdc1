"""`flowkit interpolate`: a higher frame rate, or slow motion."""

import time
from dataclasses import asdict
from fractions import Fraction
from pathlib import Path
from typing import Annotated

import typer

from flowkit.core.errors import InputError
from flowkit.core.parallel import checked_threads
from flowkit.core.text import counted, some_of
from flowkit_cli import motion
from flowkit_cli.methods import Checkpoint, Device, Preset
from flowkit_cli.options import Json, Pattern, Threads, option
from flowkit_cli.terminal import ProgressBar, announcing_compilation, print_lines, say

SCHEMA = "flowkit.interpolation/1"


def command(
    source: Annotated[Path, typer.Argument(metavar="VIDEO|FOLDER|STACK", help="The frames.")],
    output: Annotated[Path, option("--output -o", "OUT", "All the frames, of the same kind.")],
    factor: Annotated[
        int | None, option("--factor", "N", "Multiply the frame rate. Default: 2.", least=2)
    ] = None,
    fps: Annotated[
        str | None, option("--fps", "R", "A video's new rate: 60, 59.94 or 60000/1001.")
    ] = None,
    slow: Annotated[bool, option("--slow", None, "Keep the rate, and stretch the time.")] = False,
    start: motion.Start = None,
    end: motion.End = None,
    pattern: Pattern = None,
    axes: motion.Axes = None,
    method: motion.Method = None,
    preset: Preset = None,
    checkpoint: Checkpoint = None,
    device: Device = None,
    threads: Threads = None,
    overwrite: motion.Overwrite = False,
    as_json: Json = False,
) -> None:
    """Make frames in between, for a higher frame rate or slow motion."""
    if factor and fps:
        raise InputError("give either --factor or --fps")
    from flowkit.interpolation.clip import interpolate_footage
    from flowkit.io.containers.opening import open_footage

    began, threads, density = time.perf_counter(), checked_threads(threads), Fraction(factor or 2)
    footage = open_footage(
        source, pattern=pattern, axes=axes, start=start, end=end, threads=threads
    )
    if fps is not None:
        if not footage.rate:
            raise InputError(f"{source}: it has no frame rate for --fps to change; use --factor")
        density = _rate(fps) / footage.rate
    options = {"preset": preset, "checkpoint": checkpoint, "device": device}
    estimator = motion.estimator(method, threads, {"occlusion": False}, **options)
    with announcing_compilation(), ProgressBar() as progress:
        made = interpolate_footage(
            footage,
            output,
            density,
            estimator,
            steady=fps is not None,
            slow=slow,
            overwrite=overwrite,
            threads=threads,
            progress=progress,
        )
    for note in footage.notes:
        say(note)
    if as_json:
        figures = {"factor": float(density), **asdict(made)}
        motion.report(SCHEMA, estimator, source, {"frames": output}, began, figures)
        return
    print_lines(f"Wrote {counted(made.frames, 'frame')} to {output}")
    if made.repeats:
        print_lines(f"Replaced {counted(made.repeats, 'repeated frame')} with motion")
    if made.cuts:
        print_lines(f"Kept {counted(len(made.cuts), 'cut')} sharp: {some_of(made.cuts, 10)}")


def _rate(text: str) -> Fraction:
    """23.976, 29.97 and their like stand for NTSC's rates, which are 1000/1001 of a whole one."""
    try:
        rate = Fraction(text) if "/" in text else Fraction(float(text)).limit_denominator(1001)
    except (ValueError, ArithmeticError):
        rate = Fraction(0)
    if rate <= 0:
        raise InputError(f"--fps must be a rate such as 60, 59.94 or 60000/1001, not {text!r}")
    ntsc = Fraction(round(rate * 1001 / 6000) * 6000, 1001)
    return ntsc if ntsc and abs(rate - ntsc) < 0.005 else rate
