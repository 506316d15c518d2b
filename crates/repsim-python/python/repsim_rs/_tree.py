"""Python's objects as a plain tree of arrays and labels. What they mean is for the library to infer."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._arguments import as_array, index_labels, is_frame, on_host
from ._gpu import OnGpu, may_stay, on_gpu
from ._layers import Extracted

#: Larger integers are not all different as floats.
LARGEST_EXACT = 2**53


class Dict(NamedTuple):
    entries: list[tuple[str, "Tree"]]


class Items(NamedTuple):
    items: list["Tree"]
    is_tuple: bool


class Labels(NamedTuple):
    labels: list[str]


class Table(NamedTuple):
    numbers: NDArray[Any]
    #: One for each column of `numbers`.
    names: list[str]
    #: The other columns, with their names.
    texts: list[tuple[str, list[str]]]


class Named(NamedTuple):
    """An array of xarray."""

    array: NDArray[Any]
    #: Each axis's name, and its labels if it has any.
    dimensions: list[tuple[str, list[str] | None]]
    #: The further lists of labels, with their names.
    coordinates: list[tuple[str, list[str]]]


class ExtractedLayer(NamedTuple):
    """A layer from `extract`, with how it was made."""

    rows: NDArray[Any]
    model: str
    revision: str
    pooling: str
    dtype: str


Tree: TypeAlias = NDArray[Any] | OnGpu | Dict | Items | Labels | Table | Named | ExtractedLayer


def _is_data_array(values: Any) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(values, xarray.DataArray)


def is_array_of_numbers(values: Any) -> bool:
    return hasattr(values, "shape") and _labels(values) is None


def _labels(values: Any) -> Labels | None:
    """A flat list of texts, of paths, or of integers that floats cannot hold."""
    if getattr(values, "ndim", None) == 1:
        kind = getattr(values.dtype, "kind", "i" if "int" in str(values.dtype) else "f")
        values = None if kind == "f" else on_host(values).tolist()
    if not isinstance(values, list | tuple) or not values:
        return None
    are_labels = all(isinstance(item, str | int | PathLike | np.integer) for item in values)
    if are_labels and any(isinstance(item, str | PathLike) or abs(item) > LARGEST_EXACT for item in values):
        return Labels([str(item) for item in values])
    return None


def _table(name: str, frame: Any, keeps_index: bool) -> Table:
    """With `keeps_index`, even the default index is a column."""
    is_number = [kind.kind in "fiub" for kind in frame.dtypes]
    index = index_labels(frame) or (list(map(str, frame.index)) if keeps_index else None)
    texts = [] if index is None else [(str(frame.index.name or "index"), index)]
    for place in np.flatnonzero(np.logical_not(is_number)):
        column = frame.iloc[:, place]
        if any(np.ndim(cell) > 0 or isinstance(cell, float) for cell in column.dropna()):
            raise ValueError(f"{name} has vectors or mixed values in {column.name!r}; give np.stack() or floats of it")
        texts.append((str(column.name), list(map(str, column))))
    numbers = frame if all(is_number) else frame.iloc[:, is_number]
    return Table(as_array(name, numbers), list(map(str, numbers.columns)), texts)


def _texts(coordinate: Any) -> list[str]:
    values = coordinate.to_numpy()
    # A float of 32 bits keeps its short spelling only while it is NumPy's.
    return [label.decode() if isinstance(label, bytes) else str(label) for label in values]


def _named(name: str, array: Any) -> Named:
    lists = {key: _texts(coordinate) for key, coordinate in array.coords.items() if coordinate.ndim == 1}
    dimensions = [(str(dimension), lists.pop(dimension, None)) for dimension in array.dims]
    return Named(as_array(name, array.data), dimensions, [(str(key), labels) for key, labels in lists.items()])


@dataclass
class Converter:
    """Converts the inputs of one call."""

    options: dict[str, Any]
    #: The arrays that it has left on their GPU.
    resident: list[OnGpu] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.may_stay = may_stay(self.options)

    def tree(self, name: str, values: Any, may_stay: bool = True) -> Tree:
        """`name` is for messages."""
        if isinstance(values, Mapping):
            return Dict(list(self._entries(name, values)))
        if is_frame(values):
            ids = self.options.get("ids")
            return _table(name, values, keeps_index=isinstance(ids, str) and ids == "index")
        if _is_data_array(values):
            return _named(name, values)
        if may_stay and self.may_stay and (resident := on_gpu(values)):
            self.resident.append(resident)
            return resident
        if self._has_items(values):
            # A list may be the rows of one layer, which only the host can put together.
            is_tuple = isinstance(values, tuple)
            items = [self.tree(f"{name}.{index}", item, is_tuple) for index, item in enumerate(values)]
            return Items(items, is_tuple)
        return _labels(values) or as_array(name, values)

    def _entries(self, name: str, values: Mapping[Any, Any]) -> Iterator[tuple[str, Tree]]:
        record = values.extraction if isinstance(values, Extracted) else None
        for key, value in values.items():
            tree = self.tree(f"{name}/{key}".removeprefix("/"), value)
            if record is not None and key in record.pooling and isinstance(tree, np.ndarray):
                tree = ExtractedLayer(tree, record.model, record.revision, record.pooling[key], record.dtype)
            yield str(key), tree
        if isinstance(values, Extracted) and values.ids is not None:
            yield "ids", Labels(values.ids)

    def _has_items(self, values: Any) -> bool:
        """Lists of numbers within a list are one array, as in NumPy, unless `join` has declared them batches."""
        if not isinstance(values, list | tuple) or not values:
            return False
        containers = (Mapping, list, tuple) if self.options.get("join") else (Mapping,)
        return all(isinstance(item, containers) or getattr(item, "ndim", 0) > 0 for item in values)
