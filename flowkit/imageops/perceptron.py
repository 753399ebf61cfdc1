"""One hidden layer that joins each pixel's cues into a score."""

import json
from functools import cache
from importlib.resources import files

import numpy as np

from flowkit.imageops.jit import kernel
from flowkit.imageops.simd import LANES, read, spread, store


@cache
def stored_weights(package: str) -> tuple[np.ndarray, np.ndarray]:
    """A package's (cues + 1, units) and (units + 1,) weights, each with its bias last."""
    stored = json.loads((files(package) / "confidence.json").read_bytes())
    return np.array(stored["hidden"], np.float32), np.array(stored["output"], np.float32)


@kernel
def predict(
    rows: np.ndarray, hidden: np.ndarray, output: np.ndarray, top: int, out: np.ndarray
) -> None:
    """Fill the rows of `out` from `top` on, from (rows, vectors, cues, `LANES`) cues."""
    cues, units = rows.shape[2], hidden.shape[1]
    for y in range(len(rows)):
        for block in range(rows.shape[1]):
            score = spread(output[units], np.float32, LANES)
            # Four units at once hide the latency of each one's chain of sums.
            for unit in range(0, units, 4):
                a = spread(hidden[cues, unit], np.float32, LANES)
                b = spread(hidden[cues, unit + 1], np.float32, LANES)
                c = spread(hidden[cues, unit + 2], np.float32, LANES)
                d = spread(hidden[cues, unit + 3], np.float32, LANES)
                for k in range(cues):
                    cue, row = read(rows, (y, block, k, 0), LANES), read(hidden, (k, unit), 4)
                    a, b = a + cue * row[0], b + cue * row[1]
                    c, d = c + cue * row[2], d + cue * row[3]
                score += max(a, 0) * output[unit] + max(b, 0) * output[unit + 1]
                score += max(c, 0) * output[unit + 2] + max(d, 0) * output[unit + 3]
            store(out, (top + y, block * LANES), score)
