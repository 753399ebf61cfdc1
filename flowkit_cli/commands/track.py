"""`flowkit track`: points, a grid or every pixel, followed through a sequence."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from flowkit.core.errors import InputError, naming
from flowkit.core.parallel import checked_threads
from flowkit.core.text import counted
from flowkit_cli import motion
from flowkit_cli.methods import Checkpoint, Device, Preset
from flowkit_cli.options import Json, Pattern, Threads, option, refuse_given
from flowkit_cli.terminal import ProgressBar, announcing_compilation, print_lines

SCHEMA = "flowkit.tracks/1"
_PREVIEW_RATE = 12
"""Frames a second, for frames that have no rate."""


def command(
    source: Annotated[Path, typer.Argument(metavar="VIDEO|FOLDER|STACK", help="The frames.")],
    output: Annotated[Path, option("--output -o", "OUT", "A .csv file; with --dense, a folder.")],
    points: Annotated[
        Path | None, option("--points", "FILE.csv", "Columns x and y, and frame if not the first.")
    ] = None,
    grid: Annotated[
        int | None, option("--grid", "PX", "Keep points this far apart, in every frame.", least=2)
    ] = None,
    dense: Annotated[bool, option("--dense", None, "Follow every pixel of one frame.")] = False,
    reference: Annotated[
        int | None, option("--reference", "N", "That frame, from 0. Default: the first.", least=0)
    ] = None,
    format: Annotated[
        Literal["flo", "exr", "npy", "pfm"] | None,
        option("--format", None, "Of the dense flow. Default: flo."),
    ] = None,
    st_maps: Annotated[
        bool, option("--st-maps", None, "With --dense, also write ST maps for compositing.")
    ] = False,
    preview: Annotated[
        Path | None, option("--preview", "VIDEO", "Draw the tracks, as .mp4 or .gif.")
    ] = None,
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
    """Follow points through a video, a folder of frames or a stack."""
    if [points is not None, grid is not None, dense].count(True) != 1:
        raise InputError("say what to follow, with one of --points FILE.csv, --grid PX and --dense")
    if not dense:
        refuse_given("is for --dense", reference=reference, format=format, st_maps=st_maps)
    import numpy as np

    from flowkit.io.files import check_outputs, check_suffix
    from flowkit.io.frames import Frames
    from flowkit.io.outputs import check_replaceable
    from flowkit.io.video import ANIMATION_SUFFIXES, FASTEST_RATE, write_animation
    from flowkit.tracking import dense as fields
    from flowkit.tracking.points import checked_queries, follow, in_order
    from flowkit.tracking.preview import pictures
    from flowkit.tracking.tables import read_points, writing_tracks

    began, frames = time.perf_counter(), Frames(source, pattern, start=start, end=end, axes=axes)
    outputs = fields.earlier_results(output) if dense else [output]
    if not dense:
        check_suffix(output, [".csv"], "a table of tracks")
    elif output.is_file() or output.suffix == ".csv" or output.resolve() == source.resolve():
        raise InputError(f"{output}: --dense writes into a folder, other than that of the frames")
    if preview:
        check_suffix(preview, ANIMATION_SUFFIXES, "a preview")
        outputs.append(preview)
    check_outputs(outputs, [*frames.files, *filter(None, [points])])
    check_replaceable(outputs, overwrite=overwrite)
    queries = np.zeros((0, 3))
    if points or dense:
        given = read_points(points) if points else fields.lattice(frames.size[::-1]).reshape(-1, 2)
        with naming(points or source):
            given = given if reference is None else np.insert(given, 0, reference, axis=1)
            queries = checked_queries(given, frames)
    options: dict[str, Any] = {"preset": preset, "checkpoint": checkpoint, "device": device}
    estimator = motion.estimator(method, checked_threads(threads), {"confidence": True}, **options)
    totals = {"frames": 0, "tracks": 0}

    def tallied(found: Iterator[Any]) -> Iterator[Any]:
        for frame, sightings in found:
            totals["frames"] += not dense or bool(len(sightings.ids))
            totals["tracks"] = max(totals["tracks"], int(sightings.ids.max(initial=-1)) + 1)
            yield frame, sightings

    with announcing_compilation(), ProgressBar() as progress:
        passes = follow(frames, queries, estimator, grid, progress)
        if dense:
            writing: Any = fields.writing_fields(output, passes, f".{format or 'flo'}", st_maps)
        else:
            writing = writing_tracks(output, in_order(passes))
        with closing(writing):
            found = tallied(in_order(writing) if dense else writing)
            if preview:
                rate = min(frames.rate or _PREVIEW_RATE, FASTEST_RATE[preview.suffix.lower()])
                write_animation(preview, pictures(found), rate)
            deque(found, 0)
    if dense:
        del totals["tracks"]
    if as_json:
        motion.report(
            SCHEMA, estimator, source, {"tracks": output, "preview": preview}, began, totals
        )
        return
    what = "flow" if dense else counted(totals["tracks"], "track")
    print_lines(f"Wrote {what} over {counted(totals['frames'], 'frame')} to {output}")
    if preview:
        print_lines(f"Wrote {preview}")
