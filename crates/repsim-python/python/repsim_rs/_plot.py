"""A matrix of scores on Matplotlib axes."""

from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._layers import Layer

if TYPE_CHECKING:
    from ._native import _About

#: With more layers than this on a side, only its models are named.
MOST_LABELS = 32
#: In points: the size of the labels, the usual width of a letter, and about the length of a map's side.
FONT = 8
LETTER = 0.6 * FONT
SIDE = 330


class Block(NamedTuple):
    """One model's layers along a side."""

    model: str
    start: int
    size: int


def new_axes(width: float, height: float) -> Any:
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), layout="compressed").add_subplot()


def score_title(about: "_About", row: str, column: str) -> str:
    """The measure's name, with which side does what if it is not symmetric, and a word if it is a distance."""
    lines = [about["title"]]
    if about["direction"]:
        lines.append(about["direction"].format(row=row, column=column))
    if not about["higher_is_closer"]:
        lines.append("lower is closer")
    return "\n".join(lines)


def _blocks(layers: list[Layer]) -> list[Block]:
    blocks = []
    start = 0
    for model, its_layers in groupby(layers, lambda layer: layer.model):
        blocks.append(Block(model, start, size=len(list(its_layers))))
        start += blocks[-1].size
    return blocks


def _name_ticks(axis: Any, places: list[float], names: list[str], **style: Any) -> None:
    step = -(-len(names) // MOST_LABELS)
    axis.set_ticks(places[::step], names[::step], fontsize=FONT, parse_math=False, **style)


def _name_side(axis: Any, layers: list[Layer]) -> None:
    """Name each layer if there is room, and each model once, beside its layers."""
    blocks = _blocks(layers)
    across = 90 if axis.axis_name == "x" else 0
    models = [block.model for block in blocks]
    middles = [block.start + (block.size - 1) / 2 for block in blocks]
    if len(blocks) > 1 and (len(layers) > MOST_LABELS or len(layers) == len(blocks)):
        _name_ticks(axis, middles, models, rotation=across)
        return
    _name_ticks(axis, list(range(len(layers))), [layer.layer for layer in layers], rotation=across)
    if len(blocks) == 1:
        axis.set_label_text(models[0], parse_math=False)
        return
    fits_along = all(LETTER * len(block.model) <= SIDE * block.size / len(layers) for block in blocks)
    alignment = {"va": "center"} if axis.axis_name == "y" else {}
    axis.remove_overlapping_locs = False
    _name_ticks(axis, middles, models, minor=True, rotation=90 - across if fits_along else across, **alignment)
    axis.set_tick_params("minor", length=0, pad=12 + LETTER * max(len(layer.layer) for layer in layers))


def heat_map(
    about: "_About",
    scores: NDArray[np.float64],
    rows: list[Layer],
    columns: list[Layer],
    ax: Any,
    style: dict[str, Any],
) -> Any:
    ax = ax or new_axes(7.5, 6.5)
    usual = {
        "cmap": "viridis" if about["higher_is_closer"] else "viridis_r",
        "interpolation": "nearest",
        "aspect": "equal" if len(rows) == len(columns) else "auto",
    }
    image = ax.imshow(scores, **usual | style)
    image.set_cmap(image.get_cmap().with_extremes(bad="0.8"))
    ax.figure.colorbar(image, ax=ax, label=score_title(about, "the row", "the column"), shrink=0.8)
    for axis, draw_line, layers in [(ax.yaxis, ax.axhline, rows), (ax.xaxis, ax.axvline, columns)]:
        _name_side(axis, layers)
        for block in _blocks(layers)[1:]:
            draw_line(block.start - 0.5, color="white", linewidth=min(1.5, 60 / len(layers)))
    return ax
