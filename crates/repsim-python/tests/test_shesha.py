"""The functions under shesha's names, and the keywords of shesha 0.3.0."""

import numpy as np
import pytest
import repsim_rs as rs
from helpers import related_layers

X = np.random.default_rng(0).normal(size=(60, 6))
Y = np.tanh(X)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_the_arguments_have_sheshas_names_and_order():
    assert rs.cka(X, Y, False, None, 0.95, None) == rs.cka_linear(X=X, Y=Y) == rs.compare(X, Y, "cka")

    interval_keys = {"score", "mean", "ci_low", "ci_high", "std", "n_bootstraps", "ci_level", "method", "seed"}
    keywords = {"n_bootstrap_ci": 9, "ci": 0.8, "seed": 1}
    for figures in [
        rs.cka(X, Y, debiased=True, **keywords),
        rs.cka_linear(X, Y, 9, 0.8, 1),
        rs.cka_debiased(X, Y, interval="percentile", **keywords),
        rs.procrustes_similarity(X, Y, False, False, 9, 0.8, 1),
        rs.procrustes_similarity(X, Y, center=True, scale=False, **keywords),
        rs.rdm_similarity(X, Y, "euclidean", "rho-a", 9, 0.8, 1),
        rs.rdm_similarity(X, Y, metric="correlation", method="pearson", **keywords),
    ]:
        assert interval_keys <= set(figures)
        assert (figures["ci_level"], figures["seed"]) == (0.8, 1)


def test_an_interval_has_the_keys_of_shesha():
    figures = rs.cka(*related_layers(), debiased=True, n_bootstrap_ci=50, ci=0.9, seed=np.int64(1))
    assert figures["ci_low"] < figures["score"] < figures["ci_high"]
    assert (figures["n_bootstraps"], figures["ci_level"], figures["method"]) == (50, 0.9, "distinct-pairs")
    assert figures == rs.cka_debiased(*related_layers(), 50, 0.9, 1, threads=1)


def test_bootstrap_is_the_commands_name_for_sheshas():
    assert rs.compare(X, Y, bootstrap=30, seed=1) == rs.cka_debiased(X, Y, 30, seed=1)
    assert rs.cka_debiased(X, Y, bootstrap=30, seed=1)["n_bootstraps"] == 30
    with pytest.raises(TypeError, match="one of the two"):
        rs.cka(X, Y, n_bootstrap_ci=30, bootstrap=30)


def test_sheshas_result_type():
    result = rs.cka(X, X**2, n_bootstrap_ci=9, seed=1, return_type="result")
    plain = rs.cka(X, X**2, n_bootstrap_ci=9, seed=1, return_type="float")
    assert (float(result), result.data_ci_low, result.ci_level) == (plain["score"], plain["ci_low"], 0.95)
    bare = rs.procrustes_similarity(X, X, return_type="result")
    assert bare == rs.procrustes_similarity(X, X, return_type="result") and bare.to_dict()["n_bootstraps"] == 0
    with pytest.raises(ValueError, match="return_type"):
        rs.cka(X, X, return_type="dict")


def cosine_distances(layer):
    """The condensed RDM, with NaN for the pairs of a row of zeros."""
    with np.errstate(invalid="ignore"):
        unit_rows = layer / np.linalg.norm(layer, axis=1, keepdims=True)
    return (1 - unit_rows @ unit_rows.T)[np.triu_indices(len(layer), 1)]


def test_sheshas_nan_policies():
    x = X.copy()
    x[4] = 0
    y = X**3
    assert np.isnan(rs.rdm_similarity(x, y)) and np.isnan(rs.rdm_similarity(x, y, nan_policy="propagate"))
    with pytest.raises(ValueError, match="from row 4"):
        rs.rdm_similarity(x, y, nan_policy="raise")

    x_rdm = cosine_distances(x)
    y_rdm = cosine_distances(y)
    defined = ~np.isnan(x_rdm)
    correlations = {
        "omit": np.corrcoef(x_rdm[defined], y_rdm[defined])[0, 1],
        "replace": np.corrcoef(np.nan_to_num(x_rdm, nan=1), y_rdm)[0, 1],
    }
    for policy, expected in correlations.items():
        with pytest.warns(UserWarning, match="1 of 60 samples"):
            score = rs.rdm_similarity(x, y, method="pearson", nan_policy=policy)
        assert score == pytest.approx(expected, abs=1e-5)
