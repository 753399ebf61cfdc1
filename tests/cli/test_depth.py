from pathlib import Path

import numpy as np
import pytest
import trimesh

from flowkit import InputError, read_disparity, write_disparity, write_flow
from flowkit.depth import Calibration
from flowkit.io.calibration import read_calibration
from flowkit.io.images import write_image
from tests.helpers import constant, save, texture

MIDDLEBURY = """cam0=[500 0 30; 0 500 20; 0 0 1]
cam1=[500 0 35; 0 500 20; 0 0 1]
doffs=5
baseline=120
width=64
height=48
ndisp=32
"""
OFFSETS = 0, -270, 30, -235


def kitti(name, extra=""):
    rows = [
        f"{name}{k}: 5.0e+02 0 3.0e+01 {offset:e} 0 5.0e+02 2.0e+01 0.2 0 0 1 0.003\n"
        for k, offset in enumerate(OFFSETS)
    ]
    return extra + "".join(rows)


@pytest.fixture
def scene(cli):
    """A wall at disparity 10, with one unknown pixel and one behind infinity."""
    disparity = np.full((48, 64), 10, np.float32)
    disparity[0, :2] = np.nan, -7
    write_disparity("d.pfm", disparity)
    image = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
    write_image("left.png", image)
    Path("calib.txt").write_text(MIDDLEBURY)
    return image


@pytest.mark.parametrize("name", ["depth.npy", "depth.pfm", "depth.png"])
def test_depth_is_in_metres_and_unknown_is_nan(cli, scene, name):
    assert "3,070 points from 4 to 4 m" in cli("convert", "d.pfm", name, "--calib=calib.txt").out
    depth = read_disparity(name)
    assert np.isnan(depth[0, :2]).all() and (depth.ravel()[2:] == 500 * 0.12 / 15).all()


def test_another_reader_opens_the_cloud_and_its_points_project_home(cli, scene):
    assert cli("convert", "d.pfm", "c.ply", "--calib=calib.txt", "--image=left.png").code == 0
    cloud = trimesh.load("c.ply", process=False)
    x, y, z = cloud.vertices.T
    rows, columns = np.indices((48, 64)).reshape(2, -1)[:, 2:]
    np.testing.assert_allclose([500 * x / z + 30, 500 * y / z + 20], [columns, rows], atol=1e-4)
    np.testing.assert_allclose(500 * (x - 0.12) / z + 35, columns - 10, atol=1e-4)
    np.testing.assert_array_equal(cloud.colors[:, :3], scene[rows, columns])


def test_a_focal_length_a_baseline_and_a_twelve_bit_grey_image(cli, scene):
    write_flow("d.flo", constant(-10, 0)[:1, :1].repeat(48, 0).repeat(64, 1))
    write_image("grey.png", np.full((48, 64), 4095, np.uint16))
    cli("convert", "d.flo", "c.ply", "--focal=200", "--baseline=0.1", "--image=grey.png")
    cloud = trimesh.load("c.ply", process=False)
    np.testing.assert_allclose(cloud.vertices.mean(axis=0), (0, 0, 2), atol=1e-6)
    assert (cloud.colors == 255).all()


def test_confidence_drops_doubtful_points(cli, scene):
    np.save("sure.npy", np.linspace(0, 1, 48, dtype=np.float32)[:, None].repeat(64, 1))
    command = "convert", "d.pfm", "c.ply", "--calib=calib.txt", "--confidence=sure.npy", "--json"
    found = cli(*command).json
    assert (found["points"], found["doubtful"]) == (24 * 64, 24 * 64 - 2)
    cli(*command, "--min-confidence=0.99")
    assert len(trimesh.load("c.ply", process=False).vertices) == 64


def test_a_folder_takes_each_results_own_frame_and_confidence(cli, scene):
    for k in range(1, 4):
        write_disparity(f"run/f{k}.pfm", np.full((48, 64), 5 * k))
        write_disparity(f"run/confidence/f{k}.npy", np.full((48, 64), 0.4 * k - 0.2))
        write_image(f"left/f{k}.png", np.full((48, 64), k, np.uint8))
    options = "--calib=calib.txt", "--image=left", "--confidence=run/confidence", "--json"
    found = cli("convert", "run", "clouds", "--format=ply", *options).json
    assert [entry["points"] for entry in found["files"]] == [0, 3072, 3072]
    cloud = trimesh.load("clouds/f3.ply", process=False)
    assert (cloud.vertices[:, 2] == 3).all() and (cloud.colors[:, 0] == 3).all()
    Path("left/f3.png").unlink()
    assert "no frame named f3" in cli("convert", "run", "more", "--format=ply", *options).err
    assert not list(Path("more").glob("*"))


def test_a_calibration_follows_resized_images():
    full = Calibration(500, 0.12, (30, 20), 5, size=(64, 48))
    whole, half = (full.points(full.depth(np.full((48 // n, 64 // n), 10 / n))) for n in (1, 2))
    np.testing.assert_allclose(whole.reshape(24, 2, 32, 2, 3).mean(axis=(1, 3)), half, atol=1e-6)
    with pytest.raises(InputError, match="another shape"):
        full.depth(np.ones((30, 64)))


@pytest.mark.parametrize(
    ("text", "cameras", "baseline"),
    [
        (kitti("P"), None, 0.54),
        (kitti("P"), "colour", 0.53),
        (kitti("P", "R0_rect: 1 0 0 0 1 0 0 0 1\n"), None, 0.53),
        (kitti("P_rect_0", "calib_time: 09-Jan-2012 13:57:47\nS_rect_02: 64 48\n"), None, 0.53),
        (kitti("P_rect_0"), "grey", 0.54),
    ],
)
def test_kittis_files(tmp_path, text, cameras, baseline):
    (tmp_path / "calib.txt").write_text(text)
    found = read_calibration(tmp_path / "calib.txt", cameras)
    assert (found.focal, found.centre, found.doffs) == (500, (30, 20), 0)
    assert found.baseline == pytest.approx(baseline)


@pytest.mark.parametrize(
    "content",
    [
        MIDDLEBURY.replace("\n", "\r\n").encode("utf-8-sig"),
        MIDDLEBURY.replace("\n", "\r").encode("utf-16"),
        ("# Caméra\n" + MIDDLEBURY.replace("=", " = ").replace("\n", " \n\n ")).encode("latin-1"),
        MIDDLEBURY.replace("doffs=5\n", "").replace("baseline", "Baseline").encode(),
    ],
)
def test_middleburys_file_however_it_was_saved(tmp_path, content):
    (tmp_path / "calib.txt").write_bytes(content)
    assert read_calibration(tmp_path / "calib.txt") == Calibration(
        500, 0.12, (30, 20), 5, 500, (64, 48)
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (MIDDLEBURY.replace("120", "120,5"), "baseline must be a number"),
        (MIDDLEBURY.replace("120", "-120"), "above zero"),
        (MIDDLEBURY.replace("baseline=120\n", ""), "no line for baseline"),
        (MIDDLEBURY + "doffs=6\n", "doffs twice"),
        (kitti("P")[:-20].replace("P0", "Q0"), "p3 must be 12 numbers"),
        (kitti("P").replace("3.0e+01 ", "6.0e+01 "), "resized or cropped"),
        ("focal: 500\n", "not a calibration file"),
    ],
)
def test_bad_calibrations(cli, scene, text, cause):
    Path("calib.txt").write_text(text)
    outcome = cli("convert", "d.pfm", "depth.npy", "--calib=calib.txt")
    assert outcome.code == 2 and "calib.txt" in outcome.err and cause in outcome.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("d.pfm c.ply", "needs --calib"),
        ("d.pfm c.ply --focal 500", "both --focal and --baseline"),
        ("d.pfm c.ply --focal nan --baseline 1", "focal must be a number"),
        ("d.pfm c.ply --calib calib.txt --focal 500", "contradicts"),
        ("d.pfm c.npy --calib calib.txt --image left.png", "colours a .ply"),
        ("d.pfm c.ply --calib calib.txt --image small.png", "its image is 16×16"),
        ("d.pfm c.ply --calib calib.txt --confidence d.pfm", "from 0 to 1"),
        ("d.pfm c.ply --calib calib.txt --min-confidence 0.9", "needs --confidence"),
        ("d.pfm small.png --calib calib.txt --confidence small.png", "replace the input"),
        ("flow.flo c.ply --calib calib.txt", "not disparity"),
    ],
)
def test_bad_requests(cli, scene, arguments, cause):
    write_image("small.png", scene[:16, :16])
    write_flow("flow.flo", constant(1, 30))
    outcome = cli("convert", *arguments.split())
    assert outcome.code == 2 and cause in outcome.err and not list(Path().glob("c.*"))


def test_kittis_tracking_files_have_no_colon_after_r_rect(tmp_path):
    (tmp_path / "0000.txt").write_text(kitti("P") + "R_rect 1 0 0 0 1 0 0 0 1\nTr_velo_cam 0\n")
    assert read_calibration(tmp_path / "0000.txt").baseline == pytest.approx(265 / 500)


@pytest.mark.parametrize("camera", ["--focal=500 --baseline=0.54", "--calib=kitti.txt"])
@pytest.mark.parametrize("source", ["run", "run/f0.pfm"])
def test_depth_from_a_scaled_run_is_that_of_the_full_frames(cli, camera, source):
    for side, shift in (("left", 0), ("right", -8)):
        for name in ("f0", "f1"):
            save(
                Path(side, f"{name}.png"),
                np.kron(texture(shift // 4, size=(24, 32)), np.ones((4, 4), "u1")),
            )
    Path("kitti.txt").write_text(kitti("P").replace("3.0e+01", "64").replace("2.0e+01", "48"))
    assert cli("filterflow", "left", "right", "--mode=stereo", "--scale=0.5", "-o", "run").code == 0
    output = ["depth", "--format=npy"] if source == "run" else ["depth/f0.npy"]
    assert cli("convert", source, *output, *camera.split()).code == 0
    assert np.nanmedian(np.load("depth/f0.npy")) == pytest.approx(500 * 0.54 / 8, rel=0.02)


def opencv(**matrices):
    entry = "{}: !!opencv-matrix\n   rows: {}\n   cols: 4\n   dt: d\n   data: [ {} ]\n"
    entries = (
        entry.format(name, len(m) // 4, ",\n      ".join(map(str, m)))
        for name, m in matrices.items()
    )
    return "%YAML:1.0\n---\n" + "".join(entries)


def projection(centre, baseline):
    return [500, 0, centre, -500 * baseline, 0, 500, 20, 0, 0, 0, 1, 0]


def ros(*camera):
    matrix = f"projection_matrix:\n  rows: 3\n  cols: 4\n  data: {projection(*camera)}\n"
    return f"image_width: 64\nimage_height: 48\ncamera_name: narrow_stereo\n{matrix}"


@pytest.mark.parametrize("name", ["p.yml", "q.yml", "left.yaml", "right.yaml"])
def test_opencvs_and_ross_yaml(cli, scene, name):
    Path("p.yml").write_text(opencv(P1=projection(30, 0), P2=projection(35, 0.12)), newline="\r\n")
    Path("q.yml").write_text(
        opencv(Q=[1, 0, 0, -30, 0, 1, 0, -20, 0, 0, 0, 500, 0, 0, 1 / 0.12, 5 / 0.12])
    )
    Path("left.yaml").write_text(ros(30, 0), "utf-8-sig")
    Path("right.yaml").write_text(ros(35, 0.12))
    for calibration, cloud in ((name, "found.ply"), ("calib.txt", "wanted.ply")):
        assert cli("convert", "d.pfm", cloud, "--calib", calibration).code == 0
    found, wanted = (trimesh.load(f"{one}.ply").vertices for one in ("found", "wanted"))
    np.testing.assert_allclose(found, wanted, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (opencv(P1=projection(30, 0), P2=projection(35, 120)), "in metres with --baseline"),
        (opencv(T=[-0.12, 0, 0, 0]), "stereoRectify"),
        (ros(30, 0), "the right camera's file"),
        ("a: [", "corrupt YAML"),
        ("a: &a [*a, *a]\nq: *a", "16 numbers"),
        ("just words", "corrupt YAML"),
    ],
)
def test_yaml_that_gives_no_metres(cli, scene, text, cause):
    Path("c.yaml").write_text(text)
    outcome = cli("convert", "d.pfm", "depth.npy", "--calib=c.yaml")
    assert outcome.code == 2 and "c.yaml" in outcome.err and cause in outcome.err


def test_opencvs_baseline_can_be_given_in_metres(cli, scene):
    Path("c.yaml").write_text(opencv(P1=projection(30, 0), P2=projection(35, 120)))
    assert "4 to 4 m" in cli("convert", "d.pfm", "z.npy", "--calib=c.yaml", "--baseline=0.12").out
