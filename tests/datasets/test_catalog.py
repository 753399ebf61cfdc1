import numpy as np
import pytest

from flowkit import InputError
from flowkit.datasets.catalog import DATASETS, open_dataset
from flowkit.evaluation.metrics import average, measure


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def names(*arguments, **options):
    return [pair.name for pair in open_dataset(*arguments, **options).pairs]


def test_sintel_pairs_cross_neither_gaps_nor_scenes(tmp_path):
    for frame in ("a/frame_0001", "a/frame_0002", "a/frame_0009", "a/frame_0010", "b/frame_0011"):
        touch(tmp_path / "training", f"final/{frame}.png", f"flow/{frame}.flo")
    touch(tmp_path / "training", "clean/a/frame_0001.png", "clean/a/frame_0002.png")
    final = ["final/a/frame_0001", "final/a/frame_0009"]
    assert names("sintel", tmp_path) == ["clean/a/frame_0001", *final]
    assert names("sintel", tmp_path / "training", sintel_pass="final") == final


def test_hd1k_pairs_stay_in_their_sequence(tmp_path):
    for frame in ("000000_0000", "000000_0001", "000001_0002", "000001_0003", "._000001_0002"):
        touch(tmp_path, f"hd1k_input/image_2/{frame}.png", f"hd1k_flow_gt/flow_occ/{frame}.png")
    assert names("hd1k", tmp_path) == ["000000_0000", "000001_0002"]


def test_kitti_matches_by_name_and_says_what_it_left_out(tmp_path, monkeypatch):
    part = tmp_path / "kitti2015" / "training"
    touch(part, *(f"image_2/00000{n}_{frame}.png" for n in range(3) for frame in (10, 11)))
    touch(part, "flow_occ/000002_10.png", "image_3/000001_10.png", "disp_occ_0/000001_10.png")
    monkeypatch.setenv("FLOWKIT_DATA", str(tmp_path))
    dataset = open_dataset("kitti")
    assert [(pair.second.name, pair.truth.name) for pair in dataset.pairs] == [
        ("000002_11.png", "000002_10.png")
    ]
    assert "1 of 200" in dataset.notes[0]
    assert "000000_10, 000001_10" in dataset.notes[1]
    assert names("kitti", mode="stereo") == ["000001_10"]
    assert len(names("kitti", split="training")) == 3


def test_chairs_follows_its_split_file_however_saved(tmp_path):
    for number in (1, 2, 3):
        touch(tmp_path, *(f"data/0000{number}_{x}" for x in ("img1.ppm", "img2.ppm", "flow.flo")))
    assert len(names("chairs", tmp_path)) == 3
    (tmp_path / "FlyingChairs_train_val.txt").write_bytes(b"\xef\xbb\xbf1\r\n2\r\n1\r\n")
    assert names("chairs", tmp_path) == ["00002"]
    assert names("chairs", tmp_path, split="training") == ["00001", "00003"]


@pytest.mark.parametrize("name", DATASETS)
def test_a_wrong_root_gets_the_layout_and_the_address(tmp_path, name):
    with pytest.raises(InputError, match=r"(?s)no such folder.*should hold\n  \w+.*from http"):
        open_dataset(name, tmp_path / "absent")


@pytest.mark.parametrize(
    ("name", "sintel_pass", "pairs", "epe", "er"),
    [
        ("middlebury", None, 5, 3.502, 41.2),
        ("sintel", "clean", 3, 16.70, 75.7),
        ("sintel", "final", 7, 24.46, 74.8),
        ("kitti", None, 2, 13.67, 86.9),
        ("kitti2012", None, 3, 32.07, 94.6),
    ],
)
def test_zero_flow_on_real_data(benchmark_data, name, sintel_pass, pairs, epe, er):
    dataset = open_dataset(name, sintel_pass=sintel_pass)
    means = average(measure(np.zeros_like(sample.truth), sample.truth) for sample in dataset)
    assert len(dataset) == pairs
    assert means["epe"] == pytest.approx(epe, abs=0.006)
    assert means["er"] == pytest.approx(er, abs=0.06)


@pytest.mark.parametrize("name", ["middeval3", "kitti", "kitti2012"])
def test_real_stereo_has_disparity_and_a_visibility_mask(benchmark_data, name):
    sample = next(iter(open_dataset(name, mode="stereo")))
    assert sample.truth.shape == sample.visible.shape == sample.first.shape[:2]
    assert 0.7 < sample.visible[np.isfinite(sample.truth)].mean() < 1
