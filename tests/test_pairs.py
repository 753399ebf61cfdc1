import numpy as np
import pytest

from flowkit import InputError
from flowkit.pairs import checked_pair, stretched_planes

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
    return stretched_planes(*checked_pair(first, second))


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
        (np.full((90, 120), np.inf), "non-finite"),
        (np.zeros((3, 90, 120)), "shape"),
        (np.zeros((90, 120), complex), "type"),
    ],
)
def test_unusable_arrays_are_refused(second, cause):
    with pytest.raises(InputError, match=cause):
        checked_pair(PAIR[0], second)
