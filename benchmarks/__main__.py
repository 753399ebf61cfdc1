"""Filter Flow beside its peers, on the pairs under $FLOWKIT_DATA. Exits with 1 on a miss."""

import argparse
import sys
from pathlib import Path

from benchmarks import dense, hard_pairs, peers, real_time, robustness, scaling, stages, stereo
from benchmarks.plot import plot
from benchmarks.tables import THREADS, Targets, print_table
from flowkit import InputError

PARTS = {
    "flow": dense.flow,
    "robustness": robustness.robustness,
    "hard-pairs": hard_pairs.hard_pairs,
    "stereo": stereo.stereo,
    "damaged-stereo": stereo.damaged_stereo,
    "near-objects": stereo.near_objects,
    "real-time": real_time.real_time,
    "threads": scaling.threads,
    "sizes": scaling.sizes,
    "start-up": scaling.start_up,
    "profile": stages.profile,
    "ablation": stages.ablation,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--plot", type=Path, default=Path("out/error-time.png"))
    options = parser.parse_args()
    peers.use_threads(THREADS)
    targets = Targets()
    try:
        results = {name: PARTS[name](targets) for name in options.only}
    except InputError as error:
        print(error, file=sys.stderr)
        return 2
    print_table(["Target", "Measured", "Limit", ""], targets.rows)
    if points := {name: result for name, result in results.items() if result}:
        plot(points, options.plot)
    return 0 if targets.all_met() else 1


if __name__ == "__main__":
    sys.exit(main())
