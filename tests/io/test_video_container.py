import struct
from fractions import Fraction

import av
import numpy as np
import pytest

from flowkit.alignment.run import align
from flowkit.io.containers.base import OutputFrame, Target
from flowkit.io.containers.opening import open_footage
from flowkit.io.frames import Frames

MS = Fraction(1, 1000)
QUIET = "log-level=none:pools=none"
HDR = "master-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,1)"
LOSSLESS = [
    (".mkv", "ffv1", "yuva444p16le", {}),
    (".mkv", "ffv1", "gray16le", {}),
    (".mov", "png", "rgba", {}),
    (".mov", "qtrle", "rgb24", {}),
    (".mkv", "libx264", "yuv422p10le", {"qp": "0"}),
    (".mp4", "libx264rgb", "rgb24", {"qp": "0"}),
    (".mp4", "libx265", "yuv420p10le", {"x265-params": f"{QUIET}:lossless=1:{HDR}:max-cll=900,80"}),
    (".mkv", "libvpx-vp9", "yuv420p", {"lossless": "1"}),
]
LOSSY = [
    (".mov", "prores_ks", "yuva444p10le", {"profile": "4"}),
    (".mov", "prores_ks", "yuv422p10le", {"profile": "1"}),
    (".mp4", "libx264", "yuv420p", {"profile": "baseline"}),
]


def save_still(
    path,
    codec="libx264",
    layout="yuv420p",
    options=None,
    *,
    ticks=range(0, 1000, 40),
    sounds=("aac",),
    seed=0,
    tags=None,
    clock=0,
):
    """Each sound beeps from 0.5 to 0.6 s, and so long a subtitle shows. A chapter starts then."""
    extras = path.suffix in (".mkv", ".mov", ".mp4")
    keys = {"movflags": "use_metadata_tags"} if path.suffix != ".mkv" and extras else {}
    with av.open(str(path), "w", container_options=keys) as container:
        container.metadata.update(tags or {})
        video = container.add_stream(codec, 25, options=dict(options or {}), time_base=MS)
        video.width, video.height, video.pix_fmt, video.thread_count = 96, 64, layout, 1
        tracks = [container.add_stream(name, 48000, layout="stereo") for name in sounds]
        for at, track in enumerate(tracks):
            track.metadata["language"] = ("eng", "ita")[at]
            track.disposition = int(at == len(tracks) - 1)
        if extras:
            text = container.add_stream("srt" if path.suffix == ".mkv" else "mov_text")
            text.codec_context.subtitle_header = b"[Script Info]\nScriptType: v4.00+\n"
            starts = enumerate([0, 500])
            container.set_chapters(
                [
                    {
                        "id": at + 1,
                        "start": t,
                        "end": t + 500,
                        "time_base": MS,
                        "metadata": {"title": "é"},
                    }
                    for at, t in starts
                ]
            )
        if path.suffix == ".mkv":
            container.add_attachment("a.ttf", "font/ttf", b"a font")
        grey = (
            np.random.default_rng(seed)
            .integers(0, 256, (8, 12), np.uint8)
            .repeat(8, 0)
            .repeat(8, 1)
        )
        rgba = np.dstack([grey, grey // 2 + 60, 255 - grey, grey[::-1]])
        packets = []
        for tick in ticks:
            frame = av.VideoFrame.from_ndarray(rgba, "rgba")
            frame.pts, frame.time_base = clock * 1000 + tick, MS
            packets += video.encode(frame)
        packets += video.encode()
        time = np.arange(48000, dtype=np.float32) / 48000
        for track in tracks:
            beep = np.sin(5000 * time) * (np.abs(time - 0.55) < 0.05) / 2
            for start in range(0, 48000, 960):
                part = np.tile(beep[start : start + 960], (2, 1))
                frame = av.AudioFrame.from_ndarray(part, "fltp", "stereo")
                frame.rate, frame.pts, frame.time_base = (
                    48000,
                    clock * 48000 + start,
                    Fraction(1, 48000),
                )
                packets += track.encode(frame)
            packets += track.encode()
        if extras:
            line = av.Packet(b"Hello" if path.suffix == ".mkv" else b"\0\5Hello")
            line.stream, line.time_base, line.pts, line.dts, line.duration = text, MS, 500, 500, 100
            packets.append(line)
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def pictures(path):
    with av.open(str(path)) as container:
        return list(container.decode(video=0))


def described(path):
    """All but the pictures' samples."""
    first = pictures(path)[0]
    with av.open(str(path)) as container:
        streams = [
            (one.type, one.language, one.disposition, one.profile, getattr(one, "data", None))
            for one in container.streams
        ]
        codecs = [one.codec_context and one.codec_context.name for one in container.streams]
        packets = [
            (one.stream.index, round(one.pts * one.time_base, 2), bytes(one))
            for one in container.demux()
            if one.size and one.stream.type in ("audio", "subtitle")
        ]
        tags = {key.lower(): value for key, value in container.metadata.items()}
        chapters = [(c["start"] * c["time_base"], c["metadata"]) for c in container.chapters()]
    hdr = [first.side_data.get(k) for k in ("MASTERING_DISPLAY_METADATA", "CONTENT_LIGHT_LEVEL")]
    times = [round(frame.time, 3) for frame in pictures(path)]
    layout = first.format.name, [one and bytes(one) for one in hdr]
    return streams, codecs, sorted(packets), tags, chapters, times, layout


def beep(path):
    """The middle of the first sound's energy, in seconds from the first picture."""
    with av.open(str(path)) as container:
        floats = av.AudioResampler("fltp")
        frames = [floats.resample(frame)[0] for frame in container.decode(audio=0)]
    times = np.concatenate([one.time + np.arange(one.samples) / one.rate for one in frames])
    energy = np.concatenate([one.to_ndarray()[0] ** 2 for one in frames])
    return np.average(times, weights=energy) - pictures(path)[0].time


def rewritten(source, output, slowdown=1, **part):
    footage = open_footage(source, **part)
    target = Target(output, footage.size, Fraction(slowdown), Fraction(slowdown))
    footage.write(
        target,
        (
            OutputFrame(one, [p.samples for p in one.planes()], at, one.time + at / 25)
            for one in footage
            for at in np.arange(slowdown) / slowdown
        ),
    )
    return footage.notes


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(LOSSLESS + LOSSY)))
def test_aligning_a_still_video_changes_nothing(tmp_path, seed, kind):
    rng = np.random.default_rng(seed)
    tags = {"comment": f"take {seed}", "com.apple.quicktime.location.ISO6709": "+48.8+002.3/"}
    source = save_still(
        tmp_path / f"a{kind[0]}",
        *kind[1:],
        ticks=[0, *sorted(map(int, 40 * rng.choice(range(1, 24), 3, replace=False))), 960],
        sounds=list(rng.choice(["aac", "ac3", "alac"], rng.integers(3))),
        seed=seed,
        tags=tags,
    )
    for _ in range(2):
        assert not align(source, source.with_stem("b"), threads=1).notes
    assert described(source.with_stem("b")) == described(source)
    for before, after in zip(pictures(source), pictures(source.with_stem("b")), strict=True):
        one, other = (frame.to_ndarray(format="rgba64le") / 257 for frame in (before, after))
        assert np.abs(one - other).mean() <= (0 if kind in LOSSLESS else 3)


@pytest.mark.parametrize("suffix", [".mkv", ".mov", ".mp4", ".webm"])
@pytest.mark.parametrize(("name", "sound"), [("a.m2ts", "pcm_bluray"), ("a.mov", "pcm_mulaw")])
def test_sound_arrives_in_step_and_the_clock_starts_at_zero(tmp_path, name, sound, suffix):
    clock = 36000 * (name == "a.m2ts")
    source = save_still(tmp_path / name, sounds=[sound], clock=clock)
    rewritten(source, output := tmp_path / f"b{suffix}")
    assert beep(output) == pytest.approx(beep(source), abs=0.005)
    assert pictures(output)[0].time < 0.1


@pytest.mark.parametrize(("start", "slowdown"), [(0.2, 1), (0, 2), (0.2, 5)])
@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
def test_a_slowed_part_keeps_everything_in_step(tmp_path, suffix, start, slowdown):
    source = save_still(tmp_path / "a.mkv", sounds=["flac"], tags={"timecode": "01:00:59:24"})
    rewritten(source, output := tmp_path / f"b{suffix}", slowdown, start=start, end=0.76)
    times = [frame.time for frame in pictures(output)]
    np.testing.assert_allclose(
        times, np.arange(round((0.8 - start) * 25 * slowdown)) / 25, atol=1e-3
    )
    assert beep(output) == pytest.approx((0.55 - start) * slowdown, abs=0.03)
    _, _, packets, _, chapters, *_ = described(output)
    shown = [time for _, time, content in packets if b"Hello" in content]
    assert [*shown, chapters[1][0]] == pytest.approx([(0.5 - start) * slowdown] * 2)
    with av.open(str(output)) as container:
        tags = {**container.metadata, **container.streams.video[0].metadata}
    assert ("01:01:00:04" if start else "01:00:59:24") in tags.values()


def test_joined_streams_stay_in_step(tmp_path):
    silent = save_still(tmp_path / "a.ts", ticks=range(0, 1600, 40), sounds=["ac3"], clock=5)
    (tmp_path / "joined.ts").write_bytes(silent.read_bytes() * 2)
    rewritten(tmp_path / "joined.ts", tmp_path / "b.mkv")
    assert beep(tmp_path / "b.mkv") == pytest.approx(0.55 + 1.6 / 2, abs=0.01)


def test_what_does_not_fit_is_named_in_one_line(tmp_path):
    source = save_still(tmp_path / "a.mkv", "ffv1", "yuva444p16le")
    (note,) = rewritten(source, tmp_path / "b.ts")
    assert all(lost in note for lost in ("alpha", "16 bits", "subtitle", "attachment", "chapters"))


def test_webm_keeps_its_alpha(tmp_path):
    source = save_still(tmp_path / "a.mkv", "ffv1", "yuva420p", ticks=[0, 40], sounds=[])
    rewritten(source, tmp_path / "b.webm")
    before, after = (next(iter(open_footage(p))).planes() for p in (source, tmp_path / "b.webm"))
    np.testing.assert_array_equal(after[3].samples, before[3].samples)


@pytest.mark.parametrize("suffix", [".mov", ".mkv"])
def test_a_rotation_stays_a_tag_where_players_follow_one(tmp_path, suffix):
    source = save_still(tmp_path / "a.mov", layout="yuv422p", options={"qp": "0"}, ticks=[0, 40])
    content = bytearray(source.read_bytes())
    start = content.index(b"tkhd") + 44
    content[start : start + 20] = struct.pack(">5i", 0, 1 << 16, 0, -1 << 16, 0)
    source.write_bytes(content)
    output = tmp_path / f"b{suffix}"
    assert not rewritten(source, output)
    assert pictures(output)[0].rotation == (-90 if suffix == ".mov" else 0)
    before, after = (next(iter(Frames(path))).read().astype(int) for path in (source, output))
    assert np.abs(before - after).mean() <= (0 if suffix == ".mov" else 3)


@pytest.mark.parametrize("suffix", [".mov", ".mkv"])
def test_wide_pixels_stay_wide(tmp_path, suffix):
    options = {"qp": "0", "aspect": "2/1"}
    source = save_still(tmp_path / "a.mov", options=options, ticks=[0, 40], sounds=[])
    assert not rewritten(source, tmp_path / f"b{suffix}")
    assert open_footage(tmp_path / f"b{suffix}").pixel_aspect == 2
