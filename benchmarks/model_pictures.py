"""Draw the pictures of docs/general-model.md. `python -m benchmarks.model_pictures`.

The last one first trains a small corrector, which takes half a minute.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from benchmarks.correction import SCENES, Scenes, warmed_corrector
from benchmarks.kernel_scenes import Scene, scene
from flowkit import FilterFlow
from flowkit.core.fields import warp_bilinear
from flowkit.nets.weights.checkpoints import load_checkpoint
from flowkit.viz.colours import flow_colours

_PAGE = Path("docs/general-model.md")


def save(name: str, panels: dict[str, Any]) -> None:
    """A panel is a picture, or a map with its colours and their range."""
    figure = Figure((3.2 * len(panels), 2.5), layout="constrained")
    for axes, (title, panel) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        if isinstance(panel, tuple):
            values, colours, low, high = panel
            figure.colorbar(axes.imshow(values, colours, vmin=low, vmax=high), shrink=0.8)
        else:
            axes.imshow(panel.clip(0, 255).astype(np.uint8))
        axes.set_title(title, fontsize=10)
        axes.set_axis_off()
    figure.savefig(_PAGE.parent / "images" / f"{name}.jpg", dpi=100, pil_kwargs={"quality": 80})


def beside_the_corrector(corrected: np.ndarray | None = None) -> None:
    lit = scene(2, light=True)
    solved = FilterFlow(lighting=True).estimate(lit.first, lit.second).gain
    corrected = _corrected(lit) if corrected is None else corrected
    learned = corrected.sum(axis=2) / (lit.first.sum(axis=2) / 255 + 1e-3)
    panels: dict[str, Any] = {"The second image": lit.second}
    for name, gain in {"Lighting": solved, "BrightFlow's corrector": learned}.items():
        error = np.abs(gain - lit.gain)[lit.inside].mean()
        panels[f"{name}: error {error:.3f}"] = gain, "gray", 0.3, 1.2
    save("gain-beside-corrector", panels)


def _corrected(lit: Scene) -> np.ndarray:
    """The first image from 0 to 1, as BrightFlow's corrector relights it along the true flow."""
    corrector = warmed_corrector(
        "small", load_checkpoint(None).model, Scenes.generated(1, 400, SCENES)
    )
    warped, inside = warp_bilinear(lit.second, lit.flow.astype(np.float32))
    arrays = lit.first, warped, inside[..., None]
    with torch.no_grad():
        change = corrector(
            *(torch.from_numpy(one).permute(2, 0, 1)[None].float() for one in arrays)
        )
    return lit.first / 255 + change[0].permute(1, 2, 0).numpy()


def main() -> None:
    made: dict[str, Any] = {}
    for program in re.findall(r"^```python\n(.*?)^```", _PAGE.read_text("utf-8"), re.S | re.M):
        exec(program, made)
    default = FilterFlow().estimate

    stripes = made["one"].copy()
    for x, y in made["points"]:
        stripes[y - 2 : y + 3, x - 2 : x + 3] = 255, 255, 0
    flows = {"default": default(made["one"], made["other"]), "With the landmarks": made["pinned"]}
    panels = {f"{name}: v": (one.flow[..., 1], "RdBu_r", -2, 2) for name, one in flows.items()}
    save("landmarks", {"Stripes and two landmarks": stripes, **panels})

    flows = {"default": default(*made["noisy"]), "With the term": made["held"]}
    panels = {
        f"{n}: px off the line": (abs(f.flow[..., 1]), "magma", 0, 1) for n, f in flows.items()
    }
    save("epipolar", {"Flow with the term": flow_colours(made["held"].flow, 16), **panels})

    maps = {
        "σ": (made["both"].blur, "viridis", 0, 2.5),
        "Gain": (made["both"].gain, "gray", 0.4, 1),
    }
    save("defocus-and-lighting", {"The second image": made["changed"], **maps})
    beside_the_corrector()


if __name__ == "__main__":
    main()
