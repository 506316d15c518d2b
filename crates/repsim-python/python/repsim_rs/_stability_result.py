"""What `return_type="result"` gives. Its names are those of version 0.3.0 of the Python package shesha."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from . import _native
from ._keywords import checks_keywords

#: The field of a `StabilityResult` that takes each statistic of `compare`. Other statistics go into its `metadata`.
FIELD_OF_STATISTIC = {
    "score": "estimate",
    "ci_low": "data_ci_low",
    "ci_high": "data_ci_high",
    "ci_level": "ci_level",
    "n_bootstraps": "n_bootstraps",
}


@dataclass(frozen=True, eq=False)
class StabilityResult:
    """A score with its interval, under shesha's names. `float(result)` is the score.

    Attributes:
        estimate: The score.
        data_ci_low: The lower end of its interval, or NaN without one.
        data_ci_high: The upper end of its interval, or NaN without one.
        ci_level: The level of the interval, or None without one.
        partition_sd: Always NaN. It belongs to shesha's random partitions, which no measure here has.
        monte_carlo_se: Always 0, for the same reason.
        n_valid_splits: Always None, for the same reason.
        n_bootstraps: The number of resamples that have a score.
        component_scores: Always empty, since there are no partitions.
        warnings: The messages of the run's warnings.
        metadata: The measure as `estimator`, repsim's `version`, and further statistics such as `p_value` and `seed`.
    """

    estimate: float
    data_ci_low: float = math.nan
    data_ci_high: float = math.nan
    ci_level: float | None = None
    partition_sd: float = math.nan
    monte_carlo_se: float = 0.0
    n_valid_splits: int | None = None
    n_bootstraps: int = 0
    component_scores: tuple[float, ...] = ()
    warnings: tuple[str, ...] = ()
    metadata: dict[str, Any] = field(default_factory=dict)

    def __float__(self) -> float:
        return self.estimate

    def __eq__(self, other: object) -> bool:
        """NaN stands for a statistic that does not apply, and so equals itself."""
        return isinstance(other, StabilityResult) and repr(self) == repr(other)

    @checks_keywords
    def to_dict(self) -> dict[str, Any]:
        """Convert the result to a dict.

        Returns:
            The fields by name, with lists in place of tuples.
        """
        return {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items()}


def as_stability_result(measure: str, statistics: dict[str, Any], warnings: list[str]) -> StabilityResult:
    fields = {}
    metadata = {"estimator": measure, "version": _native.__version__}
    for name, value in statistics.items():
        if name in FIELD_OF_STATISTIC:
            fields[FIELD_OF_STATISTIC[name]] = value
        else:
            metadata[name] = value
    return StabilityResult(**fields, warnings=tuple(warnings), metadata=metadata)
