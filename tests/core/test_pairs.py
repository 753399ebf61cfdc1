import numpy as np
import pytest

from flowkit import InputError, NoMatchError
from flowkit.core.normalisation.planes import normalised
from flowkit.core.pairs import checked_pair
from tests.classical.scenes import noise

PAIR = np.random.default_rng(0).integers(3, 250, (2, 90, 120, 3), np.uint8)

STORAGE = {
    "16-bit": lambda image: image * np.uint16(257),
    "part of 16 bits": lambda image: image * np.uint16(3) + np.uint16(20_000),
    "float": lambda image: (image / 255).astype(np.float32),
    "kelvin": lambda image: 290 + image / 40,
    "tiny": lambda image: image * 1e-12,
    "alpha": lambda image: np.dstack([image, image[..., 0]]),
    "strided": np.asfortranarray,
}


def planes(first, second):
    return normalised(*checked_pair(first, second))[:2]


@pytest.mark.parametrize("store", STORAGE.values(), ids=STORAGE)
def test_storage_does_not_change_the_planes(store):
    np.testing.assert_array_equal(planes(*map(store, PAIR)), planes(*PAIR))


@pytest.mark.parametrize("store", STORAGE.values(), ids=STORAGE)
def test_the_two_images_may_be_stored_differently(store):
    np.testing.assert_array_equal(planes(PAIR[0], store(PAIR[1])), planes(*PAIR))


def test_a_darker_second_image_stays_darker():
    first, second = planes(PAIR[0], PAIR[0] // 2)
    assert second.max() == pytest.approx(0.5, abs=0.01)
    assert first.max() == 1


def test_a_hot_pixel_does_not_flatten_the_picture():
    first, second = PAIR.astype(np.uint16)
    first[5, 5, 0] = 65535
    assert planes(first, second)[0].std() > 0.25


def test_grey_is_one_plane_however_it_arrives():
    grey = PAIR[..., 0]
    np.testing.assert_array_equal(planes(*np.stack([grey] * 3, -1)), planes(*grey))
    assert [len(image) for image in planes(grey[0], PAIR[1])] == [1, 1]


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (np.zeros((90, 121)), "120×90 and 121×90"),
        (np.zeros((1, 120)), "second image: 120×1 is too small"),
        (np.zeros((3, 90, 120)), "shape"),
        (np.zeros((90, 120), complex), "type"),
    ],
)
def test_unusable_arrays_are_refused(second, cause):
    with pytest.raises(InputError, match=cause):
        checked_pair(PAIR[0], second)


def dim_specimen():
    return [np.uint16(100 + 200 * noise((90, 120), seed, 3)) for seed in (0, 1)]


@pytest.mark.parametrize("mark", [np.nan, np.inf, -3.4e38, -9999, 9.97e36])
@pytest.mark.parametrize("for_network", [False, True])
def test_missing_data_is_ignored_however_much_there_is(mark, for_network):
    first, second = np.float32(dim_specimen())
    first[:, :50] = mark
    one, other, ignored = normalised(*checked_pair(first, second), for_network=for_network)
    assert ignored[0][:, :50].all() and ignored[0].sum() == 90 * 50 and not ignored[1].any()
    assert np.corrcoef(one[0, :, 50:].ravel(), first[:, 50:].ravel())[0, 1] > 0.9999
    assert np.abs(np.diff(one[0, :, :51])).max() < 0.15 * np.ptp(other)


@pytest.mark.parametrize("moved", [0, 7])
@pytest.mark.parametrize("graded", [False, True])
def test_a_bright_stamp_does_not_flatten_a_dim_picture(moved, graded):
    first, second = dim_specimen()
    stamp = np.linspace(20_000 if graded else 65_535, 65_535, 40)
    first[:10, :40] = second[:10, moved : moved + 40] = stamp
    assert planes(first, second)[0][0, 10:].std() > 0.07


def test_a_bright_object_on_a_noisy_ground_keeps_its_texture():
    first = np.random.default_rng(0).normal(100, 3, (90, 120))
    first[:20, :20] = 5000 + 5000 * noise((20, 20))
    assert planes(first, np.roll(first, 3, 1))[0][0, :20, :20].std() > 0.05


def test_hot_pixels_are_ignored_and_stars_are_not():
    first, second = np.random.default_rng(0).normal(100, 3, (2, 90, 120))
    star = 3000 * np.exp(-((np.indices((9, 9)) - 4) ** 2).sum(axis=0) / 2)
    first[40:49, 40:49] += star
    second[40:49, 41:50] += star
    first[[5, 70], [9, 100]] = second[[5, 70], [9, 100]] = 2000, 60_000
    ignored = normalised(*checked_pair(first, second)).ignored
    assert np.argwhere(ignored[0]).tolist() == [[5, 9], [70, 100]]


def test_a_much_dimmer_frame_is_stretched_on_its_own():
    first, second = planes(PAIR[0] / 1, PAIR[0] / 12)
    np.testing.assert_allclose(first, second, atol=1e-3)


@pytest.mark.parametrize(
    ("mask", "cause"),
    [(np.ones((90, 120), bool), "covers every pixel"), (np.eye(9), "9×9, and the image 120×90")],
)
def test_unusable_masks_are_refused(mask, cause):
    with pytest.raises(InputError, match=cause):
        normalised(*PAIR, mask)


def test_an_image_without_any_value_has_no_match():
    with pytest.raises(NoMatchError, match="no usable pixel"):
        planes(PAIR[0], np.full((90, 120), np.nan))
