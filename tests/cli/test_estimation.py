import json
from pathlib import Path

import numpy as np
import pytest

from flowkit import Estimate, InputError, RunError, read_disparity, read_flow, read_image
from flowkit_cli.estimation import Extra, Method, Request, run
from tests.helpers import PhaseCorrelation, constant, save, save_frames, texture

A, B = Path("in/a.png"), Path("in/b.png")


@pytest.fixture(autouse=True)
def pair(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(A, texture())
    save(B, texture(-3))


def method(mode="flow", estimator=PhaseCorrelation, **options):
    return Method(lambda progress: estimator(), {"method": "phase"}, mode, **options)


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
    extra = Extra(Path("w.png"), lambda path, first, second, estimate: save(path, second))
    request = Request(A, B, Path("o.flo"), both=True, as_json=True)
    run(method(outputs={"--warped": extra}), request)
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
        ({"resume": True}, "--resume is for a folder"),
        ({"first": Path("in"), "second": None}, "--init is for a pair"),
    ],
)
def test_bad_requests_fail_before_the_method_loads(options, cause):
    Path("link.png").symlink_to(A)
    Path("start.flo").touch()
    save(Path("small.png"), texture(size=(16, 16)))
    unloadable = method(estimator=pytest.fail, inputs={"--init": Path("start.flo")})
    with pytest.raises(InputError, match=cause):
        run(unloadable, Request(**{"first": A, "second": B, **options}))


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
