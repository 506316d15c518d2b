"""Programs as they could be written against the release at commit 92e6209. A later release only adds to this file."""

from pathlib import Path

import numpy as np
import pytest
import repsim_rs as rs

FORMAT_1 = Path(__file__).parents[3] / "tests/data/format-1"
HARDWARE = {"device": "cpu", "precision": "f64", "threads": 1, "memory": "1GiB"}
X = np.random.default_rng(0).normal(size=(40, 5))
Y = np.tanh(X)


def test_pairs_keep_their_arguments():
    cka = rs.compare(X=X, Y=Y, measure="cka", **HARDWARE)
    assert isinstance(cka, float)
    assert [rs.cka(X, Y, False, None, 0.95, None), rs.cka_linear(X=X, Y=Y, memory=1 << 30)] == pytest.approx([cka] * 2)
    interval = {"score", "mean", "ci_low", "ci_high", "std", "n_bootstraps", "ci_level", "method", "seed"}
    unsure = {"n_bootstrap_ci": 9, "ci": 0.8, "seed": 1}
    for found in [
        rs.cka(X, Y, debiased=True, **unsure),
        rs.cka_linear(X, Y, 9, 0.8, 1),
        rs.cka_debiased(X, Y, interval="percentile", **unsure),
        rs.procrustes_similarity(X, Y, False, False, 9, 0.8, 1),
        rs.procrustes_similarity(X, Y, center=True, scale=False, **unsure),
        rs.rdm_similarity(X, Y, "euclidean", "rho-a", 9, 0.8, 1),
        rs.rdm_similarity(X, Y, metric="correlation", method="pearson", **unsure),
    ]:
        assert interval <= set(found) and (found["ci_level"], found["seed"]) == (0.8, 1)
    # An option of another measure is no error.
    found = rs.compare(X, Y, "cka-rbf", permutations=9, bandwidth=2, neighbors=3, standardize=True, samples="0:30")
    assert {"score", "p_value", "chance_mean", "n_permutations", "seed"} <= set(found)
    rdm = np.linalg.norm(X[:, None] - X, axis=2)
    assert rs.compare(X, rdm, "rsa-euclidean-pearson", rdm="y", samples=20) == pytest.approx(1)


def test_zoos_keep_their_arguments_and_fields(tmp_path):
    np.save(tmp_path / "net.npy", np.stack([X, Y])[:, :, None])
    reading = {"layers": "layer.*", "layer_axis": 0, "pool": "mean", "skip_bad": True}
    files = rs.score(zoo=[tmp_path / "net.npy"], measures=["cka"], out=tmp_path / "out", **reading, **HARDWARE)
    arrays = rs.score({"net": {"layer.0": X, "layer.1": Y}}, "cka,rsa", against={"y": Y}, permutations=9, seed=0)
    assert files.layers == files.against == arrays.layers == [rs.Layer("net", "layer.0"), ("net", "layer.1")]
    assert (arrays.against[0].model, arrays.against[0].layer, arrays.run) == ("", "y", None)
    assert arrays["cka"][0, 0] == pytest.approx(files.scores["cka"][0, 1], abs=1e-5)
    assert arrays["rsa"].shape == arrays.details["rsa-cosine-spearman"]["p_value"].shape == (2, 1)
    assert rs.load(folder=tmp_path / "out").run["plan"]["request"]["measures"] == ["cka"]
    assert isinstance(rs.__version__, str)


def test_kernels_keep_their_arguments():
    x, w, kernel = [[3.0, 4.0]], [[0.0, 0.0]], np.exp(-0.5)
    assert rs.gaussian_kernel(x=x[0], y=w[0], sigma=5) == pytest.approx(kernel)
    assert rs.batch_gaussian_kernel(X=x, Y=w, sigma=5, **HARDWARE).item() == pytest.approx(kernel)
    squares = [
        rs.kernel_distance_squared(X=x, Y=w, sigma=5),
        rs.kernel_distance(X=x, Y=w, sigma=5) ** 2,
        rs.kernel_distance_squared_per_proto(X=x, W=w, sigmas=[5]),
        rs.kernel_distance_squared_relevance(X=x, W=w, sigmas=[3], relevances=[1, 0]),
    ]
    assert np.ravel(squares) == pytest.approx(2 - 2 * kernel)
    found = rs.exponential_kernel_distance_squared(X=x, W=w, omega_hat=[[0], [0.25]])
    assert found.item() == pytest.approx(np.e - 1)


def test_a_folder_of_format_1_opens_whole():
    old = rs.load(FORMAT_1)
    assert old.undefined["cka"] == {("net", "b"): "no variance"}
    assert (old.against, old.run["format"], old.details["cka"]["method"]) == ([("other", "y")], 1, "jackknife")
    for file in FORMAT_1.glob("*.npy"):
        measure, _, part = file.stem.partition(".")
        assert np.array_equal(old.details[measure][part] if part else old[measure], np.load(file), equal_nan=True)
