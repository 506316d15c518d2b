"""The inputs of the NumPy peers."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from seeded import Array, Values


class Layers:
    """Arrays of any float type, or their files. Each is given in f32, with no needless copy."""

    def __init__(self, sources: Sequence[Array] | Sequence[Path], samples: int, widths: Sequence[int]) -> None:
        self.sources = sources
        self.count = len(sources)
        self.samples = samples
        self.widths = widths

    def _each(self) -> Iterator[tuple[Values, bool]]:
        """Each layer, and whether it may be overwritten, which the caller's array may not."""
        for source in self.sources:
            layer = (np.load(source) if isinstance(source, Path) else source).astype(np.float32, copy=False)
            yield layer, layer is not source

    @property
    def is_long(self) -> bool:
        """Whether products of columns are so small that they are cheaper to centre than the layers are."""
        return self.samples > 2 * sum(self.widths)

    def plain(self) -> Iterator[Values]:
        """The layers as they are. They must not be overwritten."""
        return (layer for layer, _ in self._each())

    def centred(self) -> Iterator[Values]:
        for layer, may_overwrite in self._each():
            yield np.subtract(layer, column_means(layer), out=layer if may_overwrite else None)

    def cosine_rows(self, centres_rows: bool = False) -> Iterator["CosineRows"]:
        for layer, may_overwrite in self._each():
            rows = layer
            if centres_rows:
                rows = np.subtract(layer, layer.mean(axis=1, keepdims=True), out=layer if may_overwrite else None)
            inverse_norms = np.einsum("ij,ij->i", rows, rows) ** -0.5
            if rows.shape[1] > 2 * len(rows):
                yield CosineRows(rows, inverse_norms)
            else:
                out = rows if may_overwrite or centres_rows else None
                yield CosineRows(np.multiply(rows, inverse_norms[:, None], out=out), None)


class CosineRows(NamedTuple):
    rows: Values
    #: Long rows keep their length, since their products are cheaper to scale. None if the rows have length 1.
    inverse_norms: Values | None

    def cosines(self, other: "CosineRows") -> Values:
        products = self.rows @ other.rows.T
        if self.inverse_norms is not None:
            products *= self.inverse_norms[:, None]
        if other.inverse_norms is not None:
            products *= other.inverse_norms
        return products


class Columns:
    """A layer that is not centred, and its column means."""

    def __init__(self, layer: Values) -> None:
        self.layer = layer
        self.means = column_means(layer)

    def centred_product(self, other: "Columns") -> Values:
        product = self.layer.T @ other.layer
        product -= np.outer(len(self.layer) * self.means, other.means)
        return product

    def centred_squared_lengths(self) -> Values:
        return np.asarray(np.einsum("ij,ij->j", self.layer, self.layer) - len(self.layer) * self.means**2)

    def centred_squared_row_norms(self) -> Values:
        squared_norms = np.einsum("ij,ij->i", self.layer, self.layer)
        return np.asarray(squared_norms - self.layer @ (2 * self.means) + self.means @ self.means)


def column_means(layer: Values) -> Values:
    """A product with ones is quicker than `mean`."""
    return np.full(len(layer), 1 / len(layer), np.float32) @ layer
