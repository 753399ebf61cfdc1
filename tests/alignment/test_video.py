import struct
from fractions import Fraction

import av
import numpy as np
import pytest

from flowkit.alignment.camera_path import tracked
from flowkit.alignment.run import align
from flowkit.alignment.stabilisation import _shot as stabilised
from flowkit.io.containers.base import SourceFrame
from flowkit.io.frames import Frames
from tests.alignment.scenes import SIZE, distance, drifting, inner, rigid, view

TAGS = {"colorspace": 9, "color_primaries": 9, "color_trc": 18, "color_range": 2}


def save_clip(path, frames, codec="libx264", layout="yuv420p", ticks=None, sound=None, **tags):
    """Grey 8-bit frames, tinted, at `ticks` in 1/600 s."""
    with av.open(str(path), "w") as container:
        options = {"crf": "8"} if codec == "libx264" else {}
        stream = container.add_stream(codec, 25, options=options, time_base=Fraction(1, 600))
        height, width = frames[0].shape
        for name, value in {"pix_fmt": layout, "width": width, "height": height, **tags}.items():
            setattr(stream.codec_context, name, value)
        track = container.add_stream(sound, 8000, layout="mono") if sound else None
        for index, grey in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.dstack([grey, grey // 2 + 60, 255 - grey]))
            frame.pts, frame.time_base = ticks[index] if ticks else 24 * index, Fraction(1, 600)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if track:
            tone = av.AudioFrame.from_ndarray(np.sin(np.float32([range(4000)])), "flt", "mono")
            tone.rate, tone.pts = 8000, 0
            container.mux([*track.encode(tone), *track.encode()])
    return path


def contents(path):
    with av.open(str(path)) as container:
        tags = {name: getattr(container.streams.video[0].codec_context, name) for name in TAGS}
        sound = [(bytes(p), p.pts * p.time_base) for p in container.demux(audio=0) if p.size]
    with av.open(str(path)) as container:
        frames = [(frame.time, frame.format.name) for frame in container.decode(video=0)]
    return tags, sound, frames


def colours(path):
    return np.array([np.moveaxis(frame.read(), 2, 0) for frame in Frames(path)])


@pytest.mark.parametrize(("name", "layout"), [("a.mp4", "yuv420p10le"), ("a.mkv", "yuv422p")])
def test_times_tags_and_sound_are_kept(tmp_path, name, layout):
    frames, ticks = drifting(255, np.uint8), [0, 24, 30, 120, 150]
    source = save_clip(tmp_path / name, frames, "libx264", layout, ticks, "aac", **TAGS)
    output = source.with_stem("b")
    for _ in range(2):
        align(source, output)
    assert contents(output) == contents(source)
    assert contents(output)[0] == TAGS
    before, after = (inner(colours(path)) for path in (source, output))
    assert np.abs(after - before[0]).mean() < np.abs(before - before[0]).mean() / 3


@pytest.mark.parametrize(
    ("codec", "layout", "suffix", "tolerance"),
    [
        ("png", "rgb24", ".mov", 1),
        ("png", "rgb24", ".mp4", 6),
        ("mjpeg", "yuvj422p", ".avi", 5),
        ("png", "gray", ".webm", 4),
        ("png", "rgb48be", ".mkv", 256),
    ],
)
def test_other_codecs_and_odd_sizes(tmp_path, codec, layout, suffix, tolerance):
    source = save_clip(tmp_path / "a.mov", drifting(255, np.uint8)[:, :63, :95], codec, layout)
    align(source, tmp_path / f"b{suffix}")
    aligned = colours(tmp_path / f"b{suffix}")[..., :63, :95]
    assert len(aligned) == 5
    assert np.abs(inner(aligned) - inner(colours(source)[0])).mean() < tolerance


def test_a_phones_upright_video_stays_upright(tmp_path):
    source = save_clip(tmp_path / "a.mov", drifting(255, np.uint8), layout="yuv422p")
    content = bytearray(source.read_bytes())
    start = content.index(b"tkhd") + 44
    content[start : start + 20] = struct.pack(">5i", 0, 1 << 16, 0, -1 << 16, 0)
    source.write_bytes(content)
    align(source, tmp_path / "b.mov")
    assert np.abs(inner(colours(tmp_path / "b.mov")) - inner(colours(source)[0])).mean() < 6


def test_sound_that_does_not_fit_is_encoded_anew(cli):
    save_clip("a.mp4", drifting(255, np.uint8), sound="aac")
    assert cli("align", "a.mp4", "-o", "b.webm").code == 0
    with av.open("b.webm") as container:
        assert container.streams.audio[0].codec_context.name == "opus"


def test_steadying_keeps_the_pan_and_starts_anew_at_a_cut_but_not_at_a_flash(cli, tmp_path):
    rng = np.random.default_rng(0)
    poses = [rigid(rng.normal(0, 0.3), t + rng.normal(), rng.normal()) for t in range(50)]
    frames = [(view(pose, t // 30) * 255).astype(np.uint8) for t, pose in enumerate(poses)]
    frames[12][:] = 255
    save_clip("a.mp4", frames)
    outcome = cli("align", "a.mp4", "-o", "b.mp4", "--to", "smooth", "--json")
    assert (outcome.json["cuts"], outcome.json["unaligned"]) == (["frame_000030"], ["frame_000012"])
    assert 1 < outcome.json["zoom"] < 1.15
    # What is left is measured afresh, in the written frames.
    result = [frame.read()[..., 0].astype(float) for frame in Frames("b.mp4")][13:30]
    slopes = np.array(np.gradient(result))
    for by_time, by_y, by_x in slopes[:, 1:-1, 8:-8, 8:-8].swapaxes(0, 1):
        step = np.linalg.lstsq(np.c_[by_x.ravel(), by_y.ravel()], -by_time.ravel())[0]
        np.testing.assert_allclose(step, (1.1, 0), atol=0.2)


def test_large_frames_are_tracked_small_and_moved_in_their_own_pixels():
    y, x = np.indices((1001, 1003))
    scene = np.kron(np.random.default_rng(0).random((130, 130)), np.ones((8, 8)))
    frames = [SourceFrame(t, lambda t=t: scene[y + 3 * t, x + 7 * t], None) for t in range(2)]
    path = tracked(frames, (1003, 1001), "rigid", x < 50, threads=2)
    assert distance(path.steps, [np.eye(3), rigid(0, -7, -3)]) < 0.1


def path_left(poses, times):
    """The output's view of the scene's centre, in each frame, and the zoom."""
    poses = np.array(poses)
    steps = poses @ np.linalg.inv(np.concatenate([poses[:1], poses[:-1]]))
    matrices, zoom = stabilised(steps, times, SIZE, 2.5)
    corners = matrices @ [[0, 0, 95, 95], [0, 63, 0, 63], [1, 1, 1, 1]]
    margin = min(corners[:, :2].min(), (np.array([[95], [63]]) - corners[:, :2]).min())
    assert -1e-6 < margin < 1e-3, "the crop is just enough"
    return (np.linalg.inv(poses) @ matrices @ [47.5, 31.5, 1])[:, :2], zoom


def test_a_long_fast_pan_at_uneven_times_loses_its_shake():
    rng = np.random.default_rng(0)
    times = np.cumsum(rng.choice([1 / 30, 1 / 15], 600))
    poses = [rigid(rng.normal(0, 1), *rng.normal(0, 1, 2)) @ rigid(0, -200 * t, 0) for t in times]
    path, _ = path_left(poses, times)
    speed = np.diff(path, axis=0) / np.diff(times)[:, None]
    assert np.abs(speed - (200, 0)).max() < 3


@pytest.mark.parametrize(("rate", "smoothing"), [(30, 2.5), (1000, 60)])
def test_a_shaking_camera_that_goes_nowhere_comes_to_rest(rate, smoothing):
    shake = np.random.default_rng(0).normal(0, 1, (300, 2))
    steps = np.array([rigid(0, *step) for step in np.diff(shake, axis=0, prepend=0)])
    matrices, _ = stabilised(steps, np.arange(300) / rate, SIZE, smoothing)
    assert (matrices[:, :2, 2] - shake).std(axis=0).max() < 0.1


def test_a_steady_camera_that_starts_and_stops_is_left_alone():
    times = np.arange(200) / 25
    travel = np.cumsum(2.0 * ((times > 2) & (times < 5)))
    path, zoom = path_left([rigid(0, -x, 0) for x in travel], times)
    assert np.abs(path[:, 0] - 47.5 - travel).max() < 0.2
    assert zoom < 1.005
