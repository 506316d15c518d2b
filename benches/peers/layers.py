"""The inputs of the NumPy peers."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from seeded import Array, Values


class Layers:
    """Arrays of any float type, or their files. Each is given in f32, with no needless copy."""

    def __init__(self, sources: Sequence[Array] | Sequence[Path], samples: int, widths: Sequence[int]) -> None:
        self.sources = sources
        self.count = len(sources)
        self.samples = samples
        self.widths = widths

    def _each(self) -> Iterator[tuple[Values, Values | None]]:
        """Each layer, and the `out` for a step on it: the layer again, unless it is the caller's array."""
        for source in self.sources:
            layer = (np.load(source) if isinstance(source, Path) else source).astype(np.float32, copy=False)
            yield layer, None if layer is source else layer

    def plain(self) -> Iterator[Values]:
        """The layers as they are. They must not be overwritten."""
        return (layer for layer, _ in self._each())

    def centred(self) -> Iterator[Values]:
        # A product with ones is quicker than `mean`.
        weights = np.full(self.samples, 1 / self.samples, np.float32)
        return (np.subtract(layer, weights @ layer, out=out) for layer, out in self._each())

    def unit_rows(self, centres_rows: bool = False) -> Iterator[Values]:
        for layer, out in self._each():
            if centres_rows:
                layer = out = np.subtract(layer, layer.mean(axis=1, keepdims=True), out=out)
            yield np.divide(layer, np.sqrt(np.einsum("ij,ij->i", layer, layer))[:, None], out=out)
