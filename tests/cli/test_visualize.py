from pathlib import Path

import numpy as np
import pytest

from flowkit import NoMatchError, read_image, write_disparity, write_flow
from flowkit.io.frames import Frames
from flowkit.viz import STYLES
from flowkit_cli.estimation import run
from flowkit_cli.request import ChosenMethod, Request
from tests.helpers import (
    PhaseCorrelation,
    accelerating,
    constant,
    save,
    save_frames,
    save_video,
    texture,
)


@pytest.fixture(autouse=True)
def results(cli):
    save_frames(Path("shot"), 3)
    write_flow("flow/f8.flo", constant(1, 0))
    write_flow("flow/f9.flo", constant(2, 0))
    write_flow("flow/backward/f9.flo", constant(-1, 0))


def test_the_default_name_and_the_legend_below(cli):
    assert cli("visualize", "flow/f8.flo").out == "Wrote f8_preview.png\n"
    picture = read_image("f8_preview.png")
    assert (picture[:24, :32] == (255, 0, 0)).all()
    assert picture.shape[0] > 24


def test_a_default_name_replaces_only_the_same_picture_and_a_named_one_no_photo(cli):
    write_flow("other/f8.flo", constant(0, 1))
    runs = ("flow/f8.flo", "flow/f8.flo", "other/f8.flo")
    assert [cli("visualize", name).code for name in runs] == [0, 0, 2]
    assert tuple(read_image("f8_preview.png")[0, 0]) == (255, 0, 0)
    assert cli("visualize", "other/f8.flo", "-o", "f8_preview.png").code == 0
    assert cli("visualize", "flow/f8.flo", "--overwrite").code == 0
    clip = save_video(Path("clip.mp4"), accelerating(3), codec="libx264").read_bytes()
    assert cli("visualize", "flow", "-o", "clip.mp4").code == 2
    assert Path("clip.mp4").read_bytes() == clip
    assert [
        cli("visualize", "flow", "-o", "clip.mp4", *more).code for more in (["--overwrite"], [])
    ] == [0, 0]


def test_negative_disparity_alone_and_in_a_folder(cli):
    write_disparity("behind/a.pfm", np.tile(np.linspace(-9, -2, 32), (24, 1)))
    write_disparity("behind/b.pfm", np.full((24, 32), -4))
    for source in ("behind/a.pfm", "behind"):
        assert cli("visualize", source, "--json").json["scale"] == {"low": -9, "high": -2}
    fixed = cli("visualize", "behind", "--max-flow", 10, "-o", "out", "--json")
    assert fixed.json["scale"] == {"low": -10, "high": 10}


@pytest.mark.parametrize("name", ["a_confidence.npy", "blur.npy", "gain.npy"])
def test_a_map_is_known_by_its_name_unless_it_is_flow(cli, name):
    np.save(name, np.full((24, 32), 0.5, np.float32))
    assert cli("visualize", name, "--json").json["style"] in name
    np.save(name, constant(1, 0))
    assert cli("visualize", name, "--json", "-o", "a.png").json["style"] == "colour"


def test_threads_draw_the_same_bytes(cli):
    for threads in (1, 3):
        cli("visualize", "flow", "--frames", "shot", "--threads", threads, "-o", threads)
    one, three = (sorted(map(Path.read_bytes, Path(name).iterdir())) for name in "13")
    assert one == three


def test_a_run_with_a_cut_is_drawn_and_scored_with_its_own_frames_and_rate(cli):
    class Cutting(PhaseCorrelation):
        def estimate(self, first, second):
            if np.array_equal(np.atleast_3d(first)[..., 0], frames[2]):
                raise NoMatchError("a cut")
            return super().estimate(first, second)

    frames = accelerating(7)
    request = Request(save_video(Path("clip.mov"), frames), output=Path("run"), every=2, threads=1)
    run(ChosenMethod(lambda *_: Cutting(), {}), request)
    assert cli("visualize", "run", "-o", "a.mp4", "--no-legend").code == 0
    assert Frames("a.mp4").rate == 12.5
    assert [frame.read().max() < 9 for frame in Frames("a.mp4")] == [False, True, False]
    report = cli("evaluate", "run", "--frames", "clip.mov", "--json").json
    assert (report["metrics"]["residual"], report["cuts"]) == (0, ["frame_000002"])
    write_flow("truth/frame_000000.flo", constant(3, 0))
    write_flow("truth/frame_000004.flo", constant(11, 0))
    assert cli("evaluate", "run", "truth", "--max-epe", 0).code == 0
    assert cli("visualize", "run", "--truth", "truth", "-o", "a.gif").code == 0


def test_max_flow_sets_the_rim(cli):
    cli("visualize", "flow/f8.flo", "--max-flow", 4, "--no-legend", "-o", "a.png")
    np.testing.assert_array_equal(read_image("a.png"), np.full((24, 32, 3), (255, 191, 191)))


def test_a_folder_shares_one_scale(cli):
    assert cli("visualize", "flow", "--json").json["scale"] == {"low": 0, "high": 2}
    found = {path.name: read_image(path)[0, 0].tolist() for path in Path("flow_preview").iterdir()}
    assert found == {"f8_preview.png": [255, 127, 127], "f9_preview.png": [255, 0, 0]}


def test_still_frames_do_not_set_the_scale(cli):
    write_flow("slow/a.flo", constant(0, 0))
    write_flow("slow/b.flo", constant(0.125, 0))
    assert cli("visualize", "slow", "--json").json["scale"]["high"] == 0.125


@pytest.mark.parametrize("name", ["a.mp4", "a.GIF"])
def test_a_folder_becomes_an_animation(cli, name):
    assert cli("visualize", "flow", "-o", name, "--fps", 5).code == 0
    colours = [frame.read()[8, 8] for frame in Frames(name)]
    np.testing.assert_allclose(colours, [(255, 127, 127), (255, 0, 0)], atol=6)


def test_warping_by_true_flow_gives_the_first_frame_of_a_video(cli):
    frames = accelerating(3)
    write_flow("clip/frame_000001.flo", constant(2, 0))
    save_video(Path("clip.mov"), frames)
    cli("visualize", "clip", "--frames", "clip.mov", "--style", "warp", "-o", "out")
    warped = read_image("out/frame_000001_preview.png")
    np.testing.assert_array_equal(warped[:24, :30, 0], frames[1][:, :30])


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("size", [(1, 1), (1, 40), (24, 32)])
def test_every_style_draws_awkward_fields(cli, style, size):
    image = save(Path("image.png"), texture(size=size))
    for value in (0, np.nan, 1e8):
        for field in (constant(value, value, size), np.full(size, value)):
            np.save("a.npy", field)
            options = (
                "--truth",
                "a.npy",
                "--images",
                image,
                image,
                "--style",
                style,
                "-o",
                "a.png",
            )
            assert cli("visualize", "a.npy", *options) == (0, "Wrote a.png\n", "")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("flow/f8.flo --image shot/f8.png -o shot/f8.png", "replace the input"),
        ("flow/f8.flo -o a.flo", "extensions"),
        ("flow/f8.flo --style error", "needs the truth"),
        ("flow/f8.flo --style warp --image shot/f8.png", "needs the two images"),
        ("mixed/b.pfm --truth flow/f8.flo", "b.pfm: it holds disparity"),
        ("flow/f8.flo -o shot/f9.png", "--overwrite"),
        ("flow/f8.flo --style blur", "it holds flow"),
        ("mixed/b.pfm --style gain --max-flow 2", "not for a gain map"),
        *((f"flow/f8.flo --max-flow={x}", "positive") for x in ("0", "-1", "nan", "inf")),
        ("shot/f8.png", "8-bit picture"),
        ("shot", "no flow or disparity"),
        ("mixed", "cannot share a scale"),
        ("flow -o a.png", "drawn to a folder"),
        ("flow -o a.mp4 --fps 0", "the rate"),
        ("flow --truth mixed", "truth is missing for 2"),
    ],
)
def test_bad_requests(cli, arguments, cause):
    write_flow("mixed/a.flo", constant(1, 1))
    write_disparity("mixed/b.pfm", np.ones((24, 32)))
    outcome = cli("visualize", *arguments.split())
    assert (outcome.code, cause in outcome.err) == (2, True), outcome.err
    assert sorted(path.name for path in Path().iterdir()) == ["flow", "mixed", "shot"]
