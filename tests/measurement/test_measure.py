import numpy as np
import pytest
from scipy.linalg import logm

from benchmarks.measure import dic_challenge, rms
from benchmarks.measure_scenes import affine, band, eddies, particles, speckle, wave
from flowkit import InputError, NoMatchError
from flowkit.measurement.measure import measure
from flowkit.measurement.result import FAILED, MASKED, MEASURED

SHAPE = 128, 160


def measured(scene, **options):
    return measure(scene.first, scene.second, **{"threads": 1, **options})


@pytest.mark.parametrize(
    ("scene", "limit"),
    [
        (lambda: speckle(affine(shift=(0.1, 0.3)), SHAPE, noise=5), 0.008),
        (lambda: speckle(wave(0.5, 60, 90), SHAPE, light=0.4), 0.005),
        (lambda: speckle(band(2, 8, 20)), 0.008),
        (lambda: particles(eddies(2, 25), SHAPE), 0.04),
        (lambda: particles(eddies(2, 40), SHAPE, loss=0.2, noise=5), 0.12),
    ],
)
def test_the_error_is_small_and_sigma_says_how_small(scene, limit):
    found = measured(scene := scene())
    errors, known = found.flow - scene.flow, found.flag == MEASURED
    assert known.mean() > 0.93
    assert rms(errors) < limit
    assert 0.5 < (np.abs(errors) < found.sigma)[known].mean() < 0.9


def test_the_resolution_follows_the_field():
    x, y = np.moveaxis(measured(speckle(band(2, 6))).resolution, 2, 0)
    assert y[128, 128] < 25 < 50 < min(y[20, 128], x[128, 128])


def test_a_rigid_rotation_has_only_small_strain():
    found = measured(speckle(affine(30, centre=96), (192, 192)))
    assert np.nanmax(np.abs([found.strain, found.strain_of("hencky")])) < 5e-4
    assert np.nanmean(found.strain_of("small")[..., 0, 0]) == pytest.approx(0.75**0.5 - 1, abs=1e-4)
    assert np.nanmean(found.vorticity) == pytest.approx(1, abs=1e-3)


def test_strains_match_their_definitions():
    jacobian = np.array([[0.08, 0.05], [-0.02, -0.04]])
    scene = speckle(lambda x, y: np.tensordot(jacobian, [x - 80, y - 64], 1), SHAPE)
    found, stretch = measured(scene, strain="hencky", dt=0.5), jacobian + np.eye(2)
    hencky = logm(stretch.T @ stretch) / 2
    for value, expected in (
        (found.gradient, 2 * jacobian),
        (found.divergence, 0.08),
        (found.strain, hencky),
        (found.principal_strain, np.linalg.eigvalsh(hencky)[::-1]),
        (found.strain_of("green-lagrange"), (stretch.T @ stretch - np.eye(2)) / 2),
    ):
        np.testing.assert_allclose(value[64, 80], expected, atol=3e-4)


def test_units_and_y_up_turn_everything_together():
    scene = particles(eddies(1, 50), SHAPE)
    plain, other = measured(scene), measured(scene, pixel_size="50um", dt="2 ms", y_up=True)
    np.testing.assert_allclose(other.flow, plain.flow * (0.025, -0.025), rtol=1e-5)
    np.testing.assert_allclose(other.sigma, plain.sigma * 0.025, rtol=1e-5)
    np.testing.assert_allclose(other.vorticity, -500 * plain.vorticity, atol=1e-3)
    np.testing.assert_allclose(other.strain, plain.strain * [[1, -1], [-1, 1]], atol=1e-6)
    np.testing.assert_allclose(other.y[[0, -1]], (127 * 50e-6, 0))


def test_the_divergence_term_helps_an_incompressible_flow():
    scene = particles(eddies(2, 30), SHAPE, density=0.02)
    plain, held = (measured(scene, incompressible=one).flow - scene.flow for one in (False, True))
    assert rms(held) < 0.85 * rms(plain)


@pytest.mark.parametrize(("make", "slip"), [(speckle, 3), (speckle, 0.6), (particles, 5)])
def test_a_crack_is_unmeasured_and_not_smoothed_across(make, slip):
    found = measured(scene := make(band(slip, 0), (256, 128)))
    assert (found.flag[126:130, 8:-8] == FAILED).mean() > 0.95
    assert (found.flag[:100, 8:-8] == MEASURED).all()
    assert np.nanquantile(np.abs(found.flow - scene.flow), 0.999) < 0.06


@pytest.mark.parametrize("radius", [20, 45])
def test_a_hole_is_unmeasured(radius):
    found = measured(scene := speckle(affine(stretch=0.01), SHAPE, hole=radius))
    assert (found.flag[np.isnan(scene.flow[..., 0])] == FAILED).mean() > 0.97
    assert (found.flag[np.isfinite(scene.flow[..., 0])] == MEASURED).mean() > 0.85
    for values in (found.flow, found.sigma, found.strain[..., 0], found.resolution):
        np.testing.assert_array_equal(np.isnan(values[..., 1]), found.flag != MEASURED)


def test_what_only_one_image_shows_has_failed():
    scene = speckle(wave(1, 100), (96, 320))
    scene.second[:, 160:] = 0
    found = measured(scene)
    assert (found.flag[:, 160:] == FAILED).all()
    assert np.abs(found.flow - scene.flow)[8:-8, 8:130].mean() < 0.01


def test_a_strong_vortex_is_not_taken_for_a_crack():
    def vortex(x, y):
        rate = 0.6 * np.exp(-((x - 128) ** 2 + (y - 128) ** 2) / 600)
        return (128 - y) * rate, (x - 128) * rate

    assert (measured(particles(vortex)).flag[96:160, 96:160] == MEASURED).all()


def test_each_image_may_have_its_own_mask():
    scene, masks = speckle(affine(shift=(6, 0)), SHAPE), np.zeros((2, *SHAPE), bool)
    masks[0, 20:40, 20:50] = masks[1, 80:100, 100:130] = True
    scene.first[masks[0]] = scene.second[masks[1]] = 255
    found = measured(scene, ignore=tuple(masks))
    np.testing.assert_array_equal(found.flag == MASKED, masks[0] | np.roll(masks[1], -6, 1))
    assert rms(found.flow - scene.flow) < 0.004


def test_threads_change_nothing():
    scene = speckle(wave(1, 80), (300, 64))
    np.testing.assert_array_equal(measured(scene).flow, measured(scene, threads=3).flow)


def test_bad_input_is_refused():
    first, second = (speckle(affine(), SHAPE, seed=seed).first for seed in (0, 1))
    for pair in (first, second), (first * 0, first * 0):
        with pytest.raises(NoMatchError):
            measure(*pair)
    for options in {"dt": "2"}, {"pixel_size": "2ms"}, {"dt": 0}, {"strain": "true"}:
        with pytest.raises(InputError, match=next(iter(options))):
            measure(first, first, **options)


def test_the_dic_challenge(benchmark_data):
    for (_, scene, _), limit in zip(dic_challenge(), (0.005, 0.007), strict=True):
        assert rms((measured(scene).flow - scene.flow)[30:-30, 30:-30]) * 2**0.5 < limit
