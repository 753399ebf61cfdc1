import zipfile
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest

from flowkit import read_disparity, read_flow, write_disparity, write_flow
from flowkit.io.fields import FLOW_SUFFIXES, read_field
from flowkit.io.images import write_image
from tests.helpers import constant, save, texture


def files(folder):
    return sorted(path.as_posix() for path in Path(folder).rglob("*") if path.is_file())


@pytest.mark.parametrize(("before", "after"), list(permutations(FLOW_SUFFIXES, 2)))
def test_every_pair_of_formats_keeps_values_and_holes(cli, before, after):
    flow = constant(-1.5, 300.25)
    flow[3, 4] = np.nan
    write_flow(f"a{before}", flow)
    assert "lost: none" in cli("convert", f"a{before}", f"b{after}").out
    np.testing.assert_array_equal(read_flow(f"b{after}"), flow)


def test_the_loss_is_measured(cli):
    write_flow("a.flo", constant(1 + 1 / 256, 0))
    assert cli("convert", "a.flo", "a.png", "--json").json["largest_change"] == 1 / 256
    np.save("double.npy", np.full((2, 2), 1 + 2.0**-30))
    assert "float32 changed values by up to 9.3e-10" in cli("convert", "double.npy", "d.pfm").out


def test_values_beyond_the_format_are_refused_or_counted(cli):
    flow = constant(1, 1)
    flow[0, :3, 0] = -600
    write_flow("in/a.flo", constant(1, 1))
    write_flow("in/b.flo", flow)
    outcome = cli("convert", "in", "out", "--format", "png")
    assert (outcome.code, files("out")) == (2, [])
    assert "b.flo: values run from -600" in outcome.err
    assert "clipped 3 values" in cli("convert", "in", "out", "--format", "png", "--clip").out
    assert read_flow("out/b.png").min() == -512


def test_a_folder_keeps_its_tree_and_skips_pictures(cli):
    write_flow("in/v1.2/a.b.FLO", constant(1, 2))
    write_disparity("in/c.png", np.full((4, 4), 3))
    save(Path("in/photo.png"), texture())
    assert cli("convert", "in", "out", "--format", "npy").code == 0
    assert files("out") == ["out/c.npy", "out/v1.2/a.b.npy"]
    assert (read_disparity("out/c.npy") == 3).all()


def test_frames_truth_and_inputs_are_not_replaced(cli):
    write_flow("in/a.flo", constant(1, 2))
    write_flow("truth/a.png", constant(5, 5))
    photo = save(Path("in/a.png"), texture()).read_bytes()
    assert "exists" in cli("convert", "in/a.flo", "in/a.png").err
    assert "exists" in cli("convert", "in", "in", "--format", "png").err
    assert "exists" in cli("convert", "in", "truth", "--format", "png").err
    assert "replace the input" in cli("convert", "in", "in", "--format=flo", "--overwrite").err
    assert (Path("in/a.png").read_bytes(), read_flow("truth/a.png").max()) == (photo, 5)
    assert cli("convert", "in", "truth", "--format", "png", "--overwrite").code == 0
    assert cli("convert", "in", "truth", "--format", "png").code == 0


def test_a_sixteen_bit_photo_is_kept_and_an_earlier_result_is_not(cli):
    write_disparity("a.pfm", np.full((48, 64), 3))
    write_image("photo.png", np.arange(48 * 64, dtype=np.uint16).reshape(48, 64))
    photo = Path("photo.png").read_bytes()
    outcome = cli("convert", "a.pfm", "photo.png")
    assert (outcome.code, Path("photo.png").read_bytes()) == (2, photo)
    assert "--overwrite" in outcome.err
    assert cli("convert", "a.pfm", "photo.png", "--overwrite").code == 0
    assert cli("convert", "a.pfm", "photo.png").code == 0


def test_only_an_earlier_submission_is_replaced(cli):
    write_flow("000000.flo", constant(1, 2))
    with zipfile.ZipFile("photos.zip", "w") as archive:
        archive.writestr("holiday.jpg", b"")
    names = "photos.zip", "new.zip", "new.zip"
    codes = [cli("convert", "000000.flo", name, "--layout=kitti2015").code for name in names]
    assert codes == [2, 0, 0]


@pytest.mark.parametrize("shape", [(300, 301), (200, 201, 2)])
def test_the_stated_loss_is_what_reading_back_shows(cli, shape):
    values = np.random.default_rng(0).uniform(0, 99, shape).astype(np.float32)
    values[0, 0], values[-1, -1] = np.nan, 0
    np.save("a.npy", values)
    stated = cli("convert", "a.npy", "a.png", "--json").json["largest_change"]
    assert stated == np.nanmax(np.abs(read_field("a.png") - values)) > 0


def test_kitti_submissions(cli):
    for name in ("000000_10_flow", "000001", "000001_11"):
        write_flow(f"in/{name}.flo", constant(1, 2))
    outcome = cli("convert", "in", "2012", "--layout", "kitti2012")
    assert files("2012") == ["2012/000000_10.png", "2012/000001_10.png"]
    assert "193 more files" in outcome.err
    write_disparity("in/000000_10_disparity.pfm", np.full((4, 4), 3))
    cli("convert", "in", "2015.zip", "--layout", "kitti2015")
    with zipfile.ZipFile("2015.zip") as archive:
        archive.extractall("z")
    assert files("z") == ["z/disp_0/000000_10.png", "z/flow/000000_10.png", "z/flow/000001_10.png"]
    np.testing.assert_array_equal(read_flow("z/flow/000001_10.png"), constant(1, 2))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("in out", "needs --format"),
        ("in out.flo", "writes a folder"),
        ("in out --layout kitti2015", "named after its image"),
        ("in/a.pfm b.flo", "holds flow, not disparity"),
        ("in/a.pfm b.jpg", "extensions"),
        ("in/a.pfm b.npy --format png", "contradicts"),
        ("in/a.pfm b.npy --clip", "is for KITTI"),
        ("absent.flo b.npy", "absent.flo: cannot be read"),
    ],
)
def test_bad_requests(cli, arguments, cause):
    write_disparity("in/a.pfm", np.ones((4, 4)))
    outcome = cli("convert", *arguments.split())
    assert (outcome.code, files(".")) == (2, ["in/a.pfm"])
    assert cause in outcome.err
