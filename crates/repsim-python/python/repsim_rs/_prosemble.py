"""Replacements for the kernel functions of prosemble, a Python package for prototype-based learning.

They have the names and the arguments of those in `prosemble.core.kernel`.
"""

from __future__ import annotations

from typing import Any

from ._arrays import as_numbers
from ._keywords import checks_keywords, keywords_except
from ._matrices import Matrix, compute_matrix
from ._settings import Size


@checks_keywords
def gaussian_kernel(
    x: Any,
    y: Any,
    sigma: float,
) -> float:
    """The Gaussian kernel exp(−‖x − y‖² / 2σ²) of two vectors.

    Args:
        x: A vector.
        y: A vector of the same length.
        sigma: The bandwidth σ, which must be positive.

    Returns:
        The kernel's value, computed in float64 on the CPU.
    """
    x_row = as_numbers("x", x, ndim=1)[None]
    y_row = as_numbers("y", y, ndim=1)[None]
    return float(batch_gaussian_kernel(x_row, y_row, sigma, device="cpu", precision="f64", threads=1)[0, 0])


@checks_keywords
def batch_gaussian_kernel(
    X: Any,
    Y: Any,
    sigma: float,
    *,
    device: str = "auto",
    precision: str = "f32",
    threads: int | None = None,
    memory: Size | None = None,
    gpu_memory: Size | None = None,
) -> Matrix:
    """The Gaussian kernel exp(−‖x − y‖² / 2σ²) of each row of X with each row of Y.

    Args:
        X: The first set of rows, n × d.
        Y: The second set of rows, m × d.
        sigma: The bandwidth σ, which must be positive.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: The type of the products' operands: "f32", "f16" or "f64".
        threads: The number of threads. The default is all that are allowed.
        memory: The most host memory to use, in bytes or as in "16GiB".
        gpu_memory: The size of GPU to plan for and stay within.

    Returns:
        An n × m array, in float32 unless `precision` is "f64".
    """
    return compute_matrix("gaussian", X, Y, keywords_except(locals(), "X", "Y"))


@checks_keywords
def kernel_distance_squared(
    X: Any,
    Y: Any,
    sigma: float,
    *,
    device: str = "auto",
    precision: str = "f32",
    threads: int | None = None,
    memory: Size | None = None,
    gpu_memory: Size | None = None,
) -> Matrix:
    """The squared distance 2(1 − exp(−‖x − y‖² / 2σ²)) in the Gaussian kernel's feature space.

    Args:
        X: The first set of rows, n × d.
        Y: The second set of rows, m × d.
        sigma: The bandwidth σ, which must be positive.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: The type of the products' operands: "f32", "f16" or "f64".
        threads: The number of threads. The default is all that are allowed.
        memory: The most host memory to use, in bytes or as in "16GiB".
        gpu_memory: The size of GPU to plan for and stay within.

    Returns:
        An n × m array, in float32 unless `precision` is "f64".
    """
    return compute_matrix("gaussian-distance-squared", X, Y, keywords_except(locals(), "X", "Y"))


@checks_keywords
def kernel_distance(
    X: Any,
    Y: Any,
    sigma: float,
    *,
    device: str = "auto",
    precision: str = "f32",
    threads: int | None = None,
    memory: Size | None = None,
    gpu_memory: Size | None = None,
) -> Matrix:
    """The square root of `kernel_distance_squared`.

    Args:
        X: The first set of rows, n × d.
        Y: The second set of rows, m × d.
        sigma: The bandwidth σ, which must be positive.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: The type of the products' operands: "f32", "f16" or "f64".
        threads: The number of threads. The default is all that are allowed.
        memory: The most host memory to use, in bytes or as in "16GiB".
        gpu_memory: The size of GPU to plan for and stay within.

    Returns:
        An n × m array, in float32 unless `precision` is "f64".
    """
    return compute_matrix("gaussian-distance", X, Y, keywords_except(locals(), "X", "Y"))


@checks_keywords
def kernel_distance_squared_per_proto(
    X: Any,
    W: Any,
    sigmas: Any,
    *,
    device: str = "auto",
    precision: str = "f32",
    threads: int | None = None,
    memory: Size | None = None,
    gpu_memory: Size | None = None,
) -> Matrix:
    """`kernel_distance_squared` with one σ for each row of W.

    Args:
        X: The first set of rows, n × d.
        W: The prototypes, m × d.
        sigmas: One positive bandwidth for each row of W.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: The type of the products' operands: "f32", "f16" or "f64".
        threads: The number of threads. The default is all that are allowed.
        memory: The most host memory to use, in bytes or as in "16GiB".
        gpu_memory: The size of GPU to plan for and stay within.

    Returns:
        An n × m array, in float32 unless `precision` is "f64".
    """
    return compute_matrix("gaussian-distance-squared", X, W, keywords_except(locals(), "X", "W"))


@checks_keywords
def kernel_distance_squared_relevance(
    X: Any,
    W: Any,
    sigmas: Any,
    relevances: Any,
    *,
    device: str = "auto",
    precision: str = "f32",
    threads: int | None = None,
    memory: Size | None = None,
    gpu_memory: Size | None = None,
) -> Matrix:
    """`kernel_distance_squared_per_proto`, with each feature's squared difference weighted by its relevance.

    Args:
        X: The first set of rows, n × d.
        W: The prototypes, m × d.
        sigmas: One positive bandwidth for each row of W.
        relevances: One weight for each of the d features. None may be negative.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: The type of the products' operands: "f32", "f16" or "f64".
        threads: The number of threads. The default is all that are allowed.
        memory: The most host memory to use, in bytes or as in "16GiB".
        gpu_memory: The size of GPU to plan for and stay within.

    Returns:
        An n × m array, in float32 unless `precision` is "f64".
    """
    return compute_matrix("gaussian-distance-squared", X, W, keywords_except(locals(), "X", "W"))


@checks_keywords
def exponential_kernel_distance_squared(
    X: Any,
    W: Any,
    omega_hat: Any,
    *,
    device: str = "auto",
    precision: str = "f32",
    threads: int | None = None,
    memory: Size | None = None,
    gpu_memory: Size | None = None,
) -> Matrix:
    """The squared distance exp(u·u) + exp(v·v) − 2·exp(u·v), with u = Ωᵀx and v = Ωᵀw.

    Args:
        X: The first set of rows, n × d.
        W: The prototypes, m × d.
        omega_hat: The matrix Ω, with d rows.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: The type of the products' operands: "f32", "f16" or "f64".
        threads: The number of threads. The default is all that are allowed.
        memory: The most host memory to use, in bytes or as in "16GiB".
        gpu_memory: The size of GPU to plan for and stay within.

    Returns:
        An n × m array, in float32 unless `precision` is "f64".
    """
    options = keywords_except(locals(), "X", "W", "omega_hat")
    omega = as_numbers("omega_hat", omega_hat, ndim=2)
    return compute_matrix("exponential-distance-squared", X, W, options, omega)
