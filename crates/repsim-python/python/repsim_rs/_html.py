"""What a notebook shows of results: a table of each measure's summary, and the warnings."""

import html
from collections.abc import Iterable

import numpy as np

from ._tables import Summary
from ._warnings import RunWarning

#: A table shows at most this many models on each side.
MOST_MODELS = 12


def notebook_view(headline: str, summaries: dict[str, Summary], warnings: list[RunWarning]) -> str:
    """`summaries` are by measure."""
    heading = _elements("p", [headline])
    tables = "".join(_table(measure, summary) for measure, summary in summaries.items())
    warning_items = _elements("li", [f"warning: {warning.message}" for warning in warnings])
    # Without these classes, a notebook would take the text between two $ in a name for mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{heading}{tables}<ul>{warning_items}</ul></div>'


def _table(measure: str, summary: Summary) -> str:
    rows = [_elements("th", ["", *summary.columns[:MOST_MODELS]])]
    for model, scores in zip(summary.rows[:MOST_MODELS], summary.values, strict=False):
        cells = [_score_text(score) for score in scores[:MOST_MODELS]]
        rows.append(_elements("th", [model]) + _elements("td", cells))

    caption = f"{measure}: {summary.description}"
    if max(len(summary.rows), len(summary.columns)) > MOST_MODELS:
        caption += f", for the first {MOST_MODELS} models"

    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f"<table>{_elements('caption', [caption])}{body}</table>"


def _score_text(score: float) -> str:
    if np.isnan(score):
        return "–"
    # Adding 0 turns −0 into 0.
    return f"{round(score, 3) + 0:.3f}"


def _elements(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)
