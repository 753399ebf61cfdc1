import os
import weakref

import numpy as np
import pytest

from flowkit import InputError, read_flow, read_image, write_flow
from flowkit.io.frames import Frames
from flowkit.sequences import MANIFEST, SequenceRun, Shard
from tests.helpers import (
    PhaseCorrelation,
    accelerating,
    constant,
    save,
    save_frames,
    save_video,
    texture,
)

SHIFTS = {"f8": 1, "f9": 2, "f10": 3, "f11": 4}


class Interrupted(PhaseCorrelation):
    def estimate(self, first, second):
        if self.calls == 2:
            raise KeyboardInterrupt
        return super().estimate(first, second)


@pytest.fixture
def sequence(tmp_path):
    save_frames(tmp_path / "in")

    def make(source="in", folder="out", settings=None, **options):
        settings = settings or {"size": (1, 2)}
        return SequenceRun(Frames(tmp_path / source), tmp_path / folder, settings, **options)

    return make


def shifts(folder):
    return {path.stem: read_flow(path)[0, 0, 0] for path in folder.glob("*.flo")}


def test_a_video_gives_one_file_a_pair(sequence, tmp_path):
    save_video(tmp_path / "a.mov", accelerating(3))
    seen = []
    sequence("a.mov").run(PhaseCorrelation, progress=lambda *counts: seen.append(counts))
    assert shifts(tmp_path / "out") == {"frame_000000": 1, "frame_000001": 2}
    assert seen == [(0, 2), (1, 2)]


def test_old_frames_are_let_go(sequence):
    frames = []

    class Watching(PhaseCorrelation):
        def estimate(self, first, second):
            frames.append(weakref.ref(first))
            assert sum(frame() is not None for frame in frames) <= 2
            return super().estimate(first, second)

    assert sequence().run(Watching) == (4, 0)


def test_a_frame_is_one_array_in_both_its_pairs(sequence):
    seen = []

    class Watching(PhaseCorrelation):
        def estimate(self, first, second):
            seen.extend((first, second))
            return super().estimate(first, second)

    sequence().run(Watching)
    assert [one is other for one, other in zip(seen[1::2], seen[2::2], strict=False)] == [True] * 3


def test_resume_does_only_what_is_left(sequence, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        sequence().run(Interrupted)
    assert sequence().run(PhaseCorrelation, resume=True) == (2, 2)
    assert shifts(tmp_path / "out") == SHIFTS
    assert sequence().run(pytest.fail, resume=True) == (0, 4)


def test_resume_redoes_the_pairs_of_an_edited_frame(sequence, tmp_path):
    sequence().run(PhaseCorrelation)
    edited = save(tmp_path / "in" / "f10.png", texture(2))
    os.utime(edited, (0, edited.stat().st_mtime + 5))
    assert sequence().run(PhaseCorrelation, resume=True) == (2, 2)
    assert shifts(tmp_path / "out") == {**SHIFTS, "f9": 1, "f10": 4}


@pytest.mark.parametrize("resume", [True, False])
def test_other_settings_or_frames_are_refused(sequence, tmp_path, resume):
    sequence().run(PhaseCorrelation)
    with pytest.raises(InputError, match=r"size was \[1, 2\] and is now 3"):
        sequence(settings={"size": 3}).run(PhaseCorrelation, resume=resume)
    save(save_frames(tmp_path / "other") / "f8.png", texture(9))
    with pytest.raises(InputError, match="the frames differ"):
        sequence("other").run(PhaseCorrelation, resume=resume)


def test_an_interrupted_overwrite_leaves_no_old_result_to_resume(sequence):
    sequence().run(PhaseCorrelation)
    with pytest.raises(KeyboardInterrupt):
        sequence(settings={"size": 3}).run(Interrupted, overwrite=True)
    assert sequence(settings={"size": 3}).run(PhaseCorrelation, resume=True) == (2, 2)


def test_truth_and_frames_are_never_replaced(sequence, tmp_path):
    write_flow(tmp_path / "out" / "f9.flo", constant(7, 7))
    with pytest.raises(InputError, match="no record of the run"):
        sequence().run(PhaseCorrelation)
    with pytest.raises(InputError, match="would replace the input"):
        sequence(folder="in", suffix=".png").run(PhaseCorrelation, overwrite=True)
    assert shifts(tmp_path / "out") == {"f9": 7}


def test_shards_cover_every_pair_once(sequence, tmp_path):
    counts = [sequence().run(PhaseCorrelation, shard=Shard(n, 3)).computed for n in (3, 1, 2)]
    assert counts == [1, 2, 1]
    assert shifts(tmp_path / "out") == SHIFTS


@pytest.mark.parametrize("text", ["0/4", "5/4", "1/0", "2", "a/b", "-1/4", ""])
def test_impossible_shards(text):
    with pytest.raises(InputError, match="shard"):
        Shard.parse(text)


def test_both_directions_and_their_masks(sequence, tmp_path):
    sequence(both=True).run(PhaseCorrelation)
    assert shifts(tmp_path / "out" / "backward") == {"f9": -1, "f10": -2, "f11": -3, "f12": -4}
    leaving = read_image(tmp_path / "out" / "occlusion" / "f9.png")
    entering = read_image(tmp_path / "out" / "backward_occlusion" / "f10.png")
    assert np.flatnonzero(leaving.any(axis=0)).tolist() == [30, 31]
    assert np.flatnonzero(entering.any(axis=0)).tolist() == [0, 1]


def test_a_manifest_from_a_later_release_is_refused(sequence, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / MANIFEST).write_text('{"schema": "flowkit.sequence/2"}')
    with pytest.raises(InputError, match="newer flowkit"):
        sequence().run(PhaseCorrelation, resume=True)
