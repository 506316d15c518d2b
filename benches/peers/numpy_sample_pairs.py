"""CKA, RSA and their kin as an expert would write them in NumPy: one product for each layer, then one for all pairs."""

from collections.abc import Iterator

import numpy as np
from layers import Layers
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
    centred = list(layers.centred())
    if layers.count == 2:
        x, y = centred
        xx, xy, yy = (np.vdot(product, product) for product in (x.T @ x, x.T @ y, y.T @ y))
        products = np.array([[xx, xy], [xy, yy]])
    else:
        joined = np.hstack(centred)
        starts = np.cumsum([0, *layers.widths[:-1]])
        products = np.add.reduceat(np.add.reduceat(np.square(joined.T @ joined), starts), starts, axis=1)
    if is_debiased:
        products = debiased(products, np.array([np.einsum("ij,ij->i", layer, layer) for layer in centred]))
    return cosines_from(products)


def debiased(products: Values, squared_norms: Values) -> Values:
    """The unbiased HSIC from the biased one, and from the diagonals of the centred Gram matrices."""
    n = squared_norms.shape[1]
    diagonals = squared_norms.astype(np.float64)
    traces = diagonals.sum(axis=1)
    return np.asarray(products - n / (n - 2) * (diagonals @ diagonals.T) + np.outer(traces, traces / (n - 1) / (n - 2)))


def write_half_squared_distances(layer: Values, out: Values) -> Values:
    np.matmul(layer, layer.T, out=out)
    half_squared_norms = out.diagonal() / 2
    np.subtract(half_squared_norms, out, out=out)
    out += half_squared_norms[:, None]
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
            kernel *= -1 / twice_median
            np.exp(kernel, out=kernel)
        else:
            np.sqrt(np.maximum(kernel, 0, out=kernel), out=kernel)
        offsets = kernel.mean(axis=1)
        offsets -= offsets.mean() / 2
        kernel -= offsets
        kernel -= offsets[:, None]
    scores = cosines_from(row_products(kernels.reshape(layers.count, -1)))
    return scores if is_gaussian else np.sqrt(scores)


def similarities(layers: Layers, metric: str) -> Iterator[Values]:
    """For each layer, a square matrix that falls as the metric's distances rise. For "euclidean" it is not linear."""
    if metric != "euclidean":
        return (rows @ rows.T for rows in layers.unit_rows(centres_rows=metric == "correlation"))
    square = np.empty((layers.samples, layers.samples), np.float32)
    return (np.negative(write_half_squared_distances(layer, square), out=square) for layer in layers.centred())


def rsa(layers: Layers, metric: str, is_ranked: bool) -> Values:
    """This breaks ties arbitrarily, which is quicker than averaging their ranks, and so gives rho-a too."""
    n = layers.samples
    pair_count = n * (n - 1) // 2
    upper = ~np.tri(n, dtype=bool)
    ranks = np.arange(pair_count, dtype=np.float32) - (pair_count - 1) / 2 if is_ranked else None
    stack = np.empty((layers.count, pair_count), np.float32)
    for square, row in zip(similarities(layers, metric), stack, strict=True):
        condensed = square[upper]
        if ranks is not None:
            row[np.argsort(condensed)] = ranks
        else:
            np.subtract(condensed, condensed.mean(), out=row)
    return cosines_from(row_products(stack))
