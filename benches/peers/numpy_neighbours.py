"""The measures of nearest neighbours as an expert would write them in NumPy.

Each layer is searched once. A measure's method then scores one layer, "this layer", against all earlier layers at
once. "The other layer" is any one of those, and they lie along the first axis of the arrays.
"""

from collections.abc import Callable

import numpy as np
from layers import CosineRows, Layers
from seeded import Array, Values

# The number of neighbours of each sample.
K = 10


def search(rows: CosineRows) -> tuple[Values, Array]:
    """The cosines between all rows, and the flat indices of each row's neighbours among them, in any order."""
    gram = rows.cosines(rows)
    n = len(gram)
    # −2 is below every cosine, so no sample is its own neighbour.
    np.fill_diagonal(gram, -2)
    return gram, np.argpartition(gram, n - K)[:, n - K :] + n * np.arange(n)[:, None]


def mutual_knn(layers: Layers) -> Values:
    """Each layer's neighbours are marked in a flat n × n mask, in which those of the earlier layers are looked up."""
    n = layers.samples
    neighbours = np.empty((layers.count, n * K), np.intp)
    shared = np.full((layers.count, layers.count), n * K, np.float32)
    for index, rows in enumerate(layers.cosine_rows()):
        neighbours[index] = search(rows)[1].ravel()
        if index > 0:
            mask = np.zeros(n * n, bool)
            mask[neighbours[index]] = True
            shared[index, :index] = shared[:index, index] = np.count_nonzero(mask.take(neighbours[:index]), axis=1)
    return shared / np.float32(n * K)


class Neighbours:
    """Each layer's neighbours, from the nearest on, as indices into a flat n × n matrix."""

    def __init__(self, layers: Layers, keeps_grams: bool) -> None:
        n = self.n = layers.samples
        self.indices = np.empty((layers.count, n, K), np.intp)
        self.cosines = np.empty((layers.count, n, K), np.float32)
        self.grams = np.empty((layers.count if keeps_grams else 0, n * n), np.float32)
        for index, rows in enumerate(layers.cosine_rows()):
            gram, indices = search(rows)
            self.indices[index] = np.take_along_axis(indices, np.argsort(-gram.take(indices)), 1)
            self.cosines[index] = gram.take(self.indices[index])
            if keeps_grams:
                self.grams[index] = gram.ravel()
        # For each pair (i, j) in `indices`, the index of (j, i).
        self.transposed = self.indices % n * n + self.indices // n

    def table(self, layer: int, values: Array) -> Array:
        """A flat matrix that has `values` at a layer's neighbours, and 0 elsewhere."""
        table = np.zeros(self.n**2, values.dtype)
        table[self.indices[layer]] = values
        return table

    def ranks(self, layer: int) -> Array:
        """For each neighbour in the earlier layers, its rank from 1 in this layer, or 0 if absent."""
        return self.table(layer, np.arange(1, K + 1, dtype=np.uint8)).take(self.indices[:layer])

    def jaccard_knn(self, layer: int) -> Array:
        shared = np.count_nonzero(self.ranks(layer), axis=2)
        return np.asarray((shared / (2 * K - shared)).mean(1))

    def rank_similarity(self, layer: int) -> Array:
        ranks = self.ranks(layer)
        # The term of a neighbour with rank r in this layer and rank s in the other.
        r = np.arange(K + 1)[:, None]
        s = np.arange(1, K + 1)
        terms = ((r > 0) * 2 / ((1 + abs(r - s)) * (r + s))).astype(np.float32).ravel()
        # `terms` is flat, with the index K·r + (s − 1). The product with ones sums over a sample's neighbours.
        sums = terms.take(K * ranks + np.arange(K, dtype=np.uint8)) @ np.ones(K, np.float32)

        # The sum is largest if the shared neighbours come first in both layers.
        shared = np.count_nonzero(ranks, axis=2)
        # With no shared neighbour the sum is 0, and the leading 1 avoids 0 / 0.
        largest_sums = np.append(1, np.cumsum(1 / s)).take(shared)
        return np.asarray((sums / largest_sums).mean(1))

    def second_order_cosine(self, layer: int) -> Array:
        def dot(a: Array, b: Array) -> Array:
            return np.asarray(np.einsum("...k,...k->...", a, b))

        # Distances to the neighbours that only the other layer has: a in that layer, and b in this one.
        earlier = slice(layer)
        is_new = self.ranks(layer) == 0
        a = (1 - self.cosines[earlier]) * is_new
        b = (1 - self.grams[layer].take(self.indices[earlier])) * is_new

        # Distances to this layer's neighbours: c in the other layer, and d in this one.
        c = 1 - self.grams[earlier].take(self.indices[layer], axis=1)
        d = 1 - self.cosines[layer]

        products = dot(a, b) + dot(c, d)
        norms = np.sqrt((dot(a, a) + dot(c, c)) * (dot(b, b) + dot(d, d)))
        return np.asarray((products / norms).mean(1))

    def is_mutual(self, layer: int) -> Array:
        """For each sample's neighbours, whether they have the sample among their neighbours too."""
        return np.asarray(self.table(layer, np.array(True)).take(self.transposed[layer]))

    def cycle_knn(self, layer: int, others: slice) -> Array:
        """This layer's scores against these layers, which may be later ones, since the measure is not symmetric."""
        return np.asarray(self.table(layer, np.array(True)).take(self.transposed[others]).any(2).mean(1))

    def cknna(self, layer: int, is_mutual: Array) -> Array:
        """The HSIC of the kernels at the shared neighbours, for this layer too, since that is its squared norm."""
        n = self.n
        up_to_this = slice(layer + 1)
        table = self.table(layer, self.cosines[layer])

        # The cosines at the shared neighbours: a in the other layer, and b in this one.
        b = table.take(self.indices[up_to_this])
        a = self.cosines[up_to_this] * (b != 0)

        trace = np.einsum("lik,lik->l", a * is_mutual[up_to_this], table.take(self.transposed[up_to_this]))
        row_sums = b @ np.ones(K, np.float32)
        neighbour_sums = np.take_along_axis(row_sums, (self.transposed[up_to_this] // n).reshape(layer + 1, -1), 1)
        product_sum = np.einsum("lp,lp->l", a.reshape(layer + 1, -1), neighbour_sums)
        return np.asarray(trace + (a.sum((1, 2)) * row_sums.sum(1) / (n - 1) - 2 * product_sum) / (n - 2))


def symmetric(count: int, score_earlier: Callable[[int], Array]) -> Values:
    """The matrix that has the rows `score_earlier(layer)` below a diagonal of ones."""
    scores = np.eye(count, dtype=np.float32)
    for layer in range(1, count):
        scores[layer, :layer] = scores[:layer, layer] = score_earlier(layer)
    return scores


def scores(measure: str, layers: Layers) -> Values:
    if measure == "mutual-knn":
        return mutual_knn(layers)
    neighbours = Neighbours(layers, keeps_grams=measure == "second-order-cosine")
    indices = range(layers.count)
    if measure == "cycle-knn" and layers.count == 2:
        # Only the first layer's score against the second is wanted.
        return np.full((2, 2), neighbours.cycle_knn(0, slice(1, 2)), np.float32)
    if measure == "cycle-knn":
        return np.array([neighbours.cycle_knn(layer, slice(None)) for layer in indices], np.float32)
    if measure == "cknna":
        is_mutual = np.array([neighbours.is_mutual(layer) for layer in indices])
        hsic = np.empty((layers.count, layers.count), np.float32)
        for layer in indices:
            hsic[layer, : layer + 1] = hsic[: layer + 1, layer] = neighbours.cknna(layer, is_mutual)
        return np.asarray(hsic / np.sqrt(np.outer(hsic.diagonal(), hsic.diagonal())))
    measures = {
        "jaccard-knn": neighbours.jaccard_knn,
        "rank-similarity": neighbours.rank_similarity,
        "second-order-cosine": neighbours.second_order_cosine,
    }
    return symmetric(layers.count, measures[measure])
