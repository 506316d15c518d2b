"""CKA, RSA and their kin as an expert would write them in NumPy: one product for each layer, then one for all pairs."""

from collections.abc import Iterator

import numpy as np
from layers import Columns, Layers
from numpy_matrices import cached_blocks
from seeded import Values


def cosines_from(products: Values) -> Values:
    norms = np.sqrt(products.diagonal())
    return np.asarray(products / np.outer(norms, norms))


def row_products(stack: Values) -> Values:
    """For two long rows, BLAS's dot is several times as fast as its matrix product."""
    if len(stack) > 2:
        return stack @ stack.T
    x, y = stack
    across = long_dot(x, y)
    return np.array([[long_dot(x, x), across], [across, long_dot(y, y)]])


def long_dot(x: Values, y: Values) -> float:
    """Goes by chunks, since one f32 sum of many millions of terms is far off."""
    chunk = 1 << 20
    if len(x) <= chunk:
        return float(x @ y)
    return sum(float(x[start : start + chunk] @ y[start : start + chunk]) for start in range(0, len(x), chunk))


def cka(layers: Layers, is_debiased: bool) -> Values:
    """Takes the cheaper of sample space and feature space."""
    n = layers.samples
    width = sum(layers.widths)
    if width**2 < n * (width + layers.count**2 / 2):
        return cka_in_feature_space(layers, is_debiased)

    grams = np.empty((layers.count, n, n), np.float32)
    for layer, gram in zip(layers.centred(), grams, strict=True):
        np.matmul(layer, layer.T, out=gram)
    products = row_products(grams.reshape(layers.count, -1))
    if is_debiased:
        products = debiased(products, grams.diagonal(axis1=1, axis2=2))
    return cosines_from(products)


def cka_in_feature_space(layers: Layers, is_debiased: bool) -> Values:
    columns = [Columns(layer) for layer in layers.plain()]
    if layers.count == 2:
        x, y = columns
        covariances = (x.centred_product(x), x.centred_product(y), y.centred_product(y))
        xx, xy, yy = (np.vdot(covariance, covariance) for covariance in covariances)
        products = np.array([[xx, xy], [xy, yy]])
    else:
        joined = Columns(np.hstack([each.layer for each in columns]))
        starts = np.cumsum([0, *layers.widths[:-1]])
        squares = np.square(joined.centred_product(joined))
        products = np.add.reduceat(np.add.reduceat(squares, starts), starts, axis=1)
    if is_debiased:
        products = debiased(products, np.array([each.centred_squared_row_norms() for each in columns]))
    return cosines_from(products)


def debiased(products: Values, squared_norms: Values) -> Values:
    """The unbiased HSIC from the biased one, and from the diagonals of the centred Gram matrices."""
    n = squared_norms.shape[1]
    diagonals = squared_norms.astype(np.float64)
    traces = diagonals.sum(axis=1)
    return np.asarray(products - n / (n - 2) * (diagonals @ diagonals.T) + np.outer(traces, traces / (n - 1) / (n - 2)))


def blocks_with(matrix: Values, per_row: Values) -> Iterator[tuple[Values, Values]]:
    """The matrix's cached blocks, each with its rows' part of a vector."""
    top = 0
    for block in cached_blocks(matrix):
        yield block, per_row[top : top + len(block)]
        top += len(block)


def write_half_squared_distances(layer: Values, out: Values) -> Values:
    np.matmul(layer, layer.T, out=out)
    half_squared_norms = out.diagonal() / np.float32(2)
    for block, of_rows in blocks_with(out, half_squared_norms):
        np.subtract(half_squared_norms, block, out=block)
        block += of_rows[:, None]
    return out


def kernel_cosines(layers: Layers, is_gaussian: bool) -> Values:
    """cka-rbf or the distance correlation. Each layer's matrix is built and double-centred in place."""
    n = layers.samples
    upper = ~np.tri(n, dtype=bool) if is_gaussian else None
    kernels = np.empty((layers.count, n, n), np.float32)
    for layer, kernel in zip(layers.centred(), kernels, strict=True):
        # Neither measure depends on the factor of a half.
        write_half_squared_distances(layer, kernel)
        if is_gaussian:
            distances = kernel[upper]
            middle = len(distances) // 2
            distances.partition(middle)
            # The sum of the two middle values. If the count is odd, both are the same one.
            twice_median = distances[middle] + distances[: middle + len(distances) % 2].max()
        offsets = np.empty(n, np.float32)
        for block, row_means in blocks_with(kernel, offsets):
            if is_gaussian:
                np.exp(np.multiply(block, -1 / twice_median, out=block), out=block)
            else:
                np.sqrt(np.maximum(block, 0, out=block), out=block)
            block.mean(axis=1, out=row_means)
        offsets -= offsets.mean() / 2
        for block, of_rows in blocks_with(kernel, offsets):
            block -= offsets
            block -= of_rows[:, None]
    scores = cosines_from(row_products(kernels.reshape(layers.count, -1)))
    return scores if is_gaussian else np.sqrt(scores)


def proximities(layers: Layers, metric: str) -> Iterator[Values]:
    """For each layer, cosines or squared distances, which rank the pairs as the metric does or in reverse."""
    if metric != "euclidean":
        return (rows.cosines(rows) for rows in layers.cosine_rows(centres_rows=metric == "correlation"))
    square = np.empty((layers.samples, layers.samples), np.float32)
    return (write_half_squared_distances(layer, square) for layer in layers.centred())


def rsa(layers: Layers, metric: str, is_ranked: bool) -> Values:
    """This breaks ties arbitrarily, which is quicker than averaging their ranks, and so gives rho-a too."""
    n = layers.samples
    pair_count = n * (n - 1) // 2
    upper = ~np.tri(n, dtype=bool)
    ranks = np.arange(pair_count, dtype=np.float32) - (pair_count - 1) / 2 if is_ranked else None
    stack = np.empty((layers.count, pair_count), np.float32)
    for square, row in zip(proximities(layers, metric), stack, strict=True):
        condensed = square[upper]
        if ranks is not None:
            row[np.argsort(condensed)] = ranks
        else:
            np.subtract(condensed, condensed.mean(), out=row)
    return cosines_from(row_products(stack))
