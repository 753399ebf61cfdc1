import json
import weakref
from fractions import Fraction

import av
import numpy as np
import pytest
import tifffile

from flowkit import read_image
from flowkit.interpolation import pair
from flowkit.interpolation.timing import windows
from tests.helpers import save, save_video
from tests.interpolation.scenes import eight_bit, position, view


def encode(path, frames, rate=25, codec="ffv1", **options):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate, options)
        stream.height, stream.width = frames[0].shape
        stream.pix_fmt = "gray"
        for image in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="gray")))
        container.mux(stream.encode())


def decode(path):
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
    return [frame.to_ndarray(format="gray") for frame in frames], [frame.time for frame in frames]


@pytest.fixture
def run(cli):
    def run(source, *options, output="out.mkv"):
        code, out, err = cli(
            "interpolate",
            source,
            "-o",
            output,
            "--json",
            "--threads",
            1,
            "--preset",
            "fast",
            *options,
        )
        assert code == 0, err
        return json.loads(out)

    return run


def steps():
    return np.diff([position(frame) for frame in decode("out.mkv")[0]])


def test_windows_hold_each_item_with_its_neighbours():
    assert [(("".join(w)), at) for w, at in windows("abcd", 2)] == [
        ("abc", 0),
        ("abcd", 1),
        ("abcd", 2),
        ("bcd", 2),
    ]


@pytest.mark.parametrize(("options", "step"), [((), 1 / 75), (("--slow",), 1 / 25)])
def test_originals_pass_through_and_the_duration_follows(run, options, step):
    frames = [eight_bit(3 * t) for t in range(4)]
    encode("in.mkv", frames)
    run("in.mkv", "--factor", 3, *options)
    found, times = decode("out.mkv")
    assert np.array_equal(found[::3], frames)
    assert times == pytest.approx(np.arange(12) * step, abs=1e-3)
    assert steps() == pytest.approx([1] * 9 + [0] * 2, abs=0.1)


def test_ntsc_film_at_60_does_not_drift(run):
    encode("in.mkv", [eight_bit(2 * t) for t in range(40)], Fraction(24000, 1001))
    assert run("in.mkv", "--fps", 60)["frames"] == 100
    frames, times = decode("out.mkv")
    assert times == pytest.approx(np.arange(100) / 60, abs=1e-3)
    expected = np.arange(98) / 60 * 2 * 24000 / 1001
    assert [position(frame) for frame in frames[:98]] == pytest.approx(expected, abs=0.1)
    assert run("in.mkv", "--fps", 59.94, "--end", "3f")["factor"] == 2.5


def test_a_variable_rate_follows_its_timestamps(run, tmp_path):
    times = [0, 1, 2, 5, 6, 8, 9]
    save_video(tmp_path / "in.mkv", [eight_bit(2 * t) for t in times], times, "ffv1")
    run("in.mkv", "--fps", 50)
    assert steps()[:18] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("shown", "step"),
    [
        ([t // 2 * 2 for t in range(15)], 1.5),  # On twos.
        ([t * 4 // 5 for t in range(1, 26)], 1.2),  # Telecine.
        ([t * 2 // 5 for t in range(30)], 0.6),  # 3:2 pulldown.
        ([0, 1, 2, 2, 4, 5, 6, 6, 6, 9, 10, 11], 1.5),  # Dropped frames.
        ([t - (t % 5 == 3) for t in range(21)], 1.5),  # As regularly as in telecine.
    ],
)
def test_repeats_count_as_one_after_compression(run, shown, step):
    encode("in.mp4", [eight_bit(3 * t) for t in shown], 30, "libx264", crf="26", g="7")
    assert run("in.mp4")["repeats"] == len(shown) - len(set(shown))
    assert steps()[2:-6] == pytest.approx(step, abs=0.3)


def test_a_factor_keeps_originals_at_their_odd_times(run):
    times = [0, 33, 70, 98, 103, 170, 200]
    frames = [eight_bit(time / 10) for time in times]
    with av.open("in.mkv", "w") as container:
        stream = container.add_stream("ffv1", 30, width=128, height=96, pix_fmt="gray")
        stream.codec_context.time_base = Fraction(1, 1000)
        for time, image in zip(times, frames, strict=True):
            frame = av.VideoFrame.from_ndarray(image, format="gray")
            frame.pts = time
            container.mux(stream.encode(frame))
    run("in.mkv")
    found, found_times = decode("out.mkv")
    assert all(any(np.array_equal(one, frame) for one in found) for frame in frames)
    expected = np.minimum(found_times, 0.2) * 100
    assert len(found) >= 14 and list(map(position, found)) == pytest.approx(expected, abs=0.2)


def test_a_pause_and_a_still_scene_are_no_repeats(run):
    shown = [0, 3, 6, *[9] * 7, 12, 15]
    encode("in.mkv", [eight_bit(x) for x in shown])
    assert run("in.mkv")["repeats"] == 0
    assert steps()[6:18] == pytest.approx(0, abs=0.01)
    rng = np.random.default_rng(0)
    noisy = [np.uint8(view(0) * 240 + rng.uniform(0, 8, (96, 128))) for _ in range(12)]
    encode("still.mp4", noisy, 30, "libx264", crf="30", g="4")
    assert run("still.mp4")["repeats"] == 0


def test_paths_curve_through_the_neighbouring_frames(run):
    encode("in.mkv", [eight_bit(t * t) for t in range(1, 7)])
    run("in.mkv")
    found = [position(frame) for frame in decode("out.mkv")[0][3:9:2]]
    assert found == pytest.approx([2.5**2, 3.5**2, 4.5**2], abs=0.1)  # Straight paths miss by 0.25.


def test_a_cut_is_held_and_a_folder_stays_a_folder(run, tmp_path):
    frames = [eight_bit(0), eight_bit(4), eight_bit(0, seed=5), eight_bit(4, seed=5)]
    for index, frame in enumerate(frames):
        save(tmp_path / "in" / f"f{index}.png", frame)
    run("in", "--factor", 4, output="out")
    assert run("in", "--factor", 3, output="out")["cuts"] == ["f2"]
    found = [read_image(path) for path in sorted((tmp_path / "out").glob("*.png"))]
    assert np.array_equal(found[::3], frames)
    assert np.array_equal(found[4:6], [frames[1]] * 2)


def test_a_stack_keeps_its_channels_and_halves_its_interval(run):
    def moment(x):
        return [view(x) * 4e4, (view(x) > 0.6) * 7]

    stack = np.array([moment(4 * t) for t in range(3)], np.uint16)
    tifffile.imwrite("in.tif", stack, imagej=True, metadata={"axes": "TCYX", "finterval": 3.0})
    run("in.tif", output="out.tif")
    with tifffile.TiffFile("out.tif") as file:
        found, interval = file.asarray(), file.imagej_metadata["finterval"]
    assert np.array_equal(found[::2], stack)
    assert (set(np.unique(found[:, 1])), interval) == ({0, 7}, 1.5)
    assert position(found[3, 0] * (255 / 4e4)) == pytest.approx(6, abs=0.1)


def test_a_measured_frame_is_never_taken_for_a_repeat(run):
    flash = np.zeros((6, 96, 128))
    flash[2:4, 30:50, 30:50] = 3e4
    stack = np.uint16(view(0) * 2e4 + flash + np.random.default_rng(0).uniform(0, 99, flash.shape))
    tifffile.imwrite("in.tif", stack, imagej=True, metadata={"axes": "TYX"})
    run("in.tif", output="out.tif")
    assert np.array_equal(tifffile.imread("out.tif")[::2], stack)


def test_only_a_few_pairs_are_held(run, monkeypatch):
    alive, counts = weakref.WeakSet(), []

    class Counted(pair.PairMotion):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            alive.add(self)
            counts.append(len(alive))

    monkeypatch.setattr(pair, "PairMotion", Counted)
    encode("in.mkv", [eight_bit(2 * t) for t in range(20)])
    run("in.mkv")
    assert len(counts) == 19 and max(counts) <= 5


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("in.mkv -o out.mkv --fps 60 --factor 2", "either"),
        ("in.mkv -o out.mkv --fps nan", "--fps must"),
        ("in.mkv -o out.mkv --fps 1e9", "up to 1000"),
        ("in.mkv -o in.mkv", "replace the input"),
        ("in.mkv -o mine.mkv", "--overwrite"),
        ("in.tif -o out.tif --fps 60", "no frame rate"),
        ("mixed -o out", "type differ"),
        ("in.tif -o out.tif --slow", "for a video"),
    ],
)
def test_bad_requests_are_refused(cli, tmp_path, arguments, cause):
    frames = [eight_bit(0), eight_bit(2)]
    encode("in.mkv", frames)
    encode("mine.mkv", frames)
    tifffile.imwrite("in.tif", np.array(frames))
    save(tmp_path / "mixed/0.png", frames[0])
    save(tmp_path / "mixed/1.png", frames[1] * np.uint16(257))
    code, _, err = cli("interpolate", *arguments.split())
    assert code == 2 and cause in err
