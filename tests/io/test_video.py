import struct
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from flowkit import InputError
from flowkit.io.frames import Frames, is_sequence
from flowkit.io.video import write_animation
from tests.helpers import accelerating, save_video, texture


def read_all(path):
    return [frame.read() for frame in Frames(path)]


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


def save_planes(path, frames, codec="libx264", options=None, **tags):
    """Frames given as (3, H, W) planes, kept exactly."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, Fraction(30), options=options or {"qp": "0"})
        _, height, width = frames[0].shape
        for name, value in {"pix_fmt": "yuv444p", "width": width, "height": height, **tags}.items():
            setattr(stream.codec_context, name, value)
        for planes in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, format="yuv444p")))
        container.mux(stream.encode())
    return path


def grey_planes(images):
    return [np.stack([image, *np.full((2, *image.shape), 128, np.uint8)]) for image in images]


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize(
    ("matrix", "weights"),
    [(1, (0.2126, 0.0722)), (6, (0.299, 0.114)), (9, (0.2627, 0.0593)), (8, ())],
)
def test_colours_follow_the_tags(tmp_path, matrix, weights, full):
    """By the equations of ITU-T H.273, for BT.709, BT.601, BT.2020 and YCgCo."""
    red, green, blue = colour = np.array([40, 200, 90]) / 255
    if weights:
        luma = weights[0] * red + (1 - sum(weights)) * green + weights[1] * blue
        chroma = np.array([blue - luma, red - luma]) / (2 - 2 * np.array(weights[::-1]))
        chroma *= 255 if full else 224
    else:
        luma = green / 2 + (red + blue) / 4
        chroma = np.array([green / 2 - (red + blue) / 4, (red - blue) / 2]) * (255 if full else 219)
    levels = np.round([luma * 255 if full else 16 + luma * 219, *(128 + chroma)])
    planes = np.tile(levels.astype(np.uint8)[:, None, None], (1, 16, 32))
    path = save_planes(tmp_path / "a.mp4", [planes] * 2, colorspace=matrix, color_range=1 + full)
    np.testing.assert_allclose(read_all(path)[1][8, 8], colour * 255, atol=2)


def test_our_mp4_names_its_colours(tmp_path):
    write_animation(tmp_path / "a.mp4", [np.full((16, 16, 3), (0, 255, 0), np.uint8)], 10)
    with av.open(str(tmp_path / "a.mp4")) as container:
        tags = container.streams.video[0].codec_context
        assert (tags.colorspace, tags.color_primaries, tags.color_trc, tags.color_range) == (1,) * 4
        luma = next(container.decode(video=0)).to_ndarray()[8, 8]
    assert abs(luma - (16 + 219 * 0.7152)) < 1.5


@pytest.mark.parametrize("name", ["a.h264", "a.nut", "a.ts"])
def test_ffmpeg_decides_what_is_a_video(tmp_path, name):
    path = save_planes(tmp_path / name, grey_planes(accelerating(4)), color_range=2)
    frames = Frames(path.rename(tmp_path / "recording.bin"))
    np.testing.assert_array_equal([frame.read()[..., 0] for frame in frames], accelerating(4))
    assert [round(frame.time * 30, 2) for frame in frames] == [0, 1, 2, 3]
    assert (frames.rate, frames.size, is_sequence(frames.source)) == (30, (32, 24), True)


def test_joined_transport_streams_are_one_video_and_a_hole_is_damage(tmp_path):
    part = save_planes(tmp_path / "a.ts", grey_planes(accelerating(12))).read_bytes()
    (tmp_path / "joined.ts").write_bytes(part * 2)
    assert [round(frame.time * 30) for frame in Frames(tmp_path / "joined.ts")] == list(range(24))
    middle = len(part) // 188 // 3 * 188
    (tmp_path / "holed.ts").write_bytes(part[:middle] + part[middle + 188 * 3 :])
    with pytest.raises(InputError, match="corrupt"):
        read_all(tmp_path / "holed.ts")


def test_interlaced_frames_are_not_combed(tmp_path):
    def bar(moment):
        return np.tile(np.where(np.arange(128) // 8 == moment, 220, 30).astype(np.uint8), (32, 1))

    woven = [np.where(np.arange(32)[:, None] % 2, bar(2 * n + 1), bar(2 * n)) for n in range(5)]
    options = {"qp": "1", "x264-params": "interlaced=1"}
    path = save_planes(tmp_path / "a.mp4", grey_planes(woven), options=options, color_range=2)
    frames = list(Frames(path))
    assert [round(frame.time * 30, 2) for frame in frames] == list(range(5))
    for number, frame in enumerate(frames):
        rows = frame.read()[6:-6, :, 0].astype(int)
        assert np.abs(rows[::2] - rows[1::2]).max() < 20
        assert rows[0].argmax() // 8 in (2 * number, 2 * number + 1)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
@pytest.mark.parametrize("gop", ["keyint=8", "keyint=8:open-gop=1:bframes=3:b-adapt=0"])
def test_chosen_frames_keep_their_numbers_and_pixels(tmp_path, name, gop):
    images = grey_planes([texture(shift) for shift in range(45)])
    path = save_planes(tmp_path / name, images, options={"x264-params": gop})
    everything = read_all(path)
    for choice, numbers in [
        ({"start": 1, "end": "0:01.2", "every": 3}, [30, 33, 36]),
        ({"start": "23f", "end": "25f"}, [23, 24, 25]),
        ({"start": "41f"}, [41, 42, 43, 44]),
    ]:
        frames = Frames(path, **choice)
        assert [frame.name for frame in frames] == [f"frame_{number:06}" for number in numbers]
        assert [round(frame.time * 30) for frame in frames] == numbers
        assert frames.count == len(numbers)
        np.testing.assert_array_equal([f.read() for f in frames], [everything[n] for n in numbers])


def test_frames_can_be_read_later_on_other_threads_and_smaller(tmp_path):
    path = save_video(tmp_path / "a.mov", accelerating(6))
    with ThreadPoolExecutor(3) as pool:
        halves = list(pool.map(lambda frame: frame.read()[..., 0], list(Frames(path, scale=0.5))))
    means = np.reshape(accelerating(6), (6, 12, 2, 16, 2)).mean(axis=(2, 4))
    np.testing.assert_allclose(halves, means, atol=1.5)


def test_tags_in_another_encoding_are_no_obstacle(tmp_path):
    path = save_video(tmp_path / "a.avi", accelerating(2), codec="ffv1")
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"\xe9t\xe9 "))
    assert len(read_all(path)) == 2


def test_one_image_or_text_is_no_sequence(tmp_path):
    for name in ("a.png", "a.gif", "a.avif", "a.tif"):
        Image.fromarray(texture()).save(tmp_path / name)
        assert not is_sequence(tmp_path / name)
        with pytest.raises(InputError, match="it is one image"):
            Frames(tmp_path / name)
    (tmp_path / "a.nfo").write_text("words\n" * 999)
    with pytest.raises(InputError, match="not a video"):
        Frames(tmp_path / "a.nfo")
