"""The one rule on cuts, which sequences, training and `infer` all follow."""

import numpy as np

from flowkit import FilterFlow, NoMatchError
from flowkit.datasets.catalog import open_dataset
from flowkit.datasets.synthetic import SceneSettings, flow_scene
from flowkit.io.frames import Frames


def is_cut(first, second):
    try:
        FilterFlow().check_match(first, second)
    except NoMatchError:
        return True
    return False


def test_light_is_no_cut_and_black_bars_hide_none():
    settings = SceneSettings(width=160, height=72, motion=10, shadows=2, exposure=1)
    scenes = [flow_scene(seed, settings) for seed in range(5)]
    for bars in (0, 20):
        firsts, seconds = (
            [np.pad(getattr(scene, name), ((bars, bars), (0, 0), (0, 0))) for scene in scenes]
            for name in ("first", "second")
        )
        assert not any(map(is_cut, firsts, seconds))
        assert all(map(is_cut, firsts, seconds[1:]))


def test_real_cuts_and_real_fast_motion(benchmark_data):
    pairs = enumerate(Frames(benchmark_data / "videos/bikes.mp4").pairs())
    cuts = {index for index, (first, second) in pairs if is_cut(first.read(), second.read())}
    assert cuts == {29, 75, 136, 186, 241}
    for sample in open_dataset("sintel", benchmark_data / "sintel"):
        assert not is_cut(sample.first, sample.second), sample.name
