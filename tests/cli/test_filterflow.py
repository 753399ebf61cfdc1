import json

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from flowkit import FilterFlow, read_disparity, read_flow, read_image, write_flow
from flowkit.io.images import write_image
from tests.classical.scenes import errors, photo, shifted_pair
from tests.helpers import SAMPLES, save


@pytest.fixture
def pair(tmp_path):
    images = shifted_pair(-5, 0, (96, 128))
    return [
        save(tmp_path / name, image) for name, image in zip(("a.png", "b.png"), images, strict=True)
    ]


def test_flow_from_images_to_a_passed_gate(cli):
    frames = [SAMPLES / "flow" / f"frame{number}.png" for number in (10, 11)]
    assert cli("filterflow", *frames).code == 0
    expected = FilterFlow().estimate(*map(read_image, frames)).flow
    np.testing.assert_array_equal(read_flow("frame10_flow.flo"), expected)
    assert read_image("frame10_preview.png").shape[1] >= expected.shape[1]
    truth = SAMPLES / "flow" / "flow10.flo"
    assert cli("evaluate", "frame10_flow.flo", truth, "--max-epe", 0.4).code == 0


def test_stereo_as_typed_and_swapped(cli, pair, tmp_path):
    assert cli("filterflow", *pair, "--mode", "stereo").code == 0
    assert np.abs(read_disparity("a_disparity.pfm") - 5).mean() < 0.05
    swapped = cli("filterflow", *pair[::-1], "--mode", "stereo")
    assert swapped.code == 2 and "b.png" in swapped.err and "swapped" in swapped.err
    assert not list(tmp_path.glob("b_*"))


def test_affine_writes_a_matrix_that_can_start_another_run(cli, pair, tmp_path):
    outcome = cli("filterflow", *pair, "--mode", "affine", "--json")
    np.testing.assert_allclose(outcome.json["affine"], [[1, 0, -5], [0, 1, 0]], atol=0.01)
    assert json.loads((tmp_path / "a_affine.json").read_text())["affine"] == outcome.json["affine"]
    assert cli("filterflow", *pair, "--init", "a_affine.json", "-o", "f.flo").code == 0
    assert errors(read_flow("f.flo"), (-5, 0)).mean() < 0.05


@pytest.mark.parametrize(
    ("dtype", "scale", "suffix"),
    [
        (np.uint8, 1, "png"),
        (np.uint16, 200, "png"),
        (np.uint16, 9, "tif"),
        (np.float32, 0.01, "tif"),
    ],
)
def test_the_warped_image_keeps_its_bit_depth(dtype, scale, suffix, cli):
    first, second = (image.astype(dtype) * dtype(scale) for image in shifted_pair(-5, 0, (96, 128)))
    write_image(f"a.{suffix}", first)
    write_image(f"b.{suffix}", second)
    cli("filterflow", f"a.{suffix}", f"b.{suffix}", "--mode", "affine", "--warped", f"w.{suffix}")
    warped = read_image(f"w.{suffix}")
    assert warped.dtype == dtype
    np.testing.assert_allclose(warped[:, 5:] / scale, first[:, 5:] / scale, atol=1)


def test_the_papers_options_reach_its_solver(cli, pair):
    outcome = cli(
        "filterflow",
        *pair,
        "--preset",
        "paper",
        "--printed",
        "--window",
        3,
        "--epochs",
        2,
        "--resample",
        "--smoothness",
        0.01,
        "--json",
    )
    chosen = outcome.json["settings"]["paper"]
    assert (chosen["window"], chosen["data"]) == (3, "grey")
    assert (chosen["resample"], chosen["smoothness"]) == (True, 0.01)
    assert [entry["epoch"] for entry in outcome.json["report"]["epochs"][-2:]] == [1, 2]
    assert "objective" in outcome.err and "gap" in outcome.err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--window", 5], "--window is for --preset paper"),
        (["--preset", "paper", "--window", 4], "must be odd"),
        (["--max-disparity", 5], "for stereo mode"),
        (["--init", "small.flo"], "small.flo: the starting guess is 9×9"),
        (["--init", "missing.flo"], "missing.flo"),
        (["--init", "a.png"], "a.png"),
        (["--warped", "b.png"], "b.png"),
    ],
)
def test_bad_usage(options, cause, cli, pair):
    write_flow("small.flo", np.zeros((9, 9, 2)))
    outcome = cli("filterflow", *pair, *options)
    assert outcome.code == 2 and cause in outcome.err


def test_a_folder(cli, tmp_path):
    for index in range(3):
        save(tmp_path / "clip" / f"{index}.png", shifted_pair(index**2, 0, (96, 128))[1])
    assert cli("filterflow", "clip", "-o", "out", "--preset", "fast").code == 0
    assert [round(read_flow(f"out/{index}.flo")[..., 0].mean()) for index in (0, 1)] == [1, 3]


@pytest.mark.parametrize("mode", ["flow", "affine"])
def test_a_cut_is_listed_in_a_sequence_and_refused_alone(cli, tmp_path, mode):
    other = photo("coffee")[100:, 200:]
    shots = [*shifted_pair(-5, 0, (96, 128)), other[:96, :128], other[:96, 2:130]]
    frames = [save(tmp_path / "clip" / f"{at}.png", image) for at, image in enumerate(shots)]
    command = ("filterflow", "clip", "--mode", mode, "--format", "flo", "-o", "out")
    assert [cut["name"] for cut in cli(*command, "--json").json["unmatched"]] == ["1"]
    assert "unknown everywhere in 1 pair: 1." in cli(*command, "--resume").out
    assert np.isnan(read_flow("out/1.flo")).all()
    assert errors(read_flow("out/2.flo"), (-2, 0)).mean() < 0.1
    assert cli("evaluate", "out", "--frames", "clip").code == 0
    assert cli("visualize", "out", "-o", "out.gif").code == 0
    alone = cli("filterflow", *frames[1:3], "--mode", mode)
    assert alone.code == 2 and "2.png" in alone.err and not list(tmp_path.glob("1_*"))


def test_the_options_reach_the_solver(cli, pair):
    mask = np.tri(96, 128, -60, np.uint8) * 255
    write_image("mask.png", mask)
    options = "--preset fast --smoothness 3 --ignore mask.png --both --confidence c.npy -o f.flo"
    assert cli("filterflow", *pair, *options.split()).code == 0
    solver = FilterFlow(preset="fast", smoothness=3, confidence=True)
    forward, backward = solver.estimate_both(*map(read_image, pair), ignore=mask)
    np.testing.assert_array_equal(read_flow("f.flo"), forward.flow)
    np.testing.assert_array_equal(read_flow("f_backward.flo"), backward.flow)
    np.testing.assert_array_equal(np.load("c_backward.npy"), backward.confidence)


def test_a_homography_has_only_the_square_matrix(cli, pair):
    outcome = cli("filterflow", *pair, "--mode", "affine", "--motion", "homography", "--json")
    np.testing.assert_allclose(
        outcome.json["matrix"], [[1, 0, -5], [0, 1, 0], [0, 0, 1]], atol=0.02
    )
    assert cli("filterflow", *pair, "--init", "a_affine.json", "-o", "f.flo").code == 0
    overlay = read_image("a_preview.png")[8:88, 16:120].astype(int)
    assert np.ptp(overlay, axis=2).mean() < 3  # Grey where the images align.


def test_defocus_and_lighting_give_their_maps(cli):
    first, second = shifted_pair(-2, 0, (96, 128))
    write_image("a.png", first)
    write_image("b.png", np.rint(0.7 * gaussian_filter(second / 1, 1.5, axes=(0, 1))).astype("u1"))
    outcome = cli(
        "filterflow", "a.png", "b.png", "--mode", "defocus", "--lighting", "g.npy", "--json"
    )
    assert sorted(outcome.json["outputs"].values()) == ["a_blur.npy", "a_preview.png", "g.npy"]
    assert np.median(np.load("a_blur.npy")) == pytest.approx(1.5, abs=0.15)
    assert np.median(np.load("g.npy")) == pytest.approx(0.7, abs=0.02)
