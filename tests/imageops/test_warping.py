import numpy as np
import pytest
from scipy import ndimage
from skimage import data

from flowkit import InputError
from flowkit.core.samples import Plane, is_labels, is_mosaic, joined, split
from flowkit.imageops.warping import Warp, warp

RNG = np.random.default_rng(0)
TYPES = ["?", "u1", "i1", ">u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]


def shift(shape, u, v):
    return np.full((*shape[:2], 2), [u, v], np.float32)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("interpolation", [None, "linear", "cubic"])
def test_whole_pixels_move_exactly_and_constants_stay(dtype, interpolation):
    bits = RNG.integers(0, 2 if dtype == "?" else 256, (9, 11, 2 * np.dtype(dtype).itemsize), "u1")
    image = bits.view(dtype)
    moved = warp(image, shift(image.shape, 2, -1), interpolation=interpolation, fill=0)
    assert moved.dtype.char == image.dtype.char
    np.testing.assert_array_equal(moved[1:, :-2], image[:-1, 2:])
    assert not moved[0].any()
    flat = np.full((9, 11), 2**24 + 1 if dtype in ("u4", "i4", "f8") else 101).astype(dtype)
    moved = warp(flat, shift(flat.shape, 0.3, -0.4), interpolation=interpolation or "lanczos")
    np.testing.assert_array_equal(moved, flat)


def test_it_agrees_with_scipy_and_with_exact_values():
    y, x = np.indices((40, 50))
    flow, noise = RNG.uniform(-2, 2, (40, 50, 2)), RNG.normal(size=(50, 40)).T
    at = [y + flow[..., 1], x + flow[..., 0]]
    inner = np.s_[6:-6, 6:-6]
    linear = warp(noise, flow, interpolation="linear")
    np.testing.assert_allclose(
        linear[inner], ndimage.map_coordinates(noise, at, order=1)[inner], atol=2e-3
    )
    for name, frequency, error in (
        ("lanczos", 1.5, 0.02),
        ("lanczos", 0.1, 3e-4),
        ("cubic", 0.3, 1e-3),
    ):
        waves = [np.sin(frequency * (b + a / 2)) for a, b in ((y, x), at)]
        assert np.abs(warp(waves[0], flow, interpolation=name) - waves[1])[inner].max() < error


def test_noise_keeps_most_of_its_strength_between_pixels():
    noise = RNG.normal(0, 30, (200, 200))
    assert warp(noise, shift(noise.shape, 0.5, 0.5)).std() > 24.5


@pytest.mark.parametrize(("dtype", "hole"), [("f4", np.nan), ("f8", np.inf), ("i2", -9999)])
def test_missing_values_neither_spread_nor_blend(dtype, hole):
    heights = (500 + RNG.normal(0, 3, (30, 40))).astype(dtype)
    heights[5, 7] = heights[12:20, 15:30] = hole
    plane = Plane(heights, no_data=hole if hole == -9999 else None)
    moved = Warp(np.array([[1, 0, 1.3], [0, 1, 0.4]]), (40, 30))(plane)
    np.testing.assert_array_equal(
        ~(abs(moved - 500) < 20)[:, :-1], ~(abs(heights - 500) < 20)[:, 1:]
    )
    np.testing.assert_array_equal(moved[:, -1], 0 if hole == np.inf else hole)


def test_labels_and_mosaics_are_told_from_photos():
    photo = data.astronaut()[:255, 100:355]
    seeds = RNG.integers(0, 255, (2, 200, 1, 1))
    cells = ((np.indices((64, 64))[:, None] * 4 - seeds) ** 2).sum(axis=0).argmin(axis=0)
    beads = 3000 * ndimage.gaussian_filter(1.0 * (RNG.random((99, 99)) < 0.001), 1.5)
    faint = (beads + (RNG.random(beads.shape) < 0.1)).astype("u1")
    framed = np.pad(photo[90:150, 90:150, 1] // 4 + 9000.0, 60)
    assert all(map(is_labels, [cells, np.float32(cells), photo[..., 0] // 64, np.eye(20)]))
    plain = [
        photo[..., 1],
        np.kron(photo[..., 1] // 8, np.ones((2, 2))),
        beads,
        faint,
        framed,
        RNG.poisson(3, (64, 64)),
    ]
    assert not any(map(is_labels, plain))
    assert set(warp(cells, shift(cells.shape, 0.4, 0.3)).flat) <= set(cells.flat)
    y, x = np.indices((255, 255))
    mosaic = photo[y, x, y % 2 + x % 2]
    assert is_mosaic(mosaic)
    assert not any(map(is_mosaic, [*plain, cells, photo[..., 1] // 2 + 20 * (y % 2)]))
    np.testing.assert_array_equal(
        joined([one.samples for one in split(Plane(mosaic), 2)], (255, 255), 2), mosaic
    )


def test_wrong_arguments_are_named():
    with pytest.raises(InputError, match=r"flow is \(H, W, 2\)"):
        warp(np.eye(4), np.zeros((2, 4, 4)))
    with pytest.raises(InputError, match="lanczos"):
        warp(np.eye(4), np.zeros((4, 4, 2)), interpolation="sinc")
