"""Gram, distance and kernel matrices as an expert would write them in NumPy."""

from collections.abc import Iterator

import numpy as np
from layers import Layers
from seeded import Values


def cached_blocks(matrix: Values) -> Iterator[Values]:
    """Blocks of rows that stay in cache from one step to the next."""
    height = max(1, (1 << 17) // matrix.shape[1])
    return (matrix[top : top + height] for top in range(0, len(matrix), height))


def scaled_squared_distances(x: Values, w: Values, factor: float) -> Values:
    """factor·‖x − w‖², which rounding may give the wrong sign."""
    xx, ww = (np.einsum("ij,ij->i", side, side) * np.float32(factor) for side in (x, w))
    is_result_larger = len(x) * len(w) > 2 * (x.size + w.size)
    if is_result_larger:
        # Two more columns make it a single product.
        left = np.column_stack([x, xx, np.ones_like(xx)])
        right = np.column_stack([w * np.float32(-2 * factor), np.ones_like(ww), ww])
        return left @ right.T
    products = x @ w.T
    products *= -2 * factor
    products += xx[:, None]
    products += ww
    return products


def finish_gaussian(exponents: Values, kind: str = "gaussian-distance") -> Values:
    """exp(t), 2 − 2·exp(t) or its root, in place."""
    for block in cached_blocks(exponents):
        np.minimum(block, 0, out=block)
        np.exp(block, out=block)
        if kind != "gaussian":
            block *= -2
            block += 2
        if kind == "gaussian-distance":
            np.sqrt(block, out=block)
    return exponents


def exponential_distances(u: Values, v: Values) -> Values:
    of_u, of_v = (np.exp(np.einsum("ij,ij->i", side, side)) for side in (u, v))
    products = u @ v.T
    for block in cached_blocks(products):
        np.exp(block, out=block)
        block *= -2
        block += of_v
    products += of_u[:, None]
    return products


def matrix(kind: str, layers: Layers, sigma: float, omega: Values) -> Values:
    """`layers` are X and W. Only the Gaussian kinds use `sigma`, and only the exponential distance uses `omega`."""
    if kind in ("cosine", "correlation"):
        x_rows, w_rows = layers.cosine_rows(centres_rows=kind == "correlation")
        products = x_rows.cosines(w_rows)
        return np.subtract(1, products, out=products)

    x, w = layers.plain()
    if kind == "gram":
        return x @ w.T
    if kind == "exponential-distance-squared":
        return exponential_distances(x @ omega, w @ omega)
    if kind.startswith("gaussian"):
        return finish_gaussian(scaled_squared_distances(x, w, -0.5 / sigma**2), kind)

    squares = scaled_squared_distances(x, w, 1)
    for block in cached_blocks(squares):
        np.maximum(block, 0, out=block)
        if kind == "euclidean":
            np.sqrt(block, out=block)
    return squares
