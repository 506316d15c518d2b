"""Gram, distance and kernel matrices."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import as_array, as_numbers
from ._keywords import checks_keywords, keywords_except
from ._settings import Size, settings_json

Matrix = NDArray[np.floating[Any]]

#: The kernels' parameters that go to the native module as settings, and the number of axes of each.
NDIM_OF_PARAMETER = {"sigma": 0, "sigmas": 1, "relevances": 1}


@checks_keywords
def matrix(
    kind: str,
    X: Any,
    W: Any = None,
    *,
    sigma: float | str | None = None,
    sigmas: Any = None,
    relevances: Any = None,
    omega: Any = None,
    device: str = "auto",
    precision: str = "f32",
    threads: int | None = None,
    memory: Size | None = None,
    gpu_memory: Size | None = None,
) -> Matrix:
    """A Gram, distance or kernel matrix, with an entry for each row of X and each row of W.

    Args:
        kind: "gram", "sqeuclidean", "euclidean", "cosine", "correlation", "gaussian", "gaussian-distance",
            "gaussian-distance-squared" or "exponential-distance-squared".
        X: The first set of rows, n × d.
        W: The second set of rows, m × d. The default is X.
        sigma: The bandwidth σ of the Gaussian kinds. The default is "median": the median distance over all entries, or
            over the pairs i < j if there is no W.
        sigmas: For the Gaussian kinds, one bandwidth for each row of W, in place of `sigma`.
        relevances: For the Gaussian kinds, one weight for each feature's squared difference.
        omega: The projection Ω of the exponential distance, with d rows.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: The type of the products' operands: "f32", "f16" or "f64".
        threads: The number of threads. The default is all that are allowed.
        memory: The most host memory to use, in bytes or as in "16GiB".
        gpu_memory: The size of GPU to plan for and stay within.

    Returns:
        An n × m array, in float32 unless `precision` is "f64".
    """
    keywords = keywords_except(locals(), "kind", "X", "W", "omega")
    if sigma is not None and sigmas is not None:
        raise ValueError("give sigma or sigmas, and not both")
    if isinstance(sigma, str):
        if sigma != "median":
            raise ValueError(f"sigma is {sigma!r}; give a number or 'median'")
        del keywords["sigma"]
    options = {name: value for name, value in keywords.items() if value is not None}
    return compute_matrix(kind, X, W, options, None if omega is None else as_numbers("omega", omega, ndim=2))


def compute_matrix(
    kind: str, X: Any, W: Any, options: dict[str, Any], omega: NDArray[np.float64] | None = None
) -> Matrix:
    """`options` holds the hardware's keywords and the kernel's parameters."""
    rows = _as_rows("X", X)
    prototypes = None if W is None else _as_rows("W", W)
    parameters = {
        name: as_numbers(name, options[name], ndim) for name, ndim in NDIM_OF_PARAMETER.items() if name in options
    }
    return _native.matrix(kind, rows, prototypes, omega, settings_json(options | parameters))


def _as_rows(name: str, values: Any) -> NDArray[Any]:
    """More axes are refused, since they may be a batch as well as a row's features."""
    array = as_array(name, values)
    if array.ndim != 2:
        raise ValueError(f"{name} has shape {array.shape}; give rows × features")
    return array
