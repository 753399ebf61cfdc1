"""The runner behind `filterflow` and `infer`: any `Estimator` on a pair, a folder or a video."""

import hashlib
import json
import math
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import flowkit
from flowkit.classical.guesses import checked_guess
from flowkit.core.errors import InputError, naming
from flowkit.core.pairs import checked_mask, checked_pair
from flowkit.core.parallel import available_cores
from flowkit.core.text import counted, some_of
from flowkit.io.field_index import FieldIndex
from flowkit.io.files import check_outputs, check_suffix, write_atomically
from flowkit.io.frames import Frames, is_sequence
from flowkit.io.images import PREVIEW_ENDING, encode_picture, read_image
from flowkit.io.marks import DRAWN, is_marked
from flowkit.io.outputs import check_replaceable, check_unchanged
from flowkit.records import read_record, unmatched
from flowkit.results.modes import MODES
from flowkit.results.outputs import (
    BACKWARD,
    COMPANIONS,
    ImagePair,
    label_of,
    matrices_of,
    preview_of,
)
from flowkit.saved.reading import read_guess
from flowkit.sequences import SequenceRun, Shard, guess_for
from flowkit_cli.options import refuse_given
from flowkit_cli.request import ChosenMethod, Request
from flowkit_cli.terminal import ProgressBar, print_json, print_lines, say

SCHEMA = "flowkit.estimate/1"
_FILE_SUFFIXES = (*MODES["affine"].suffixes, ".mp4", ".gif")
_LISTED_PAIRS = 20

_Summary = tuple[dict[str, Any], list[str]]
"""For `--json`, and as text."""


def run(solver: ChosenMethod, request: Request) -> None:
    """Check the request, estimate, write the files, and print where they are."""
    if not MODES[solver.mode].dense:
        reason = f"is for flow and stereo, not for {solver.mode} mode"
        refuse_given(reason, both=request.both, confidence=request.confidence)
    if request.init:
        refuse_given("has no guess from --init for the reverse direction", both=request.both)
    if request.second is None or (is_sequence(request.first) and is_sequence(request.second)):
        details, lines = _run_sequence(solver, request)
    else:
        details, lines = _run_pair(solver, request, request.second)
    if request.as_json:
        head = {"schema": SCHEMA, "flowkit": flowkit.__version__, "mode": solver.mode}
        print_json({**head, "settings": dict(solver.settings), **details})
    else:
        print_lines(*lines)


def _run_pair(solver: ChosenMethod, request: Request, second: Path) -> _Summary:
    sequence_only = (
        "pattern",
        "right_pattern",
        "axes",
        "every",
        "start",
        "end",
        "scale",
        "resume",
        "shard",
    )
    refuse_given("is for a folder or a video", **{n: getattr(request, n) for n in sequence_only})
    paths = (request.first, second)
    pair = ImagePair(read_image(paths[0]), read_image(second), paths, solver.mode, solver.settings)
    with naming(*paths):
        checked_pair(pair.first, pair.second, same_size=MODES[solver.mode].same_size)
    if request.init and request.init.is_dir():
        request = replace(request, init=guess_for(FieldIndex(request.init), request.first.stem))
    given = _further_inputs(request, pair)
    outputs = _pair_outputs(solver.mode, request)
    inputs = [*paths, *filter(None, (request.init, request.ignore)), *solver.weights]
    check_outputs(outputs.values(), inputs)
    named = {request.output, *(getattr(request, role) for role in COMPANIONS)}
    defaults = [] if request.output else [path for path in outputs.values() if path not in named]
    check_replaceable(set(outputs.values()) - set(defaults), overwrite=request.overwrite)

    with ProgressBar() as progress:
        threads = request.threads or available_cores()
        estimator = solver.make(threads, lambda done: progress("Estimating", done, 1))
        start = time.perf_counter()
        pair = pair.solved(estimator, request.both, **given)
        seconds = time.perf_counter() - start
        if request.occlusion and not request.both and pair.estimate.occluded is None:
            pair = pair.solved(estimator, True, **given)
    for line in solver.account(pair.estimate.report):
        say(line)
    files = {path: pair.encoded(role, path) for role, path in outputs.items()}
    if defaults and not solver.repeatable:
        # No two runs agree to the byte, so the preview says which command drew it.
        preview, mark = outputs["preview"], f"{DRAWN} {_digest(pair, given)}"
        files[preview] = [encode_picture(preview.suffix, preview_of(pair), mark)]
        defaults = [] if preview.exists() and is_marked(preview, mark) else defaults
    for path in defaults:
        check_unchanged(path, b"".join(files[path]), overwrite=request.overwrite)
    for path, content in files.items():
        write_atomically(path, *content)

    estimate = pair.estimate
    details: dict[str, Any] = {
        "inputs": [str(path) for path in paths],
        "outputs": {label_of(role, solver.mode): str(path) for role, path in outputs.items()},
        "width": estimate.flow.shape[1],
        "height": estimate.flow.shape[0],
        "seconds": round(seconds, 4),
        "report": dict(estimate.report),
    }
    lines = [f"Wrote {path}" for path in outputs.values()]
    if (matrices := matrices_of(estimate))["matrix"]:
        details |= matrices
        form = "12.6f" if matrices["affine"] else "14.7g"  # Perspective terms are tiny.
        rows = matrices["affine"] or matrices["matrix"]
        lines[:0] = [" ".join(format(value, form) for value in row) for row in rows]
    return details, lines


def _further_inputs(request: Request, pair: ImagePair) -> dict[str, np.ndarray]:
    """The estimator's keyword arguments, checked here so that an error names their files."""
    given = {}
    if request.init:
        given["init"] = read_guess(request.init)
        with naming(request.init):
            checked_guess(given["init"], pair.first)
    if request.ignore:
        given["ignore"] = _read_mask(request.ignore, pair.first, pair.second)
    return given


def _read_mask(path: Path, *images: np.ndarray) -> np.ndarray:
    mask = read_image(path)
    with naming(path):
        return checked_mask(mask, *images)


def _digest(pair: ImagePair, given: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps([flowkit.__version__, dict(pair.settings)]).encode())
    for array in (pair.first, pair.second, *given.values()):
        digest.update(array.tobytes())
    return digest.hexdigest()[:32]


def _pair_outputs(mode: str, request: Request) -> dict[str, Path]:
    """Every file that a pair's run will write, by its role."""
    result, suffix = request.output, request.suffix(mode)
    outputs = {role: path for role in COMPANIONS if (path := getattr(request, role))}
    if result is None:
        result = Path(f"{request.first.stem}_{MODES[mode].result}{suffix}")
        outputs.setdefault("preview", Path(request.first.stem + PREVIEW_ENDING))
    elif request.file_format and result.suffix.lower() != suffix:
        raise InputError(f"{result}: its extension contradicts --format {request.file_format}")
    check_suffix(result, MODES[mode].suffixes, f"the result of {mode} mode")
    for role, path in outputs.items():
        check_suffix(path, COMPANIONS[role].suffixes, f"--{role}")
    if request.both:
        side = label_of(BACKWARD, mode)
        outputs[BACKWARD] = result.with_stem(f"{result.stem}_{side}")
        outputs[f"{BACKWARD}_occlusion"] = result.with_name(f"{result.stem}_{side}_occlusion.png")
        outputs.setdefault("occlusion", result.with_name(f"{result.stem}_occlusion.png"))
        for role in ("confidence", "lighting"):
            if path := outputs.get(role):
                outputs[f"{BACKWARD}_{role}"] = path.with_stem(f"{path.stem}_{side}")
    return {"result": result, **outputs}


def _run_sequence(solver: ChosenMethod, request: Request) -> _Summary:
    sequence = _sequence(solver, request)
    clip, folder = sequence.clip, sequence.folder
    shard = Shard() if request.shard is None else Shard.parse(request.shard)
    for frames in clip.sources:
        for note in frames.notes:
            say(note)
    threads = request.threads or available_cores()
    width, height = clip.frames.size
    pairs = (clip.pair_count or threads * shard.count) // shard.count
    most = max(1, min(pairs, solver.pixels_at_once // (width * height)))
    at_once = threads // math.ceil(threads / most)
    start = time.perf_counter()
    with ProgressBar() as progress:
        computed, kept = sequence.run(
            lambda: solver.make(threads // at_once, None),
            resume=request.resume,
            overwrite=request.overwrite,
            shard=shard,
            progress=progress,
            notify=say,
            at_once=at_once,
            overlap=threads > 1,
        )
    cuts, record = unmatched(folder), read_record(folder)
    versions = Counter(record.earlier_results(folder).values() if record else ())
    details = {
        "inputs": [str(frames.source) for frames in clip.sources],
        "outputs": {"folder": str(folder)},
        "shard": str(shard),
        "computed": computed,
        "kept": kept,
        "earlier_versions": dict(versions),
        "unmatched": [{"name": name, "reason": reason} for name, reason in cuts.items()],
        "width": width,
        "height": height,
        "scale": clip.frames.scale,
        "seconds": round(time.perf_counter() - start, 4),
    }
    earlier = f"; kept {kept:,} from before" if kept else ""
    lines = [f"Wrote {counted(computed, 'pair')} to {folder}{earlier}"]
    for version, count in versions.items():
        lines.append(
            f"flowkit {version} made {counted(count, 'pair')} of them, and its results differ from "
            "this version's. Without --resume, every pair is computed anew"
        )
    if clip.frames.scale != 1:
        lines.append(f"The results are {width}×{height}, and in those pixels")
    if cuts:
        lines.append(
            f"No match, as across a cut, so unknown everywhere in {counted(len(cuts), 'pair')}: "
            f"{some_of(list(cuts), _LISTED_PAIRS)}. The reasons are in {folder / 'unmatched'}"
        )
    return details, lines


def _sequence(solver: ChosenMethod, request: Request) -> SequenceRun:
    selection: dict[str, Any] = {
        "every": request.every or 1,
        "axes": request.axes,
        "start": request.start,
        "end": request.end,
        "scale": 1 if request.scale is None else request.scale,
    }
    frames, right = Frames(request.first, request.pattern, **selection), None
    if request.second:
        right = Frames(request.second, request.right_pattern or request.pattern, **selection)
    else:
        refuse_given("is for a left and a right folder", right_pattern=request.right_pattern)
    refuse_given(
        "is for a pair of images; for a sequence, see --both and `flowkit visualize`",
        preview=request.preview,
        occlusion=request.occlusion,
    )
    refuse_given("is for a pair of images", warped=request.warped)
    name = request.first.stem if request.first.is_file() else request.first.resolve().name
    folder = request.output or Path(f"{name}_{MODES[solver.mode].result}")
    if folder.suffix.lower() in _FILE_SUFFIXES and not folder.is_dir():
        raise InputError(f"{folder}: a sequence is written to a folder; --format picks the format")
    blank = np.broadcast_to(0, frames.source_size[::-1])
    return SequenceRun(
        frames,
        folder,
        solver.settings,
        solver.mode,
        request.suffix(solver.mode),
        request.both,
        right=right,
        init=request.init,
        ignore=_read_mask(request.ignore, blank) if request.ignore else None,
        confidence=_format_of("confidence", request.confidence, folder),
        lighting=_format_of("lighting", request.lighting, folder),
    )


def _format_of(role: str, given: Path | None, folder: Path) -> str | None:
    if given is None:
        return None
    suffix, suffixes = f".{str(given).lower().removeprefix('.')}", COMPANIONS[role].suffixes
    if suffix not in suffixes:
        raise InputError(
            f"{given}: a sequence's files go into {folder / role}, so --{role} takes only their "
            f"format: {', '.join(suffix[1:] for suffix in suffixes)}"
        )
    return suffix
