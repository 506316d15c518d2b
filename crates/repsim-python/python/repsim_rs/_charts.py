"""A ranking, and scores by depth, on Matplotlib axes."""

import json
import textwrap
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._plot import FONT, MOST_LABELS, new_axes, score_title

if TYPE_CHECKING:
    from ._native import _About, _RankingParts

#: As many as fit a page.
MOST_BARS = 50
#: Matplotlib has so many colours. Further curves are thin and grey.
MOST_COLOURED = 10


class Curve(NamedTuple):
    label: str
    #: Its place among Matplotlib's colours, or None for a thin grey curve that the legend leaves out.
    colour: int | None
    #: By depth.
    scores: NDArray[np.float64]
    errors: NDArray[np.float64]


def _shade_ceiling(ranking: dict[str, Any], draw_span: Any) -> None:
    if ceiling := ranking["noise_ceiling"]:
        upper = ceiling["lower"] if ceiling["upper"] is None else ceiling["upper"]
        draw_span(ceiling["lower"], upper, color="0.85", zorder=0, label="noise ceiling")


def _below_axis(title: str, captions: list[str]) -> str:
    return f"{title}\n\n{textwrap.fill(' '.join(captions), 60)}".strip()


def _bar_name(ranked: dict[str, Any], has_layers: bool, by_layer: bool) -> str:
    name = str(ranked["layer" if by_layer else "model"])
    if not has_layers or ranked["layer"] is None:
        return name
    partner = f" with {ranked['target_layer']}" if ranked["target_layer"] else ""
    return f"{name}\n({ranked['layer']}{partner})" if partner else f"{name} ({ranked['layer']})"


def ranking_chart(
    about: "_About", parts: "_RankingParts", models: list[str], ax: Any, style: dict[str, Any], by_layer: bool
) -> Any:
    """The bars of `models`, which keep their ranks among all."""
    ranking = json.loads(parts["json"])
    target = parts["target"] or "the target"
    kept = [place for place, ranked in enumerate(ranking["models"]) if ranked["model"] in models]
    places = kept[:MOST_BARS]
    shown = [ranking["models"][place] for place in places]
    means, lows, highs = (np.array([ranked[key] for ranked in shown], float) for key in ("mean", "ci_low", "ci_high"))

    ax = ax or new_axes(6.5, 2.6 + (0.2 if ranking["subjects"] else 0.3) * len(places))
    heights = np.arange(len(places))
    ax.barh(heights, means, **{"color": "#7fb2d9"} | style)
    ax.hlines(heights, lows, highs, color="black", linewidth=1)
    _shade_ceiling(ranking, ax.axvspan)
    labels = []
    for height, (place, ranked) in enumerate(zip(places, shown, strict=True)):
        labels.append(f"{place + 1}. {_bar_name(ranked, len(parts['by_depth'][place]) > 1, by_layer)}")
        if parts["above_chance"][place]:
            ax.annotate(" *", (np.fmax(means[height], highs[height]), height), va="center")
        if beaten := parts["beaten_ranks"][place]:
            beside = ax.get_yaxis_transform()
            ax.text(1.01, height, f"beats {beaten}", transform=beside, va="center", fontsize=FONT)
    ax.set_yticks(heights, labels, fontsize=FONT, parse_math=False)
    ax.set_ylim(len(places) - 0.5, -0.5)

    captions = parts["captions"] + parts["ceiling_captions"]
    if len(places) < ranking["candidates"]:
        captions.append(f"{len(places)} of {ranking['candidates']} are shown.")
    ax.set_xlabel(_below_axis(score_title(about, "each layer", target), captions), fontsize=FONT, parse_math=False)
    ax.set_title(f"Ranked by how close they come to {target}", fontsize=FONT + 2, parse_math=False, wrap=True)
    return ax


def model_curves(parts: "_RankingParts", models: list[str]) -> list[Curve]:
    """One for each of `models`. With few of those, each has the same colour against every target."""
    ranked = [entry["model"] for entry in json.loads(parts["json"])["models"]]
    closest = [model for model in ranked if model in models][:MOST_COLOURED]
    coloured = models if len(models) <= MOST_COLOURED else [model for model in models if model in closest]
    return [
        Curve(model, coloured.index(model) if model in coloured else None, *np.array(layers, float).T)
        for model, layers in zip(ranked, parts["by_depth"], strict=True)
        if model in models
    ]


def depth_chart(
    about: "_About", parts: "_RankingParts", curves: list[Curve], layer_names: list[str], ax: Any, style: dict[str, Any]
) -> Any:
    """`layer_names` are given if all curves are of one model."""
    ax = ax or new_axes(6.5, 4.5)
    target = parts["target"] or "the target"
    lines = []
    for curve in curves:
        # A model of one layer has no depth, so it is a level line.
        scores, errors = (np.resize(values, max(2, len(values))) for values in (curve.scores, curve.errors))
        depths = np.linspace(0, 1, len(scores))
        if curve.colour is None:
            ax.plot(depths, scores, color="0.7", linewidth=0.5, zorder=1)
            continue
        usual = {"color": f"C{curve.colour}", "marker": "." if len(curve.scores) > 1 else "", "label": curve.label}
        lines += ax.plot(depths, scores, **usual | style)
        ax.fill_between(depths, scores - errors, scores + errors, color=lines[-1].get_color(), alpha=0.15, linewidth=0)
    ranking = json.loads(parts["json"])
    _shade_ceiling(ranking, ax.axhspan)
    labels = [curve.label for curve in curves if curve.colour is not None]
    for text in ax.legend(lines, labels, fontsize=FONT, loc="upper left", bbox_to_anchor=(1, 1)).get_texts():
        text.set_parse_math(False)
    captions = []
    if ranking["subjects"] is None and not layer_names:
        captions.append("Each layer against the closest layer of the target.")
    elif (ranking["subjects"] or 0) > 1:
        captions.append(f"Bands: ± the standard error over {ranking['subjects']} subjects.")
    title = "Relative depth, from the first layer to the last"
    if 1 < len(layer_names) <= MOST_LABELS:
        title = "Layer"
        ax.set_xticks(np.linspace(0, 1, len(layer_names)), layer_names, rotation=90, fontsize=FONT, parse_math=False)
    ax.set_xlabel(_below_axis(title, captions + parts["ceiling_captions"]), fontsize=FONT)
    ax.set_ylabel(score_title(about, "each layer", target), fontsize=FONT, parse_math=False)
    ax.set_title(f"How close each layer comes to {target}", fontsize=FONT + 2, parse_math=False, wrap=True)
    return ax
