"""Matrices of scores as an xarray Dataset, labelled by their layers.

The rows are the dimension "layer", and the columns the dimension "against". A layer's tags are named values, such as
its subject or a field of its path. A "level" is one of the dimensions that "against" may be unstacked into.
"""

from typing import Any, NamedTuple

import numpy as np
import xarray
from numpy.typing import NDArray

from ._layers import Layer, full_name

#: The tags that come from an input's axes, in the order of their dimensions.
AXIS_TAGS = ("subject", "time")


class Side(NamedTuple):
    """The layers of the rows or of the columns."""

    layers: list[Layer]
    depth: dict[Layer, int]
    tags: dict[Layer, dict[str, str]]

    def names(self) -> list[str]:
        return [full_name(layer) for layer in self.layers]

    def tag_values(self) -> dict[str, list[Any]]:
        """For each tag, every layer's value, or "" where a layer has none."""
        tags_by_layer = [self.tags[layer] for layer in self.layers]
        values = {}
        for tag in sorted({tag for tags in tags_by_layer for tag in tags}):
            values[tag] = _as_numbers_if_possible(tag, [tags.get(tag, "") for tags in tags_by_layer])
        return values

    def coordinates(self) -> dict[str, list[Any]]:
        return {
            "model": [layer.model for layer in self.layers],
            "depth": [self.depth[layer] for layer in self.layers],
            **self.tag_values(),
        }


def labelled_dataset(matrices: dict[str, NDArray[np.float64]], rows: Side, columns: Side, may_unstack: bool) -> Any:
    """Each matrix is `rows` by `columns`. With `may_unstack`, the columns' subjects and times become dimensions."""
    dataset = xarray.Dataset({name: (("layer", "against"), matrix.copy()) for name, matrix in matrices.items()})

    levels = _column_levels(columns) if may_unstack else None
    if levels is not None:
        dataset = _unstacked(dataset, levels)
    else:
        dataset = dataset.assign_coords(against=columns.names())
        for name, values in columns.coordinates().items():
            dataset.coords[f"against_{name}"] = ("against", values)

    dataset = dataset.assign_coords(layer=rows.names())
    for name, values in rows.coordinates().items():
        is_taken = name in dataset.variables
        coordinate_name = f"layer_{name}" if is_taken else name
        dataset.coords[coordinate_name] = ("layer", values)
    return dataset


def _as_numbers_if_possible(tag: str, texts: list[str]) -> list[Any]:
    """Texts of numbers become numbers, so that they sort and plot. A subject such as "01" stays a name."""
    for number_type in (int, float):
        try:
            numbers = [number_type(text) for text in texts]
        except ValueError:
            continue

        stay_distinct = len(set(numbers)) == len(set(texts))
        renames_subjects = tag == "subject" and [str(number) for number in numbers] != texts
        if stay_distinct and not renames_subjects:
            return numbers
    return texts


def _target_name(layer: Layer, tags: dict[str, str]) -> str:
    """The name of a column's target, such as a brain region, without the column's subject and time."""
    if "subject" in tags and "time" in tags:
        # The subject is then the layer, and the time is appended to the model's name, as in "meg/time=0.1".
        return layer.model.removesuffix(f"time={tags['time']}").rstrip("/")
    return layer.model


def _column_levels(columns: Side) -> dict[str, list[Any]] | None:
    """Each column's target, subject and time, by dimension. None unless those tell all columns apart."""
    tag_values = columns.tag_values()
    levels = {tag: tag_values[tag] for tag in AXIS_TAGS if tag in tag_values}
    if not levels or any("" in values for values in levels.values()):
        return None

    targets = [_target_name(layer, columns.tags[layer]) for layer in columns.layers]
    if len(set(targets)) > 1:
        levels = {"target": targets} | levels

    distinct_positions = set(zip(*levels.values(), strict=True))
    return levels if len(distinct_positions) == len(columns.layers) else None


def _unstacked(dataset: Any, levels: dict[str, list[Any]]) -> Any:
    """Replaces the dimension "against" by one for each level."""
    dataset = dataset.assign_coords({name: ("against", values) for name, values in levels.items()})
    if len(levels) == 1:
        [dimension] = levels
        return dataset.swap_dims(against=dimension)

    # Unstacking sorts the labels, so they are put back in the order of the input.
    input_order = {name: list(dict.fromkeys(values)) for name, values in levels.items()}
    return dataset.set_index(against=list(levels)).unstack("against").reindex(input_order)
