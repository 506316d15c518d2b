"""Procrustes, SVCCA, soft matching and ridge as an expert would write them in NumPy."""

from collections.abc import Callable, Iterable
from itertools import combinations
from typing import NamedTuple

import numpy as np
from layers import Columns, Layers
from seeded import Array, Values

NuclearNorm = Callable[[Values], float]


def pairwise(layers: Iterable[Values], score: Callable[[Values, Values], float]) -> Values:
    numbered = list(enumerate(layers))
    scores = np.eye(len(numbered), dtype=np.float32)
    for (a, x), (b, y) in combinations(numbered, 2):
        scores[a, b] = scores[b, a] = score(x, y)
    return scores


def of_pair(score: float) -> Values:
    return np.array([[1, score], [score, 1]], np.float32)


def by_svd(product: Values) -> float:
    """The nuclear norm, from the singular values."""
    return float(np.linalg.svdvals(product).sum())


def by_eigenvalues(product: Values) -> float:
    """The nuclear norm, from the eigenvalues of the smaller Gram matrix in f64."""
    double = (product if product.shape[0] <= product.shape[1] else product.T).astype(np.float64)
    return float(np.sqrt(np.linalg.eigvalsh(double @ double.T).clip(0)).sum())


def narrowed(layer: Values, has_narrow_partner: bool) -> Values:
    """A centred layer, or if it is wide, a square matrix with the same Gram matrix."""
    samples, features = layer.shape
    if features <= (1.5 if has_narrow_partner else 1) * samples:
        return layer
    gram = layer @ layer.T
    # A constant makes the matrix positive definite. Centring the factor takes it out again.
    factor = np.linalg.cholesky(gram + gram.trace() / samples**2)
    return np.asarray(factor - factor.mean(axis=0))


def procrustes(layers: Layers, nuclear_norm: NuclearNorm) -> Values:
    if layers.count == 2 and layers.is_long:
        x, y = map(Columns, layers.plain())
        squared_norms = x.centred_squared_lengths().sum() * y.centred_squared_lengths().sum()
        return of_pair(nuclear_norm(x.centred_product(y)) / np.sqrt(squared_norms))

    has_narrow_partner = layers.count == 2 and min(layers.widths) < layers.samples
    factors = [narrowed(layer, has_narrow_partner) for layer in layers.centred()]
    norms = np.sqrt([np.einsum("ij,ij->i", factor, factor).sum() for factor in factors])
    scores = pairwise(factors, lambda x, y: nuclear_norm(x.T @ y)) / np.outer(norms, norms)
    np.fill_diagonal(scores, 1)
    return np.asarray(scores)


def are_kept(eigenvalues: Values) -> Array:
    """The eigenvalues ascend, so this drops the smallest components, up to 1% of the variance."""
    return np.asarray(np.cumsum(eigenvalues, dtype=np.float64) > 0.01 * eigenvalues.sum(dtype=np.float64))


def principal_basis(layer: Values) -> Values:
    is_wide = layer.shape[1] >= layer.shape[0]
    values, vectors = np.linalg.eigh(layer @ layer.T if is_wide else layer.T @ layer)
    kept = are_kept(values)
    return np.asarray(vectors[:, kept] if is_wide else layer @ (vectors[:, kept] / np.sqrt(values[kept])))


def whitening(layer: Columns) -> Values:
    """The matrix that takes a long layer to its principal basis."""
    values, vectors = np.linalg.eigh(layer.centred_product(layer))
    kept = are_kept(values)
    return np.asarray(vectors[:, kept] / np.sqrt(values[kept]))


def svcca(layers: Layers, nuclear_norm: NuclearNorm) -> Values:
    if layers.count == 2 and layers.is_long:
        x, y = map(Columns, layers.plain())
        product = whitening(x).T @ x.centred_product(y) @ whitening(y)
        return of_pair(nuclear_norm(product) / min(product.shape))

    bases = map(principal_basis, layers.centred())
    return pairwise(bases, lambda u, v: nuclear_norm(u.T @ v) / min(u.shape[1], v.shape[1]))


def mean_best_match(correlations: Values) -> float:
    return float(correlations.max(axis=0).mean() + correlations.max(axis=1).mean()) / 2


def soft_match(layers: Layers) -> Values:
    if layers.count == 2 and layers.is_long:
        x, y = map(Columns, layers.plain())
        lengths = np.sqrt(np.outer(x.centred_squared_lengths(), y.centred_squared_lengths()))
        correlations = x.centred_product(y)
        correlations /= lengths
        return of_pair(mean_best_match(correlations))

    standardised = list(layers.centred())
    for layer in standardised:
        layer /= np.sqrt(np.einsum("ij,ij->j", layer, layer))
    if layers.count == 2:
        return of_pair(mean_best_match(standardised[0].T @ standardised[1]))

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


def centred_rows(values: Values, is_chosen: Array) -> Values:
    chosen = values[is_chosen]
    chosen -= chosen.mean(axis=0)
    return np.asarray(chosen)


def held_out_correlations(fit: Fit, train: Values, test: Values) -> Values:
    """`train` and `test` are the centred targets. Each takes the penalty with the least leave-one-out error."""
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
    predictions -= predictions.mean(axis=0)
    squared_lengths = np.einsum("ij,ij->j", predictions, predictions) * np.einsum("ij,ij->j", test, test)
    return np.asarray(np.einsum("ij,ij->j", predictions, test) / np.sqrt(squared_lengths))


def ridge(layers: Layers) -> Values:
    """In a pair, only the first layer predicts the second. In a zoo, each layer predicts all."""
    centred = list(layers.centred())
    is_pair = layers.count == 2
    predictors = centred[:1] if is_pair else centred
    targets = centred[1] if is_pair else np.hstack(centred)
    widths = np.array(layers.widths[1:] if is_pair else layers.widths)
    folds = np.arange(layers.samples) % 5

    scores = np.zeros((layers.count, layers.count), np.float32)
    grams = [layer @ layer.T if layer.shape[1] >= 0.8 * layers.samples - 1 else None for layer in predictors]
    for fold in range(5):
        is_test = folds == fold
        train = centred_rows(targets, ~is_test)
        test = centred_rows(targets, is_test)
        for layer, gram, row in zip(predictors, grams, scores, strict=False):
            correlations = held_out_correlations(fit_fold(layer, gram, is_test), train, test)
            row[-len(widths) :] += np.add.reduceat(correlations, np.cumsum(widths) - widths) / widths / 5
    return scores
