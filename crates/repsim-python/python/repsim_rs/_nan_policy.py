"""The keyword `nan_policy`, taken from version 0.3.0 of the Python package shesha.

It says what RSA does with a sample whose distances to the others are undefined, such as a row of zeros under "cosine".
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import as_layer
from ._settings import is_given, settings_json
from ._warnings import warn

NAN_POLICIES = ("raise", "omit", "propagate", "replace")
#: With these keywords, the rows of X and Y are no longer the samples that are scored.
ROW_CHANGING_KEYWORDS = ("axes", "rdm", "pool", "join", "ids", "intersect", "standardize")


class Pair(NamedTuple):
    """The two inputs to score."""

    x: Any
    y: Any
    #: Whether the policy has turned both layers into RDMs.
    are_rdms: bool = False


def apply_nan_policy(X: Any, Y: Any, metric: str, policy: str, options: dict[str, Any]) -> Pair:
    """Deals with the undefined distances of two layers. Layers without any are returned as they are."""
    if policy not in NAN_POLICIES:
        raise ValueError(f"unknown nan_policy {policy!r}: use {', '.join(NAN_POLICIES)}")
    if policy == "propagate":
        return Pair(X, Y)
    for keyword in ROW_CHANGING_KEYWORDS:
        if is_given(options.get(keyword)):
            raise ValueError(f"nan_policy={policy!r} takes two plain layers, and so no {keyword}")

    x = _as_float64_rows("X", X)
    y = _as_float64_rows("Y", Y)
    if len(x) != len(y):
        # The layers pass unchanged, so that scoring reports their different numbers of samples.
        return Pair(X, Y)

    defined_in_x = _rows_with_distances(x, metric)
    defined_in_y = _rows_with_distances(y, metric)
    defined = defined_in_x & defined_in_y
    if defined.all():
        return Pair(X, Y)

    problem = f"{len(x) - defined.sum()} of {len(x)} samples, from row {defined.argmin()}, have no {metric} distance"
    if policy == "raise":
        raise ValueError(f"{problem}; give nan_policy='omit', 'propagate' or 'replace'")
    if policy == "omit":
        if options.get("groups") is not None or options.get("time_series"):
            raise ValueError(f"{problem}; drop those rows yourself, since the design of the samples must follow them")
        warn(f"{problem}, and their pairs are left out")
        return Pair(x[defined], y[defined])

    # The policy is "replace".
    warn(f"{problem}, and get the distance 1, which can invent structure; prefer nan_policy='omit'")
    return Pair(_filled_rdm(x, defined_in_x, metric), _filled_rdm(y, defined_in_y, metric), are_rdms=True)


def _as_float64_rows(name: str, values: Any) -> NDArray[np.float64]:
    layer = as_layer(name, values)
    if layer.dtype == np.int16:
        # `as_layer` gives bfloat16 as int16 with the same bits, which are the upper half of a float32's.
        layer = (layer.astype(np.int32) << 16).view(np.float32)
    return layer.astype(np.float64).reshape(len(layer), -1)


def _rows_with_distances(layer: NDArray[np.float64], metric: str) -> NDArray[np.bool_]:
    """For each row, whether its distances are defined.

    It must be finite. For "cosine" it must also not be all zeros, and for "correlation" not be constant.
    """
    is_finite = np.isfinite(layer).all(axis=1)
    if metric == "euclidean":
        return np.asarray(is_finite)

    baseline = layer[:, :1] if metric == "correlation" else 0
    return np.asarray(is_finite & (layer != baseline).any(axis=1))


def _filled_rdm(layer: NDArray[np.float64], defined: NDArray[np.bool_], metric: str) -> NDArray[np.float64]:
    """A square RDM in which the rows that are not `defined` lie at distance 1 from all others."""
    rdm = np.ones((len(layer), len(layer)))
    if defined.any():
        rows = layer[defined]
        no_omega = None
        settings = settings_json({"precision": "f64"})
        rdm[np.ix_(defined, defined)] = _native.matrix(metric, rows, rows, no_omega, settings)

    # Mirroring the upper triangle makes the RDM exactly symmetric, with zeros on its diagonal.
    upper = np.triu(rdm, 1)
    return np.asarray(upper + upper.T)
