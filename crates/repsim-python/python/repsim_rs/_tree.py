"""Python's objects as a plain tree of arrays and labels. What they mean is for the library to infer.

The native module tells the nodes apart by the names of their fields (`Tree` in src/arrays.rs).
"""

import sys
from collections.abc import Mapping
from os import PathLike
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._arrays import REAL_KINDS, as_array, index_labels, is_frame, is_plain_array, on_host
from ._gpu import GpuArray, as_gpu_array, may_stay_on_gpu
from ._layers import Extracted

#: Above this, different integers may round to the same float64, so such integers are passed on as labels.
LARGEST_EXACT_INTEGER = 2**53


class DictNode(NamedTuple):
    entries: list[tuple[str, "Tree"]]


class SequenceNode(NamedTuple):
    items: list["Tree"]
    is_tuple: bool


class LabelsNode(NamedTuple):
    labels: list[str]


class TableNode(NamedTuple):
    """A pandas DataFrame."""

    numbers: NDArray[Any]
    #: One for each column of `numbers`.
    names: list[str]
    #: The name and the cells of each other column.
    texts: list[tuple[str, list[str]]]


class DataArrayNode(NamedTuple):
    """An xarray DataArray."""

    array: NDArray[Any]
    #: Each axis's name, and its labels if it has any.
    dimensions: list[tuple[str, list[str] | None]]
    #: The name and the labels of each coordinate that is not itself a dimension.
    coordinates: list[tuple[str, list[str]]]


class ExtractedNode(NamedTuple):
    """A layer from `extract`, with how it was made."""

    rows: NDArray[Any]
    model: str
    revision: str
    pooling: str
    dtype: str


Tree: TypeAlias = (
    NDArray[Any] | GpuArray | DictNode | SequenceNode | LabelsNode | TableNode | DataArrayNode | ExtractedNode
)


class Converter:
    """Turns the inputs of one call into trees."""

    def __init__(self, options: dict[str, Any]) -> None:
        ids = options.get("ids")
        #: With `ids="index"`, even pandas' default index, 0 to n − 1, is passed on as a column.
        self.index_is_ids = isinstance(ids, str) and ids == "index"
        self.joins_batches = bool(options.get("join"))
        self.options = options
        #: The arrays that have been left on their GPU.
        self.gpu_arrays: list[GpuArray] = []

    def tree(self, name: str, values: Any, needs_host: bool = False) -> Tree:
        """`name` is for messages. With `needs_host`, an array is copied from its GPU whatever the options are."""
        if is_plain_array(values):
            return np.asarray(values)
        if isinstance(values, Mapping):
            return self._dict_node(name, values)
        if is_frame(values):
            return _table_node(name, values, keeps_default_index=self.index_is_ids)
        if _is_data_array(values):
            return _data_array_node(name, values)

        if not needs_host and may_stay_on_gpu(self.options) and (gpu_array := as_gpu_array(values)):
            self.gpu_arrays.append(gpu_array)
            return gpu_array

        if self._is_sequence_of_nodes(values):
            return self._sequence_node(name, values)
        return _labels_node(values) or as_array(name, values)

    def _dict_node(self, name: str, values: Mapping[Any, Any]) -> DictNode:
        extraction = values.extraction if isinstance(values, Extracted) else None
        entries = []
        for key, value in values.items():
            node = self.tree(f"{name}/{key}".removeprefix("/"), value)
            if extraction is not None and key in extraction.pooling and isinstance(node, np.ndarray):
                pooling = extraction.pooling[key]
                node = ExtractedNode(node, extraction.model, extraction.revision, pooling, extraction.dtype)
            entries.append((str(key), node))

        if isinstance(values, Extracted) and values.ids is not None:
            entries.append(("ids", LabelsNode(values.ids)))
        return DictNode(entries)

    def _is_sequence_of_nodes(self, values: Any) -> bool:
        """Whether this is a list or tuple of arrays or dicts, each of which is to be a node.

        Nested lists of numbers are one array, as in NumPy, unless `join` has declared the inner lists batches.
        """
        if not isinstance(values, list | tuple) or not values:
            return False
        containers = (Mapping, list, tuple) if self.joins_batches else (Mapping,)
        return all(isinstance(item, containers) or getattr(item, "ndim", 0) > 0 for item in values)

    def _sequence_node(self, name: str, values: Any) -> SequenceNode:
        is_tuple = isinstance(values, tuple)
        # A list may be the rows of one layer, which only the host can put together.
        items = [self.tree(f"{name}.{index}", item, needs_host=not is_tuple) for index, item in enumerate(values)]
        return SequenceNode(items, is_tuple)


def is_array_of_numbers(values: Any) -> bool:
    return hasattr(values, "shape") and _labels_node(values) is None


def _labels_node(values: Any) -> LabelsNode | None:
    """The node for a flat list of texts, of paths, or of integers that floats cannot hold. None for anything else."""
    is_vector = getattr(values, "ndim", None) == 1
    if is_vector:
        if _holds_floats(values):
            return None
        values = on_host(values).tolist()
    if not isinstance(values, list | tuple):
        return None

    if not all(isinstance(item, str | int | PathLike | np.integer) for item in values):
        return None
    if any(isinstance(item, str | PathLike) or abs(item) > LARGEST_EXACT_INTEGER for item in values):
        return LabelsNode([str(item) for item in values])
    return None


def _holds_floats(array: Any) -> bool:
    if hasattr(array.dtype, "kind"):
        return bool(array.dtype.kind == "f")
    # PyTorch's types have no kind, but names such as "torch.int64".
    return "int" not in str(array.dtype)


def _table_node(name: str, frame: Any, keeps_default_index: bool) -> TableNode:
    """A DataFrame's columns of numbers as one array, and its index and its other columns as texts."""
    texts = []
    index = index_labels(frame)
    if not index:
        index = [str(label) for label in frame.index] if keeps_default_index else None
    if index is not None:
        texts.append((str(frame.index.name or "index"), index))

    is_numeric = [dtype.kind in REAL_KINDS for dtype in frame.dtypes]
    for position in np.flatnonzero(np.logical_not(is_numeric)):
        column = frame.iloc[:, position]
        if any(np.ndim(cell) > 0 or isinstance(cell, float) for cell in column.dropna()):
            raise ValueError(f"{name} has vectors or mixed values in {column.name!r}; give np.stack() or floats of it")
        texts.append((str(column.name), [str(cell) for cell in column]))

    numbers = frame if all(is_numeric) else frame.iloc[:, is_numeric]
    return TableNode(as_array(name, numbers), [str(column) for column in numbers.columns], texts)


def _is_data_array(values: Any) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(values, xarray.DataArray)


def _data_array_node(name: str, array: Any) -> DataArrayNode:
    labels = {key: _coordinate_labels(coordinate) for key, coordinate in array.coords.items() if coordinate.ndim == 1}
    dimensions = [(str(dimension), labels.get(dimension)) for dimension in array.dims]
    further_coordinates = [(str(key), labels[key]) for key in labels if key not in array.dims]
    return DataArrayNode(as_array(name, array.data), dimensions, further_coordinates)


def _coordinate_labels(coordinate: Any) -> list[str]:
    # NumPy prints its float32 0.1 as "0.1". After `tolist`, that would be "0.10000000149011612".
    return [label.decode() if isinstance(label, bytes) else str(label) for label in coordinate.to_numpy()]
