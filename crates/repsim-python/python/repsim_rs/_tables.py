"""Figures by measure, by pair of models and by target, and their pandas frames."""

from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _native

Item = TypeVar("Item")

MODEL_COLUMNS = {
    "model": object,
    "layer": object,
    "target_layer": object,
    "mean": float,
    "sem": float,
    "held_out_mean": float,
    "ci_low": float,
    "ci_high": float,
    "p_chance": float,
    "p_adjusted": float,
}
COMPARISON_COLUMNS = {"a": object, "b": object, "difference": float, "p": float, "p_adjusted": float}


class ByMeasure(dict[str, Item]):
    """Its keys are the measures' full names. It takes short ones too, such as "rsa"."""

    def _full(self, name: Any) -> Any:
        try:
            return _native.about(name)["name"]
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


class Summary(NamedTuple):
    """One number for each pair of models. Each array is `rows` by `columns`, and is NaN where the run lacks it."""

    rows: list[str]
    columns: list[str]
    description: str
    values: NDArray[np.float64]
    #: The ends of its interval over stimuli.
    ci_low: NDArray[np.float64]
    ci_high: NDArray[np.float64]
    #: The mean summary of the shuffles.
    chance_mean: NDArray[np.float64]
    p_value: NDArray[np.float64]
    #: How far the summary lies on the way from the shuffles' 95th percentile to 1.
    calibrated: NDArray[np.float64]

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for each row model and column model."""
        import pandas

        pairs = pandas.MultiIndex.from_product([self.rows, self.columns], names=["model_a", "model_b"])
        figures = {name: figure.ravel() for name, figure in self._asdict().items() if isinstance(figure, np.ndarray)}
        return pandas.DataFrame(figures, pairs).rename(columns={"values": "score"}).reset_index()


class Rankings(ByMeasure[dict[str, Any]]):
    """What `repsim rank --json` prints: for each measure, a ranking against each target."""

    def to_frame(self, table: str = "models") -> Any:
        """A pandas DataFrame of all rankings: their "models", with the noise ceiling, or their "comparisons"."""
        import pandas

        if table not in ("models", "comparisons"):
            raise ValueError(f"a ranking has no table {table!r}: use 'models' or 'comparisons'")
        rows = []
        for measure, by_target in self.items():
            for target, ranking in by_target.items():
                ceiling = {f"ceiling_{end}": score for end, score in (ranking["noise_ceiling"] or {}).items()}
                shared = {"measure": measure, "target": target, "over": ranking["over"], **ceiling}
                rows += [{**shared, "rank": rank, **entry} for rank, entry in enumerate(ranking[table], 1)]
        of_models = {"rank": int, **MODEL_COLUMNS, "ceiling_lower": float, "ceiling_upper": float}
        figures = of_models if table == "models" else COMPARISON_COLUMNS
        return pandas.DataFrame(rows, columns=["measure", "target", "over", *figures]).astype(figures)
