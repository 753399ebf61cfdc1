import json

import av
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

from flowkit import FilterFlow, InputError, read_flow, read_image
from flowkit.io.formats.exr import read_parts
from flowkit.tracking import points as following
from flowkit.tracking.points import track
from flowkit.tracking.tables import read_points
from flowkit.tracking.tracker import Tracker, sampled
from tests.alignment.scenes import rigid
from tests.alignment.scenes import view as rigid_view
from tests.helpers import PhaseCorrelation, save
from tests.interpolation.scenes import eight_bit

POINTS = np.array([[30, 30], [50, 60], [70.5, 40.25], [90, 70], [60, 20]])


def behind_post(t):
    """The scene moves by (0.7, −0.3) a frame, and a dark post passes at 9 px a frame."""
    frame, left = eight_bit(0.7 * t, -0.3 * t), 9 * t - 24
    frame[:, max(left, 0) : max(left + 24, 0)] = (
        eight_bit(9 * t, seed=3)[:, max(left, 0) : max(left + 24, 0)] // 5
    )
    return frame


def folder(path, frames):
    for index, frame in enumerate(frames):
        save(path / "in" / f"f{index:02}.png", frame)


def test_sampling_is_bilinear_and_repeats_the_edge():
    rng = np.random.default_rng(0)
    field, points = rng.random((5, 7, 2)), rng.uniform(-3, 16, (50, 2))
    places = ((points + 0.5) / 2 - 0.5).T[::-1]
    expected = [
        ndimage.map_coordinates(field[..., c], places, order=1, mode="nearest") for c in (0, 1)
    ]
    assert sampled(field, points, 2) == pytest.approx(np.transpose(expected), abs=1e-5)


def test_covered_points_are_hidden_guessed_and_found_again():
    found = track(np.array([behind_post(t) for t in range(18)]), POINTS, threads=1)
    truth = POINTS + np.arange(18)[:, None, None] * [0.7, -0.3]
    inside_post = 12 - np.abs(truth[..., 0] - (9 * np.arange(18)[:, None] - 12.5))
    errors = np.linalg.norm(found.positions - truth, axis=2)
    assert not found.visible[inside_post > 2].any()
    assert found.visible[inside_post < -10].all()
    assert errors[-1].max() < 0.1 and np.median(errors[~found.visible]) < 1
    assert np.array_equal(found.confidence > 0, found.visible) and (found.confidence[0] == 1).all()


def test_a_rotation_does_not_drift():
    matrices = [rigid(1.0 * t, t, -t) for t in range(14)]
    frames = np.array([rigid_view(matrix, size=(128, 96)) for matrix in matrices])
    truth = np.c_[POINTS, np.ones(5)] @ matrices[-1][:2].T
    assert track(frames, POINTS, threads=1).positions[-1] == pytest.approx(truth, abs=0.1)


def test_a_point_that_leaves_comes_back():
    shifts = [0, 5, 10, 15, 20, 15, 10, 5, 0]
    found = track(np.array([eight_bit(x) for x in shifts]), [[115, 40], [80, 50]], threads=1)
    assert found.visible[:, 0].tolist() == [x < 13 for x in shifts]
    assert found.positions[:, 0, 0] == pytest.approx(115 + np.array(shifts), abs=0.7)


def test_points_start_anywhere_with_any_estimator(monkeypatch):
    monkeypatch.setattr(following, "_PIXELS_HELD", 3 * 96 * 128)
    frames = np.array([np.roll(eight_bit(0), 2 * t, 1) for t in range(9)])
    found = track(frames, [[8, 56, 40], [0, 40, 40], [3, 46, 40]], estimator=PhaseCorrelation())
    assert found.visible.all()
    assert (found.positions == np.array([[[40 + 2 * t, 40]] for t in range(9)])).all()


def test_a_cut_ends_a_track_and_a_flash_does_not():
    frames = np.array([eight_bit(t, seed=5 * (4 <= t < 8)) for t in range(10)])
    found = track(frames, [[0, 40, 40], [6, 60, 60]], threads=1)
    assert found.visible.T.tolist() == [[t < 4 for t in range(10)], [4 <= t < 8 for t in range(10)]]
    assert np.isfinite(found.positions).all()
    frames[2] = 255
    assert track(frames[:4], [[40, 40]], threads=1).visible[:, 0].tolist() == [1, 1, 0, 1]


def test_frames_and_flows_stay_few_under_a_grid():
    estimator = PhaseCorrelation()
    tracker, sizes = Tracker(estimator), []
    for t in range(150):
        tracker.advance(np.roll(eight_bit(0), 3 * t, 1))
        tracker.seed(16)
        sizes.append((len(tracker._kept), len(tracker)))
    assert (np.max(sizes, axis=0) <= [13, 120]).all() and estimator.calls <= 3 * 149


@pytest.mark.parametrize(
    ("points", "cause"),
    [
        ([1, 2], r"\(N, 2\)"),
        ([[200, 5]], "outside the 128×96"),
        ([[np.nan, 5]], "outside"),
        ([[0.5, 5, 5]], "whole number"),
        ([[2, 5, 5]], "no frame 2"),
        ([["a", "b"]], "numbers"),
    ],
)
def test_bad_points_are_refused(points, cause):
    with pytest.raises(InputError, match=cause):
        track(np.array([eight_bit(0), eight_bit(1)]), points, estimator=FilterFlow())


@pytest.mark.parametrize(
    "content",
    [
        b"frame,x,y\n2,10.5,20\n",
        b"2,10.5,20",
        b"# y x frame\n20 10.5 2\n# Done.",
        b"name,frame,x,y\n#1,2,10.5,20",
        b"2 10.5 20\r",
        b'Joints\r\n\r\n"Name";"Y (px)";"X (px)";"Frame"\r\n"nez, \xe9";20;10,5;2\r\n;;;\r\n',
        "frame\tx\ty\n2\t1.05E1\t20\n".encode("utf-16"),
        b"index,axis-0,axis-1,axis-2\n0.0,2.0,20.0,10.5\n",
    ],
)
def test_points_are_read_however_they_were_saved(tmp_path, content):
    (tmp_path / "p.csv").write_bytes(content)
    assert read_points(tmp_path / "p.csv").tolist() == [[2, 10.5, 20]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("x,y\n", "no points"),
        ("x,y\n1,2\n3,\n", "line 3: '' is not"),
        ("x,y\n1,5,2,5\n", "line 2: it has 4 columns"),
        ("name,x,y\na,1,2\nMean,1,2\n", "line 3: it holds a mean"),
        ("X,Y,Slice\n1,2,3\n", "column frame"),
        ("row,column\n1,2\n", "names the columns"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, content, cause):
    (tmp_path / "p.csv").write_text(content)
    with pytest.raises(InputError, match=f"p.csv.*{cause}"):
        read_points(tmp_path / "p.csv")


def test_the_command_writes_a_table_and_a_preview_twice(cli, tmp_path):
    folder(tmp_path, [eight_bit(2 * t) for t in range(5)])
    (tmp_path / "p.csv").write_text("frame,x,y\n3,50,30\n1,20,60\n")
    for _ in range(2):
        code, out, err = cli(
            *[
                "track",
                "in",
                "--points",
                "p.csv",
                "-o",
                "t.csv",
                "--preview",
                "t.mp4",
                "--start",
                "1",
                "--json",
            ]
        )
        assert code == 0, err
    assert (json.loads(out)["frames"], json.loads(out)["tracks"]) == (4, 2)
    table = pd.read_csv("t.csv").sort_values(["track_id", "frame"])
    expected = [
        [k, t, y, x + 2 * t] for k, (x, y) in enumerate([(44, 30), (18, 60)]) for t in range(1, 5)
    ]
    assert table[["track_id", "frame", "y", "x"]].to_numpy() == pytest.approx(
        np.array(expected), abs=0.1
    )
    assert table.visible.all() and table.confidence.between(0.5, 1).all()
    with av.open("t.mp4") as video:
        assert len(list(video.decode())) == 4
    assert cli(*["track", "in", "--points", "p.csv", "-o", "p.csv"])[0] == 2
    assert cli(*["track", "in", "--grid", "8", "-o", "p.csv"])[0] == 2


def test_a_grid_fills_what_a_pan_and_a_cut_reveal(cli, tmp_path):
    folder(tmp_path, [eight_bit(6 * t, seed=5 * (t > 6)) for t in range(9)])
    assert cli(*["track", "in", "--grid", "16", "-o", "t.csv", "--preset", "fast"])[0] == 0
    table = pd.read_csv("t.csv").query("visible == 1")
    assert table.groupby("frame").size().between(40, 56).all()
    assert table.query("frame == 6").x.min() < 16
    assert table.query("frame == 7").track_id.min() > table.query("frame == 6").track_id.max()


def test_dense_flow_and_st_maps_follow_a_rotation(cli, tmp_path):
    matrices = [rigid(2 * t, 3 * t, -t) for t in (-1, 0, 1, 2)]
    folder(tmp_path, [np.uint8(rigid_view(matrix, size=(97, 64)) * 255) for matrix in matrices])
    assert cli(*["track", "in", "--dense", "--format", "npy", "--end", "1", "-o", "out"])[0] == 0
    assert cli(*["track", "in", "--dense", "--reference", "1", "--st-maps", "-o", "out"])[0] == 0
    assert not list((tmp_path / "out").glob("*.npy"))
    y, x = np.indices((64, 97))
    inner = np.s_[14:-14, 14:-14]
    for index, matrix in enumerate(matrices):
        to_x, to_y, _ = np.tensordot(matrix, [x, y, x * 0 + 1], 1)
        assert (
            np.abs(read_flow(f"out/f0{index}_tracked.flo") - np.dstack([to_x - x, to_y - y]))[
                inner
            ].max()
            < 0.3
        )
        for name, mapping in (("stabilise", matrix), ("pin", np.linalg.inv(matrix))):
            with (tmp_path / "out" / f"f0{index}_{name}.exr").open("rb") as stream:
                channels = read_parts(stream)[0][1]
            from_x, from_y, _ = np.tensordot(mapping, [x, y, x * 0 + 1], 1)
            assert np.abs(channels["R"] * 97 - 0.5 - from_x)[inner].max() < 0.3
            assert np.abs(63.5 - channels["G"] * 64 - from_y)[inner].max() < 0.3
            assert (
                channels["A"][inner].all()
                and not channels["A"][(from_x < -2) | (from_x > 98)].any()
            )
    assert read_image("out/f03_hidden.png")[:5, -3:].all()
