"""A matrix of scores on Matplotlib axes."""

import math
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._figure import FONT_SIZE, MOST_LABELS, new_axes, score_title
from ._layers import Layer

if TYPE_CHECKING:
    from ._native import _MeasureInfo

#: The usual width of a letter, in points.
LETTER_WIDTH = 0.6 * FONT_SIZE
#: Roughly the length of the map's side, in points.
SIDE_LENGTH = 330
#: The gap between the layers' names and the models' names, in points.
MODEL_NAME_GAP = 12


class Block(NamedTuple):
    """One model's consecutive layers along a side."""

    model: str
    start: int
    size: int


def heat_map(
    measure_info: "_MeasureInfo",
    scores: NDArray[np.float64],
    rows: list[Layer],
    columns: list[Layer],
    ax: Any,
    style: dict[str, Any],
) -> Any:
    """Draws `scores`, with closer pairs brighter, undefined ones grey, and white lines between the models."""
    ax = ax or new_axes(width=7.5, height=6.5)
    default_style = {
        "cmap": "viridis" if measure_info["higher_is_closer"] else "viridis_r",
        "interpolation": "nearest",
        "aspect": "equal" if len(rows) == len(columns) else "auto",
    }
    image = ax.imshow(scores, **(default_style | style))
    image.set_cmap(image.get_cmap().with_extremes(bad="0.8"))
    ax.figure.colorbar(image, ax=ax, label=score_title(measure_info, "the row", "the column"), shrink=0.8)

    _label_side(ax.yaxis, rows)
    _separate_models(ax.axhline, rows)
    _label_side(ax.xaxis, columns)
    _separate_models(ax.axvline, columns)
    return ax


def _blocks(layers: list[Layer]) -> list[Block]:
    blocks = []
    start = 0
    for model, model_layers in groupby(layers, lambda layer: layer.model):
        size = len(list(model_layers))
        blocks.append(Block(model, start, size))
        start += size
    return blocks


def _separate_models(draw_line: Any, layers: list[Layer]) -> None:
    # Smaller cells get thinner lines, so that no line hides a cell.
    line_width = min(1.5, 60 / len(layers))
    for block in _blocks(layers)[1:]:
        draw_line(block.start - 0.5, color="white", linewidth=line_width)


def _label_side(axis: Any, layers: list[Layer]) -> None:
    """Names each layer if there is room, and each model once, beside its layers."""
    blocks = _blocks(layers)
    models = [block.model for block in blocks]
    middles = [block.start + (block.size - 1) / 2 for block in blocks]
    # The rotations of a text, in degrees, that put it across the axis and along it.
    across = 90 if axis.axis_name == "x" else 0
    along = 90 - across

    has_one_layer_each = len(layers) == len(blocks)
    names_only_models = len(blocks) > 1 and (len(layers) > MOST_LABELS or has_one_layer_each)
    if names_only_models:
        _set_ticks(axis, middles, models, rotation=across)
        return

    _set_ticks(axis, list(range(len(layers))), [layer.layer for layer in layers], rotation=across)
    if len(blocks) == 1:
        axis.set_label_text(models[0], parse_math=False)
        return

    # The models' names are the labels of minor ticks, and are moved out beyond the layers' names.
    names_fit_along = all(LETTER_WIDTH * len(block.model) <= SIDE_LENGTH * block.size / len(layers) for block in blocks)
    alignment = {"va": "center"} if axis.axis_name == "y" else {}
    # By default, Matplotlib drops a minor tick that coincides with a major one.
    axis.remove_overlapping_locs = False
    _set_ticks(axis, middles, models, minor=True, rotation=along if names_fit_along else across, **alignment)
    longest_name = max(len(layer.layer) for layer in layers)
    axis.set_tick_params("minor", length=0, pad=MODEL_NAME_GAP + LETTER_WIDTH * longest_name)


def _set_ticks(axis: Any, positions: list[float], names: list[str], **style: Any) -> None:
    """Labels the ticks, or only every n-th of them if there are more than `MOST_LABELS`."""
    step = math.ceil(len(names) / MOST_LABELS)
    axis.set_ticks(positions[::step], names[::step], fontsize=FONT_SIZE, parse_math=False, **style)
