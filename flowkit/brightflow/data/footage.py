"""The user's own folders and videos, as pairs that never cross a scene cut."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from flowkit.brightflow.config.settings import DataSettings
from flowkit.brightflow.data.cache import Cache, file_key, key_of
from flowkit.brightflow.data.pairs import TrainingPair, eight_bit, file_pair
from flowkit.brightflow.data.teacher import Solver
from flowkit.brightflow.engine.listener import Listener
from flowkit.core.errors import InputError, NoMatchError, RunError, naming, setting
from flowkit.core.text import counted, some_of
from flowkit.core.types import Progress
from flowkit.io.frames import Frame, Frames, find_clips, list_images
from flowkit.io.series import shot_pairs


def footage_pairs(
    root: Path,
    pattern: str | None,
    settings: DataSettings,
    solver: Solver,
    cache: Cache,
    listener: Listener,
) -> list[TrainingPair]:
    """Decode every frame that is used, so that a corrupt one is named before training starts."""
    pairs, cuts, clips = [], [], []
    for source in find_clips(root):
        if source.is_dir() and (shots := shot_pairs(list_images(source, pattern))):
            pairs += [
                file_pair(f"{source.resolve().name}/{one.stem}", one, two) for one, two in shots
            ]
        else:
            clips.append(Frames(source, pattern))
    stride, judge = _strides(clips, settings), solver if settings.skip_cuts else None
    for clip in clips:
        for note in clip.notes:
            listener.say(note)
        for name, pair in _scanned(clip, stride[clip.is_video], judge, cache, listener.progress):
            if pair:
                pairs.append(pair)
            else:
                cuts.append(name)
    if (most := max(stride[clip.is_video] for clip in clips) if clips else 1) > 1:
        listener.say(f"Using one pair in {most}, to stay within data.most_pairs and data.video_gb.")
    if not pairs:
        raise InputError(
            f"{root}: no two consecutive frames show the same scene at the same size; "
            "if these are not cuts, set data.skip_cuts to false"
        )
    if cuts:
        listener.say(
            f"Skipping {counted(len(cuts), 'pair')} across a cut or blank, at {some_of(cuts)}."
        )
    return pairs


def _strides(clips: list[Frames], settings: DataSettings) -> tuple[int, int]:
    """One pair in how many is used: of a folder, and of a video, which also fills the disk."""
    count = sum(clip.pair_count or 1 for clip in clips)
    stride = max(1, settings.most_pairs and count // settings.most_pairs)
    videos = [clip for clip in clips if clip.is_video]
    size = sum(next(iter(clip)).read().nbytes * (clip.pair_count or 1) for clip in videos) / 1e9
    # Thinned pairs share no frame, so each takes twice the space.
    on_disk = 1 if size <= settings.video_gb else math.ceil(2 * size / settings.video_gb)
    return stride, max(stride, on_disk)


def _scanned(
    clip: Frames, stride: int, judge: Solver | None, cache: Cache, progress: Progress
) -> Iterator[tuple[str, TrainingPair | None]]:
    """Each pair under its second frame's label, or None where that frame starts a new scene."""
    video = file_key(clip.source) if clip.is_video else None
    for index, frames in enumerate(clip.pairs()):
        progress(f"Reading {clip.source.name}", index, clip.pair_count)
        first, second = frames
        if index % stride or (first.name, second.name) in clip.gaps:
            continue
        if first.read().shape[:2] != second.read().shape[:2]:
            yield second.label, None
            continue
        name = f"{clip.source.resolve().name}/{first.name}"
        if video:
            keys = [_stored(frame, video, cache) for frame in frames]
            pair = TrainingPair(name, key_of(keys), partial(_load, keys, first.label, cache))
        else:
            pair = file_pair(name, first.path, second.path)
        with naming(first.label, second.label):
            images = eight_bit(first.read(), second.read())
        # The verdict is cached, so that a resumed run meets the same pairs.
        matches = not judge or cache.fetch(f"{pair.key}.matches", partial(_matches, judge, *images))
        yield second.label, pair if matches else None


def _matches(solver: Solver, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    try:
        return np.array([solver.check_match(first, second)])
    except NoMatchError:
        return np.array([False])


def _stored(frame: Frame, video: str, cache: Cache) -> str:
    """A video cannot be read in random order, so its frames wait in the cache."""
    key = key_of(video, frame.name)
    cache.fetch(key, frame.read)
    return key


def _load(keys: list[str], label: str, cache: Cache) -> Sequence[np.ndarray]:
    first, second = map(cache.get, keys)
    if first is None or second is None:
        raise RunError(
            f"{label}: it has gone from {cache.folder}; {setting('resume')} decodes it again"
        )
    return eight_bit(first, second)
