"""What the heat map and the charts share. Matplotlib is imported only when something is drawn."""

from typing import TYPE_CHECKING, Any

from ._keywords import keywords_of

if TYPE_CHECKING:
    from ._native import _MeasureInfo

#: In points.
FONT_SIZE = 8
TITLE_FONT_SIZE = FONT_SIZE + 2
#: An axis has room for this many labels.
MOST_LABELS = 32
#: `barh` takes these too, though they are neither in its signature nor properties of a rectangle.
FURTHER_BAR_KEYWORDS = ["xerr", "yerr", "ecolor", "capsize", "error_kw", "log", "tick_label"]


def new_axes(width: float, height: float) -> Any:
    """Axes in a new figure of this size in inches."""
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), layout="compressed").add_subplot()


def score_title(measure_info: "_MeasureInfo", row: str, column: str) -> str:
    """The measure's name for an axis, with a further line if it is not symmetric, and one if it is a distance.

    `row` and `column` are the words for the two layers, such as "the row", in the line that says what each does.
    """
    lines = [measure_info["title"]]
    if measure_info["direction"]:
        lines.append(measure_info["direction"].format(row=row, column=column))
    if not measure_info["higher_is_closer"]:
        lines.append("lower is closer")
    return "\n".join(lines)


def style_keywords(kind: str) -> list[str]:
    """The keywords of the Matplotlib method that draws a `kind` of `Results.plot`."""
    from matplotlib.axes import Axes
    from matplotlib.image import AxesImage
    from matplotlib.lines import Line2D
    from matplotlib.patches import Rectangle

    if kind == "layers":
        return keywords_of(Axes.imshow) + _properties(AxesImage)
    if kind == "ranking":
        return keywords_of(Axes.barh) + _properties(Rectangle) + FURTHER_BAR_KEYWORDS
    return keywords_of(Axes.plot) + _properties(Line2D)


def _properties(artist: type) -> list[str]:
    """An artist takes the keyword `alpha` if it has the method `set_alpha`."""
    return [name.removeprefix("set_") for name in dir(artist) if name.startswith("set_")]
