import json

import h5py
import numpy as np
import pandas as pd
import pytest

import flowkit
from benchmarks.measure_scenes import affine, particles, speckle
from flowkit.measurement.tables import read_columns
from tests.helpers import save

SHAPE = 96, 128


def shots(folder, speeds, ground=0):
    for index, speed in enumerate(speeds):
        scene = particles(affine(shift=(speed, 1)), SHAPE, seed=index)
        for letter, image in zip("ab", scene[:2], strict=True):
            save(folder / f"{index}_{letter}.png", (image // 2 + ground).astype(np.uint8))
    return folder


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name[0] != ".")
    return {path.relative_to(folder): path.read_bytes() for path in files}


def test_every_format_holds_the_same_pair_and_its_units(cli, tmp_path):
    pair = sorted(shots(tmp_path / "in", [2]).iterdir())
    units = "--pixel-size", "0.1mm", "--dt", "2ms", "--y-up", "--step", 8, "--preview"
    for kind in "csv", "csv", "vtk", "h5", "npz":
        outcome = cli("measure", *pair, "-o", "out", "--format", kind, *units, "--json")
        assert outcome.json["outputs"]["result"] == f"out/0_a.{kind}"
    table = pd.read_csv("out/0_a.csv")
    assert list(table)[:4] == ["x", "y", "u", "v"]
    np.testing.assert_allclose(table[["u", "v"]].median(), (0.1, -0.05), atol=5e-4)
    np.testing.assert_allclose(table.loc[1, ["x", "y"]], (8e-4, 95e-4))
    record = json.loads((tmp_path / "out/0_a.csv.json").read_text())
    assert (record["units"]["u"], record["y_axis"]) == ("m/s", "up")
    with h5py.File("out/0_a.h5") as file:
        assert (file["vorticity"].attrs["units"], file.attrs["strain"]) == ("1/s", "green-lagrange")
        np.testing.assert_allclose(file["e1"][:].ravel(), table.e1, rtol=1e-6)
    np.testing.assert_array_equal(np.load("out/0_a.npz")["flag"].ravel(), table.flag)
    np.testing.assert_allclose(read_columns(tmp_path / "out/0_a.vtk", "v")["v"], table.v, 1e-6)
    assert flowkit.read_image("out/0_a_preview.png").shape[2] == 3


@pytest.mark.parametrize("kind", ["csv", "h5"])
def test_shards_and_resuming_give_the_whole_run(cli, tmp_path, kind):
    command = "measure", shots(tmp_path / "in", [1, 2, 3]), "--pairs", "double", "--format", kind
    assert cli(*command, "-o", "whole").code == 0
    assert "mean" not in cli(*command, "-o", "parts", "--shard", "1/2", "--json").json["outputs"]
    rest = cli(*command, "-o", "parts", "--resume", "--json").json
    assert (rest["computed"], rest["kept"]) == (1, 2)
    assert contents(tmp_path / "whole") == contents(tmp_path / "parts")
    for name, expected in ("mean", 2), ("rms", (2 / 3) ** 0.5):
        u = read_columns(tmp_path / f"whole/statistics/{name}.{kind}", "u")["u"]
        assert np.nanmedian(u) == pytest.approx(expected, abs=0.01)
    assert "y_up was False" in cli(*command, "-o", "parts", "--resume", "--y-up").err
    assert cli(*command[:4], "-o", "parts", "--format", "npz", "--overwrite").code == 0
    assert {path.suffix for path in contents(tmp_path / "parts")} == {".npz", ".json"}


def test_a_still_background_is_taken_out(cli, tmp_path):
    folder = shots(tmp_path / "in", [3] * 4, speckle(affine(), SHAPE, size=1).first // 2)
    assert cli("measure", folder, "--pairs", "double", "-o", "out", "--json").json[
        "background_removed"
    ]
    assert (pd.read_csv("out/0_a.csv").u - 3).abs().mean() < 0.03


def test_slow_speckle_is_not_taken_for_a_background(cli, tmp_path):
    for index in range(5):
        save(tmp_path / f"in/{index}.png", speckle(affine(shift=(-0.2 * index, 0)), SHAPE).first)
    assert not cli("measure", "in", "-o", "out", "--json").json["background_removed"]
    assert pd.read_csv("out/2.csv").u.median() == pytest.approx(0.2, abs=0.005)


def test_reference_pairs_follow_a_large_stretch_past_a_lost_frame(cli, tmp_path):
    paint = speckle(affine(), SHAPE, size=1.2).first
    y, x = np.indices(SHAPE)
    for index in range(9):
        back = np.dstack([(x - 64) * (1 / (1 + index / 8) - 1), 0 * y])
        save(tmp_path / f"in/{index}.png", flowkit.warp(paint, back) * (index != 3))
    outcome = cli(
        "measure", "in", "-o", "out", "--pairs", "reference", "--strain", "hencky", "--json"
    )
    assert [one["name"] for one in outcome.json["unmatched"]] == ["3"]
    last = pd.read_csv("out/8.csv").dropna()
    assert len(last) > 300
    np.testing.assert_allclose(last.u, last.x - 64, atol=0.1)
    assert last.exx.median() == pytest.approx(np.log(2), abs=1e-3)
    cli(
        "measure",
        "in",
        "-o",
        "part",
        "--pairs",
        "reference",
        "--strain",
        "hencky",
        "--shard",
        "8/8",
    )
    assert (tmp_path / "part/8.csv").read_bytes() == (tmp_path / "out/8.csv").read_bytes()


def test_a_folder_gives_each_frame_its_mask(cli, tmp_path):
    shots(tmp_path / "in", [4])
    for name, left in ("0_a", 8), ("0_b", 84):
        mask = np.zeros(SHAPE, np.uint8)
        mask[40:60, left : left + 16] = 255
        save(tmp_path / f"masks/{name}.png", mask)
    command = "measure", "in", "--pairs", "double", "--ignore", "masks", "-o"
    assert cli(*command, "out").code == 0
    table = pd.read_csv("out/0_a.csv")
    assert set(table[table.flag == 1].x) == {8, 12, 16, 20, 80, 84, 88, 92}
    (tmp_path / "masks/0_b.png").unlink()
    assert "no mask named 0_b" in cli(*command, "other").err


def test_nothing_of_the_users_is_replaced(cli, tmp_path):
    pair = sorted(shots(tmp_path / "in", [2]).iterdir())
    (tmp_path / "0_a.csv").write_text("mine")
    assert cli("measure", *pair, "-o", "0_a.csv").code == 2
    assert cli("measure", "in", "--pairs", "double", "-o", ".").code == 2
    assert (tmp_path / "0_a.csv").read_text() == "mine"
    assert cli("measure", *pair, "-o", "0_a.csv", "--overwrite").code == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--pairs", "double"], "twos"),
        (["--ignore", "none.png"], "none.png"),
        (["-o", "out.flo"], "ends in .csv"),
        (["--pixel-size", "0.1"], "--pixel-size needs a number and a unit"),
        (["--pairs", "reference", "--dt", "1s"], "--dt"),
    ],
)
def test_bad_requests_are_refused(cli, tmp_path, options, message):
    for index in range(3):
        save(tmp_path / f"in/{index}.png", np.zeros(SHAPE, np.uint8))
    outcome = cli("measure", "in", *([] if "-o" in options else ["-o", "out"]), *options)
    assert (outcome.code, message in outcome.err) == (2, True)
