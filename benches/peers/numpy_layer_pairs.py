"""Procrustes, SVCCA, soft matching and ridge as an expert would write them in NumPy."""

from collections.abc import Callable, Iterable
from itertools import combinations
from typing import NamedTuple

import numpy as np
from layers import Layers
from seeded import Array, Values

NuclearNorm = Callable[[Values], float]


def pairwise(layers: Iterable[Values], score: Callable[[Values, Values], float]) -> Values:
    numbered = list(enumerate(layers))
    scores = np.eye(len(numbered), dtype=np.float32)
    for (a, x), (b, y) in combinations(numbered, 2):
        scores[a, b] = scores[b, a] = score(x, y)
    return scores


def by_svd(product: Values) -> float:
    """The nuclear norm, from the singular values."""
    return float(np.linalg.svdvals(product).sum())


def by_eigenvalues(product: Values) -> float:
    """The nuclear norm, from the eigenvalues of the smaller Gram matrix in f64."""
    double = (product if product.shape[0] <= product.shape[1] else product.T).astype(np.float64)
    return float(np.sqrt(np.linalg.eigvalsh(double @ double.T).clip(0)).sum())


def narrowed(layer: Values) -> Values:
    """A centred layer, or if it is wide, a square matrix with the same Gram matrix."""
    samples, features = layer.shape
    if features <= 2 * samples:
        return layer
    gram = layer @ layer.T
    # A constant makes the matrix positive definite. Centring the factor takes it out again.
    factor = np.linalg.cholesky(gram + gram.trace() / samples**2)
    return np.asarray(factor - factor.mean(axis=0))


def procrustes(layers: Layers, nuclear_norm: NuclearNorm) -> Values:
    factors = [narrowed(layer) for layer in layers.centred()]
    norms = np.sqrt([np.einsum("ij,ij->i", factor, factor).sum() for factor in factors])
    scores = pairwise(factors, lambda x, y: nuclear_norm(x.T @ y)) / np.outer(norms, norms)
    np.fill_diagonal(scores, 1)
    return np.asarray(scores)


def principal_basis(layer: Values) -> Values:
    is_wide = layer.shape[1] >= layer.shape[0]
    values, vectors = np.linalg.eigh(layer @ layer.T if is_wide else layer.T @ layer)
    # The eigenvalues ascend, so this drops the smallest components, up to 1% of the variance.
    kept = np.cumsum(values, dtype=np.float64) > 0.01 * values.sum(dtype=np.float64)
    return np.asarray(vectors[:, kept] if is_wide else layer @ (vectors[:, kept] / np.sqrt(values[kept])))


def svcca(layers: Layers, nuclear_norm: NuclearNorm) -> Values:
    bases = map(principal_basis, layers.centred())
    return pairwise(bases, lambda u, v: nuclear_norm(u.T @ v) / min(u.shape[1], v.shape[1]))


def soft_match(layers: Layers) -> Values:
    standardised = list(layers.centred())
    for layer in standardised:
        layer /= np.sqrt(np.einsum("ij,ij->j", layer, layer))
    if layers.count == 2:
        correlations = standardised[0].T @ standardised[1]
        score = (correlations.max(axis=0).mean() + correlations.max(axis=1).mean()) / 2
        return np.array([[1, score], [score, 1]], np.float32)

    # In a zoo, one product gives a layer's correlations with all later layers.
    joined = np.hstack(standardised)
    widths = np.array(layers.widths)
    starts = np.cumsum(widths) - widths
    scores = np.eye(layers.count, dtype=np.float32)
    for index, layer in enumerate(standardised[:-1]):
        later = slice(index + 1, None)
        correlations = layer.T @ joined[:, starts[index + 1] :]
        later_starts = starts[later] - starts[index + 1]
        of_this = np.maximum.reduceat(correlations, later_starts, axis=1).mean(axis=0)
        of_later = np.add.reduceat(correlations.max(axis=0), later_starts) / widths[later]
        scores[index, later] = scores[later, index] = (of_this + of_later) / 2
    return scores


class Fit(NamedTuple):
    """The decomposition of a fold's centred training rows, X = USVᵀ."""

    #: U, as training samples × components.
    basis: Values
    #: The diagonal of S².
    eigenvalues: Values
    #: The test rows times VS.
    test_scores: Values


def fit_fold(layer: Values, gram: Values | None, is_test: Array) -> Fit:
    """`gram` is the whole layer's Gram matrix, if it is wide."""
    if gram is None:
        train = layer[~is_test]
        mean = train.mean(axis=0)
        train -= mean
        eigenvalues, axes = np.linalg.eigh(train.T @ train)
        roots = np.sqrt(eigenvalues)
        return Fit(train @ (axes / roots), eigenvalues, (layer[is_test] - mean) @ (axes * roots))

    with_train = gram[:, ~is_test]
    with_train -= with_train[~is_test].mean(axis=0)
    with_train -= with_train.mean(axis=1, keepdims=True)
    eigenvalues, vectors = np.linalg.eigh(with_train[~is_test])
    # Centring has made the first eigenvalue 0.
    return Fit(vectors[:, 1:], eigenvalues[1:], with_train[is_test] @ vectors[:, 1:])


def held_out_correlations(fit: Fit, targets: Values, is_test: Array) -> Values:
    """Each target takes the penalty with the least leave-one-out error."""
    train = targets[~is_test]
    train -= train.mean(axis=0)
    count = len(train)
    projected = fit.basis.T @ train
    squared_basis = np.square(fit.basis)
    penalties = np.logspace(-3, 4, 8, dtype=np.float32) * (fit.eigenvalues.sum() / count)

    errors = np.empty((len(penalties), train.shape[1]), np.float32)
    for penalty, error in zip(penalties, errors, strict=True):
        shrinkage = fit.eigenvalues / (fit.eigenvalues + penalty)
        residuals = fit.basis @ (shrinkage[:, None] * projected)
        residuals -= train
        np.square(residuals, out=residuals)
        error[:] = (1 - 1 / count - squared_basis @ shrinkage) ** -2 @ residuals

    predictions = fit.test_scores @ (projected / (fit.eigenvalues[:, None] + penalties[errors.argmin(axis=0)]))
    a, b = (values - values.mean(axis=0) for values in (predictions, targets[is_test]))
    return np.asarray(np.einsum("ij,ij->j", a, b) / np.sqrt(np.einsum("ij,ij->j", a, a) * np.einsum("ij,ij->j", b, b)))


def ridge(layers: Layers) -> Values:
    """In a pair, only the first layer predicts the second. In a zoo, each layer predicts all."""
    centred = list(layers.centred())
    is_pair = layers.count == 2
    predictors = centred[:1] if is_pair else centred
    targets = centred[1] if is_pair else np.hstack(centred)
    widths = np.array(layers.widths[1:] if is_pair else layers.widths)
    folds = np.arange(layers.samples) % 5

    scores = np.zeros((layers.count, layers.count), np.float32)
    for layer, row in zip(predictors, scores, strict=False):
        gram = layer @ layer.T if layer.shape[1] >= 0.8 * layers.samples - 1 else None
        for fold in range(5):
            correlations = held_out_correlations(fit_fold(layer, gram, folds == fold), targets, folds == fold)
            row[-len(widths) :] += np.add.reduceat(correlations, np.cumsum(widths) - widths) / widths / 5
    return scores
