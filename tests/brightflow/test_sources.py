import numpy as np
import pytest
from PIL import Image

from flowkit import FilterFlow, InputError, write_flow
from flowkit.brightflow.data.cache import Cache
from flowkit.brightflow.data.sources import open_source
from flowkit.brightflow.engine.listener import Listener
from flowkit.datasets.synthetic import SceneSettings, flow_scene
from tests.brightflow.setups import recipe_of
from tests.helpers import constant, save, save_video, texture


@pytest.fixture
def source(tmp_path):
    def opened(dataset, root=None, pattern=None, **sections):
        listener = Listener(opened.said.append)
        cache = Cache(tmp_path / "cache")
        return open_source(
            dataset,
            root,
            None,
            pattern,
            recipe_of(**sections),
            FilterFlow(threads=1),
            cache,
            listener,
        )

    opened.said = []
    return opened


def two_shots():
    """Three grey frames of one pan, then three of another."""
    settings = SceneSettings(width=128, height=96)
    stills = [flow_scene(seed, settings).first[..., 1] for seed in (1, 2)]
    return [still[:, shift : shift + 120].copy() for still in stills for shift in (0, 3, 6)]


@pytest.mark.parametrize("kind", ["folder", "video", "deep video"])
def test_footage_skips_the_cut_and_gives_the_same_pixels(tmp_path, source, kind):
    frames, root = two_shots(), tmp_path / ("clip" if kind == "folder" else "clip.mkv")
    if kind == "folder":
        for number, frame in enumerate(frames, 8):
            save(root / f"{number}.png", frame)
            save(root / "masks" / f"{number}.png", frame)
    else:
        stored = [frame * np.uint16(257) for frame in frames] if "deep" in kind else frames
        save_video(root, stored, codec="ffv1")
    pairs = source("frames", root).pairs
    for pair, index in zip(pairs, (0, 1, 3, 4), strict=True):
        assert np.array_equal(pair.load(), np.stack([frames[index : index + 2]] * 3, axis=3))
    assert "Skipping 1 pair across a cut" in source.said[0]
    assert len(source("frames", root, data={"skip_cuts": False}).pairs) == 5


def test_pairs_never_cross_clips_or_sizes(tmp_path, source):
    frames = two_shots()[:3]
    for name, frame in zip(["a/1", "a/2", "b/1", "b/2"], frames + frames, strict=False):
        save(tmp_path / "all" / f"{name}.png", frame)
    save(tmp_path / "all/b/3.png", frames[0][:-1])
    save_video(tmp_path / "all/c.mov", frames[:2])
    names = [pair.name for pair in source("frames", tmp_path / "all").pairs]
    assert names == ["a/1", "b/1", "c.mov/frame_000000"]


def test_training_pairs_frames_as_sequences_do(tmp_path, source):
    def names(folder, stems, pattern=None):
        for stem in stems.split():
            save(tmp_path / folder / f"{stem}.png", two_shots()[0])
        return [
            pair.name.partition("/")[2]
            for pair in source("frames", tmp_path / folder, pattern).pairs
        ]

    with pytest.raises(InputError, match="pattern"):
        names("rig", "1_left 1_right 2_left 2_right 3_left 3_right")
    assert names("rig", "", "*_left.png") == ["1_left", "2_left"]
    assert names("piv", "x1_a x1_b x2_a x2_b") == ["x1_a", "x2_a"]
    assert names("gap", "f1 f2 f3 f7 f8") == ["f1", "f2", "f7"] and "gap" in source.said[-1]


def test_long_video_is_thinned_to_its_disk_budget(tmp_path, source):
    video = save_video(tmp_path / "a.mov", [two_shots()[0]] * 30)
    assert len(source("frames", video, data={"video_gb": 4e-4}).pairs) == 5
    assert sum(path.stat().st_size for path in tmp_path.glob("cache/*/*")) < 4e5
    assert "one pair in 6" in source.said[0]


def test_real_cuts(benchmark_data, source):
    pairs = source("frames", benchmark_data / "videos/bikes.mp4", data={"most_pairs": 16}).pairs
    assert set(range(0, 249, 15)) - {int(pair.name[-6:]) for pair in pairs} == {75}


def test_sintel_trains_on_the_test_split_when_it_is_there(tmp_path, source):
    def add(split):
        for render in ("clean", "final"):
            for number in (1, 2):
                save(tmp_path / split / render / split / f"frame_000{number}.png", texture())

    add("training")
    write_flow(tmp_path / "training/flow/training/frame_0001.flo", constant(0, 0))
    alone = source("sintel", tmp_path)
    add("test")
    both = source("sintel", tmp_path)
    assert [pair.name for pair in alone.pairs] == ["final/training/frame_0001"]
    assert [pair.name for pair in both.pairs] == ["final/test/frame_0001"]
    assert (alone.held_out, both.held_out) == (False, True)
    assert [subset for subset, _ in both.validation] == ["clean", "final"]


def test_kitti_uses_both_cameras_and_no_gap(tmp_path, source):
    for camera, numbers in (("image_2", (0, 1, 10, 11, 12)), ("image_3", (10, 11, 13))):
        for number in numbers:
            save(tmp_path / "testing" / camera / f"000007_{number:02}.png", texture())
    names = [pair.name.replace("000007_", "") for pair in source("kitti", tmp_path).pairs]
    assert names == ["image_2/00", "image_2/10", "image_2/11", "image_3/10"]


def test_chairs_is_held_out_only_with_its_list(tmp_path, source):
    (tmp_path / "data").mkdir()
    for name in ("00001", "00002"):
        write_flow(tmp_path / f"data/{name}_flow.flo", constant(0, 0))
        for frame in (1, 2):
            Image.fromarray(texture()).save(tmp_path / f"data/{name}_img{frame}.ppm")
    assert not source("chairs", tmp_path).held_out
    (tmp_path / "FlyingChairs_train_val.txt").write_text("1\n2\n")
    listed = source("chairs", tmp_path)
    assert listed.held_out and [pair.name for pair in listed.pairs] == ["00001"]
    (tmp_path / "FlyingChairs_train_val.txt").write_text("1\n7\n")
    with pytest.raises(InputError, match="each line should be"):
        source("chairs", tmp_path)


def test_scenes_are_cached_by_their_settings_and_mended(tmp_path, source):
    def scenes(**variant):
        small = {"width": 48, "height": 32, "motion": 4}
        return source(
            "synthetic", scenes=small, data={"scenes": 2, "scene_variants": [{}, variant]}
        )

    plain, dim = scenes(), scenes(exposure=1)
    assert [one.key == other.key for one, other in zip(plain.pairs, dim.pairs, strict=True)] == [
        True,
        False,
    ]
    frames = np.array(plain.pairs[0].load())
    assert not np.array_equal(frames[0], plain.validation[0][1]().first)
    [stored] = tmp_path.glob("cache/*/*.npy")
    stored.write_bytes(stored.read_bytes()[:999])
    assert np.array_equal(plain.pairs[0].load(), frames)
