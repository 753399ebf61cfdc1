import json
from pathlib import Path

import numpy as np
import pytest

from flowkit import (
    Estimate,
    InputError,
    RunError,
    read_disparity,
    read_flow,
    read_image,
    write_flow,
)
from flowkit_cli.estimation import run
from flowkit_cli.request import ChosenMethod, Request
from tests.helpers import PhaseCorrelation, constant, save, save_frames, texture

A, B = Path("in/a.png"), Path("in/b.png")


@pytest.fixture(autouse=True)
def pair(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(A, texture())
    save(B, texture(-3))


def method(mode="flow", estimator=PhaseCorrelation, **options):
    return ChosenMethod(lambda *_: estimator(), {"method": "phase"}, mode, **options)


def written():
    return sorted(path.name for path in Path().iterdir() if path.is_file())


@pytest.mark.parametrize(
    ("mode", "name"),
    [("flow", "a_flow.flo"), ("stereo", "a_disparity.pfm"), ("affine", "a_affine.json")],
)
def test_default_names(capsys, mode, name):
    run(method(mode), Request(A, B))
    assert written() == [name, "a_preview.png"]
    assert f"Wrote {name}\nWrote a_preview.png\n" in capsys.readouterr().out


def test_the_extension_picks_what_each_mode_writes():
    for mode, name in [("stereo", "s.png"), ("stereo", "s.flo"), ("affine", "a.npy")]:
        run(method(mode), Request(A, B, Path(name)))
    run(method("affine"), Request(A, B, Path("a.JSON")))
    assert (read_disparity("s.png") == 3).all()
    np.testing.assert_array_equal([read_flow("s.flo"), read_flow("a.npy")], [constant(-3, 0)] * 2)
    document = json.loads(Path("a.JSON").read_text())
    assert document["schema"] == "flowkit.affine/1"
    assert document["affine"] == [[1, 0, -3], [0, 1, 0]]
    assert document["report"] == {"shift": -3}


def test_json_lists_every_output_and_the_report(capsys):
    request = Request(A, B, Path("o.flo"), both=True, warped=Path("w.png"), as_json=True)
    run(method(), request)
    document = json.loads(capsys.readouterr().out)
    assert sorted(document["outputs"].values()) == written()
    assert (document["report"], document["settings"]) == ({"shift": -3}, {"method": "phase"})
    assert read_flow("o_backward.flo")[0, 0, 0] == 3


def test_occlusion_comes_from_the_round_trip_where_the_method_has_none():
    run(method(), Request(A, B, Path("o.flo"), occlusion=Path("m.png")))
    assert read_image("m.png")[0].tolist() == [255] * 3 + [0] * 29


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"output": Path("in/../in/b.png")}, "would replace the input"),
        ({"preview": Path("link.png")}, "would replace the input"),
        ({"output": Path("start.flo")}, "would replace the input"),
        ({"output": Path("o.png"), "preview": Path("o.png")}, "two outputs"),
        ({"output": Path("o.json")}, "extensions"),
        ({"preview": Path("o.flo")}, "extensions"),
        ({"output": A / "o.flo"}, "not a writable folder"),
        ({"second": Path("small.png")}, "a.png and small.png: the images differ in size"),
        ({"second": Path("absent.png")}, "absent.png: cannot be read"),
        ({"second": None}, "one image"),
        ({"output": Path("small.png")}, "exists.*overwrite"),
        ({"preview": Path("small.png")}, "exists.*overwrite"),
        ({"ignore": Path("small.png")}, "small.png: the mask"),
        ({"scale": 0.5}, "--scale is for a folder"),
        ({"resume": True}, "--resume is for a folder"),
        ({"first": Path("in"), "second": None}, "init is a folder"),
    ],
)
def test_bad_requests_fail_before_the_method_loads(options, cause):
    Path("link.png").symlink_to(A)
    write_flow("start.flo", constant(0, 0))
    save(Path("small.png"), texture(size=(16, 16)))
    unloadable = method(estimator=pytest.fail)
    with pytest.raises(InputError, match=cause):
        run(unloadable, Request(**{"first": A, "second": B, "init": Path("start.flo"), **options}))


def test_the_methods_errors_name_the_files():
    class Picky:
        def estimate(self, first, second):
            raise InputError("no texture")

    save(B, texture(size=(16, 16)))  # Affine mode lets other sizes through.
    with pytest.raises(InputError, match=r"a\.png and .*b\.png: no texture"):
        run(method("affine", Picky), Request(A, B))


def test_a_diverged_result_is_not_written():
    class Diverging:
        def estimate(self, first, second):
            return Estimate(constant(np.nan, 0))

    with pytest.raises(RunError, match="diverged"):
        run(method(estimator=Diverging), Request(A, B))
    assert written() == []


def test_a_sequence_of_matrices(capsys):
    run(method("affine"), Request(save_frames(Path("shot")), shard="2/2", as_json=True))
    assert json.loads(capsys.readouterr().out)["computed"] == 2
    assert json.loads(Path("shot_affine/f11.json").read_text())["affine"][0][2] == 4


def test_a_named_output_replaces_results_and_drawings_but_a_photo_only_on_request():
    outputs = {"output": Path("o.png"), "preview": Path("p.jpg"), "warped": Path("w.png")}
    run(method("stereo"), Request(A, B, **outputs))
    run(method(), Request(B, A, **outputs, both=True))
    run(method(), Request(B, A, **outputs, both=True))
    run(method(), Request(A, B, save(Path("photo.png"), texture()), overwrite=True))
    assert (read_flow("o.png")[0, 0, 0], read_flow("photo.png")[0, 0, 0]) == (3, -3)


@pytest.mark.parametrize("repeatable", [True, False])
def test_a_default_name_replaces_only_the_same_commands_result(repeatable):
    noise = np.random.default_rng(0)

    class Jittery(PhaseCorrelation):
        def estimate(self, first, second):
            flow = super().estimate(first, second).flow
            return Estimate(flow if repeatable else flow + noise.normal(0, 0.01))

    solver, other = method(estimator=Jittery, repeatable=repeatable), Path("other/a.png")
    run(solver, Request(A, B))
    run(solver, Request(A, B))
    with pytest.raises(InputError, match=r"a_flow\.flo: it exists.*overwrite"):
        run(solver, Request(save(other, texture(2)), B))
    assert round(read_flow("a_flow.flo")[0, 0, 0]) == -3
    run(solver, Request(other, B, overwrite=True))
    assert round(read_flow("a_flow.flo")[0, 0, 0]) == -5


def test_confidence_for_a_pair_and_a_sequence():
    class Confident(PhaseCorrelation):
        def estimate(self, first, second):
            flow = super().estimate(first, second).flow
            return Estimate(flow, confidence=np.where(flow[..., 0] > 0, 0.2, 1))

    solver, shot = method(estimator=Confident), save_frames(Path("shot"))
    run(solver, Request(A, B, Path("o.flo"), confidence=Path("c.png"), both=True))
    assert (read_image("c.png").min(), read_image("c_backward.png").max()) == (65535, 13107)
    run(solver, Request(shot, confidence=Path("npy")))
    np.testing.assert_allclose(np.load("shot_flow/confidence/f9.npy"), 0.2)
    with pytest.raises(InputError, match="only their format: npy, pfm, png"):
        run(solver, Request(shot, confidence=Path("c.npy")))
