"""M·second − K·first, linearised at each node. M interpolates, and K is a gain and an offset."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from flowkit.core.pairs import luma
from flowkit.filterflow.model.levels import Images
from flowkit.filterflow.model.spline.basis import NodeGrid
from flowkit.imageops.jit import helper, kernel
from flowkit.imageops.noise import noise_sigma
from flowkit.imageops.planes import blurred
from flowkit.imageops.simd import read, write
from flowkit.imageops.splines import Spline
from flowkit.imageops.workers import Workers

_BLURS = 0.6, 0.8
"""Pixels. The lesser damps aliasing, and the greater is for noisy images."""
_NOISE_SHARE = 0.07
"""Of the gradients' energy. Beyond it, more blur gains more than it loses."""
_LIGHT_SIGMA = 24.0
"""Pixels. Brightness and contrast that change more slowly than this are lighting, not motion."""
_MOST_GAIN = 20
"""Where one image is blank, the gain would otherwise grow with every step."""
_BORDER = 2
"""Pixels over which the blur and the derivative mix in an edge of the image or of a mask."""
_LEAST_NOISE = 1e-8
"""A variance, in units of the images' range: about what rounding to 12 bits leaves."""


class NodeFit(NamedTuple):
    """Sums over the pixels around each node, under its basis function."""

    curvature: np.ndarray
    """(3, h, w): xx, xy and yy of the Hessian of half the squared residual."""
    gradient: np.ndarray
    """(2, h, w)."""
    noise: np.ndarray
    """(h, w): the residual's variance where there is texture."""
    correlation: np.ndarray
    """(3, h, w): xx, xy and yy of a tensor whose trace is the correlation of the two gradients."""
    pixels: np.ndarray
    """(h, w): those that both images show."""


class SplineComparison:
    def __init__(self, images: Images, start: np.ndarray, grid: NodeGrid, workers: Workers) -> None:
        self._grid, self._workers = grid, workers
        first, self._second = luma(images.first)[None], Spline(luma(images.second)[None], workers)
        warped = self._second.warp(start := np.ascontiguousarray(start, np.float32))
        noise = noise_sigma(warped - first) ** 2 / 2
        for blur in _BLURS:
            self.blur, self._first = blur, blurred(first, blur, workers)[0]
            energy = np.square(self._first[::8, 2:] - self._first[::8, :-2]).mean() / 2
            # What white noise adds to it; the central difference blurs by a further 1/3 px².
            if noise / (4 * np.pi * (blur**2 + 1 / 3) ** 2) < _NOISE_SHARE * energy:
                break
        finest = np.square(np.diff(first[0, ::8], 4)).mean() / 70  # White noise passes unchanged.
        self.aliasing = float(max(finest - noise, 0) / (energy + 1e-12))
        """The pattern's energy at the scale of a pixel, over that of its gradients."""
        # A stretch of the second image brings its edges closer to the pixels that are compared.
        slopes = np.median(np.gradient(start[:, ::4, ::4], 4, axis=(2, 1)), axis=(2, 3))
        radii = _BORDER, round(_BORDER * np.clip(np.linalg.norm(slopes + np.eye(2), 2), 1, 3))
        self._usable = np.zeros((2, *self._first.shape), bool)
        for k, radius in enumerate(radii):
            self._usable[k, radius:-radius, radius:-radius] = True
            if images.ignored:
                self._usable[k] &= ~ndimage.maximum_filter(images.ignored[k], 2 * radius + 1)
        self._light = np.zeros((2, *grid.nodes), np.float32)
        self._light[0] = 1
        self._sums(start, blurred(warped, self.blur, workers)[0])

    def at(self, nodes: np.ndarray) -> NodeFit:
        grid, flow = self._grid, self._grid.values(nodes)
        # Blurring after the warp treats both images alike under any stretch.
        second = blurred(self._second.warp(flow), self.blur, self._workers)[0]
        xx, xy, yy, along_x, along_y, noise, energy, apart, count = self._sums(flow, second)
        correlation = np.array([xx, xy, yy]) / (energy + apart + _LEAST_NOISE * count + 1e-30)
        xx, yy = xx.clip(0), yy.clip(0)
        xy = xy.clip(-np.sqrt(xx * yy), np.sqrt(xx * yy))
        # The gradients are those of the warped image. The inverse Jacobian undoes that.
        (b, d), (a, c) = np.gradient(nodes, grid.spacing, axis=(1, 2))
        a, d = a + 1, d + 1
        a, b, c, d = np.array([d, -c, -b, a]) / np.maximum(a * d - b * c, 0.2)
        curvature = [
            a * a * xx + 2 * a * b * xy + b * b * yy,
            a * c * xx + (a * d + b * c) * xy + b * d * yy,
            c * c * xx + 2 * c * d * xy + d * d * yy,
        ]
        gradient = [a * along_x + b * along_y, c * along_x + d * along_y]
        noise = noise / (energy + 1e-30) + _LEAST_NOISE
        return NodeFit(np.array(curvature), np.array(gradient), noise, correlation, count)

    def _sums(self, flow: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Also corrects the gain and offset by what they left."""
        grid, sums = self._grid, np.zeros((*self._grid.nodes, 16), np.float32)
        basis = *grid.down[0], *grid.across[0]
        images = self._first, second, flow, self._usable, self._light
        self._workers.run(_accumulate, len(sums), *images, *basis, sums, least=32)
        planes = np.ascontiguousarray(np.moveaxis(sums[..., :13], 2, 0))
        count, *moments = blurred(planes[8:], _LIGHT_SIGMA / grid.spacing, self._workers)
        means, squares = np.reshape(moments / (count + 1e-6), (2, 2, *count.shape))
        variances = (squares - means**2).clip(0) + np.float32(1e-5)
        gain = np.sqrt(variances[0] / variances[1])
        gain = (gain * self._light[0]).clip(1 / _MOST_GAIN, _MOST_GAIN) / self._light[0]
        self._light = gain * self._light
        self._light[1] += means[0] - gain * means[1]
        return planes[:9].astype(np.float64)


@helper
def _derivatives(image: np.ndarray, y: int, x: int) -> tuple[np.float32, np.float32]:
    near, far = np.float32(2 / 3), np.float32(1 / 12)
    across = near * (image[y, x + 1] - image[y, x - 1]) - far * (image[y, x + 2] - image[y, x - 2])
    down = near * (image[y + 1, x] - image[y - 1, x]) - far * (image[y + 2, x] - image[y - 2, x])
    return across, down


@kernel
def _accumulate(
    first: np.ndarray,
    second: np.ndarray,
    flow: np.ndarray,
    usable: np.ndarray,
    light: np.ndarray,
    rows: np.ndarray,
    row_weights: np.ndarray,
    columns: np.ndarray,
    column_weights: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    (height, width), half = first.shape, np.float32(0.5)
    pixels, line = np.zeros((width, 16), np.float32), np.zeros(out.shape[1:], np.float32)
    for y in range(_BORDER, height - _BORDER):
        top = rows[y]
        if top + 3 < start or top >= stop:
            continue
        pixels[:] = line[:] = 0
        gains, offsets = light[0, top + 1], light[1, top + 1]
        for x in range(_BORDER, width - _BORDER):
            to_x, to_y = x + flow[0, y, x] + half, y + flow[1, y, x] + half
            inside = 0 <= to_x < width and 0 <= to_y < height
            if not (inside and usable[0, y, x] and usable[1, int(to_y), int(to_x)]):
                continue
            gain, offset = gains[columns[x] + 1], offsets[columns[x] + 1]
            a, (ax, ay) = first[y, x], _derivatives(first, y, x)
            b, (bx, by) = gain * second[y, x] + offset, _derivatives(second, y, x)
            bx, by, residual = gain * bx, gain * by, b - a
            gx, gy = half * (ax + bx), half * (ay + by)
            energy = gx * gx + gy * gy
            # The two images' noise is independent, so it adds nothing to their gradients' product.
            pixels[x, 0], pixels[x, 1], pixels[x, 2] = ax * bx, half * (ax * by + ay * bx), ay * by
            pixels[x, 3], pixels[x, 4] = gx * residual, gy * residual
            pixels[x, 5], pixels[x, 6] = energy * residual * residual, energy
            pixels[x, 7], pixels[x, 8] = (gx - ax) ** 2 + (gy - ay) ** 2, 1
            pixels[x, 9], pixels[x, 10], pixels[x, 11], pixels[x, 12] = a, b, a * a, b * b
        for x in range(width):
            for tap in range(4):
                part = read(pixels, (x, 0), 16) * np.float32(column_weights[x, tap])
                write(line, (columns[x] + tap, 0), read(line, (columns[x] + tap, 0), 16) + part)
        for row in range(max(top, start), min(top + 4, stop)):
            for node in range(len(line)):
                part = read(line, (node, 0), 16) * np.float32(row_weights[y, row - top])
                write(out, (row, node, 0), read(out, (row, node, 0), 16) + part)
