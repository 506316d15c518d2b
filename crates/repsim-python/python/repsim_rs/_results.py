"""A run's scores, and the ways to look at them."""

import html
import json
import pathlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._layers import Layer
from ._plot import heat_map
from ._warnings import RunWarning

Path = str | PathLike[str]
Item = TypeVar("Item")
#: The most models of each side in the table that a notebook shows.
MOST_MODELS = 12
#: The arrays that `summary` and `rank` read, which are not among the details.
OF_MODELS = ("models_ci", "subjects_ci")
NOT_IN_FRAMES = ("mean", "n_bootstraps", "targets")


class Summary(NamedTuple):
    """One number for each pair of models, with the ends of its interval over stimuli, or NaN."""

    rows: list[str]
    columns: list[str]
    description: str
    values: NDArray[np.float64]
    ci_low: NDArray[np.float64]
    ci_high: NDArray[np.float64]


class ByMeasure(dict[str, Item]):
    """Its keys are the measures' full names. It takes short ones too, such as "rsa"."""

    def _full(self, name: Any) -> Any:
        try:
            return _native.about(name)[0]
        except (TypeError, ValueError):
            return name

    def __getitem__(self, name: str) -> Item:
        return super().__getitem__(self._full(name))

    def __missing__(self, name: str) -> Item:
        raise KeyError(f"the results have no {name}; they have {', '.join(self)}")

    def __contains__(self, name: object) -> bool:
        return super().__contains__(self._full(name))

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(self._full(name), default)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


@dataclass(frozen=True, kw_only=True, repr=False)
class Results:
    """A run's scores. `results["cka"]` is one measure's matrix, of `layers` by `against`."""

    layers: list[Layer]
    #: The columns' layers, which are the rows' own unless others were given.
    against: list[Layer]
    #: By each measure's name.
    scores: dict[str, NDArray[np.float64]]
    #: For each measure, its further matrices, such as `ci_low` and `p_value`, with their `method` and `seed`.
    details: dict[str, dict[str, Any]]
    #: For each measure, the layers without a score, and why.
    undefined: dict[str, dict[Layer, str]]
    #: The contents of `run.json`, if there is a result folder.
    run: dict[str, Any] | None
    #: All that a reader of the scores should know.
    warnings: list[RunWarning] = field(default_factory=list)
    #: What was read and how, what was left out as no data, and how rows were matched.
    notes: list[str] = field(default_factory=list)
    #: Each layer's place in its model, from 0.
    depth: dict[Layer, int] = field(default_factory=dict)
    #: The fields of each layer's path, and its `subject` and `time` if it has such axes.
    tags: dict[Layer, dict[str, str]] = field(default_factory=dict)
    #: The result folder, if there is one.
    folder: pathlib.Path | None = field(default=None, compare=False)
    _record: str = field(default="", compare=False)
    _of_models: dict[str, NDArray[np.float64]] = field(default_factory=dict, compare=False)

    def __getitem__(self, measure: str) -> NDArray[np.float64]:
        return ByMeasure(self.scores)[measure]

    @property
    def device(self) -> str:
        """What computed the scores, such as "cpu (AVX2, 8 threads)"."""
        return str(json.loads(self._record)["device"]) if self._record else ""

    def _matrices(self, measure: str) -> dict[str, NDArray[np.float64]]:
        parts = {name: own for name, own in self.details[measure].items() if isinstance(own, np.ndarray)}
        return {"score": self.scores[measure]} | parts

    def _held(self) -> tuple[str, dict[str, NDArray[Any]]]:
        each = ((measure, part, own) for measure in self.scores for part, own in self._matrices(measure).items())
        arrays = {f"{measure}.{part}".removesuffix(".score"): own for measure, part, own in each}
        return self._record, arrays | self._of_models

    def _is_square(self) -> bool:
        return not json.loads(self._record)["plan"]["shape"]["against"] if self._record else self.layers == self.against

    def _by_depth(self, measure: str) -> tuple[NDArray[np.float64], tuple[list[Layer], list[Layer]]]:
        def order(layers: list[Layer]) -> list[int]:
            models = {model: place for place, model in enumerate(dict.fromkeys(layer.model for layer in layers))}
            return sorted(range(len(layers)), key=lambda at: (models[layers[at].model], self.depth.get(layers[at], 0)))

        rows, columns = order(self.layers), order(self.against)
        sides = [self.layers[at] for at in rows], [self.against[at] for at in columns]
        return self[measure][np.ix_(rows, columns)], sides

    def to_frame(self, measure: str | None = None) -> Any:
        """A pandas DataFrame.

        With a measure, it is that matrix, labelled by model and layer. Without one, it has a row for each measure and
        pair of different layers, as `repsim export` writes it.
        """
        import pandas

        if measure is not None:
            sides = (self.layers, self.against)
            index, columns = (pandas.MultiIndex.from_tuples(side, names=Layer._fields) for side in sides)
            return pandas.DataFrame(self[measure], index, columns, copy=True)
        frames = []
        for name, scores in self.scores.items():
            a, b = np.meshgrid(*map(np.arange, scores.shape), indexing="ij")
            kept = np.ones_like(a, bool) if not self._is_square() else a < b if _native.about(name)[1] else a != b
            table: dict[str, Any] = {"measure": name}
            reasons = []
            for side, layers, places in [("a", self.layers, a[kept]), ("b", self.against, b[kept])]:
                names = np.array([(*layer, self.undefined[name].get(layer)) for layer in layers], object)[places]
                table |= {f"model_{side}": names[:, 0], f"layer_{side}": names[:, 1]}
                reasons.append(names[:, 2])
            table |= {"score": scores[kept], "reason": np.where(reasons[0].astype(bool), *reasons)}
            parts = {part: own[kept] for part, own in self._matrices(name).items() if part not in NOT_IN_FRAMES}
            frames.append(pandas.DataFrame(table | parts))
        return pandas.concat(frames, ignore_index=True)

    def to_xarray(self, measure: str | None = None) -> Any:
        """A measure's scores as a DataArray. Without a measure, a Dataset of all scores, intervals and p-values.

        The dimensions are `layer` and `against`, with each layer's model, depth and tags as coordinates. Columns that
        are subjects or times get the dimensions `subject` and `time` instead, and `target` if there are several.
        """
        from ._labelled import Side, labelled

        if measure is None:
            parts = ((name, part, matrix) for name in self.scores for part, matrix in self._matrices(name).items())
            matrices = {
                f"{name}.{part}".removesuffix(".score"): matrix for name, part, matrix in parts if part != "targets"
            }
        else:
            matrices = {_native.about(measure)[0]: self[measure]}
        rows, columns = (Side(layers, self.depth, self.tags) for layers in (self.layers, self.against))
        dataset = labelled(matrices, rows, columns, unstacks=not self._is_square())
        return dataset if measure is None else dataset[next(iter(matrices))]

    def plot(self, measure: str | None = None, ax: Any = None, **style: Any) -> Any:
        """Draw a measure's matrix, or the first one's, with each model's layers by depth, and return the axes.

        Further keywords, such as `vmin` and `cmap`, go to `imshow`. Closer is brighter, and grey has no score.
        """
        name, _, higher_is_closer = _native.about(measure or next(iter(self.scores)))
        return heat_map(
            *self._by_depth(name), name, ax, {"cmap": "viridis" if higher_is_closer else "viridis_r"} | style
        )

    def summary(self, measure: str | None = None, rule: str = "best") -> Summary:
        """Sum a measure up by model, or the first one. `rule` is "best", "mean" or "last", as in `--summary`."""
        rows, columns, description, cells = _native.summary(self._held(), measure or next(iter(self.scores)), rule)
        values, low, high = np.transpose(cells).reshape(3, len(rows), -1)
        return Summary(rows, columns, description, values, low, high)

    def rank(self, by: str = "model", model: str | None = None) -> dict[str, dict[str, Any]]:
        """Rank the models, or with `by="layer"` the layers, against each target. `model` picks one target.

        The result is what `repsim rank --json` prints: by measure and target, a dict with `models`, `comparisons`,
        `noise_ceiling` and `notes`. `pandas.DataFrame` takes the first two as they are.
        """
        found = {measure: _native.rank(self._held(), measure, by, model) for measure in self.scores}
        return ByMeasure({measure: {name: json.loads(text) for name, text in own} for measure, own in found.items()})

    def save(self, folder: Path) -> pathlib.Path:
        """Write a result folder, which `load` and the command open, and which `score` can extend."""
        _native.save(self._held(), folder)
        return pathlib.Path(folder)

    def report(self, page: Path | None = None, range: tuple[float, float] | None = None) -> pathlib.Path:
        """Write the HTML report, with its SVG figures beside it, and return its path.

        It goes to `report.html` in the result folder, or without one in a folder `report`. `range` fixes
        the scores that the colours span.
        """
        page = pathlib.Path((self.folder or pathlib.Path("report")) / "report.html" if page is None else page)
        page.parent.mkdir(parents=True, exist_ok=True)
        _native.report(self._held(), page, range)
        return page

    def _headline(self) -> str:
        models = len({layer.model for layer in self.layers})
        against = "" if self._is_square() else f" against {_counted(len(self.against), 'layer')}"
        rows = f"{_counted(len(self.layers), 'layer')} of {_counted(models, 'model')}"
        return f"{rows}{against}, by {', '.join(self.scores)}"

    def __repr__(self) -> str:
        warnings = f"; {_counted(len(self.warnings), 'warning')}" if self.warnings else ""
        return f"<Results: {self._headline()}{warnings}>"

    def _repr_html_(self) -> str:
        def cells(tag: str, texts: Iterable[str]) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        parts = [cells("p", [self._headline()])]
        for measure in self.scores:
            rows, columns, description, values, *_ = self.summary(measure)
            lines = [cells("th", ["", *columns[:MOST_MODELS]])]
            for name, means in zip(rows[:MOST_MODELS], values, strict=False):
                shown = ("–" if np.isnan(mean) else f"{round(mean, 3) + 0:.3f}" for mean in means[:MOST_MODELS])
                lines.append(cells("th", [name]) + cells("td", shown))
            cut = f", for the first {MOST_MODELS} models" * (max(len(rows), len(columns)) > MOST_MODELS)
            caption = cells("caption", [f"{measure}: {description}{cut}"])
            parts.append(f"<table>{caption}{''.join(f'<tr>{line}</tr>' for line in lines)}</table>")
        # A notebook would otherwise take the text between two $ in a name for mathematics.
        warnings = cells("li", (f"warning: {warning.message}" for warning in self.warnings))
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}<ul>{warnings}</ul></div>'


def from_native(
    names: list[tuple[str, str, int, dict[str, str]]],
    matrices: list[tuple[str, dict[str, Any], list[str | None]]],
    warnings: Iterable[tuple[str, str]],
    notes: list[str],
    record: str,
    folder: Path | None,
) -> Results:
    layers, (height, width) = [Layer(*name[:2]) for name in names], matrices[0][1]["score"].shape
    rows, columns = layers[:height], layers[-width:]
    of_models = {
        f"{name}.{part}": parts.pop(part) for name, parts, _ in matrices for part in OF_MODELS if part in parts
    }
    return Results(
        layers=rows,
        against=columns,
        scores=ByMeasure({name: parts.pop("score") for name, parts, _ in matrices}),
        details=ByMeasure({name: parts for name, parts, _ in matrices}),
        undefined=ByMeasure(
            {
                name: {layer: reason for layer, reason in zip(rows + columns, reasons, strict=True) if reason}
                for name, _, reasons in matrices
            }
        ),
        run=None if folder is None else json.loads(pathlib.Path(folder, "run.json").read_bytes()),
        warnings=[RunWarning(*warning) for warning in warnings],
        notes=notes,
        depth={Layer(model, name): depth for model, name, depth, _ in names},
        tags={Layer(model, name): tags for model, name, _, tags in names},
        folder=None if folder is None else pathlib.Path(folder).absolute(),
        _record=record,
        _of_models=of_models,
    )
