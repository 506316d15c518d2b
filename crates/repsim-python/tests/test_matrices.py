"""`rs.matrix` gives NumPy's result for every kind."""

import re

import numpy as np
import pytest
import repsim_rs as rs

RANDOM = np.random.default_rng(0)
# With 64 features or more, f16 multiplies in integers where the processor can.
X = RANDOM.normal(size=(37, 67)) + 0.5
W = RANDOM.normal(size=(21, 67))
OMEGA = RANDOM.normal(size=(67, 3)) / 16
TOLERANCES = {"f64": 1e-10, "f32": 2e-5, "f16": 4e-3}


def squared_distances(x, w):
    return ((x[:, None] - w[None]) ** 2).sum(axis=-1)


def cosine_distances(x, w):
    return 1 - x @ w.T / np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(w, axis=1))


def gaussian(x, w):
    """The kernel whose σ is the median distance. A set of rows against itself counts only the pairs i < j."""
    squares = squared_distances(x, w)
    median = np.median(squares[np.triu_indices(len(x), 1)] if w is x else squares)
    return np.exp(-squares / (2 * median))


def exponential_distances(x, w):
    u = x @ OMEGA
    v = w @ OMEGA
    return np.exp((u * u).sum(axis=1))[:, None] + np.exp((v * v).sum(axis=1)) - 2 * np.exp(u @ v.T)


FORMULAS = {
    "gram": lambda x, w: x @ w.T,
    "sqeuclidean": squared_distances,
    "euclidean": lambda x, w: np.sqrt(squared_distances(x, w)),
    "cosine": cosine_distances,
    "correlation": lambda x, w: 1 - np.corrcoef(x, w)[: len(x), len(x) :],
    "gaussian": gaussian,
    "gaussian-distance": lambda x, w: np.sqrt(2 - 2 * gaussian(x, w)),
    "gaussian-distance-squared": lambda x, w: 2 - 2 * gaussian(x, w),
    "exponential-distance-squared": exponential_distances,
}


def test_the_docstring_names_the_kinds_that_are_tested():
    kinds = re.search(r"kind: (.*?)X:", rs.matrix.__doc__, re.DOTALL).group(1)
    assert re.findall(r'"(.*?)"', kinds) == list(FORMULAS)


@pytest.mark.parametrize("kind", FORMULAS)
@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("w", [W, None], ids=["with W", "without W"])
def test_each_kind_follows_its_formula(kind, precision, w):
    omega = OMEGA if kind.startswith("exponential") else None
    matrix = rs.matrix(kind, X, w, omega=omega, precision=precision, device="cpu")
    expected = FORMULAS[kind](X, X if w is None else w)
    assert matrix.dtype == (np.float64 if precision == "f64" else np.float32)
    assert matrix == pytest.approx(expected, rel=0, abs=TOLERANCES[precision] * np.abs(expected).max())
    if w is None and kind not in ("gram", "gaussian"):
        assert not matrix.diagonal().any()


def test_a_gaussian_takes_its_bandwidths_and_relevances():
    sigmas = np.linspace(6, 12, len(W))
    relevances = np.linspace(0, 2, X.shape[1])
    squares = squared_distances(X, W)
    weighted_squares = squared_distances(X * np.sqrt(relevances), W * np.sqrt(relevances))
    for options, exponents in [
        ({"sigma": 8}, squares / 128),
        ({"sigma": "median"}, squares / (2 * np.median(squares))),
        ({"sigmas": sigmas}, squares / (2 * sigmas**2)),
        ({"sigma": 8, "relevances": relevances}, weighted_squares / 128),
    ]:
        assert rs.matrix("gaussian", X, W, **options) == pytest.approx(np.exp(-exponents), abs=TOLERANCES["f32"])


@pytest.mark.parametrize(
    ("kind", "options", "words"),
    [
        ("manhattan", {}, "unknown kind"),
        ("gram", {"sigma": 1.0}, "does not take `sigma`"),
        ("gram", {"W": W[:, :5]}, "5 features"),
        ("gram", {"W": W[None]}, "give rows × features"),
        ("gram", {"W": W[:0]}, "W: there is nothing to compute"),
        ("gaussian", {"sigma": 1.0, "sigmas": np.ones(len(W))}, "not both"),
        ("gaussian", {"sigma": "mean"}, "a number or 'median'"),
        ("gaussian", {"sigma": np.nan}, "sigma must be finite"),
        ("exponential-distance-squared", {"W": W * np.inf, "omega": np.zeros((W.shape[1], 2))}, "W: row 0 has non-f"),
        ("exponential-distance-squared", {}, "needs `omega`"),
    ],
)
def test_a_wrong_argument_is_named(kind, options, words):
    with pytest.raises(ValueError, match=words):
        rs.matrix(kind, X, **options)
