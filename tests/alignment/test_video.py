import struct
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pytest
from scipy import ndimage, optimize

from flowkit.alignment.camera_path import NODES, tracked
from flowkit.alignment.run import align
from flowkit.alignment.settings import AlignSettings
from flowkit.alignment.smoothing import Smoother
from flowkit.alignment.stabilisation import corrections
from flowkit.imageops.geometry import projected
from flowkit.io.containers.base import SourceFrame
from flowkit.io.frames import Frames
from tests.alignment.scenes import drifting, inner, rigid, view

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


def test_stabilisation_keeps_the_pan_and_starts_anew_at_a_cut_but_not_at_a_flash(cli, tmp_path):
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


def test_large_frames_are_tracked_small_and_masked():
    y, x = np.indices((1001, 1003))
    scene = np.kron(np.random.default_rng(0).random((130, 130)), np.ones((8, 8)))
    images = scene[y, x], np.where(x < 600, scene[y, x], scene[y + 3, x + 7])
    frames = [SourceFrame(t, lambda t=t: images[t], None) for t in range(2)]
    path = tracked(frames, np.array([1003, 1001]) / 1001, x < 600, threads=2)
    assert np.abs(path.meshes[1][:, :, 4:].T * 1001 / 2 - (7, 3)).max() < 0.2


def texture(seed):
    noise = np.random.default_rng(seed).normal(size=(300, 500))
    return (128 + 250 * ndimage.gaussian_filter(noise, 1.5)).clip(0, 255)


def filmed(places, seed=0):
    """Frames of a texture, from each pixel's (x, y) on it."""
    scene = texture(seed)
    return np.array([ndimage.map_coordinates(scene, (y + 60, x + 60)) for x, y in places], "f4")


def seen(places, **options):
    """Where on the texture each pixel of the stabilised frames lies."""
    found = align(filmed(places), to="smooth", threads=1, **options).transforms
    moved = align(np.moveaxis(places, 1, 3), apply=found, interpolation="linear").frames
    return np.moveaxis(moved, 3, 1), found


GRID = np.indices((144, 192), float)[::-1]


def test_the_field_takes_out_a_rolling_shutter():
    moments = np.arange(40)[:, None, None, None] + 0.7 * GRID[1] / 144
    places = GRID + 3 * np.sin(moments * np.reshape([1.1, 0.8], (2, 1, 1)))
    rigidly, by_field = (
        np.abs(np.diff(seen(places, motion=motion)[0], 2, axis=0))[5:-5].mean()
        for motion in ("rigid", None)
    )
    assert by_field < 0.06 < rigidly / 3


@pytest.mark.parametrize(("start", "speed"), [(0, 4), (80, 0.5)])
def test_a_thing_that_comes_to_fill_the_picture_leaves_a_still_camera_untouched(start, speed):
    fronts = start + speed * np.arange(60)
    frames, trucks = filmed([GRID] * 60), filmed([(GRID[0] + 200 - x, GRID[1]) for x in fronts], 1)
    for frame, truck, front in zip(frames, trucks, fronts, strict=True):
        covered = (front - 140 <= GRID[0]) & (GRID[0] < front) & (GRID[1] > 20)
        frame[covered] = truck[covered]
    frames += np.random.default_rng(0).normal(0, 2, frames.shape)
    aligned = align(frames, to="smooth", threads=1)
    np.testing.assert_array_equal(aligned.frames, frames)
    assert aligned.transforms.zoom == 1


def test_a_panel_does_not_take_over_while_the_camera_rests():
    rng = np.random.default_rng(0)
    jolts = rng.normal(0, 2, (20, 2, 1, 1))
    jolts[5:12] = 0
    frames = filmed(GRID + jolts) + rng.normal(0, 5, (20, 144, 192))
    frames[..., :50] = texture(1)[:144, :50]
    centres = align(frames, to="smooth", threads=1).transforms.matrices @ [95.5, 71.5, 1]
    assert np.abs(np.diff(centres[:, :2] + jolts[..., 0, 0], 2, axis=0)).max() < 0.4


def test_a_large_panel_does_not_outvote_a_scene_with_parallax():
    jolts = np.random.default_rng(0).normal(0, 2, (12, 2, 1, 1))
    frames = filmed(GRID + jolts * (0.3 + GRID[1] / 100))
    frames[..., :90] = texture(1)[:144, :90]
    source = (SimpleNamespace(time=0, image=frame.copy) for frame in frames)
    path = tracked(source, np.array([4 / 3, 1]), None, 1)
    steps = np.array(path.meshes)[1:, :, 3, 5] * 72
    assert np.abs(steps - np.diff(jolts[..., 0, 0], axis=0) * 1.015).max() < 0.3


@pytest.mark.parametrize("max_zoom", [1, 1.01, 1.08])
def test_no_edge_comes_into_view(max_zoom):
    rng = np.random.default_rng(0)
    jolts = rng.normal(0, 3, (20, 2, 1, 1)) * (1 + GRID[1] / 300)
    _, found = seen(GRID + jolts, max_zoom=max_zoom)
    assert found.zoom == max_zoom
    for warp in filter(None, map(found.warp, range(20))):
        points = GRID + (0 if warp.flow is None else np.moveaxis(warp.flow, 2, 0))
        x, y = projected(warp.matrix, points.reshape(2, -1))
        assert max(np.abs(x - 95.5).max() - 96, np.abs(y - 71.5).max() - 72) < 0


def test_wide_pixels_rotate_as_the_picture_does(tmp_path):
    degrees = np.random.default_rng(0).normal(0, 1.5, 20)
    wide = GRID[:, :, ::2].reshape(2, -1) - [[95], [71.5]]
    places = [rigid(a, 0, 0)[:2, :2] @ wide for a in degrees]
    frames = filmed(np.reshape(places, (20, 2, 144, 96)) + 90).clip(0, 255).astype(np.uint8)
    source = save_clip(tmp_path / "a.mp4", frames, sample_aspect_ratio=Fraction(2))
    align(source, tmp_path / "b.mp4", to="smooth", motion="rigid")
    before, after = (colours(path).std(axis=0).mean() for path in (source, tmp_path / "b.mp4"))
    assert after < before / 3


HALF = np.array([1.5, 1])
POINTS = np.reshape(np.meshgrid(*np.linspace(-HALF, HALF, NODES).T), (2, -1))
TO_PIXELS = np.array([[32, 0, 47.5], [0, 32, 31.5], [0, 0, 1]])


def path_left(poses, times, **settings):
    """The output's view of the scene's centre, in each frame, and the zoom."""
    poses = np.linalg.solve(TO_PIXELS, poses)
    back = np.concatenate([poses[:1], poses[:-1]]) @ np.linalg.inv(poses)
    meshes = (projected(back, POINTS) - POINTS).reshape(-1, 2, NODES, NODES)
    matrices, _, zoom = corrections(meshes, times, HALF, AlignSettings("smooth", **settings))
    reached = np.abs(projected(matrices, POINTS) / HALF[:, None]).max()
    assert 0.99 < reached < 1 + 1e-5, "the crop is just enough"
    return (np.linalg.inv(poses) @ matrices)[:, :2, 2], zoom


def test_a_long_fast_pan_at_uneven_times_loses_its_shake():
    rng = np.random.default_rng(0)
    times = np.cumsum(rng.choice([1 / 30, 1 / 15], 600))
    poses = [rigid(rng.normal(0, 1), *rng.normal(0, 1, 2)) @ rigid(0, -200 * t, 0) for t in times]
    path, _ = path_left(poses, times, max_zoom=1.5)
    speed = np.diff(path, axis=0) / np.diff(times)[:, None]
    assert np.abs(speed - (200, 0)).max() < 3


def test_false_times_do_not_jolt_a_pan():
    rng, times = np.random.default_rng(0), np.arange(100) / 30
    poses = [rigid(0, *rng.normal((-200 * t, 0), 1)) for t in times]
    times[[0, 4, 5]] = -0.07, 0.1, 0.17
    assert np.abs(np.diff(path_left(poses, times)[0], 2, axis=0)).max() < 0.02


@pytest.mark.parametrize(("rate", "smoothing"), [(30, 2.5), (1000, 60)])
def test_a_shaking_camera_that_goes_nowhere_comes_to_rest(rate, smoothing):
    poses = [rigid(0, *step) for step in np.random.default_rng(0).normal(0, 1, (300, 2))]
    path, _ = path_left(poses, np.arange(300) / rate, smoothing=smoothing)
    assert path.std(axis=0).max() < 0.11


def test_a_steady_camera_that_starts_and_stops_is_left_alone():
    times = np.arange(200) / 25
    travel = np.cumsum(2.0 * ((times > 2) & (times < 5)))
    path, zoom = path_left([rigid(0, -x, 0) for x in travel], times)
    assert np.abs(path[:, 0] - 47.5 - travel).max() < 0.2
    assert zoom < 1.005


def test_a_lurch_beyond_the_crop_is_followed_smoothly():
    times, shake = np.arange(200) / 25, np.random.default_rng(0).normal(0, 0.5, 200)
    lurch = 8 * np.sin(6 * times) * np.exp(-((times - 4) ** 2))
    path, zoom = path_left([rigid(0, 0, y) for y in lurch + shake], times, max_zoom=1.15)
    assert zoom <= 1.15
    # A clamp would let the shake through, with accelerations of over a pixel.
    assert np.abs(np.diff(path, 2, axis=0)).max() < 0.4


def test_a_limited_path_is_the_smoothest_within_its_limits():
    rng = np.random.default_rng(0)
    smoother = Smoother(np.cumsum(rng.uniform(0.3, 0.6, 12)))
    uses, wanted = np.array([[1, 0.5], [-0.3, 1]]), rng.normal(0, 0.1, (12, 2))

    def room(found):
        return 0.1 - found.reshape(12, 2) @ uses.T

    def energy(found):
        detour = found.reshape(12, 2) - wanted
        return np.square(detour).sum() + np.square(smoother.acceleration(detour)).sum()

    within = {"type": "ineq", "fun": lambda found: room(found).ravel()}
    best = optimize.minimize(energy, np.zeros(24), constraints=within, tol=1e-12).x
    assert room(wanted).min() < 0
    np.testing.assert_allclose(smoother.limited(wanted, room, uses).ravel(), best, atol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_the_limit_holds_on_violent_paths(seed):
    rng = np.random.default_rng(seed)
    count, size = rng.choice([3, 10, 200]), 10 ** rng.uniform(-2.5, -0.7)
    steps = np.eye(2, 3) + rng.standard_t(2, (count, 2, 3)).clip(-9, 9) * [0.1, 0.1, 1] * size
    meshes = (steps @ np.r_[POINTS, POINTS[:1] ** 0] - POINTS).reshape(-1, 2, NODES, NODES)
    settings = AlignSettings(
        "smooth",
        ("flow", "homography", "translation")[seed % 3],
        smoothing=float(rng.choice([0.1, 2.5, 60])),
        max_zoom=float(rng.choice([1.001, 1.2, 2])),
    )
    matrices, fields, zoom = corrections(meshes, np.arange(count) / 30, HALF, settings)
    shown = projected(matrices, POINTS + fields.reshape(count, 2, -1))
    assert np.abs(shown / HALF[:, None]).max() < 1 + 1e-5
    assert zoom <= settings.max_zoom
