import struct

import h5py
import imagecodecs
import numpy as np
import OpenEXR
import pytest

from flowkit import InputError, read_disparity, read_flow, write_disparity, write_flow
from flowkit.io.fields import FLOW_SUFFIXES, read_field
from flowkit.io.folders import is_picture


def test_exr_and_spring_files_are_laid_out_as_other_programs_expect(tmp_path):
    flow = random_field(0, (2,), -9, 9)
    for name in ("a.exr", "a.flo5"):
        write_flow(tmp_path / name, flow)
    with h5py.File(tmp_path / "a.flo5") as file:
        np.testing.assert_array_equal(file["flow"], flow)
    colours = OpenEXR.File(str(tmp_path / "a.exr")).channels()["RGB"].pixels
    np.testing.assert_array_equal(colours, np.dstack([flow, np.zeros(flow.shape[:2])]))
    OpenEXR.File({}, {"RGB": np.ones((4, 5, 3), "f2")}).write(str(tmp_path / "photo.exr"))
    with pytest.raises(InputError, match="not flow"):
        read_flow(tmp_path / "photo.exr")
    assert is_picture(tmp_path / "photo.exr") and not is_picture(tmp_path / "a.exr")


def random_field(seed, shape_tail, low, high):
    rng = np.random.default_rng(seed)
    size = tuple(rng.integers(1, 20, 2))
    field = rng.uniform(low, high, size + shape_tail).astype(np.float32)
    field[rng.random(size) < 0.2] = np.nan
    return field


@pytest.mark.parametrize("suffix", FLOW_SUFFIXES)
def test_flow_round_trips_with_its_unknown_pixels(tmp_path, suffix):
    for seed in range(10):
        flow = random_field(seed, (2,), -511, 511)
        write_flow(tmp_path / f"a{suffix}", flow)
        found = read_flow(tmp_path / f"a{suffix}")
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, flow, rtol=0, atol=1 / 128 if suffix == ".png" else 0)


@pytest.mark.parametrize("suffix", [".png", ".pfm", ".npy", ".exr", ".dsp5"])
def test_disparity_round_trips_with_its_unknown_pixels(tmp_path, suffix):
    for seed in range(10):
        disparity = random_field(seed, (), 0, 255)
        disparity[0, 0] = 0
        write_disparity(tmp_path / f"a{suffix}", disparity)
        found = read_disparity(tmp_path / f"a{suffix}")
        np.testing.assert_allclose(found, disparity, rtol=0, atol=(suffix == ".png") / 256)


def test_flo_layout(tmp_path):
    content = b"PIEH" + struct.pack("<ii4f", 2, 1, 1.5, -2, 1e10, 1e10)
    write_flow(tmp_path / "a.flo", np.array([[[1.5, -2], [np.nan, 7]]]))
    assert (tmp_path / "a.flo").read_bytes() == content


def test_kitti_layout(tmp_path):
    write_flow(tmp_path / "a.png", np.array([[[1.5, -512], [np.nan, np.nan]]]))
    samples = imagecodecs.png_decode((tmp_path / "a.png").read_bytes())
    assert samples.tolist() == [[[32768 + 96, 0, 1], [0, 0, 0]]]


@pytest.mark.parametrize(("order", "scale"), [("<", b"-0.003922\n"), (">", b"1\r\n")])
def test_pfm_is_bottom_up_and_ignores_the_scale(tmp_path, order, scale):
    (tmp_path / "a.pfm").write_bytes(b"Pf\n1 2\n" + scale + struct.pack(f"{order}2f", 3, np.inf))
    np.testing.assert_array_equal(read_disparity(tmp_path / "a.pfm"), [[np.nan], [3]])


def test_npy_in_fortran_order(tmp_path):
    flow = np.arange(24.0).reshape(3, 4, 2)
    np.save(tmp_path / "a.npy", np.asfortranarray(flow))
    np.testing.assert_array_equal(read_flow(tmp_path / "a.npy"), flow)


@pytest.mark.parametrize(
    ("write", "name", "field"),
    [
        (write_flow, "a.png", np.full((2, 2, 2), 512)),
        (write_flow, "a.flo", np.full((2, 2, 2), 2e9)),
        (write_flow, "a.npy", np.full((2, 2, 2), 1e300)),
        (write_flow, "a.pfm", np.full((2, 2, 2), np.inf)),
        (write_flow, "a.flo", np.zeros((2, 4, 3))),
        (write_flow, "a.jpg", np.zeros((2, 2, 2))),
        (write_disparity, "a.png", np.full((2, 2), -1)),
        (write_disparity, "a.png", np.full((2, 2), 256)),
        (write_disparity, "a.flo", np.zeros((2, 2))),
    ],
)
def test_what_a_format_cannot_hold_is_refused_and_the_old_file_kept(tmp_path, write, name, field):
    (tmp_path / name).write_text("old")
    with pytest.raises(InputError, match=name):
        write(tmp_path / name, field)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("suffix", FLOW_SUFFIXES)
def test_every_truncation_is_refused(tmp_path, capfd, suffix):
    path = tmp_path / f"a{suffix}"
    write_flow(path, np.ones((3, 4, 2)))
    content = path.read_bytes()
    trailer = 20 if suffix == ".png" else 0  # Checksums and the end marker hold no pixels.
    for length in range(len(content) - trailer):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=path.name):
            read_flow(path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("suffix", FLOW_SUFFIXES)
def test_damaged_headers_give_a_field_or_an_input_error(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    write_flow(path, np.ones((3, 4, 2)))
    content, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(200):
        damaged = bytearray(content)
        damaged[rng.integers(12)] = rng.integers(256)
        path.write_bytes(damaged)
        try:
            assert read_field(path).size == 24
        except InputError:
            refused += 1
    assert refused > 150


def test_photos_are_not_flow(tmp_path):
    photo = np.random.default_rng(0).integers(0, 256, (6, 7, 3), np.uint8)
    (tmp_path / "8.png").write_bytes(imagecodecs.png_encode(photo))
    (tmp_path / "16.png").write_bytes(imagecodecs.png_encode(photo * np.uint16(257)))
    (tmp_path / "a.pfm").write_bytes(b"PF\n7 6\n-1\n" + photo.astype("<f4").tobytes())
    np.save(tmp_path / "a.npy", photo / 255)
    np.save(tmp_path / "grey.npy", photo[..., 0])
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=path.name):
            read_field(path)


def test_components_first_is_ambiguous(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((2, 5, 6)))
    with pytest.raises(InputError, match="components first"):
        read_flow(tmp_path / "a.npy")


def test_kitti_devkit_truth_keeps_its_valid_pixels(benchmark_data):
    truth = read_flow(benchmark_data / "kitti-devkit" / "flow_gt.png")
    assert np.isfinite(truth[..., 0]).sum() == 111_326
