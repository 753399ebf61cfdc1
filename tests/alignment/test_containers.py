"""An output is its input with only the geometry changed. Other libraries write and read them."""

import json
import re
import struct
from fractions import Fraction

import imagecodecs
import numpy as np
import OpenEXR
import pytest
import tifffile
from PIL import Image, ImageCms, PngImagePlugin

from flowkit import InputError, read_flow, read_image
from flowkit.alignment.run import align
from flowkit.alignment.transforms import Transforms
from flowkit.io.containers.base import OutputFrame, Target
from flowkit.io.containers.opening import open_footage
from flowkit.io.frames import Frames
from tests.alignment.scenes import DRIFT, SIZE, distance, drifting, inner, pattern, rigid, view

ICC = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
PLACES = {273, 279, 324, 325, 330}
TAGS = [
    (306, "s", 0, "2024:01:01 10:00:00", False),
    (33550, "d", 3, (30, 30, 0), True),
    (700, "B", 0, b"<x:xmpmeta/>", True),
    (65001, "s", 0, "µm".encode("latin1"), False),
]
LUT = np.uint8([range(256), [0] * 256, range(255, -1, -1)])
IMAGEJ = {"axes": "TCYX", "finterval": 2.0, "Info": "µ", "LUTs": [LUT] * 2, "ROI": b"Iout" * 16}
OME = {"axes": "CTYX", "TimeIncrement": 2.0, "Plane": {"DeltaT": [0.0, 2, 4] * 2}}
STACKS = {
    "plain": ("u2", "TYX", {"metadata": None, "rowsperstrip": 7, "description": "a note"}),
    "big, tiled": ("i4", "TYX", {"bigtiff": True, "tile": (16, 32), "compression": "zstd"}),
    "predicted": ("u4", "TYX", {"byteorder": ">", "compression": "lzw", "predictor": True}),
    "floats": ("f8", "TYX", {"compression": "zlib", "predictor": True, "resolution": (3, 3)}),
    "halves": ("f2", "TYX", {"compression": "packbits"}),
    "wide": ("i8", "TYX", {"truncate": True}),
    "one bit": ("?", "TYX", {}),
    "twelve bits": ("u2", "TYX", {"bitspersample": 12}),
    "planar": ("u2", "TSYX", {"planarconfig": "separate", "photometric": "rgb"}),
    "bands": ("f4", "TYXB", {"planarconfig": "contig", "compression": "lerc"}),
    "jpeg": ("u1", "TYXS", {"photometric": "rgb", "compression": "jpeg", "iccprofile": ICC}),
    "webp": ("u1", "TYXS", {"photometric": "rgb", "compression": "webp"}),
    "jpeg 2000": ("u2", "TYX", {"compression": "jpeg2000"}),
    "palette": ("u1", "TYX", {"photometric": "palette", "colormap": LUT * np.uint16(2111)}),
    "imagej": ("u2", "TCYX", {"imagej": True, "metadata": {**IMAGEJ, "Labels": list("abcdef")}}),
    "short": (
        "f4",
        "TCYX",
        {"imagej": True, "truncate": True, "byteorder": ">", "metadata": IMAGEJ},
    ),
    "ome": ("u2", "CTYX", {"ome": True, "metadata": OME}),
    "shaped": ("u1", "CTYX", {"metadata": {"axes": "CTYX", "mine": 1}}),
}


def still(dtype, axes, seed):
    """Three frames that are alike."""
    bands = np.array([view(np.eye(3), seed + k) for k in range(7 if "B" in axes else 3)])
    bands = bands[: 2 if "C" in axes else None] * {"u1": 255, "?": 2}.get(dtype, 4000)
    bands = bands > 1 if dtype == "?" else bands.astype(dtype) + (2**60 if dtype == "i8" else 0)
    other = axes.strip("T").replace("T", "").replace("YX", "")
    return np.einsum(f"T{other}YX->{axes}", np.array([bands if other else bands[0]] * 3))


def shifted(u, v, count=3):
    return Transforms(np.array([rigid(0, u, v)] * count), SIZE, SIZE)


def tags_of(page):
    return [(tag.code, repr(tag.value)) for tag in page.aspage().tags if tag.code not in PLACES]


def doubled(source, output, **choice):
    footage = open_footage(source, **choice)
    frames = (
        OutputFrame(one, [plane.samples for plane in one.planes()] if half else None, half / 2)
        for one in footage
        for half in range(1 + (one.index < footage.count - 1))
    )
    footage.write(Target(output, footage.size, density=Fraction(2)), frames)


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(STACKS)))
def test_a_stack_keeps_its_samples_and_tags(tmp_path, seed, kind):
    dtype, axes, options = STACKS[kind]
    a, b = tmp_path / "a.tif", tmp_path / "b.tif"
    options = {"photometric": "minisblack", "extratags": TAGS, **options}
    tifffile.imwrite(a, still(dtype, axes, seed), **options)
    source = np.moveaxis(tifffile.imread(a), [axes.index(k) for k in "YX"], [0, 1])
    for u, given in (
        (0, {"apply": shifted(0, 0)} if dtype == "i8" else {}),
        (3, {"apply": shifted(3, 0)}),
    ):
        assert align(a, b, threads=1, **given).notes == []
        with tifffile.TiffFile(a) as old, tifffile.TiffFile(b) as new:
            assert (new.byteorder, new.is_bigtiff) == (old.byteorder, old.is_bigtiff)
            assert (new.series[0].axes, new.series[0].dtype) == (old.series[0].axes, source.dtype)
            skipped = {"ome": 270, "wide": 270, "jpeg": u and 347}.get(kind)
            for pages in zip(old.pages, new.pages, strict=False):
                before, after = ([t for t in tags_of(one) if t[0] != skipped] for one in pages)
                assert before == after
            moved = np.moveaxis(new.asarray(), [axes.index(k) for k in "YX"], [0, 1])
        if u and kind == "jpeg":
            assert np.abs(moved[:, :-8] / 1 - source[:, 3:-5]).mean() < 4
        else:
            np.testing.assert_array_equal(moved[:, : SIZE[0] - u], source[:, u:])


@pytest.mark.parametrize("kind", ["plain", "wide", "planar", "imagej", "short", "ome", "shaped"])
def test_a_stack_takes_a_range_and_new_frames(tmp_path, kind):
    dtype, axes, options = STACKS[kind]
    along, source = axes.index("T"), still(dtype, axes, 0)
    source += np.arange(3, dtype=dtype).reshape(-1, *[1] * (len(axes) - along - 1))
    tifffile.imwrite(tmp_path / "a.tif", source, **{"photometric": "minisblack", **options})
    doubled(tmp_path / "a.tif", tmp_path / "b.tif", start=1)
    doubled(tmp_path / "b.tif", tmp_path / "c.tif")
    with tifffile.TiffFile(tmp_path / "c.tif") as new:
        np.testing.assert_array_equal(new.asarray(), source.take([1, 1, 1, 1, 2], along))
        if kind == "imagej":
            found = new.imagej_metadata
            assert (found["frames"], found["finterval"], found["Info"]) == (5, 0.5, "µ")
            assert "".join(found["Labels"]) == "cd" * 4 + "ef"
        if kind == "ome":
            assert 'TimeIncrement="0.5"' in new.ome_metadata
            times = re.findall(r'DeltaT="(.*?)"', new.ome_metadata)
            assert sorted(set(map(float, times))) == [2, 2.5, 3, 3.5, 4]


def test_overviews_and_masks_follow_their_pages(tmp_path):
    frames, mask = drifting(), view(np.eye(3), 9) > 0.5
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for frame in frames[:3]:
            file.write(frame, subifds=1, metadata=None)
            file.write(frame[::2, ::2], subfiletype=1, metadata=None)
            file.write(mask, subfiletype=4, photometric="mask", metadata=None)
            file.write(frame[::4, ::4], subfiletype=1, metadata=None)
    align(tmp_path / "a.tif", tmp_path / "b.tif", apply=shifted(4, 0))
    with tifffile.TiffFile(tmp_path / "b.tif") as new:
        page, moved_mask, quarter = new.pages[6:]
        np.testing.assert_array_equal(page.asarray()[:, :-4], frames[2, :, 4:])
        np.testing.assert_array_equal(moved_mask.asarray()[:, :-4], mask[:, 4:])
        for small, n in ((page.pages[0], 2), (quarter, 4)):
            means = page.asarray().reshape(64 // n, n, -1, n).mean(axis=(1, 3))
            np.testing.assert_allclose(small.asarray(), means, atol=0.5)


def test_stage_positions_are_aligned_apart(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(drifting(), metadata={"axes": "TYX"})
        file.write(np.zeros((9, 9), "u1"), metadata={"Name": "label"})
        file.write(drifting(seed=3)[::-1], metadata={"axes": "TYX"})
    found = align(tmp_path / "a.ome.tif", tmp_path / "b.ome.tif").transforms.matrices
    assert distance(found, [*DRIFT, *DRIFT[::-1] @ np.linalg.inv(DRIFT[-1])]) < 0.05
    with tifffile.TiffFile(tmp_path / "b.ome.tif") as new:
        assert [one.shape for one in new.series] == [(5, 64, 96), (9, 9), (5, 64, 96)]
        assert np.abs(inner(new.series[2].asarray()) - inner(drifting(seed=3)[4])).max() < 20


def test_an_ome_set_describes_the_new_files(tmp_path):
    runs = "".join(
        f'<TiffData FirstC="{c}" IFD="0" PlaneCount="5">'
        f'<UUID FileName="c{c}.ome.tif">urn:{c}</UUID></TiffData>'
        for c in range(2)
    )
    (source := tmp_path / "set").mkdir()
    for c in range(2):
        xml = (
            f'<?xml version="1.0"?><OME UUID="urn:{c}"><Image><Pixels DimensionOrder="XYTCZ" '
            'Type="uint16" SizeX="96" SizeY="64" SizeZ="1" SizeC="2" SizeT="5">'
            f'<Channel Name="red"/><Channel Name="green"/>{runs}</Pixels></Image></OME>'
        )
        tifffile.imwrite(source / f"c{c}.ome.tif", drifting(seed=c), description=xml, metadata=None)
    np.testing.assert_allclose(
        next(iter(Frames(source))).read(), (drifting()[0] + drifting(seed=1)[0]) / 2
    )
    align(source, tmp_path / "out")
    both = inner(tifffile.imread(tmp_path / "out" / "c1.ome.tif"))
    assert both.shape[:2] == (2, 5) and np.abs(both - both[:, :1]).max() < 20
    assert "c0.ome.tif" in align(source / "c1.ome.tif", source / "one.tif").notes[0]
    with tifffile.TiffFile(source / "one.tif") as new:
        assert "red" not in new.ome_metadata and "green" in new.ome_metadata
        assert np.abs(inner(new.asarray()) - both[1]).max() < 20


def with_header(path, pages, header, **options):
    """A file whose first page follows a program's own header."""
    with tifffile.TiffWriter(path, bigtiff=options.pop("bigtiff", False)) as file:
        file.filehandle.write(header)
        for page in pages:
            file.write(page, metadata=None, **options)


def test_a_stopped_scanimage_file_keeps_its_header(tmp_path):
    text = b"SI.hChannels.channelSave = [1;2]\nSI.hStackManager.framesPerSlice = 900\n\0"
    header = struct.pack("<4I", 0x07030301, 4, len(text), 0) + text
    pages = np.stack([drifting(dtype="i2"), drifting(dtype="i2", seed=1)], 1).reshape(10, 64, 96)
    with_header(tmp_path / "a.tif", pages[:9], header, bigtiff=True, software=text[:-1].decode())
    assert (
        distance(
            align(tmp_path / "a.tif", tmp_path / "b.tif", channel=1).transforms.matrices, DRIFT
        )
        < 0.05
    )
    with tifffile.TiffFile(tmp_path / "b.tif") as new:
        assert new.scanimage_metadata["FrameData"]["SI.hChannels.channelSave"] == [[1], [2]]
        assert np.abs(inner(new.pages[7].asarray()) - inner(pages[1])).max() < 20


def test_micro_managers_index_points_at_the_new_pages(tmp_path):
    path, summary = tmp_path / "a.tif", json.dumps({"Frames": 5, "Interval_ms": 80}).encode()
    with_header(
        path, drifting(), bytes(32) + summary, extratags=[(51123, "s", 0, '{"a": 1}', False)]
    )
    with tifffile.TiffFile(path) as old:
        rows = [(0, 0, t, 0, page.offset) for t, page in enumerate(old.pages)]
    content = bytearray(path.read_bytes())
    content[8:40] = struct.pack("<8I", 54773648, len(content), 0, 0, 0, 0, 2355492, len(summary))
    path.write_bytes(content + np.uint32([3453623, 5, *np.ravel(rows)]).tobytes())
    doubled(path, tmp_path / "b.tif")
    with tifffile.TiffFile(tmp_path / "b.tif") as new:
        found = new.micromanager_metadata
        assert found["Summary"] == {"Frames": 9, "Interval_ms": 40}
        assert found["IndexMap"][:, 2::2].tolist() == [[t, new.pages[t].offset] for t in range(9)]


def test_unnamed_axes_are_asked_for(cli):
    tifffile.imwrite("a.tif", np.array([drifting(), drifting(seed=1)]))
    assert "--axes, such as CTYX" in cli("align", "a.tif", "-o", "b.tif").err
    assert cli("align", "a.tif", "-o", "b.tif", "--axes", "CTYX").code == 0
    assert (
        cli("filterflow", "a.tif", "--axes=CTYX", "--end=1", "--preset=fast", "-o", "flow").code
        == 0
    )
    assert abs(read_flow("flow/frame_000000.flo")[0, 0] - DRIFT[1, :2, 2]).max() < 0.5
    aligned = inner(tifffile.imread("b.tif"))
    assert np.abs(aligned - aligned[:, :1]).max() < 20


def exif(orientation=1):
    tags = Image.Exif()
    tags.update({271: "Maker", 274: orientation})
    tags.get_ifd(0x8769)[36867] = "2024:01:01 10:00:00"
    tags.get_ifd(0x8825)[2] = (48.0, 8.0, 30.0)
    return {"exif": tags.tobytes(), "icc_profile": ICC}


def png_text():
    info = PngImagePlugin.PngInfo()
    info.add_text("Software", "a camera")
    info.add_itxt("Title", "β")
    info.add(b"gAMA", struct.pack(">I", 45455))
    return {"pnginfo": info, "dpi": (300, 300)}


PHOTOS = [
    ("png", "RGBA", {**png_text(), **exif(3)}),
    ("png", "LA", {}),
    ("png", "I;16", png_text()),
    ("png", "P", {"transparency": 3, "bits": 4}),
    ("png", "1", {}),
    ("jpg", "RGB", {"quality": 83, "subsampling": 0, "comment": "mine", "xmp": b"<x/>", **exif(3)}),
    ("jpg", "CMYK", {"progressive": True}),
    ("webp", "RGBA", {"lossless": True, "exact": True, **exif()}),
    ("tif", "RGB", exif(3)),
    ("tif", "1", {"compression": "group4"}),
    ("bmp", "P", {}),
    ("gif", "P", {}),
    ("tga", "RGBA", {}),
    ("pgm", "I;16", {}),
    ("jp2", "RGB", {}),
]


def described(path):
    with Image.open(path) as picture:
        tags = picture.getexif()
        found = [
            dict(tags.get_ifd(0x8769)),
            dict(tags.get_ifd(0x8825)),
            tags.get(271),
            tags.get(274),
        ]
        samples = np.asarray(picture)
        info = {key: value for key, value in picture.info.items() if key != "flowkit"}
        tables = getattr(picture, "quantization", None), getattr(picture, "layer", None)
        return samples, (picture.format, picture.mode, picture.getpalette(), info, found, tables)


@pytest.mark.parametrize(("suffix", "mode", "options"), PHOTOS)
def test_photos_keep_their_samples_and_tags(tmp_path, suffix, mode, options):
    picture = Image.fromarray(still("u1", "TYXB", len(mode))[0, ..., :4].copy())
    if mode == "I;16":
        picture = Image.fromarray(drifting()[0])
    picture = picture.convert("RGB").quantize(16) if mode == "P" else picture.convert(mode)
    (tmp_path / "a").mkdir()
    for t in range(3):
        picture.save(tmp_path / "a" / f"f{t}.{suffix}", **options)
    source, tags = described(tmp_path / "a" / f"f2.{suffix}")
    for u, given in ((0, {}), (8, {"apply": shifted(8, 0)})):
        assert align(tmp_path / "a", tmp_path / "b", threads=1, **given).notes == []
        moved, kept = described(tmp_path / "b" / f"f2.{suffix}")
        assert kept == tags
        mirror = -1 if tags[4][3] == 3 and suffix != "tif" else 1
        moved, expected = moved[:, ::mirror][:, : 96 - u], source[:, ::mirror][:, u:]
        assert np.abs(moved / 1 - expected).mean() <= (2 if u and suffix == "jpg" else 0)


def test_openexr_keeps_its_parts_channels_and_attributes(tmp_path):
    (tmp_path / "a").mkdir()
    ids = np.uint32(view(np.eye(3), 4) * 4e9)
    for t, frame in enumerate(drifting(40, "f2")):
        header = {"compression": OpenEXR.PIZ_COMPRESSION, "owner": "me"}
        parts = [
            OpenEXR.Part(header, dict.fromkeys("RGB", frame), "beauty"),
            OpenEXR.Part({}, {"id": ids}, "data"),
        ]
        OpenEXR.File(parts).write(str(tmp_path / "a" / f"{t}.exr"))
    align(tmp_path / "a", tmp_path / "b")
    old, new = (OpenEXR.File(str(tmp_path / name / "4.exr")) for name in "ab")
    assert repr([one.header for one in old.parts]) == repr([one.header for one in new.parts])
    assert new.channels()["RGB"].pixels.dtype == "f2"
    assert (
        np.abs(inner(new.channels()["RGB"].pixels[..., 1]) - inner(drifting(40, "f2")[0])).max()
        < 0.3
    )
    assert set(new.channels(1)["id"].pixels.flat) <= {0, *ids.flat}


def test_dpx_is_read_and_what_is_lost_is_named(tmp_path):
    (tmp_path / "a").mkdir()
    codes = still("u2", "TYXS", 0)[0].astype(">u4") // 4
    header = bytearray(b"SDPX" + struct.pack(">I", 2048) + bytes(2040))
    header[768:780], header[800:806] = (
        struct.pack(">HHII", 0, 1, *SIZE),
        bytes([50, 1, 1, 10, 0, 1]),
    )
    for t in range(2):
        words = (codes << [22, 12, 2]).sum(axis=2).astype(">u4")
        (tmp_path / "a" / f"{t}.dpx").write_bytes(header + words.tobytes())
    np.testing.assert_array_equal(read_image(tmp_path / "a" / "0.dpx") >> 6, codes)
    (note,) = align(tmp_path / "a", tmp_path / "b").notes
    assert ".dpx" in note
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "b" / "1.tif") >> 6, codes)


def test_a_folder_with_new_frames_is_numbered_anew_at_sixteen_bits(tmp_path):
    (tmp_path / "a").mkdir()
    frames = np.stack([drifting(60000, seed=k) for k in range(4)], 3)
    for t, frame in enumerate(frames, 8):
        (tmp_path / "a" / f"t{t}.png").write_bytes(imagecodecs.png_encode(frame))
    doubled(tmp_path / "a", tmp_path / "b")
    doubled(tmp_path / "a", tmp_path / "b", start=10)
    written = [
        imagecodecs.png_decode(path.read_bytes()) for path in sorted((tmp_path / "b").glob("*.png"))
    ]
    np.testing.assert_array_equal(written, frames[[2, 2, 3, 3, 4]])


def test_no_data_is_neither_matched_nor_blended(tmp_path):
    heights = drifting(300, "f4") + 1000
    heights[:, 20:40, 30:50] = -9999
    tifffile.imwrite(tmp_path / "a.tif", heights, extratags=[(42113, "s", 0, "-9999", False)])
    assert distance(align(tmp_path / "a.tif", tmp_path / "b.tif").transforms.matrices, DRIFT) < 0.05
    aligned = tifffile.imread(tmp_path / "b.tif")
    assert set(aligned[aligned < 990]) == {-9999} == set(aligned[4, :, -1])


@pytest.mark.parametrize("seed", range(3))
def test_a_still_array_comes_back_as_it_is(seed):
    frames = still(*[("u1", "TYXS"), ("f8", "TYX"), ("i2", "TYXB")][seed], seed)
    aligned = align(frames, to=["first", "mean", "smooth"][seed]).frames
    assert aligned.dtype == frames.dtype
    np.testing.assert_array_equal(aligned, frames)


def test_a_mosaic_stays_a_mosaic():
    y, x = np.indices((63, 95))
    frames = np.uint16(drifting()[:, :63, :95] * np.array([0.3, 1, 0.6])[y % 2 + x % 2])
    aligned = align(frames)
    assert distance(aligned.transforms.matrices, DRIFT) < 0.1
    assert np.abs(inner(aligned.frames) - inner(frames[0])).mean() < 10


def test_pixels_that_are_not_square_are_fitted_as_if_they_were(tmp_path):
    squeeze = np.diag([0.5, 1, 1])
    frames = np.float32([view(squeeze @ rigid(2 * t, t, -2 * t)) for t in range(5)])
    tifffile.imwrite(tmp_path / "a.tif", frames, resolution=(1, 2))
    truth = [squeeze @ rigid(2 * t, t, -2 * t) @ np.linalg.inv(squeeze) for t in range(5)]
    assert distance(align(tmp_path / "a.tif").transforms.matrices, truth) < 0.1


def test_a_pan_is_refused_and_never_black():
    frames = np.float32([view(rigid(0, 20 * t, 0)) for t in range(7)])
    with pytest.raises(InputError, match=r"frame_000004 .* smooth"):
        align(frames)


def test_an_interrupted_folder_keeps_the_earlier_result(tmp_path):
    def interrupt(stage, done, total):
        if (stage, done) == ("Writing", 3):
            raise KeyboardInterrupt

    paths = [tmp_path / f"{name}.png" for name in "edcba"]
    for path, frame in zip(paths, drifting(), strict=True):
        Image.fromarray(frame).save(path)
    assert distance(align(paths, tmp_path / "out").transforms.matrices, DRIFT) < 0.05
    before = {path: path.is_dir() or path.read_bytes() for path in tmp_path.rglob("*")}
    for output in ("out", "new"):
        with pytest.raises(KeyboardInterrupt):
            align(paths, tmp_path / output, motion="translation", progress=interrupt)
    assert {path: path.is_dir() or path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_saved_fields_move_labels_as_they_moved_the_image(cli, tmp_path):
    y, x = np.indices(SIZE[::-1])

    stack = np.float32([pattern(x + t * np.sin(y / 12), y + t * np.cos(x / 15)) for t in range(2)])
    tifffile.imwrite("a.tif", stack)
    tifffile.imwrite(
        "labels.tif", np.uint8([[(x + t * np.sin(y / 12)) // 9 * 7] for t in range(2)])[:, 0]
    )
    for _ in range(2):
        assert (
            cli("align", "a.tif", "--motion=flow", "-o", "b.tif", "--transforms", "t.json").code
            == 0
        )
    for name in ("a", "labels"):
        assert cli("align", f"{name}.tif", "--apply", "t.json", "-o", f"{name}2.tif").code == 0
    np.testing.assert_array_equal(tifffile.imread("a2.tif"), tifffile.imread("b.tif"))
    labels = inner(tifffile.imread("labels2.tif"))
    assert not (labels % 7).any() and (labels[0] != labels[1]).mean() < 0.07
    np.save("t.fields.npy", np.load("t.fields.npy") + 1)
    assert (
        "does not hold the fields" in cli("align", "a.tif", "--apply", "t.json", "-o", "c.tif").err
    )
