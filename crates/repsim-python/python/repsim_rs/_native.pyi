from collections.abc import Callable
from os import PathLike
from typing import Any, TypeAlias, TypedDict

from numpy.typing import NDArray

from ._tree import Tree

_Path: TypeAlias = str | PathLike[str]
_Matrices: TypeAlias = list[tuple[str, dict[str, Any], list[str | None]]]
_Run: TypeAlias = tuple[list[tuple[str, str, int, dict[str, str]]], _Matrices, list[tuple[str, str]], list[str], str]
_Side: TypeAlias = list[_Path] | Tree

_Held: TypeAlias = tuple[str, dict[str, NDArray[Any]]]

class _About(TypedDict):
    name: str
    title: str
    symmetric: bool
    direction: str | None
    higher_is_closer: bool

class _RankingParts(TypedDict):
    target: str
    json: str
    by_depth: list[list[list[float]]]
    above_chance: list[bool]
    beaten_ranks: list[str]
    captions: list[str]
    ceiling_captions: list[str]

__all__ = [
    "MEASURE_OPTIONS",
    "__version__",
    "about",
    "axes",
    "load",
    "matched_depths",
    "matrix",
    "rank",
    "release_gpu_memory",
    "report",
    "save",
    "score",
    "summary",
]
__version__: str
MEASURE_OPTIONS: list[str]

def score(
    zoo: _Side, against: _Side | None, out: _Path | None, settings: str, progress: Callable[[str, float], None] | None
) -> _Run: ...
def axes(zoo: Tree, settings: str) -> dict[str, list[str]]: ...
def save(held: _Held, folder: _Path) -> None: ...
def report(held: _Held, page: _Path, range: tuple[float, float] | None, over: str | None) -> list[_Path]: ...
def summary(held: _Held, measure: str, rule: str) -> dict[str, Any]: ...
def rank(held: _Held, measure: str, keywords: dict[str, Any]) -> list[_RankingParts]: ...
def matched_depths(layers: int, target_layers: int) -> list[int]: ...
def about(measure: str, are_all_rdms: bool = False) -> _About: ...
def release_gpu_memory() -> None: ...
def load(folder: _Path) -> _Run: ...
def matrix(kind: str, x: NDArray[Any], w: NDArray[Any], omega: NDArray[Any] | None, settings: str) -> NDArray[Any]: ...
