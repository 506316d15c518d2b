"""The top left corner of each GPU benchmark's result, by the textbook in f64. Errors are measured against it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from works import Work

# The corner holds the scores between the first LAYERS layers, or the first ROWS rows and columns of a matrix.
LAYERS = 4
ROWS = 256

Exact = NDArray[np.float64]


def u_centred_gram(layer: Exact) -> Exact:
    n = len(layer)
    gram = layer @ layer.T
    np.fill_diagonal(gram, 0)
    sums = gram.sum(axis=1)
    gram += sums.sum() / ((n - 1) * (n - 2)) - (sums + sums[:, None]) / (n - 2)
    np.fill_diagonal(gram, 0)
    return gram.ravel()


def centred_ranks(layer: Exact) -> Exact:
    """The centred ranks of the cosine distances. The seeded layers have no ties in f64."""
    unit = layer / np.linalg.norm(layer, axis=1, keepdims=True)
    distances = 1 - (unit @ unit.T)[~np.tri(len(unit), dtype=bool)]
    ranks = np.empty_like(distances)
    ranks[np.argsort(distances)] = np.linspace(-1, 1, len(ranks))
    return np.asarray(ranks)


def cosines(layers: list[Exact], as_vector: Callable[[Exact], Exact]) -> Exact:
    stack = np.stack([as_vector(layer) for layer in layers])
    stack /= np.linalg.norm(stack, axis=1, keepdims=True)
    return stack @ stack.T


def procrustes(layers: list[Exact]) -> Exact:
    centred = [layer - layer.mean(axis=0) for layer in layers]
    units = [layer / np.linalg.norm(layer) for layer in centred]
    return np.array([[np.linalg.norm(x.T @ y, "nuc") for y in units] for x in units])


def gaussian_distances(x: Exact, w: Exact, sigma: float) -> Exact:
    squared = np.stack([np.square(row - w).sum(axis=1) for row in x])
    return np.asarray(np.sqrt(-2 * np.expm1(-squared / (2 * sigma**2))))


def corner(work: Work, files: list[Path]) -> Exact:
    if work.is_matrix:
        x, w = (np.load(file, mmap_mode="r")[0, :ROWS].astype(np.float64) for file in files)
        return gaussian_distances(x, w, work.sigma)
    layers = [np.load(file).astype(np.float64) for file in files[:LAYERS]]
    if work.task == "procrustes":
        return procrustes(layers)
    return cosines(layers, {"cka-debiased": u_centred_gram, "rsa": centred_ranks}[work.task])


def error(result: NDArray[Any], exact: Exact) -> float:
    """The largest error in the corner of a whole result, which may be a batch of matrices."""
    first = result[0] if result.ndim == 3 else result
    return float(np.abs(first[: len(exact), : len(exact)] - exact).max())
