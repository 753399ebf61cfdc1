"""Error against time, for the docs."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from benchmarks.dense import Point
from flowkit.filterflow.settings import PRESETS

_ERRORS = {"flow": "Flow: EPE on Sintel final, px", "stereo": "Stereo: D1 on KITTI, %"}


def plot(points: Mapping[str, Mapping[str, Point]], path: Path) -> None:
    figure = Figure(figsize=(4.6 * len(points), 3.3), layout="constrained")
    for index, (mode, methods) in enumerate(points.items(), 1):
        axes = figure.add_subplot(1, len(points), index, xscale="log", title=_ERRORS[mode])
        for name, point in methods.items():
            ours = name in PRESETS
            label, colour = (f"flowkit\n{name}", "#c2410c") if ours else (name, "#475569")
            axes.plot(*point, "o", color=colour)
            offset = 0, -28 if ours else 6
            axes.annotate(
                label, point, offset, textcoords="offset points", ha="center", color=colour
            )
        axes.margins(0.25, 0.2)
        axes.set(xlabel="Seconds a pair, two threads", ylim=(0, None))
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set(major_formatter=FormatStrFormatter("%g"), minor_formatter=NullFormatter())
        axes.spines[["top", "right"]].set_visible(False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
