import json
from pathlib import Path

import numpy as np
import pytest
import tifffile

from flowkit import read_image
from flowkit.alignment.run import align
from tests.alignment.scenes import DRIFT, SIZE, distance, drifting, inner, pattern, rigid, view
from tests.helpers import save


def matrices(path):
    return np.array(json.loads(Path(path).read_text())["matrices"])


@pytest.mark.parametrize("to", ["first", "mean"])
def test_a_noisy_bleaching_stack_comes_to_rest(cli, to):
    light = drifting(3000, float) * np.linspace(1, 0.5, 5)[:, None, None]
    tifffile.imwrite("a.tif", np.random.default_rng(0).poisson(light).astype(np.uint16))
    outcome = cli("align", "a.tif", "-o", "b.tif", "--to", to, "--transforms", "t.json", "--json")
    assert (outcome.code, outcome.json["frames"], outcome.json["unaligned"]) == (0, 5, [])
    assert distance(matrices("t.json"), DRIFT) < 0.06
    aligned = tifffile.imread("b.tif")
    assert (aligned.shape, aligned.dtype) == (light.shape, np.uint16)
    assert np.abs(inner(aligned[4]) - inner(light[0]) / 2).mean() < 25
    assert not aligned[4, :, -3:].any()


@pytest.mark.parametrize(
    ("axes", "options"),
    [
        ("TZCYX", {"imagej": True, "metadata": {"unit": "um", "spacing": 2.5, "finterval": 0.5}}),
        (
            "CZTYX",
            {"ome": True, "metadata": {"PhysicalSizeX": 0.25, "Channel": {"Name": ["a", "β"]}}},
        ),
        ("ZTCYX", {"metadata": {"note": "kept"}, "compression": "zlib", "byteorder": ">"}),
    ],
)
def test_a_hyperstack_keeps_its_axes_and_calibration(tmp_path, axes, options):
    planes = [[drifting(seed=2 * z + c) for c in range(2)] for z in range(2)]
    stack = np.einsum(f"ZCTYX->{axes}", np.array(planes))
    options = {**options, "metadata": {**options["metadata"], "axes": axes}}
    tifffile.imwrite(tmp_path / "a.tif", stack, resolution=(4, 4), **options)
    align(tmp_path / "a.tif", tmp_path / "b.tif", channel=2, threads=2)
    with tifffile.TiffFile(tmp_path / "a.tif") as old, tifffile.TiffFile(tmp_path / "b.tif") as new:
        assert (new.series[0].axes, new.pages[0].resolution) == (axes, (4, 4))
        assert new.imagej_metadata == old.imagej_metadata
        assert new.shaped_metadata == old.shaped_metadata
        assert not old.is_ome or 'PhysicalSizeX="0.25"' in new.ome_metadata
        assert not old.is_ome or "β" in new.ome_metadata
        assert not old.is_ome or old.ome_metadata.split('UUID="')[1][:45] not in new.ome_metadata
        aligned = np.einsum(f"{axes}->TZCYX", new.asarray())
    assert np.abs(inner(aligned) - inner(aligned[0])).max() < 60


@pytest.mark.parametrize("layout", ["contig", "separate"])
def test_colour_and_floats_stay(tmp_path, layout):
    colour = np.stack([drifting(-2, np.float32, seed) for seed in range(3)], 1)
    stored = colour if layout == "separate" else np.moveaxis(colour, 1, 3)
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", planarconfig=layout)
    align(tmp_path / "a.tif", tmp_path / "b.tif")
    aligned = tifffile.imread(tmp_path / "b.tif")
    assert (aligned.shape, aligned.dtype) == (stored.shape, np.float32)
    aligned = aligned if layout == "separate" else np.moveaxis(aligned, 3, 1)
    assert np.abs(inner(aligned) - inner(colour[0])).max() < 0.03


def test_saved_matrices_align_another_channel_in_a_folder(cli, tmp_path):
    tifffile.imwrite("a.tif", drifting())
    for index, frame in enumerate(drifting(seed=1), 8):
        save(tmp_path / "red" / f"t{index}.png", frame)
    assert cli("align", "a.tif", "--transforms", "t.json").code == 0
    for _ in range(2):
        assert cli("align", "red", "--apply", "t.json", "-o", "out").code == 0
    assert np.abs(inner(read_image("out/t12.png")) - inner(read_image("red/t8.png"))).max() < 60
    (tmp_path / "red" / "t12.png").unlink()
    assert "5 matrices cannot serve 4" in cli("align", "red", "--apply", "t.json", "-o", "x").err
    assert "t12.png: it is of another sequence" in cli("align", "red", "-o", "out").err
    assert cli("align", "red", "-o", "out", "--overwrite").code == 0
    assert len(list((tmp_path / "out").iterdir())) == 4


@pytest.mark.parametrize("bad", [0, 2])
@pytest.mark.parametrize("motion", ["rigid", "flow"])
def test_a_frame_that_cannot_be_aligned_is_listed(tmp_path, bad, motion):
    stack = drifting()
    stack[bad] = 0
    tifffile.imwrite(tmp_path / "a.tif", stack)
    aligned = align(tmp_path / "a.tif", tmp_path / "b.tif", motion=motion)
    assert aligned.unaligned == [f"frame_{bad:06}"]
    result = inner(tifffile.imread(tmp_path / "b.tif"))
    assert np.abs(result[4] - result[1]).mean() < 15


def test_a_specimen_is_followed_out_of_the_first_frames_view(tmp_path):
    truth = [rigid(0, 20 * t, 0) for t in range(7)]
    tifffile.imwrite(tmp_path / "a.tif", np.float32([view(matrix) for matrix in truth]))
    aligned = align(tmp_path / "a.tif", motion="translation")
    assert distance(aligned.transforms.matrices, truth) < 0.1


def test_a_motion_that_is_too_simple_names_a_better_one(tmp_path):
    zooms = [np.diag([1.02**t, 1.02**t, 1]) for t in range(6)]
    tifffile.imwrite(tmp_path / "a.tif", np.float32([view(matrix) for matrix in zooms]))
    assert "similarity" in align(tmp_path / "a.tif", motion="rigid").notes[0]
    assert distance(align(tmp_path / "a.tif", motion="similarity").transforms.matrices, zooms) < 0.1


def test_a_file_sets_the_pose_and_size_and_a_mask_hides_what_stands_still(cli):
    stack, mask = drifting(), np.zeros(SIZE[::-1], np.uint8)
    tifffile.imwrite("a.tif", stack)
    tifffile.imwrite("wide.tif", np.float32(view(rigid(0, 5, 3), size=(110, 70))))
    assert cli("align", "a.tif", "--to", "wide.tif", "-o", "b.tif").code == 0
    assert np.abs(inner(tifffile.imread("b.tif")[3, 3:67, 5:101]) - inner(stack[0])).max() < 60
    stack[:, :, :56], mask[:, :56] = drifting(seed=5)[0, :, :56], 255
    tifffile.imwrite("a.tif", stack)
    tifffile.imwrite("mask.tif", mask)
    assert cli("align", "a.tif", "--ignore", "mask.tif", "--transforms", "t.json").code == 0
    assert distance(matrices("t.json"), DRIFT) < 0.15


@pytest.mark.parametrize("to", ["first", "mean"])
def test_flow_undoes_a_deformation_the_same_on_any_number_of_threads(tmp_path, to):
    y, x = np.indices(SIZE[::-1])
    stack = np.float32([pattern(x + t * np.sin(y / 12), y + t * np.cos(x / 15)) for t in range(3)])
    tifffile.imwrite(tmp_path / "a.tif", stack, photometric="minisblack")
    for threads in (1, 3):
        align(
            tmp_path / "a.tif", tmp_path / f"{threads}.tif", to=to, motion="flow", threads=threads
        )
    assert (tmp_path / "1.tif").read_bytes() == (tmp_path / "3.tif").read_bytes()
    error = np.abs(inner(tifffile.imread(tmp_path / "1.tif")) - inner(stack[0])).mean()
    assert error < np.abs(inner(stack) - inner(stack[0])).mean() / 30


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("a.tif", "name the output"),
        ("a.tif -o a.tif --overwrite", "would replace the input"),
        ("a.tif -o unrelated.tif", "--overwrite"),
        ("a.tif -o b.mp4", ".tif"),
        ("a.tif -o b.tif --to frist", "first, mean, smooth or an image"),
        ("a.tif -o b.tif --to t.json", "--apply"),
        ("a.tif -o b.tif --apply t.json --motion affine", "--motion has no effect"),
        ("a.tif -o b.tif --max-zoom 1.1", "--max-zoom is for --to smooth"),
        ("a.tif -o b.tif --axes TCYX", "does not fit its shape, 5 × 64 × 96"),
        ("a.tif -o b.tif --smoothing 2", "is for --to smooth"),
        ("a.tif -o b.tif --channel 2", "no --channel 2"),
        ("a.tif -o b.tif --pattern a*", "is for a folder"),
        ("unrelated.tif -o b.tif", "no frame aligns"),
    ],
)
def test_refusals_leave_nothing_behind(cli, tmp_path, arguments, cause):
    tifffile.imwrite("a.tif", drifting())
    tifffile.imwrite("unrelated.tif", np.float32([view(np.eye(3), seed) for seed in range(2)]))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    outcome = cli("align", *arguments.split())
    assert (outcome.code, cause in outcome.err) == (2, True), outcome.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_interrupted_run_keeps_the_earlier_result(tmp_path):
    def interrupt(stage, done, total):
        if (stage, done) == ("Writing", 3):
            raise KeyboardInterrupt

    tifffile.imwrite(tmp_path / "a.tif", drifting())
    align(tmp_path / "a.tif", tmp_path / "b.tif")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(KeyboardInterrupt):
        align(tmp_path / "a.tif", tmp_path / "b.tif", motion="translation", progress=interrupt)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
