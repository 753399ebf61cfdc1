"""Seeded damage to every kind of input, and headers that claim too much."""

import struct
import sys
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile

from flowkit import InputError, read_image, write_flow
from flowkit.io.fields import FLOW_SUFFIXES, read_field
from flowkit.io.frames import Frames
from flowkit.io.images import PICTURE_SUFFIXES, write_image
from tests.helpers import accelerating, constant, run_python, save_video, texture
from tests.io.fuzz_fields import SEEDS, parses


def mutations(content, count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        start = int(rng.integers(min(len(content), rng.choice([40, 200, 10**6]))))
        removed = int(rng.integers(5))
        added = removed if rng.random() < 0.7 else int(rng.integers(5))
        patch = rng.bytes(added) if rng.random() < 0.7 else b"\xff" * added
        yield content[:start] + patch + content[start + removed :]


def refusals(path, read, count):
    """Whatever is not read must be refused by name; any other exception fails the test."""
    refused = 0
    for content in mutations(path.read_bytes(), count):
        path.write_bytes(content)
        try:
            read(path)
        except InputError as error:
            assert path.name in str(error)
            refused += 1
    return refused


@pytest.mark.parametrize("seed", SEEDS)
def test_the_fuzzing_target(seed):
    assert parses(seed)
    assert 100 < sum(map(parses, mutations(seed, 1000))) < 900


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", FLOW_SUFFIXES)
def test_damaged_fields(tmp_path, suffix):
    write_flow(tmp_path / f"a{suffix}", constant(1, 2, (3, 4)))
    assert refusals(tmp_path / f"a{suffix}", read_field, 200) > 30


@pytest.mark.parametrize("suffix", PICTURE_SUFFIXES)
def test_damaged_images(tmp_path, suffix):
    write_image(tmp_path / f"a{suffix}", texture(size=(9, 11)))
    assert refusals(tmp_path / f"a{suffix}", read_image, 100) > 10


@pytest.mark.parametrize("name", ["a.mov", "a.avi"])
def test_damaged_videos(tmp_path, name):
    path = save_video(tmp_path / name, accelerating(3))
    assert refusals(path, lambda path: [frame.read() for frame in Frames(path)], 60) > 5


@pytest.mark.parametrize("suffix", [".png", ".tif", ".bmp", ".ppm"])
def test_pictures_of_any_size_round_trip(tmp_path, suffix):
    rng = np.random.default_rng(0)
    for channels in [(), (3,)] * 8:
        image = rng.integers(0, 256, (*rng.integers(1, 12, 2), *channels), np.uint8)
        write_image(tmp_path / f"a{suffix}", image)
        np.testing.assert_array_equal(read_image(tmp_path / f"a{suffix}"), image)


def test_values_beyond_float32_are_not_taken_for_unknown(tmp_path):
    np.save(tmp_path / "a.npy", np.full((2, 2), 1e300))
    with pytest.raises(InputError, match="too large"):
        read_field(tmp_path / "a.npy")


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
def test_greedy_headers_are_refused_under_a_cap_on_memory_and_time(tmp_path):
    png = bytearray(imagecodecs.png_encode(np.zeros((2, 2, 3), np.uint16)))
    png[16:24] = struct.pack(">II", 50_000, 50_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    npy = b"{'descr': '<f4', 'fortran_order': False, 'shape': (50000, 50000, 2)}\n"
    files = {
        "a.flo": b"PIEH" + struct.pack("<ii", 50_000, 50_000),
        "within.flo": b"PIEH" + struct.pack("<ii", 8192, 8192),
        "a.pfm": b"PF\n50000 50000\n-1\n",
        "a.npy": b"\x93NUMPY\1\0" + struct.pack("<H", len(npy)) + npy,
        "header.npy": b"\x93NUMPY\2\0\xff\xff\xff\xff" + npy,
        "a.png": png,
        "a.ppm": b"P6 50000 50000 255 ",
        "deep.ppm": b"P6 50000 50000 65535 ",
        "a.y4m": b"YUV4MPEG2 W16000 H16000 F25:1 C420\nFRAME\n",
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((2, 2), np.uint16), metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        for tag in ("ImageWidth", "ImageLength"):
            tiff.pages[0].tags[tag].overwrite(50_000)
    code = """if True:
        import resource, sys
        from pathlib import Path
        import av, tifffile, PIL.Image, imagecodecs
        from flowkit import InputError, read_flow, read_image
        from flowkit.io.frames import Frames

        imagecodecs.png_version()
        cap = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + 2**27
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
        readers = {".ppm": read_image, ".tif": read_image, ".y4m": Frames}
        for path in Path(sys.argv[1]).iterdir():
            try:
                readers.get(path.suffix, read_flow)(path)
            except InputError as error:
                print(path.name, "over the limit" in str(error))
    """
    finished = run_python(code, tmp_path)
    assert dict(map(str.split, finished.stdout.splitlines())) == {
        name: str(name not in ("within.flo", "header.npy")) for name in [*files, "a.tif"]
    }, finished.stderr
