import struct

import av
import numpy as np
import pytest
from PIL import Image

from flowkit import InputError
from flowkit.io.frames import Frames
from flowkit.io.video import write_animation
from tests.helpers import accelerating, save, save_frames, save_video, texture


def read_all(path):
    return [frame.read() for frame in Frames(path)]


def test_a_folder_is_in_natural_order_without_strays(tmp_path):
    save_frames(tmp_path, 3)
    save(tmp_path / "f11.PNG", texture())
    save(tmp_path / "sub" / "f1.png", texture())
    for stray in ("._f9.png", ".DS_Store", "notes.txt", "f8_preview.png"):
        (tmp_path / stray).write_text("x")
    assert [frame.name for frame in Frames(tmp_path)] == ["f8", "f9", "f10", "f11"]


@pytest.mark.parametrize(
    ("frames", "strays"),
    [
        (["frame10", "frame11"], ["flow10", "thumbnail"]),
        (["shot", "Shot (2)", "shot (10)"], []),
        (["1_b7", "2_a"], ["logo"]),
        (["a", "b", "c"], []),
    ],
)
def test_images_outside_the_numbered_series_are_not_frames(tmp_path, frames, strays):
    for name in frames + strays:
        (tmp_path / f"{name}.png").touch()
    assert [frame.name for frame in Frames(tmp_path)] == frames


def test_two_series_are_not_joined(tmp_path):
    for name in ("left1", "left2", "right1", "right2"):
        (tmp_path / f"{name}.png").touch()
    with pytest.raises(InputError, match=r"2 series of frames, starting at left1\.png, right1"):
        Frames(tmp_path)


def test_frames_that_share_a_name_are_refused(tmp_path):
    save(save_frames(tmp_path) / "f9.jpg", texture())
    with pytest.raises(InputError, match="share a name"):
        Frames(tmp_path)


def test_variable_rate_frames_come_once_each_and_exactly(tmp_path):
    frames = accelerating(5)
    found = read_all(save_video(tmp_path / "a b:é.mov", frames, times=[0, 1, 7, 8, 30]))
    np.testing.assert_array_equal(np.array(found)[..., 0], frames)


def test_deep_video_keeps_its_bits(tmp_path):
    frames = [frame.astype(np.uint16) + 1000 for frame in accelerating(2)]
    found = read_all(save_video(tmp_path / "a.mkv", frames, codec="ffv1"))
    np.testing.assert_array_equal(np.array(found)[..., 0], frames)


@pytest.mark.parametrize(
    ("a", "b", "c", "d", "upright"),
    [
        (0, 1, -1, 0, lambda image: np.rot90(image, -1)),  # A phone held upright.
        (0, -1, 1, 0, np.rot90),
        (-1, 0, 0, -1, lambda image: np.rot90(image, 2)),
        (-1, 0, 0, 1, np.fliplr),
    ],
)
def test_the_display_matrix_is_applied(tmp_path, a, b, c, d, upright):
    path = save_video(tmp_path / "a.mov", accelerating(2))
    content = bytearray(path.read_bytes())
    start = content.index(b"tkhd") + 44
    content[start : start + 20] = struct.pack(">5i", a << 16, b << 16, 0, c << 16, d << 16)
    path.write_bytes(content)
    np.testing.assert_array_equal(read_all(path)[0][..., 0], upright(texture()))


@pytest.mark.parametrize("name", ["a.mov", "a.mkv", "a.avi"])
def test_a_truncated_video_is_refused(tmp_path, name):
    codec, options = ("png", {"movflags": "faststart"}) if name == "a.mov" else ("ffv1", None)
    path = save_video(tmp_path / name, accelerating(20), codec=codec, options=options)
    assert len(read_all(path)) == 20
    with av.open(str(path)) as container:
        boundary = [packet.pos for packet in container.demux()][10]
    for size in (boundary + 300, boundary, boundary - 8):
        path.write_bytes(path.read_bytes()[:size])
        with pytest.raises(InputError, match=f"{name}: truncated"):
            read_all(path)


def test_a_playlist_under_a_videos_name_is_refused(tmp_path):
    save_video(tmp_path / "a.mov", accelerating(2))
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.mov\n")
    with pytest.raises(InputError, match=r"list\.mp4"):
        read_all(tmp_path / "list.mp4")


@pytest.mark.parametrize("suffix", [".mp4", ".gif"])
def test_animations_keep_every_frame_of_an_odd_size(tmp_path, suffix):
    colours = [(250, 10, 10), (250, 10, 10), (20, 40, 200)]
    pictures = (np.full((17, 33, 3), colour, np.uint8) for colour in colours)
    write_animation(tmp_path / f"a{suffix}", pictures, 10)
    found = read_all(tmp_path / f"a{suffix}")
    np.testing.assert_allclose([frame[8, 8] for frame in found], colours, atol=4)
    if suffix == ".gif":
        assert Image.open(tmp_path / "a.gif").size == (33, 17)


@pytest.mark.parametrize(("name", "count"), [("bikes", 250), ("carphone_pristine", 120)])
def test_real_videos(benchmark_data, name, count):
    assert sum(1 for _ in Frames(benchmark_data / "videos" / f"{name}.mp4")) == count
