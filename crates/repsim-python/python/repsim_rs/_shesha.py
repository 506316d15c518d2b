"""Replacements for the functions of `shesha.sim`, a Python package's module of similarity measures.

They have shesha's names and arguments, and repsim's definitions. Each is one measure of `compare`.
"""

from __future__ import annotations

from typing import Any

from ._compare import Score, compare
from ._keywords import checks_keywords, keywords_except
from ._nan_policy import apply_nan_policy
from ._settings import Axes, Globs, Pool, SampleLabels, Seed, Side, Size


@checks_keywords
def cka(
    X: Any,
    Y: Any,
    debiased: bool = False,
    n_bootstrap_ci: int | None = None,
    ci: float = 0.95,
    seed: Seed | None = None,
    *,
    return_type: str = "float",
    bootstrap: int | None = None,
    interval: str = "auto",
    permutations: int | None = None,
    groups: SampleLabels | None = None,
    time_series: bool = False,
    independent: bool = False,
    axes: Axes | None = None,
    pool: Pool | None = None,
    channels_last: bool | Globs = False,
    join: bool = False,
    ids: SampleLabels | None = None,
    intersect: bool = False,
    samples: int | str | None = None,
    standardize: bool = False,
    device: str = "auto",
    precision: str = "f32",
    threads: int | None = None,
    memory: Size | None = None,
    gpu_memory: Size | None = None,
) -> Score:
    """Linear centred kernel alignment.

    `compare` explains the keywords more fully.

    Args:
        X: The first layer, with samples along its first axis.
        Y: The second layer, for the same samples. Its width may differ.
        debiased: Whether to use the unbiased HSIC estimator, as `cka_debiased` does.
        n_bootstrap_ci: shesha's name for `bootstrap`. Give only one of the two.
        ci: The level of the interval, between 0 and 1.
        seed: The seed of resamples, shuffles and a subset of `samples`: an integer or a NumPy `Generator`.
        return_type: "float", or "result" for a `StabilityResult`.
        bootstrap: The number of resamples for a confidence interval. None gives no interval.
        interval: The method of the interval: "auto", "jackknife" or "percentile".
        permutations: The number of shuffles for a test against chance. None gives no test.
        groups: Each sample's group, which resamples and shuffles keep together: labels, a file or a column's name.
        time_series: Whether rows follow each other in time, within each group or throughout.
        independent: Declares that rows are independent stimuli, even if they are sorted or some are equal.
        axes: What the axes are, as in "sample,repeat,feature" or `{"Y": "feature,sample"}`.
        pool: How tokens or positions become one row: "mean", "first", "last" or "flatten", which is the default.
        channels_last: Which feature maps are (samples, height, width, channels): True for all, or globs.
        join: Whether the items of a list are batches, that is, consecutive rows of one layer.
        ids: The ids by which rows are matched: labels, a column's name, or "none" to match by position.
        intersect: Whether to keep only the stimuli that all inputs have.
        samples: Keeps the samples "START:END", or a random subset of this many.
        standardize: Whether to give every column mean 0 and variance 1.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: The type of the products' operands: "f32", "f16" or "f64".
        threads: The number of threads. The default is all that are allowed.
        memory: The most host memory to use, in bytes or as in "16GiB".
        gpu_memory: The size of GPU to plan for and stay within.

    Returns:
        The score, as a float. With an interval or `permutations`, a dict as from `compare`. With
            `return_type="result"`, a `StabilityResult`.
    """
    options = keywords_except(locals(), "X", "Y", "debiased")
    return compare(X, Y, "cka-debiased" if debiased else "cka", **options)


@checks_keywords
def cka_linear(
    X: Any,
    Y: Any,
    n_bootstrap_ci: int | None = None,
    ci: float = 0.95,
    seed: Seed | None = None,
    *,
    return_type: str = "float",
    bootstrap: int | None = None,
    interval: str = "auto",
    permutations: int | None = None,
    groups: SampleLabels | None = None,
    time_series: bool = False,
    independent: bool = False,
    axes: Axes | None = None,
    pool: Pool | None = None,
    channels_last: bool | Globs = False,
    join: bool = False,
    ids: SampleLabels | None = None,
    intersect: bool = False,
    samples: int | str | None = None,
    standardize: bool = False,
    device: str = "auto",
    precision: str = "f32",
    threads: int | None = None,
    memory: Size | None = None,
    gpu_memory: Size | None = None,
) -> Score:
    """Linear CKA with the biased HSIC estimator.

    `compare` explains the keywords more fully.

    Args:
        X: The first layer, with samples along its first axis.
        Y: The second layer, for the same samples. Its width may differ.
        n_bootstrap_ci: shesha's name for `bootstrap`. Give only one of the two.
        ci: The level of the interval, between 0 and 1.
        seed: The seed of resamples, shuffles and a subset of `samples`: an integer or a NumPy `Generator`.
        return_type: "float", or "result" for a `StabilityResult`.
        bootstrap: The number of resamples for a confidence interval. None gives no interval.
        interval: The method of the interval: "auto", "jackknife" or "percentile".
        permutations: The number of shuffles for a test against chance. None gives no test.
        groups: Each sample's group, which resamples and shuffles keep together: labels, a file or a column's name.
        time_series: Whether rows follow each other in time, within each group or throughout.
        independent: Declares that rows are independent stimuli, even if they are sorted or some are equal.
        axes: What the axes are, as in "sample,repeat,feature" or `{"Y": "feature,sample"}`.
        pool: How tokens or positions become one row: "mean", "first", "last" or "flatten", which is the default.
        channels_last: Which feature maps are (samples, height, width, channels): True for all, or globs.
        join: Whether the items of a list are batches, that is, consecutive rows of one layer.
        ids: The ids by which rows are matched: labels, a column's name, or "none" to match by position.
        intersect: Whether to keep only the stimuli that all inputs have.
        samples: Keeps the samples "START:END", or a random subset of this many.
        standardize: Whether to give every column mean 0 and variance 1.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: The type of the products' operands: "f32", "f16" or "f64".
        threads: The number of threads. The default is all that are allowed.
        memory: The most host memory to use, in bytes or as in "16GiB".
        gpu_memory: The size of GPU to plan for and stay within.

    Returns:
        The score, as a float. With an interval or `permutations`, a dict as from `compare`. With
            `return_type="result"`, a `StabilityResult`.
    """
    return compare(X, Y, "cka", **keywords_except(locals(), "X", "Y"))


@checks_keywords
def cka_debiased(
    X: Any,
    Y: Any,
    n_bootstrap_ci: int | None = None,
    ci: float = 0.95,
    seed: Seed | None = None,
    *,
    return_type: str = "float",
    bootstrap: int | None = None,
    interval: str = "auto",
    permutations: int | None = None,
    groups: SampleLabels | None = None,
    time_series: bool = False,
    independent: bool = False,
    axes: Axes | None = None,
    pool: Pool | None = None,
    channels_last: bool | Globs = False,
    join: bool = False,
    ids: SampleLabels | None = None,
    intersect: bool = False,
    samples: int | str | None = None,
    standardize: bool = False,
    device: str = "auto",
    precision: str = "f32",
    threads: int | None = None,
    memory: Size | None = None,
    gpu_memory: Size | None = None,
) -> Score:
    """Linear CKA with the unbiased HSIC estimator. It may be negative.

    `compare` explains the keywords more fully.

    Args:
        X: The first layer, with samples along its first axis.
        Y: The second layer, for the same samples. Its width may differ.
        n_bootstrap_ci: shesha's name for `bootstrap`. Give only one of the two.
        ci: The level of the interval, between 0 and 1.
        seed: The seed of resamples, shuffles and a subset of `samples`: an integer or a NumPy `Generator`.
        return_type: "float", or "result" for a `StabilityResult`.
        bootstrap: The number of resamples for a confidence interval. None gives no interval.
        interval: The method of the interval: "auto", "jackknife" or "percentile".
        permutations: The number of shuffles for a test against chance. None gives no test.
        groups: Each sample's group, which resamples and shuffles keep together: labels, a file or a column's name.
        time_series: Whether rows follow each other in time, within each group or throughout.
        independent: Declares that rows are independent stimuli, even if they are sorted or some are equal.
        axes: What the axes are, as in "sample,repeat,feature" or `{"Y": "feature,sample"}`.
        pool: How tokens or positions become one row: "mean", "first", "last" or "flatten", which is the default.
        channels_last: Which feature maps are (samples, height, width, channels): True for all, or globs.
        join: Whether the items of a list are batches, that is, consecutive rows of one layer.
        ids: The ids by which rows are matched: labels, a column's name, or "none" to match by position.
        intersect: Whether to keep only the stimuli that all inputs have.
        samples: Keeps the samples "START:END", or a random subset of this many.
        standardize: Whether to give every column mean 0 and variance 1.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: The type of the products' operands: "f32", "f16" or "f64".
        threads: The number of threads. The default is all that are allowed.
        memory: The most host memory to use, in bytes or as in "16GiB".
        gpu_memory: The size of GPU to plan for and stay within.

    Returns:
        The score, as a float. With an interval or `permutations`, a dict as from `compare`. With
            `return_type="result"`, a `StabilityResult`.
    """
    return compare(X, Y, "cka-debiased", **keywords_except(locals(), "X", "Y"))


@checks_keywords
def procrustes_similarity(
    X: Any,
    Y: Any,
    center: bool = True,
    scale: bool = True,
    n_bootstrap_ci: int | None = None,
    ci: float = 0.95,
    seed: Seed | None = None,
    *,
    return_type: str = "float",
    bootstrap: int | None = None,
    interval: str = "auto",
    permutations: int | None = None,
    groups: SampleLabels | None = None,
    time_series: bool = False,
    independent: bool = False,
    axes: Axes | None = None,
    pool: Pool | None = None,
    channels_last: bool | Globs = False,
    join: bool = False,
    ids: SampleLabels | None = None,
    intersect: bool = False,
    samples: int | str | None = None,
    standardize: bool = False,
    device: str = "auto",
    precision: str = "f32",
    threads: int | None = None,
    memory: Size | None = None,
    gpu_memory: Size | None = None,
) -> Score:
    """How well a rotation maps one layer onto the other, from 0 to 1.

    `compare` explains the keywords more fully.

    Args:
        X: The first layer, with samples along its first axis.
        Y: The second layer, for the same samples. Its width may differ.
        center: Whether each column is centred.
        scale: Whether each layer is given unit norm.
        n_bootstrap_ci: shesha's name for `bootstrap`. Give only one of the two.
        ci: The level of the interval, between 0 and 1.
        seed: The seed of resamples, shuffles and a subset of `samples`: an integer or a NumPy `Generator`.
        return_type: "float", or "result" for a `StabilityResult`.
        bootstrap: The number of resamples for a confidence interval. None gives no interval.
        interval: The method of the interval: "auto", "jackknife" or "percentile".
        permutations: The number of shuffles for a test against chance. None gives no test.
        groups: Each sample's group, which resamples and shuffles keep together: labels, a file or a column's name.
        time_series: Whether rows follow each other in time, within each group or throughout.
        independent: Declares that rows are independent stimuli, even if they are sorted or some are equal.
        axes: What the axes are, as in "sample,repeat,feature" or `{"Y": "feature,sample"}`.
        pool: How tokens or positions become one row: "mean", "first", "last" or "flatten", which is the default.
        channels_last: Which feature maps are (samples, height, width, channels): True for all, or globs.
        join: Whether the items of a list are batches, that is, consecutive rows of one layer.
        ids: The ids by which rows are matched: labels, a column's name, or "none" to match by position.
        intersect: Whether to keep only the stimuli that all inputs have.
        samples: Keeps the samples "START:END", or a random subset of this many.
        standardize: Whether to give every column mean 0 and variance 1.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: The type of the products' operands: "f32", "f16" or "f64".
        threads: The number of threads. The default is all that are allowed.
        memory: The most host memory to use, in bytes or as in "16GiB".
        gpu_memory: The size of GPU to plan for and stay within.

    Returns:
        The score, as a float. With an interval or `permutations`, a dict as from `compare`. With
            `return_type="result"`, a `StabilityResult`.
    """
    return compare(X, Y, "procrustes", **keywords_except(locals(), "X", "Y"))


@checks_keywords
def rdm_similarity(
    X: Any,
    Y: Any,
    metric: str = "cosine",
    method: str = "spearman",
    n_bootstrap_ci: int | None = None,
    ci: float = 0.95,
    seed: Seed | None = None,
    nan_policy: str = "propagate",
    *,
    return_type: str = "float",
    bootstrap: int | None = None,
    interval: str = "auto",
    permutations: int | None = None,
    groups: SampleLabels | None = None,
    time_series: bool = False,
    independent: bool = False,
    axes: Axes | None = None,
    pool: Pool | None = None,
    channels_last: bool | Globs = False,
    join: bool = False,
    ids: SampleLabels | None = None,
    intersect: bool = False,
    samples: int | str | None = None,
    standardize: bool = False,
    rdm: Side | None = None,
    similarity: bool | Side = False,
    device: str = "auto",
    precision: str = "f32",
    threads: int | None = None,
    memory: Size | None = None,
    gpu_memory: Size | None = None,
) -> Score:
    """The correlation between the two layers' pairwise distances (RSA).

    `compare` explains the keywords more fully.

    Args:
        X: The first layer, with samples along its first axis.
        Y: The second layer, for the same samples. Its width may differ.
        metric: The distance between samples: "cosine", "correlation" or "euclidean".
        method: The correlation between the distances: "spearman", "pearson" or "rho-a".
        n_bootstrap_ci: shesha's name for `bootstrap`. Give only one of the two.
        ci: The level of the interval, between 0 and 1.
        seed: The seed of resamples, shuffles and a subset of `samples`: an integer or a NumPy `Generator`.
        nan_policy: What becomes of a row without distances, such as a row of zeros under "cosine". "propagate" gives
            NaN, "raise" an error, "omit" leaves out its pairs, and "replace" puts them at distance 1.
        return_type: "float", or "result" for a `StabilityResult`.
        bootstrap: The number of resamples for a confidence interval. None gives no interval.
        interval: The method of the interval: "auto", "jackknife" or "percentile".
        permutations: The number of shuffles for a test against chance. None gives no test.
        groups: Each sample's group, which resamples and shuffles keep together: labels, a file or a column's name.
        time_series: Whether rows follow each other in time, within each group or throughout.
        independent: Declares that rows are independent stimuli, even if they are sorted or some are equal.
        axes: What the axes are, as in "sample,repeat,feature" or `{"Y": "feature,sample"}`.
        pool: How tokens or positions become one row: "mean", "first", "last" or "flatten", which is the default.
        channels_last: Which feature maps are (samples, height, width, channels): True for all, or globs.
        join: Whether the items of a list are batches, that is, consecutive rows of one layer.
        ids: The ids by which rows are matched: labels, a column's name, or "none" to match by position.
        intersect: Whether to keep only the stimuli that all inputs have.
        samples: Keeps the samples "START:END", or a random subset of this many.
        standardize: Whether to give every column mean 0 and variance 1.
        rdm: Which inputs are precomputed RDMs, square or condensed, for RSA: "x", "y" or "both".
        similarity: Where larger values mean closer samples: True for all RDMs, or a side, as in `rdm`.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: The type of the products' operands: "f32", "f16" or "f64".
        threads: The number of threads. The default is all that are allowed.
        memory: The most host memory to use, in bytes or as in "16GiB".
        gpu_memory: The size of GPU to plan for and stay within.

    Returns:
        The score, as a float. With an interval or `permutations`, a dict as from `compare`. With
            `return_type="result"`, a `StabilityResult`.
    """
    options = keywords_except(locals(), "X", "Y", "metric", "method", "nan_policy")
    pair = apply_nan_policy(X, Y, metric, nan_policy, options)
    if pair.are_rdms:
        options["rdm"] = "both"
    return compare(pair.x, pair.y, f"rsa-{metric}-{method}", **options)
