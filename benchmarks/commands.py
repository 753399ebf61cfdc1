"""Every command as a whole process, beside a plain OpenCV script. Exits with 1 on a miss."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.tables import THREADS, Targets, print_table

_ROOT = Path(__file__).parents[1]
_FAST = "filterflow {clip} --preset fast"
_LIMITS = {
    f"{_FAST} -o fast": 0.5,
    f"{_FAST} --format png -o out": 0.8,
    f"{_FAST} --both -o out": None,
    "filterflow {clip} -o default": 2,
    "filterflow {clip} --mode affine -o out": None,
    "visualize fast -o out.mp4": 0.7,
    "convert fast out --format png": 0.7,
    "evaluate fast default": 0.4,
    "evaluate fast --frames {clip}": 0.4,
}
"""Commands on a clip, and the most time that each may take at 1080p, over the script's."""
_OTHERS = (
    f"{_FAST} --scale 0.5 -o out",
    f"{_FAST} --confidence npy -o out",
    "filterflow {clip} --both -o out",
    "infer {clip} -o out",
    "align {clip} --to smooth -o out.mp4",
    "align {clip} --to first --motion similarity -o out.mp4",
)
_ON_A_PAIR = {
    "filterflow a.png b.png -o a.flo": 1,
    "infer a.png b.png -o b.flo": 2.5,
    "filterflow a.png b.png --preset paper -o c.flo": None,
    "filterflow a.png b.png --lighting out.npy -o out.flo": None,
    "filterflow a.png b.png --mode defocus -o out.npy": None,
    "filterflow a.png b.png --mode affine --motion homography -o out.json": None,
    "filterflow a.png right.png --mode stereo -o a.pfm": None,
    "evaluate a.flo b.flo -o a.json --report out.html": None,
    "evaluate c.flo b.flo -o c.json": None,
    "evaluate --compare a.json c.json": None,
    "visualize a.flo -o out.png": None,
    "convert a.flo out.png": None,
    "convert a.pfm out.ply --focal 500 --baseline 0.1 --image a.png": None,
}
"""Commands whose time is mostly start-up, and the most seconds that each may take."""
_TRAINING = "train-bright --dataset frames --root small.mp4 --init bundled --steps 2 --out out"


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    cpu_seconds: float


@dataclass(frozen=True)
class Bench:
    folder: Path
    options: argparse.Namespace
    targets: Targets
    variables: dict[str, str] = field(default_factory=dict)
    """Of the environment."""

    def flowkit(self, command: str, threads: int = 0, copies: int = 1) -> Cost:
        """Whatever is named `out` is removed afterwards. Copies run at once, in other folders."""
        threaded = command.startswith(("filterflow", "infer", "align", "export", "train-bright"))
        line = f"flowkit_cli {command}" + f" --threads {threads or self.options.threads}" * threaded
        return self._run([line.replace("-o out", "-o out" + "_" * copy) for copy in range(copies)])

    def script(self, command: str) -> Cost:
        return self._run([f"benchmarks.scripts {self.options.threads} {command}"])

    def film(self, name: str, width: int | str, pairs: int, eye: int = 0) -> str:
        if not (self.folder / name).exists():
            self.script(f"film {name} {width} {pairs + 1} {eye}")
        return name

    def _run(self, lines: list[str]) -> Cost:
        environment = {**os.environ, "PYTHONPATH": str(_ROOT), **self.variables}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
        began, used, peak = time.perf_counter(), 0.0, 0
        with tempfile.TemporaryFile("w+") as log:
            settings = {"cwd": self.folder, "env": environment, "stdout": log, "stderr": log}
            commands = [[sys.executable, "-m", *line.split()] for line in lines]
            for child in [subprocess.Popen(command, **settings) for command in commands]:
                _, status, usage = os.wait4(child.pid, 0)
                child.returncode = status
                used, peak = used + usage.ru_utime + usage.ru_stime, max(peak, usage.ru_maxrss)
                if status:
                    log.seek(0)
                    sys.exit(f"{lines[0]} failed:\n{log.read()}")
        seconds = used if self.options.cpu else time.perf_counter() - began
        self.remove("out*")
        return Cost(seconds, peak * 1024 / 1e6, used)

    def remove(self, pattern: str) -> None:
        for path in self.folder.glob(pattern):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def start_up(bench: Bench) -> None:
    """On a 320×180 pair, the second of two runs."""
    bench.script(f"stills {bench.film('right.mp4', 320, 2, eye=1)} right.png b.png")
    bench.script(f"stills {bench.film('small.mp4', 320, 2)} a.png b.png")

    def rows() -> Iterator[list[str]]:
        yield ["The script", *_figures(bench.script("flow small.mp4 out"))]
        slow = {_TRAINING: None} if bench.options.all else {}
        for command, limit in (_ON_A_PAIR | slow).items():
            cost = min(bench.flowkit(command) for _ in range(3 if limit else 1))
            if limit:
                bench.targets.at_most(f"Seconds for {command.split()[0]}", cost.seconds, limit)
            yield [f"`{command}`", *_figures(cost)]

    print_table(["On a 320×180 pair", "s", "Peak MB"], rows())


def large(bench: Bench) -> None:
    clip = bench.film("large.mp4", 1920, bench.options.pairs)
    costs = _beside_the_script(bench, clip, list(_LIMITS))
    script = costs.pop("script")
    for command, limit in _LIMITS.items():
        if limit:
            bench.targets.at_most(f"`{_shown(command)}`, 1080p", costs[command] / script, limit)
    both = costs[f"{_FAST} --both -o out"] / costs[f"{_FAST} -o fast"]
    bench.targets.at_most("`--both` over one direction, fast", both, 1.4)
    bench.script(f"solver {clip} {'process_time' if bench.options.cpu else 'perf_counter'} alone")
    alone = float((bench.folder / "alone").read_text()) * bench.options.pairs
    whole = costs["filterflow {clip} -o default"]
    bench.targets.at_most("`filterflow` over its solver alone", whole / alone, 1.1)


def small(bench: Bench) -> None:
    """A real clip with cuts, from the benchmark data."""
    source = Path(os.environ.get("FLOWKIT_DATA", "data"), "videos", "bikes.mp4")
    if not source.exists():
        sys.exit(f"{source}: there is no such file; set FLOWKIT_DATA")
    shutil.copy(source, bench.folder)
    _fast_on(bench, source.name)
    if bench.options.all:
        _beside_the_script(bench, source.name, list(_LIMITS))


def sizes(bench: Bench) -> None:
    """Generated clips, with more frames where they are smaller."""
    for size in bench.options.sizes:
        pairs = bench.options.pairs * (1 if int(size.partition("x")[0]) > 1000 else 6)
        _fast_on(bench, bench.film(f"{size}.mp4", size, pairs))


def first_run(bench: Bench) -> None:
    """With no kernel in the cache."""
    bench.script(f"stills {bench.film('small.mp4', 320, 2)} a.png b.png")
    fresh = replace(bench, variables={"NUMBA_CACHE_DIR": str(bench.folder / "out_cache")})
    cost = fresh.flowkit("filterflow a.png b.png -o out.flo")
    bench.targets.at_most("Seconds to the first result", cost.seconds, 6)


def export(bench: Bench) -> None:
    cost = bench.flowkit("export --size 320x240 -o out.onnx")
    bench.targets.at_most("CPU seconds for `export` at 320×240", cost.cpu_seconds, 20)


def _fast_on(bench: Bench, clip: str) -> None:
    """The better of two runs of each."""
    solve = f"{_FAST} -o out".format(clip=clip)
    jobs = {
        "The script": partial(bench.script, f"flow {clip} out"),
        "`--preset fast`": partial(bench.flowkit, solve),
        "With `--both`": partial(bench.flowkit, f"{solve} --both"),
    }
    if not bench.options.cpu:
        jobs["On one thread"] = partial(bench.flowkit, solve, threads=1)
    costs = {name: min(job(), job()) for name, job in jobs.items()}
    print_table([clip, "s", "Peak MB"], ([name, *_figures(c)] for name, c in costs.items()))
    script, fast, both, *alone = (cost.seconds for cost in costs.values())
    bench.targets.at_most(f"`fast` over the script, {clip}", fast / script, 0.6)
    bench.targets.at_most(f"`--both` over one direction, {clip}", both / fast, 1.4)
    for seconds in alone:
        bench.targets.at_least(f"Two threads against one, {clip}", seconds / fast, 1.8)


def others(bench: Bench) -> None:
    """The commands that have no target, and stereo beside a script of its own."""
    for width, pairs in ((640, bench.options.pairs), (1920, bench.options.pairs // 4)):
        left, right = (bench.film(f"{width}_{eye}.mp4", width, pairs, eye) for eye in (0, 1))
        _beside_the_script(bench, left, _OTHERS)
        stereo = [
            f"filterflow {{clip}} {right} --mode stereo{more} -o out" for more in ("", " --both")
        ]
        _beside_the_script(bench, left, stereo, f"stereo {left} {right} out")


def scaling(bench: Bench) -> None:
    pairs = bench.options.pairs
    clip, solve = bench.film("large.mp4", 1920, pairs), f"{_FAST} -o out"
    whole, tenth = (
        f"{solve.format(clip=clip)} --end {end}f" for end in (pairs, max(pairs // 10, 4))
    )
    costs = {
        "1080p": bench.flowkit(whole),
        "1080p, one thread": bench.flowkit(whole, threads=1),
        "1080p, one thread, twice at once": bench.flowkit(whole, threads=1, copies=2),
        "A tenth of the frames": bench.flowkit(tenth),
        "A tenth of the pixels": bench.flowkit(solve.format(clip=bench.film("p.mp4", 608, pairs))),
    }
    print_table(
        ["`filterflow --preset fast`", "s", "Peak MB"],
        ([n, *_figures(c)] for n, c in costs.items()),
    )
    two, one, twice, shorter, smaller = costs.values()
    if not bench.options.cpu:
        apart = 2 * one.seconds / twice.seconds
        bench.targets.at_least(
            "Two threads against one", one.seconds / two.seconds, min(1.7, 0.95 * apart)
        )
    bench.targets.at_most("Time for ten times the frames", two.seconds / shorter.seconds, 11)
    bench.targets.at_most(
        "Memory for ten times the frames", two.megabytes / shorter.megabytes, 1.25
    )
    bench.targets.at_most("Time for ten times the pixels", two.seconds / smaller.seconds, 11)


def _beside_the_script(
    bench: Bench, clip: str, commands: list[str] | tuple[str, ...], script: str = ""
) -> dict[str, float]:
    plain = bench.script(script or f"flow {clip} out")
    seconds = {"script": plain.seconds}

    def rows() -> Iterator[list[str]]:
        yield ["The script", *_figures(plain), "1"]
        for command in commands:
            cost = bench.flowkit(command.format(clip=clip))
            seconds[command] = cost.seconds
            yield [f"`{_shown(command)}`", *_figures(cost), f"{cost.seconds / plain.seconds:.2f}"]

    print_table([clip, "s", "Peak MB", "Over the script"], rows())
    bench.remove("fast")
    bench.remove("default")
    return seconds


def _shown(command: str) -> str:
    return command.replace("{clip}", "CLIP").removesuffix(" -o out")


def _figures(cost: Cost) -> list[str]:
    return [f"{cost.seconds:.2f}", f"{cost.megabytes:.0f}"]


PARTS = {
    "start-up": start_up,
    "first-run": first_run,
    "large": large,
    "small": small,
    "sizes": sizes,
    "scaling": scaling,
    "export": export,
    "others": others,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.commands", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(PARTS))
    parser.add_argument("--all", action="store_true", help="also the cases that have no target")
    parser.add_argument("--pairs", type=int, default=40, help="in the generated clips")
    parser.add_argument("--sizes", nargs="+", default=["320x240", "640x360", "1920x1080"])
    parser.add_argument("--threads", type=int, default=THREADS)
    parser.add_argument("--cpu", action="store_true", help="count CPU time, on a busy machine")
    parser.add_argument("--compiled", action="store_true", help="skip `flowkit compile`")
    options = parser.parse_args()
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), options, targets)
        if not options.compiled:
            bench.flowkit("compile")
        for name in options.only or [part for part in PARTS if options.all or part != "others"]:
            PARTS[name](bench)
    print_table(["Target", "Measured", "Limit", ""], targets.rows)
    return 0 if targets.all_met() else 1


if __name__ == "__main__":
    sys.exit(main())
