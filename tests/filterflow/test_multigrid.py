"""The joint step's linear algebra, against a dense matrix."""

import numpy as np

from flowkit.filterflow.model.multigrid import _cascade, _factor, _Grid, _multiply

HEIGHT, WIDTH = 35, 18


def test_the_product_and_the_relaxation_agree_with_a_dense_matrix(workers):
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(HEIGHT, WIDTH, 4, 6))
    blocks, links = roots @ roots.mT, rng.random((8, HEIGHT, WIDTH), np.float32)
    links[:4, :, -1] = links[4:, -1] = 0
    index = np.arange(4 * HEIGHT * WIDTH).reshape(4, HEIGHT, WIDTH)
    matrix, own = np.zeros((index.size,) * 2), index.transpose(1, 2, 0)
    matrix[own[..., None], own[:, :, None]] = blocks
    for weights, near in ((links[:4], np.roll(index, -1, 2)), (links[4:], np.roll(index, -1, 1))):
        for one, other in ((index, near), (near, index)):
            matrix[one, one] += weights
            matrix[one, other] -= weights
    grid = _Grid(blocks.transpose(2, 3, 0, 1)[np.tril_indices(4)].astype("f4", order="C"), links)
    right = rng.standard_normal(index.shape, np.float32)

    product, factors = np.empty_like(right), np.empty_like(grid.blocks)
    _multiply(grid, right, product, 0, HEIGHT)
    np.testing.assert_allclose(product.ravel(), matrix @ right.ravel(), atol=1e-4)

    _factor(grid, factors, 0, HEIGHT)
    values = np.zeros_like(right)
    for _ in range(20):
        _multiply(grid, values, product, 0, HEIGHT)
        values += _cascade([_Grid(factors, links)], right - product, workers)
    np.testing.assert_allclose(values.ravel(), np.linalg.solve(matrix, right.ravel()), atol=1e-4)
