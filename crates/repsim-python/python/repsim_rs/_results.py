"""A run's scores, and the ways to look at them."""

import html
import json
import pathlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._charts import Curve, depth_chart, model_curves, ranking_chart
from ._layers import Layer
from ._plot import heat_map
from ._tables import ByMeasure, Rankings, Summary
from ._warnings import RunWarning

if TYPE_CHECKING:
    from ._native import _About, _RankingParts

Path = str | PathLike[str]
#: The most models of each side in the table that a notebook shows.
MOST_MODELS = 12
#: The arrays that `summary` and `rank` read, which are not among the details.
OF_MODELS = ("models_ci", "models_chance", "resamples", "subjects_ci")
NOT_IN_FRAMES = ("mean", "n_bootstraps", "targets")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _chosen_models(layers: list[Layer], asked: str | Sequence[str] | None, keyword: str) -> list[str]:
    """The models of these layers that were asked for, or all of them."""
    models = list(dict.fromkeys(layer.model for layer in layers))
    chosen = models if asked is None else [asked] if isinstance(asked, str) else list(asked)
    if not chosen or not set(chosen) <= set(models):
        raise ValueError(f"{keyword}={asked!r} must name some of these models: {', '.join(models)}")
    return chosen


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

    def _shape(self) -> dict[str, Any]:
        shape: dict[str, Any] = json.loads(self._record)["plan"]["shape"]
        return shape

    def _is_square(self) -> bool:
        return not self._shape()["against"] if self._record else self.layers == self.against

    def _measure(self, measure: str | None) -> str:
        """The full name of a measure of this run, or of its first."""
        name = _native.about(measure or next(iter(self.scores)))["name"]
        if name not in self.scores:
            raise ValueError(f"the results have no {name}; they have {', '.join(self.scores)}")
        return name

    def _by_depth(self, layers: list[Layer], models: list[str]) -> list[int]:
        """The places of these models' layers, model by model and by depth."""
        order = {model: place for place, model in enumerate(models)}
        places = [place for place, layer in enumerate(layers) if layer.model in order]
        return sorted(places, key=lambda place: (order[layers[place].model], self.depth.get(layers[place], 0)))

    def to_frame(self, measure: str | None = None, *, full: bool = False) -> Any:
        """A pandas DataFrame.

        With a measure, it is that matrix, labelled by model and layer. Without one, it has a row for each measure and
        pair of different layers, as `repsim export` writes it. That has each pair once if the measure is symmetric.

        With `full=True` it is that long table, for one measure or all, with every pair in both directions, so that a
        filter on `model_a` finds all of a model's scores. It then also has each layer's depth and tags.
        """
        import pandas

        if measure is None or full:
            measures = list(self.scores) if measure is None else [self._measure(measure)]
            return pandas.concat(
                [pandas.DataFrame(self._long_table(name, full)) for name in measures], ignore_index=True
            )
        sides = (self.layers, self.against)
        index, columns = (pandas.MultiIndex.from_tuples(side, names=Layer._fields) for side in sides)
        return pandas.DataFrame(self[measure], index, columns, copy=True)

    def _long_table(self, measure: str, full: bool) -> dict[str, Any]:
        kept = np.ones(self.scores[measure].shape, bool)
        if self._is_square():
            np.fill_diagonal(kept, False)
            kept = np.triu(kept) if _native.about(measure)["symmetric"] and not full else kept
        rows, columns = kept.nonzero()

        def both_sides(of_layer: Callable[[Layer], Any], dtype: type = object) -> dict[str, NDArray[Any]]:
            sides = {"a": (self.layers, rows), "b": (self.against, columns)}
            return {side: np.array([*map(of_layer, layers)], dtype)[places] for side, (layers, places) in sides.items()}

        models = both_sides(lambda layer: layer.model)
        names = both_sides(lambda layer: layer.layer)
        reasons = both_sides(self.undefined[measure].get)
        table: dict[str, Any] = {"measure": measure}
        for side in "ab":
            table |= {f"model_{side}": models[side], f"layer_{side}": names[side]}
        table["score"] = self.scores[measure][kept]
        table["reason"] = np.where(reasons["a"].astype(bool), reasons["a"], reasons["b"])
        table |= {part: matrix[kept] for part, matrix in self._matrices(measure).items() if part not in NOT_IN_FRAMES}
        if full:
            described = {"depth": both_sides(self.depth.get, int)}
            for tag in sorted({tag for tags in self.tags.values() for tag in tags}):
                title = f"tag_{tag}" if tag in ("model", "layer", "depth") else tag
                described[title] = both_sides({layer: tags.get(tag) for layer, tags in self.tags.items()}.get)
            table |= {f"{title}_{side}": sides[side] for title, sides in described.items() for side in "ab"}
        return table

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
            matrices = {_native.about(measure)["name"]: self[measure]}
        rows, columns = (Side(layers, self.depth, self.tags) for layers in (self.layers, self.against))
        dataset = labelled(matrices, rows, columns, unstacks=not self._is_square())
        return dataset if measure is None else dataset[next(iter(matrices))]

    def plot(
        self,
        measure: str | None = None,
        ax: Any = None,
        *,
        kind: str = "layers",
        models: str | Sequence[str] | None = None,
        against: str | None = None,
        over: str | None = None,
        **style: Any,
    ) -> Any:
        """Draw a measure, or the first one, on Matplotlib axes, and return those.

        `kind` is "layers" for the matrix, in which closer is brighter and grey has no score; "ranking" for the models'
        bars, with tests `over` subjects, stimuli or both; or "depth" for their curves. `models` keeps some of the
        zoo's, and `against` picks one model of the columns. Further keywords go to `imshow`, `barh` or `plot`.
        """
        measure = self._measure(measure)
        about = _native.about(measure, are_all_rdms=bool(self._record) and all(self._shape()["rdms"]))
        row_models = _chosen_models(self.layers, models, "models")
        targets = _chosen_models(self.against, against, "against")
        if kind not in ("layers", "ranking", "depth"):
            raise ValueError(f"cannot plot kind={kind!r}: use 'layers', 'ranking' or 'depth'")
        if over is not None and kind != "ranking":
            raise ValueError("`over` is for kind='ranking'")
        if kind == "layers":
            rows = self._by_depth(self.layers, row_models)
            columns = self._by_depth(self.against, row_models if self._is_square() and against is None else targets)
            row_layers = [self.layers[row] for row in rows]
            column_layers = [self.against[column] for column in columns]
            return heat_map(about, self[measure][np.ix_(rows, columns)], row_layers, column_layers, ax, style)
        if len(targets) > 1:
            raise ValueError(f"kind={kind!r} needs one target; give against= one of {', '.join(targets)}")
        if self._is_square() and row_models == targets:
            raise ValueError("a model is not ranked against itself; give another in `models`")
        if kind == "depth":
            return self._plot_depths(about, row_models, targets[0], ax, style)
        # A lone model has nothing to be ranked among but its own layers.
        by_layer = len(self.layers) > 1 and len({layer.model for layer in self.layers}) == 1
        [parts] = self._rank(measure, "layer" if by_layer else "model", targets[0], over, top=None)
        return ranking_chart(about, parts, row_models, ax, style, by_layer)

    def _plot_depths(self, about: "_About", models: list[str], target: str, ax: Any, style: dict[str, Any]) -> Any:
        [parts] = self._rank(about["name"], "model", target, over=None, top=None)
        curves = model_curves(parts, models)
        if len(curves) > 1:
            return depth_chart(about, parts, curves, [], ax, style)
        model = curves[0].label
        if not self._shape()["subjects"]:
            closest = curves[0]._replace(label=f"{model}, with its closest layer", colour=0)
            curves = [closest, self._matched_curve(about["name"], model, target)]
        layer_names = [self.layers[row].layer for row in self._by_depth(self.layers, [model])]
        return depth_chart(about, parts, curves, layer_names, ax, style)

    def _matched_curve(self, measure: str, model: str, target: str) -> Curve:
        rows = self._by_depth(self.layers, [model])
        columns = np.array(self._by_depth(self.against, [target]))
        scores = self[measure][rows, columns[_native.matched_depths(len(rows), len(columns))]]
        return Curve(f"{model}, at the same relative depth", 1, scores, errors=np.full_like(scores, np.nan))

    def summary(self, measure: str | None = None, rule: str = "best") -> Summary:
        """Sum a measure up by model, or the first one. `rule` is "best", "matched", "max", "mean" or "last"."""
        return Summary(**_native.summary(self._held(), measure or next(iter(self.scores)), rule))

    def rank(
        self, by: str = "model", model: str | None = None, *, over: str | None = None, top: int | None = None
    ) -> Rankings:
        """Rank the models, or with `by="layer"` the layers, against each target. `model` picks one target.

        `over` is what the tests and intervals generalise to: "subjects", "stimuli" or "both". `top` keeps only the
        closest so many. The result is what `repsim rank --json` prints: by measure and target, a dict with `models`,
        `comparisons`, `noise_ceiling` and `notes`. Its `to_frame()` gives pandas tables.
        """
        rankings = Rankings()
        for measure in self.scores:
            found = self._rank(measure, by, model, over, top)
            rankings[measure] = {parts["target"]: json.loads(parts["json"]) for parts in found}
        return rankings

    def _rank(
        self, measure: str, by: str, model: str | None, over: str | None, top: int | None
    ) -> "list[_RankingParts]":
        if top is not None and not (isinstance(top, int | np.integer) and top >= 1):
            raise ValueError(f"top is {top!r}; give a whole number of 1 or more")
        return _native.rank(self._held(), measure, {"by": by, "model": model, "over": over, "top": top})

    def save(self, folder: Path) -> pathlib.Path:
        """Write a result folder, which `load` and the command open, and which `score` can extend."""
        _native.save(self._held(), folder)
        return pathlib.Path(folder)

    def report(
        self, page: Path | None = None, range: tuple[float, float] | None = None, *, over: str | None = None
    ) -> pathlib.Path:
        """Write the HTML report, with its SVG figures beside it, and return its path.

        It goes to `report.html` in the result folder, or without one in a folder `report`. `range` fixes
        the scores that the colours span, and `over` is that of `rank`.
        """
        page = pathlib.Path((self.folder or pathlib.Path("report")) / "report.html" if page is None else page)
        page.parent.mkdir(parents=True, exist_ok=True)
        _native.report(self._held(), page, range, over)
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
