import json
import os
import shutil
import threading
import weakref

import numpy as np
import pytest

from flowkit import (
    InputError,
    NoMatchError,
    RunError,
    read_disparity,
    read_flow,
    read_image,
    write_flow,
)
from flowkit.io.frames import Frames
from flowkit.records import RECORD, read_record, unmatched
from flowkit.sequences import SequenceRun, Shard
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

    def make(source="in", folder="out", settings=None, chosen=None, **options):
        frames, settings = Frames(tmp_path / source, **chosen or {}), settings or {"size": (1, 2)}
        return SequenceRun(frames, tmp_path / folder, settings, **options)

    return make


def shifts(folder):
    return {path.stem: read_flow(path)[0, 0, 0] for path in folder.glob("*.flo")}


def test_a_video_gives_one_file_a_pair(sequence, tmp_path):
    save_video(tmp_path / "a.mov", accelerating(3))
    seen = []
    sequence("a.mov").run(PhaseCorrelation, progress=lambda stage, *counts: seen.append(counts))
    assert shifts(tmp_path / "out") == {"frame_000000": 1, "frame_000001": 2}
    assert seen == [(0, 2), (1, 2), (2, 2)]


def contents(folder):
    files = filter(os.path.isfile, folder.rglob("*"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.mark.parametrize(
    ("options", "large", "most"),
    [({"overlap": False}, False, 3), ({"at_once": 2}, True, 12), ({"at_once": 2}, False, 24)],
)
def test_old_frames_are_let_go(sequence, tmp_path, monkeypatch, options, large, most):
    if large:
        monkeypatch.setattr("flowkit.sequences._SLACK_PIXELS", 1)
    save_video(tmp_path / "a.mov", accelerating(41))
    frames = []

    class Watching(PhaseCorrelation):
        def estimate(self, first, second):
            frames.append(weakref.ref(first))
            assert sum(frame() is not None for frame in frames) <= most
            return super().estimate(first, second)

    assert sequence("a.mov").run(Watching, **options) == (40, 0)


def test_pairs_solved_at_once_give_the_same_bytes(sequence, tmp_path):
    meeting = threading.Barrier(2, timeout=10)

    class Meeting(PhaseCorrelation):
        def estimate(self, first, second):
            meeting.wait()
            return super().estimate(first, second)

    sequence(folder="one", both=True).run(PhaseCorrelation, overlap=False)
    sequence(folder="two", both=True).run(Meeting, at_once=2)
    assert contents(tmp_path / "one") == contents(tmp_path / "two")


@pytest.mark.parametrize("at_once", [1, 3])
def test_the_pairs_before_a_damaged_frame_are_kept(sequence, tmp_path, at_once):
    (tmp_path / "in" / "f11.png").write_bytes(b"damaged")
    with pytest.raises(InputError, match=r"f11\.png"):
        sequence().run(PhaseCorrelation, at_once=at_once)
    assert shifts(tmp_path / "out") == {"f8": 1, "f9": 2}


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
    os.utime(save(tmp_path / "in" / "f10.png", texture(2)), (0, 0))  # Whatever its date.
    assert sequence().run(PhaseCorrelation, resume=True) == (2, 2)
    assert shifts(tmp_path / "out") == {**SHIFTS, "f9": 1, "f10": 4}
    assert sequence().run(pytest.fail, resume=True) == (0, 4)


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


def test_a_record_from_a_later_release_is_refused(sequence, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / RECORD).write_text('{"schema": "flowkit.sequence/3"}')
    with pytest.raises(InputError, match="newer flowkit"):
        sequence().run(PhaseCorrelation, resume=True)


class Choosy(PhaseCorrelation):
    def estimate(self, first, second):
        if not (first.any() and second.any()):
            raise NoMatchError("one is black")
        return super().estimate(first, second)


def test_a_pair_without_a_match_is_unknown_and_the_run_goes_on(sequence, tmp_path):
    save(tmp_path / "in" / "f10.png", texture() * 0)
    assert sequence(both=True).run(Choosy) == (4, 0)
    out = tmp_path / "out"
    assert unmatched(out) == {"f9": "one is black", "f10": "one is black"}
    assert np.isnan([read_flow(out / "f9.flo"), read_flow(out / "backward/f11.flo")]).all()
    assert read_image(out / "occlusion/f10.png").all()
    assert shifts(out)["f11"] == 4
    assert sequence(both=True).run(pytest.fail, resume=True) == (0, 4)

    save_frames(tmp_path / "in")
    assert sequence(both=True).run(Choosy, resume=True) == (2, 2)
    assert (unmatched(out), shifts(out)) == ({}, SHIFTS)


def test_a_pair_without_a_match_has_no_matrix(sequence, tmp_path):
    save(tmp_path / "in" / "f8.png", texture() * 0)
    sequence(mode="affine").run(Choosy)
    first, second = (json.loads((tmp_path / f"out/f{n}.json").read_text()) for n in (8, 9))
    assert (first["affine"], first["matrix"]) == (None, None)
    assert second["matrix"] == [[1, 0, 2], [0, 1, 0], [0, 0, 1]]


def test_another_clip_with_the_same_names_and_first_frame_is_refused(sequence, tmp_path):
    sequence().run(PhaseCorrelation)
    os.utime(save(save_frames(tmp_path / "b" / "in") / "f11.png", texture(9)), (0, 0))
    with pytest.raises(InputError, match="the frames differ"):
        sequence("b/in").run(PhaseCorrelation, resume=True)
    shutil.move(tmp_path / "in", tmp_path / "moved")
    assert sequence("moved").run(pytest.fail, resume=True) == (0, 4)


def test_overwrite_removes_the_whole_earlier_run_and_nothing_else(sequence, tmp_path):
    save(tmp_path / "in" / "f12.png", texture() * 0)
    sequence(both=True, suffix=".npy").run(Choosy)
    write_flow(tmp_path / "out" / "truth.npy", constant(7, 7))
    save_video(tmp_path / "a.mov", accelerating(4))
    sequence("a.mov").run(PhaseCorrelation, overwrite=True)
    save_video(tmp_path / "a.mov", accelerating(2))
    sequence("a.mov").run(PhaseCorrelation, overwrite=True)
    assert set(contents(tmp_path / "out")) == {RECORD, "truth.npy", "frame_000000.flo"}


def test_a_disk_that_is_too_small_stops_the_run_at_once(sequence, tmp_path, monkeypatch):
    usage, said = shutil.disk_usage(tmp_path), []
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=24_000))
    with pytest.raises(RunError, match=r"about 24\.6 kB for 4 pairs, and the disk has 24\.0 kB"):
        sequence().run(PhaseCorrelation)
    assert not (tmp_path / "out").exists()
    sequence().run(PhaseCorrelation, shard=Shard(1, 2), notify=said.append)
    assert said == [f"Writing about 12.3 kB for 2 pairs to {tmp_path / 'out'}"]


def test_chosen_frames_keep_their_numbers_and_the_record_finds_them_again(sequence, tmp_path):
    video = save_video(tmp_path / "a.mov", [texture(2 * at, size=(32, 64)) for at in range(12)])
    chosen = {"every": 3, "start": 0.08, "end": "9f", "scale": 0.5}
    sequence("a.mov", chosen=chosen).run(PhaseCorrelation)
    assert shifts(tmp_path / "out") == {"frame_000002": 3, "frame_000005": 3}
    record = read_record(tmp_path / "out")
    assert record.frame_rate == pytest.approx(25 / 3)
    pixels = {"source": [64, 32], "results": [32, 16], "vectors_in": "results"}
    assert record.document["pixels"] == pixels
    again = [(frame.number, frame.read().shape[:2]) for frame in record.frames(video)]
    assert again == [(number, (16, 32)) for number in (2, 5, 8)]
    with pytest.raises(InputError, match="every was 3"):
        sequence("a.mov", chosen={**chosen, "every": 2}).run(PhaseCorrelation, resume=True)


def test_the_mask_is_shrunk_with_the_frames_and_recorded(sequence):
    mask = np.zeros((24, 32), bool)
    mask[5, 7] = True

    class Masked(PhaseCorrelation):
        def estimate(self, first, second, ignore):
            assert ignore.shape == (12, 16) and np.argwhere(ignore).tolist() == [[2, 3]]
            return super().estimate(first, second)

    assert sequence(chosen={"scale": 0.5}, ignore=mask).run(Masked) == (4, 0)
    with pytest.raises(InputError, match="ignore was"):
        sequence(chosen={"scale": 0.5}, ignore=mask[::-1]).run(Masked, resume=True)


def cameras(tmp_path, right_numbers):
    for at, number in enumerate(right_numbers):
        save(tmp_path / f"right/cam1_{number}.png", texture(-at - 1))
    for number in range(3):
        save(tmp_path / f"left/cam0_{number:03}.png", texture())
    return {"source": "left", "mode": "stereo", "right": Frames(tmp_path / "right")}


def test_two_cameras_give_both_views_disparities(sequence, tmp_path):
    run = sequence(**cameras(tmp_path, range(3)), both=True)
    assert run.run(PhaseCorrelation, shard=Shard(2, 2)) == (1, 0)
    assert run.run(PhaseCorrelation, resume=True) == (2, 1)
    for names in ("cam0_00{}.pfm", "right/cam1_{}.pfm"):
        found = [read_disparity(tmp_path / "out" / names.format(at)).mean() for at in range(3)]
        assert found == [1, 2, 3]


@pytest.mark.parametrize(
    ("numbers", "cause"), [((0, 1), "3 and 2 frames"), ((0, 1, 3), "numbered differently")]
)
def test_cameras_that_do_not_keep_step_are_refused(sequence, tmp_path, numbers, cause):
    with pytest.raises(InputError, match=cause):
        sequence(**cameras(tmp_path, numbers)).run(pytest.fail)
