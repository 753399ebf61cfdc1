"""Defocus and lighting, beside DIS followed by a search or a ratio.

`python -m benchmarks.kernel_matrix`. The real photos need `$FLOWKIT_DATA`.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

from benchmarks import peers
from benchmarks.kernel_scenes import PHOTOS, Scene, defocused, scene
from benchmarks.methods import METHODS
from benchmarks.tables import THREADS, Targets, print_table
from flowkit import Estimate, FilterFlow, read_image
from flowkit.core.fields import magnitude, warp_bilinear

Method = Callable[[np.ndarray, np.ndarray], Estimate]

_FIRST_SEED = 100
"""The defaults were chosen on lower seeds."""
_BANK, _SEARCH_SIGMA, _RATIO_SIGMA = np.arange(-35, 36) / 10, 8.0, 2.0
_REAL = {
    "bikes": ("defocus", "oxford-affine/bikes/img1.ppm", "img4.ppm"),
    "leuven": ("flow", "oxford-affine/leuven/img1.ppm", "img4.ppm"),
    "ArtL": ("stereo", "middeval3/trainingQ/ArtL/im0.png", "im1.png"),
}


def _registered(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, ...]:
    """DIS's flow, and the two images in grey on the first one's grid."""
    flow = METHODS["flow"]["DIS medium"](first, second).flow
    one, other = (np.atleast_3d(image).mean(axis=2, dtype=np.float32) for image in (first, second))
    places = flow + np.dstack(np.indices(one.shape, np.float32)[::-1])
    return flow, one, cv2.remap(other, places, None, cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT)


def _gaussian(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma) if sigma > 0 else image


def dis_and_bank(first: np.ndarray, second: np.ndarray) -> Estimate:
    flow, one, other = _registered(first, second)
    costs = [
        _gaussian((_gaussian(one, s) - _gaussian(other, -s)) ** 2, _SEARCH_SIGMA) for s in _BANK
    ]
    return Estimate(flow, blur=_BANK[np.argmin(costs, axis=0)])


def dis_and_ratio(first: np.ndarray, second: np.ndarray) -> Estimate:
    flow, one, other = _registered(first, second)
    return Estimate(
        flow, gain=(_gaussian(other, _RATIO_SIGMA) + 1) / (_gaussian(one, _RATIO_SIGMA) + 1)
    )


def _scores(method: Method, scenes: list[Scene]) -> dict[str, float]:
    """Mean errors over the pixels that stay in view, and CPU seconds a pair."""
    method(scenes[0].first, scenes[0].second)  # Loads the kernels.
    began = time.process_time()
    results = [method(one.first, one.second) for one in scenes]
    scores = {"seconds": (time.process_time() - began) / len(scenes)}
    for name, size in (("flow", magnitude), ("blur", np.abs), ("gain", np.abs)):
        if getattr(results[0], name) is not None:
            pairs = zip(results, scenes, strict=True)
            errors = [size(getattr(r, name) - getattr(s, name))[s.inside].mean() for r, s in pairs]
            scores[name] = float(np.mean(errors))
    return scores


def generated(targets: Targets, threads: int) -> None:
    def ours(mode: str, *, lighting: bool = False) -> Method:
        return FilterFlow(mode, threads=threads, lighting=lighting).estimate

    for_blur = {"defocus": ours("defocus"), "DIS and a bank": dis_and_bank}
    for_light = {"lighting": ours("flow", lighting=True), "DIS and a ratio": dis_and_ratio}
    cases = {
        "Ramps of σ": ({"blur": "ramp"}, for_blur),
        "Steps of σ": ({"blur": "steps"}, for_blur),
        "σ from −3 to 3": ({"blur": "signed"}, for_blur),
        "Shadow": ({"light": True}, {**for_light, "default": ours("flow")}),
        "Shadow and σ": ({"light": True, "blur": "ramp"}, {"both": ours("defocus", lighting=True)}),
    }
    found = {}

    def rows() -> Iterator[list[str]]:
        for case, (options, methods) in cases.items():
            scenes = [scene(_FIRST_SEED + k, **options) for k in range(len(PHOTOS))]
            for name, method in methods.items():
                found[case, name] = scores = _scores(method, scenes)
                cells = [scores.get(key) for key in ("blur", "gain", "flow", "seconds")]
                yield [case, name, *("" if cell is None else f"{cell:.3f}" for cell in cells)]

    print_table(["Scenes", "Method", "σ error", "Gain error", "EPE", "CPU s"], rows())
    blur = np.mean([found[case, "defocus"]["blur"] for case in ("Ramps of σ", "Steps of σ")])
    targets.at_most("σ error, ramps and steps", blur, 0.08)
    targets.at_most("Gain error", found["Shadow", "lighting"]["gain"], 0.01)
    targets.at_most("EPE under a shadow", found["Shadow", "lighting"]["flow"], 0.1)


def _residual(
    first: np.ndarray, second: np.ndarray, result: Estimate, blur: bool, gain: bool
) -> float:
    """The mean of |second at the match − K·first| in levels, where both images show a pixel."""
    warped, inside = warp_bilinear(second, result.flow)
    one, other = (np.moveaxis(image, 2, 0).astype(float) for image in (first, warped))
    if blur:
        one, other = (
            defocused(one, result.blur.clip(0), 0.5),
            defocused(other, (-result.blur).clip(0), 0.5),
        )
    return float(
        np.abs(other - one * (result.gain if gain else 1))[:, inside & ~result.occluded].mean()
    )


def real(targets: Targets, root: Path, threads: int) -> None:
    def rows() -> Iterator[list[str]]:
        for name, (mode, path, other) in _REAL.items():
            pair = read_image(root / path), read_image((root / path).with_name(other))
            blur = mode == "defocus"
            plain = FilterFlow("flow" if blur else mode, threads=threads).estimate(*pair)
            result = FilterFlow(mode, threads=threads, lighting=not blur).estimate(*pair)
            without, left = (
                _residual(*pair, plain, False, False),
                _residual(*pair, result, blur, not blur),
            )
            targets.at_most(f"Residual with K over K = I, {name}", left / without, 0.5)
            yield [name, f"{without:.2f}", f"{left:.2f}"]

    print_table(["Residual, in levels", "K = I", "K"], rows())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=THREADS)
    threads, targets = parser.parse_args().threads, Targets()
    peers.use_threads(threads)
    generated(targets, threads)
    if root := os.environ.get("FLOWKIT_DATA"):
        real(targets, Path(root), threads)
    print_table(["Figure", "Measured", "Target", ""], targets.rows)
    return 0 if targets.all_met() else 1


if __name__ == "__main__":
    sys.exit(main())
