"""Corners at many scales, each with a direction and a descriptor that rotates with it.

The corners are Shi and Tomasi's, and the descriptor is a cheaper relative of Lowe's SIFT.
"""

from typing import NamedTuple

import numpy as np

from flowkit.imageops.geometry import resizing
from flowkit.imageops.jit import kernel
from flowkit.imageops.planes import blurred
from flowkit.imageops.simd import LANES, cast, load, read, sqrt, store, total
from flowkit.imageops.warping import warped
from flowkit.imageops.workers import Workers

_SMALLEST_SIDE = 24
"""Pixels: the width of a descriptor's patch."""
_MARGIN = 5
"""Pixels at the edge, where the blurs have too little to judge a corner by."""
_PATCH, _CELL, _PITCH = 16, 4, 1.5
"""A descriptor pools 16×16 samples, 1.5 pixels apart, in cells of 4×4."""
_DIRECTION_BINS = 36
"""Of 10° each, as in Lowe's."""


class Keypoints(NamedTuple):
    positions: np.ndarray
    """Complex, x + iy, in the full image."""
    frames: np.ndarray
    """Complex: the length is the level's pixel size, and the angle the corner's direction."""
    descriptors: np.ndarray
    """(n, 128) uint8."""


def find_keypoints(
    pyramid: list[np.ndarray], most_pixels: int, spacing: int, workers: Workers
) -> Keypoints:
    """One corner in each `spacing`-pixel square of each level, so that their count follows area.

    Levels shrink by √2, and those with more than `most_pixels` are skipped.
    """
    found = [Keypoints(np.empty(0, complex), np.empty(0, complex), np.empty((0, 128), np.uint8))]
    for level, image in enumerate(pyramid):
        if min(image.shape[1:]) >= _SMALLEST_SIDE and image.size <= 2 * most_pixels:
            smooth, size = blurred(image, 1.0, workers), 2**level
            if image.size <= most_pixels:
                found.append(_on_level(smooth, size, spacing, workers))
            shape = (int(image.shape[1] / 2**0.5), int(image.shape[2] / 2**0.5))
            between = warped(smooth[0], resizing(2**0.5), workers, shape, None)
            between = blurred(between[None], 0.7, workers)
            found.append(_on_level(between, size * 2**0.5, spacing, workers))
    return Keypoints(*map(np.concatenate, zip(*found, strict=True)))


def closest_descriptors(
    here: np.ndarray, there: np.ndarray, workers: Workers
) -> tuple[np.ndarray, np.ndarray]:
    """For each descriptor here, the closest one there, and its distance over the runner-up's."""
    indices, ratios = np.zeros(len(here), np.int64), np.empty(len(here))
    workers.run(_closest, len(here), here, there, indices, ratios)
    return indices, ratios


def _on_level(image: np.ndarray, size: float, spacing: int, workers: Workers) -> Keypoints:
    _, height, width = image.shape
    products, strength = np.empty((3, height, width), np.float32), np.empty_like(image)
    workers.run(_gradient_products, height, image, products, least=48)
    workers.run(_weaker_eigenvalue, height, blurred(products, 1.5, workers), strength, least=48)
    corners = _strongest_in_squares(strength[0], spacing)
    rotations, descriptors = (
        np.empty(len(corners), complex),
        np.empty((len(corners), 128), np.uint8),
    )
    workers.run(_describe, len(corners), image[0], corners, rotations, descriptors)
    centre = 0.5 + 0.5j
    return Keypoints((corners + centre) * size - centre, rotations * size, descriptors)


@kernel
def _gradient_products(image: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    for y in range(start, stop):
        for x in range(0, image.shape[2], LANES):
            dx = load(image, (0, y, x + 1)) - load(image, (0, y, x - 1))
            dy = load(image, (0, y + 1, x)) - load(image, (0, y - 1, x))
            for k, product in enumerate((dx * dx, dx * dy, dy * dy)):
                store(out, (k, y, x), product)


@kernel
def _weaker_eigenvalue(products: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    for y in range(start, stop):
        for x in range(0, out.shape[2], LANES):
            xx, yy = load(products, (0, y, x)), load(products, (2, y, x))
            xy = load(products, (1, y, x))
            store(out, (0, y, x), xx + yy - sqrt((xx - yy) * (xx - yy) + 4 * xy * xy))


@kernel
def _strongest_in_squares(strength: np.ndarray, spacing: int) -> np.ndarray:
    height, width = strength.shape
    columns = width // spacing + 1
    best = np.full((height // spacing + 1) * columns, 1e-7, np.float32)
    corners, count = np.zeros(len(best), np.complex128), 0
    for y in range(_MARGIN, height - _MARGIN):
        above, row, below = strength[y - 1], strength[y], strength[y + 1]
        for x in range(_MARGIN, width - _MARGIN):
            if row[x] > max(row[x - 1], row[x + 1], above[x], below[x]):
                square = y // spacing * columns + x // spacing
                if row[x] > best[square]:
                    best[square], corners[square] = row[x], complex(x, y)
    for corner in corners:
        corners[count] = corner
        count += corner != 0
    return corners[:count]


@kernel
def _describe(
    image: np.ndarray,
    corners: np.ndarray,
    rotations: np.ndarray,
    descriptors: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Histograms of gradient direction, measured from the commonest direction near the corner."""
    height, width = image.shape
    votes, cells = np.empty(_DIRECTION_BINS), np.empty((4, 4, 8), np.float32)
    patch = np.empty((_PATCH + 2, _PATCH + 2), np.float32)
    for n in range(start, stop):
        x, y = int(corners[n].real), int(corners[n].imag)
        votes[:] = 0
        for row in range(max(y - 6, 1), min(y + 7, height - 1)):
            for column in range(max(x - 6, 1), min(x + 7, width - 1)):
                nearness = 49 - (row - y) ** 2 - (column - x) ** 2
                if nearness > 0:
                    dx = image[row, column + 1] - image[row, column - 1]
                    dy = image[row + 1, column] - image[row - 1, column]
                    share = np.arctan2(dy, dx) / (2 * np.pi) + 1
                    votes[int(share * _DIRECTION_BINS) % _DIRECTION_BINS] += nearness * np.sqrt(
                        dx * dx + dy * dy
                    )
        best, angle = -1.0, 0.0
        for k in range(_DIRECTION_BINS):
            weight = moment = 0.0
            for offset in range(-2, 3):
                vote = votes[(k + offset) % _DIRECTION_BINS] * (3 - abs(offset))
                weight, moment = weight + vote, moment + vote * offset
            if weight > best:
                best, angle = (
                    weight,
                    (k + 0.5 + moment / (weight + 1e-30)) * 2 * np.pi / _DIRECTION_BINS,
                )
        rotations[n] = complex(np.cos(angle), np.sin(angle))

        for i in range(_PATCH + 2):
            for j in range(_PATCH + 2):
                at = corners[n] + rotations[n] * complex(j - 8.5, i - 8.5) * _PITCH
                at_x, at_y = (
                    min(max(at.real, 0), width - 1.001),
                    min(max(at.imag, 0), height - 1.001),
                )
                left, top = np.uint32(at_x), np.uint32(at_y)
                fx, fy = at_x - left, at_y - top
                upper = image[top, left] * (1 - fx) + image[top, left + 1] * fx
                lower = image[top + 1, left] * (1 - fx) + image[top + 1, left + 1] * fx
                patch[i, j] = upper + (lower - upper) * fy
        cells[:] = 0
        for i in range(_PATCH):
            for j in range(_PATCH):
                dx, dy = (
                    patch[i + 1, j + 2] - patch[i + 1, j],
                    patch[i + 2, j + 1] - patch[i, j + 1],
                )
                for k, along in enumerate(
                    (dx, dy, (dx + dy) * np.float32(0.707), (dx - dy) * np.float32(0.707))
                ):
                    cells[i // _CELL, j // _CELL, 2 * k + (along < 0)] += along * along
        strengths, summed = cells.reshape(128), 1e-12
        for k in range(128):
            strengths[k] = np.sqrt(np.sqrt(strengths[k]))
            summed += strengths[k]
        for k in range(128):
            descriptors[n, k] = min(strengths[k] * (128 * 48 / summed), 255)


@kernel
def _closest(
    here: np.ndarray,
    there: np.ndarray,
    indices: np.ndarray,
    ratios: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for n in range(start, stop):
        front, back = (
            cast(read(here, (n, 0), 64), np.int32),
            cast(read(here, (n, 64), 64), np.int32),
        )
        best = second = 1 << 30
        for m in range(len(there)):
            distance = total(
                abs(front - cast(read(there, (m, 0), 64), np.int32))
                + abs(back - cast(read(there, (m, 64), 64), np.int32))
            )
            if distance < second:
                if distance < best:
                    indices[n] = m
                best, second = min(best, distance), max(best, distance)
        ratios[n] = (best + 1) / (second + 1)
