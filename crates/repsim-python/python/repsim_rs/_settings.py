"""A call's keywords, as the JSON that the native module takes."""

import json
import os
from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any

import numpy as np

from . import _native
from ._arguments import index_labels, on_host

#: The keywords of every function that computes.
COMMON = {"device", "precision", "threads", "memory", "gpu_memory"}
_READING = {"axes", "rdm", "similarity", "pool", "channels_last", "join", "ids", "intersect", "samples", "standardize"}
_DESIGN = {"groups", "test", "time_series", "independent"}
_UNCERTAINTY = {"bootstrap", "n_bootstrap_ci", "ci", "seed", "interval", "permutations"}
#: Those of every function that scores.
SCORING = COMMON | _READING | _DESIGN | _UNCERTAINTY | set(_native.MEASURE_OPTIONS)

_TEXTS = ("memory", "gpu_memory", "samples", "device")
_LISTS = ("layers", "pool", "channels_last")
_LABELS = ("folds", "groups", "test", "ids")
_SWITCHES = (
    "center",
    "scale",
    "standardize",
    "skip_bad",
    "join",
    "intersect",
    "similarity",
    "subjects",
    "per_target",
    "time_series",
    "independent",
)

Axes = str | Iterable[str] | Mapping[str, str | Iterable[str]]


def declarations(axes: Axes) -> list[str]:
    """From a text as `--axes` takes it, a list of such texts, the names themselves, or a dict of those by glob."""
    if isinstance(axes, Mapping):
        return [f"{glob}={names if isinstance(names, str) else ','.join(names)}" for glob, names in axes.items()]
    texts = [axes] if isinstance(axes, str) else list(axes)
    are_names = all(isinstance(text, str) and "," not in text and "=" not in text for text in texts)
    return [",".join(texts)] if texts and are_names else texts


def _labels(name: str, given: Any) -> Any:
    """Labels become texts, and keep their index if they have one. A count, a file or a name stays what it is."""
    if isinstance(given, PathLike):
        return os.path.abspath(given)
    if isinstance(given, str) or (name == "folds" and np.ndim(on_host(given)) == 0):
        return given
    labels = np.asarray(on_host(given), object)
    if labels.ndim == 0 or labels.size != len(labels):
        raise ValueError(f"{name} has shape {labels.shape}; give one label for each sample, a file or a name")
    texts = [str(label) for label in labels.flat]
    ids = index_labels(given)
    return texts if ids is None or name == "folds" else {"ids": ids, "labels": texts}


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise ValueError(f"an option is a {type(value).__name__}; give a number, a text, a list or an array")
    return value.tolist()


def settings(options: dict[str, Any], allowed: set[str], **fixed: Any) -> str:
    if unknown := set(options) - allowed:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    given = {name: value for name, value in (options | fixed).items() if value is not None}
    if "n_bootstrap_ci" in given:
        if "bootstrap" in given:
            raise TypeError("n_bootstrap_ci is shesha's name for bootstrap; give one of the two")
        given["bootstrap"] = given.pop("n_bootstrap_ci")
    given |= {name: str(given[name]) for name in _TEXTS if name in given}
    given |= {name: _labels(name, given[name]) for name in _LABELS if name in given}
    if "axes" in given:
        given["axes"] = declarations(given["axes"])
    if isinstance(given.get("similarity"), str):
        given["similarity_side"] = given.pop("similarity")
    if isinstance(given.get("pool"), Mapping):
        given["pool"] = [f"{glob}={rule}" for glob, rule in given["pool"].items()]
    if isinstance(given.get("channels_last"), bool):
        given["channels_last"] = ["*"] if given["channels_last"] else []
    if isinstance(given.get("seed"), np.random.Generator):
        given["seed"] = int(given["seed"].integers(1 << 53))
    given |= {name: [given[name]] for name in _LISTS if isinstance(given.get(name), str)}
    given |= {name: bool(given[name]) for name in _SWITCHES if given.get(name) in (0, 1)}
    return json.dumps(given, allow_nan=False, default=_plain)
