"""What an expert would write in NumPy: one product for each layer, then one for all pairs."""

from collections.abc import Callable, Iterable
from itertools import combinations
from pathlib import Path

import numpy as np
from seeded import Values
from works import Work


def centred(file: Path) -> Values:
    layer: Values = np.load(file)
    layer -= layer.mean(axis=0)
    return layer


def cosines(stack: Values) -> Values:
    products = stack @ stack.T
    norms = np.sqrt(products.diagonal())
    return np.asarray(products / np.outer(norms, norms))


def cka(work: Work, files: list[Path]) -> Values:
    n = work.samples
    grams = np.empty((work.count, n, n), np.float32)
    for file, gram in zip(files, grams, strict=True):
        layer = centred(file)
        np.matmul(layer, layer.T, out=gram)
        if work.task == "cka-debiased":
            # U-centring needs each row's sum without its diagonal entry. A centred Gram matrix's rows sum to 0, so that
            # sum is minus the diagonal entry.
            offsets = (gram.trace() / (2 * (n - 1)) - gram.diagonal()) / (n - 2)
            gram -= offsets
            gram -= offsets[:, None]
            np.fill_diagonal(gram, 0)
    return cosines(grams.reshape(work.count, -1))


def kernel_cosines(work: Work, files: list[Path]) -> Values:
    """cka-rbf or the distance correlation. Each layer's matrix is built and double-centred in place."""
    upper = ~np.tri(work.samples, dtype=bool)
    kernels = np.empty((work.count, work.samples, work.samples), np.float32)
    for file, kernel in zip(files, kernels, strict=True):
        layer = centred(file)
        np.matmul(layer, layer.T, out=kernel)
        half_squared_norms = kernel.diagonal() / 2
        # This leaves half of each squared distance, and neither measure depends on that factor.
        np.subtract(half_squared_norms, kernel, out=kernel)
        kernel += half_squared_norms[:, None]
        if work.task == "cka-rbf":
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
    scores = cosines(kernels.reshape(work.count, -1))
    return scores if work.task == "cka-rbf" else np.sqrt(scores)


def unit_gram(file: Path) -> Values:
    """The cosines between all rows of a layer."""
    layer: Values = np.load(file)
    layer /= np.sqrt(np.einsum("ij,ij->i", layer, layer))[:, None]
    return layer @ layer.T


def mutual_knn(work: Work, files: list[Path]) -> Values:
    """Each layer's neighbours are marked in a flat n × n mask, in which those of the earlier layers are looked up."""
    n = work.samples
    k = 10
    neighbours = np.empty((work.count, n * k), np.intp)
    shared = np.empty((work.count, work.count), np.float32)
    for index, file in enumerate(files):
        gram = unit_gram(file)
        # −2 is below every cosine, so no sample is its own neighbour.
        np.fill_diagonal(gram, -2)
        neighbours[index] = (np.argpartition(gram, n - k)[:, n - k :] + n * np.arange(n)[:, None]).ravel()
        mask = np.zeros(n * n, bool)
        mask[neighbours[index]] = True
        counts = [np.count_nonzero(mask.take(earlier)) for earlier in neighbours[: index + 1]]
        shared[index, : index + 1] = shared[: index + 1, index] = counts
    return shared / np.float32(n * k)


def rsa(work: Work, files: list[Path]) -> Values:
    """This breaks ties arbitrarily, which is quicker than averaging their ranks, and so gives rho-a too."""
    upper = ~np.tri(work.samples, dtype=bool)
    ranks = np.linspace(1, -1, int(upper.sum()), dtype=np.float32)
    stack = np.empty((work.count, len(ranks)), np.float32)
    for file, row in zip(files, stack, strict=True):
        row[np.argsort(unit_gram(file)[upper])] = ranks
    return cosines(stack)


def pairwise(layers: Iterable[Values], score: Callable[[Values, Values], float]) -> Values:
    numbered = list(enumerate(layers))
    scores = np.eye(len(numbered), dtype=np.float32)
    for (a, x), (b, y) in combinations(numbered, 2):
        scores[a, b] = scores[b, a] = score(x, y)
    return scores


def procrustes(files: list[Path], nuclear_norm: Callable[[Values], float]) -> Values:
    layers = (layer / np.linalg.norm(layer) for layer in map(centred, files))
    return pairwise(layers, lambda x, y: nuclear_norm(x.T @ y))


def svcca(files: list[Path], nuclear_norm: Callable[[Values], float]) -> Values:
    def basis(layer: Values) -> Values:
        values, axes = np.linalg.eigh(layer.T @ layer)
        # The eigenvalues ascend, so this drops the smallest components, up to 1% of the variance.
        kept = np.cumsum(values, dtype=np.float64) > 0.01 * values.sum(dtype=np.float64)
        return np.asarray(layer @ (axes[:, kept] / np.sqrt(values[kept])))

    bases = map(basis, map(centred, files))
    return pairwise(bases, lambda u, v: nuclear_norm(u.T @ v) / min(u.shape[1], v.shape[1]))


def by_svd(product: Values) -> float:
    """The nuclear norm, from the singular values."""
    return float(np.linalg.svdvals(product).sum())


def by_eigenvalues(product: Values) -> float:
    """The nuclear norm, from the eigenvalues of the smaller Gram matrix in f64."""
    double = (product if product.shape[0] <= product.shape[1] else product.T).astype(np.float64)
    return float(np.sqrt(np.linalg.eigvalsh(double @ double.T).clip(0)).sum())


def finish_gaussian(exponents: Values) -> Values:
    """√(2 − 2·exp(t)), in place and by blocks that stay in cache."""
    for block in np.array_split(exponents, max(1, exponents.size >> 17)):
        np.minimum(block, 0, out=block)
        np.exp(block, out=block)
        block *= -2
        block += 2
        np.sqrt(block, out=block)
    return exponents


def gaussian_distance(work: Work, files: list[Path]) -> Values:
    """The exponent is x·w − ‖x‖²/2 − ‖w‖²/2, in units of sigma. Two more columns make it a single product."""
    x, w = (np.load(file)[0] / np.float32(work.sigma) for file in files)
    xx, ww = (np.einsum("ij,ij->i", side, side) / -2 for side in (x, w))
    left = np.column_stack([x, xx, np.ones_like(xx)])
    right = np.column_stack([w, np.ones_like(ww), ww])
    return finish_gaussian(left @ right.T)


def run(work: Work, files: list[Path], nuclear_norm: Callable[[Values], float] = by_svd) -> Values:
    if work.task == "procrustes":
        return procrustes(files, nuclear_norm)
    if work.task == "svcca":
        return svcca(files, nuclear_norm)
    tasks = {
        "cka": cka,
        "cka-debiased": cka,
        "cka-rbf": kernel_cosines,
        "distance-correlation": kernel_cosines,
        "mutual-knn": mutual_knn,
        "rsa": rsa,
        "rsa-cosine-rho-a": rsa,
        "gaussian-distance": gaussian_distance,
    }
    return tasks[work.task](work, files)
