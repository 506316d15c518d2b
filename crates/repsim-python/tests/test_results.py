"""Results as a notebook uses them: saved, shown, plotted, summed up and ranked."""

import json
import pickle
import subprocess

import numpy as np
import pandas as pd
import pytest
import repsim_rs as rs
from helpers import COMMAND, TEST_DATA
from matplotlib.figure import Figure

X = np.random.default_rng(0).normal(size=(60, 6))
#: The first model's name looks like HTML and like mathematics, and must be shown as plain text.
ZOO = {"<b>$x^$": {"late": np.tanh(X), "early": X}, "other": {"fc": X**2, "dead": np.zeros((60, 2))}}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def texts(labels):
    return [label.get_text() for label in labels]


def with_subjects(**options):
    """The zoo against two regions of six subjects."""
    it_noise, v1_noise = np.random.default_rng(1).normal(size=(2, 6, *X.shape))
    brain = {
        "IT": dict(zip("abcdef", X + it_noise, strict=True)),
        "V1": dict(zip("abcdef", X + v1_noise, strict=True)),
    }
    return rs.score(ZOO, "rsa", against=brain, subjects=True, **options)


@pytest.mark.parametrize("against", [None, {"brain": X[:, :3], "eye": X[:, 2:]}])
def test_saved_results_load_and_export_as_their_frame(tmp_path, against):
    results = rs.score(ZOO, "cka,rsa", against=against, interval="jackknife", permutations=3)
    for _ in range(2):
        pickle.loads(pickle.dumps(results)).save(tmp_path / "saved")
    loaded = rs.load(tmp_path / "saved")
    np.testing.assert_array_equal(loaded.details["rsa"]["ci_low"], results.details["rsa"]["ci_low"])

    subprocess.run([COMMAND, "export", tmp_path / "saved", "--out", tmp_path / "long.csv"], check=True)
    exported = pd.read_csv(tmp_path / "long.csv")
    frame = results.to_frame()
    assert list(frame) == list(exported)
    for column in frame.select_dtypes("number"):
        np.testing.assert_allclose(frame[column], exported[column], rtol=1e-12)
    assert frame.layer_b.tolist() == exported.layer_b.tolist()
    assert frame.reason.fillna("").tolist() == exported.reason.fillna("").tolist()
    assert results.to_frame("rsa").loc[("other", "fc")].iloc[1] == results["rsa"][2, 1]

    with pytest.raises(ValueError, match="another run"):
        rs.score(ZOO, "cka").save(tmp_path / "saved")


def test_saved_arrays_are_known_again_and_extended(tmp_path):
    old = rs.score({"a": X, "b": X**2}, "cka")
    old.save(tmp_path)
    with pytest.raises(ValueError, match="array b has changed"):
        rs.score({"a": X, "b": X**3}, "cka", out=tmp_path)
    grown = rs.score({"a": X, "c": X**3, "b": X**2}, "cka,rsa", out=tmp_path, extend=True)
    assert grown["cka"][0, 2] == old["cka"][0, 1] and rs.load(tmp_path)["rsa"].shape == (3, 3)


def test_a_folder_of_format_1_opens_whole():
    folder = TEST_DATA / "format-1"
    old = rs.load(folder)
    assert old.undefined["cka"] == {("net", "b"): "no variance"}
    assert (old.against, old.run["format"], old.details["cka"]["method"]) == ([("other", "y")], 1, "jackknife")
    for file in folder.glob("*.npy"):
        measure, _, part = file.stem.partition(".")
        matrix = old.details[measure][part] if part else old[measure]
        assert np.array_equal(matrix, np.load(file), equal_nan=True)


def test_results_are_shown_with_their_names_as_text(tmp_path, capfd):
    results = rs.score(ZOO, "cka,rsa", progress=True)
    assert "scoring [" in capfd.readouterr().err
    assert repr(results).startswith("<Results: 4 layers of 2 models, by cka, rsa-cosine-spearman; ")
    view = results._repr_html_()
    assert "&lt;b&gt;$x^$" in view and "<b>" not in view and f"{results['cka'][0, 1]:.3f}" in view

    ax = results.plot("rsa", Figure().add_subplot(), vmin=0)
    ax.figure.savefig(tmp_path / "map.png")
    assert texts(ax.get_yticklabels()) == ["late", "early", "fc", "dead"]
    assert texts(ax.get_yticklabels(minor=True)) == ["<b>$x^$", "other"]
    np.testing.assert_array_equal(ax.images[0].get_array().filled(np.nan), results["rsa"])
    assert results.report(tmp_path / "page.html").exists() and (tmp_path / "cka.svg").exists()


def test_the_full_frame_has_both_directions_with_depths_and_tags(tmp_path):
    for seed, scale in enumerate([1, 2]):
        (tmp_path / f"seed{seed}").mkdir()
        np.savez(tmp_path / f"seed{seed}/net.npz", first=X + scale * X**2, second=np.tanh(scale * X))
    results = rs.score(str(tmp_path / "seed{seed}/net.npz"), "cka,ridge", out=tmp_path / "out")
    frame = results.to_frame(full=True)
    subprocess.run([COMMAND, "export", tmp_path / "out", "--full", "--out", tmp_path / "long.csv"], check=True)
    exported = pd.read_csv(tmp_path / "long.csv", dtype={"model_a": str, "model_b": str, "seed_a": str, "seed_b": str})
    pd.testing.assert_frame_equal(frame.drop(columns="reason"), exported.drop(columns="reason"), check_dtype=False)
    last_layer = results.to_frame("cka", full=True).query("seed_a == '1' and depth_a == 1")
    assert last_layer.score.tolist() == results["cka"][3, :3].tolist() and last_layer.seed_b.tolist() == ["0", "0", "1"]


def test_summaries_and_rankings_become_frames():
    results = with_subjects(permutations=19, seed=0)
    summary = results.summary(rule="max")
    row = summary.to_frame().set_index(["model_a", "model_b"]).loc["other", "IT"]
    assert row.score == summary.values[1, 0]
    assert row.p_value == summary.p_value[1, 0]
    assert row.calibrated == summary.calibrated[1, 0]
    assert np.isnan(row.ci_low)
    assert summary.p_value[0, 0] == 0.05
    assert 0 < summary.calibrated[0, 0] < summary.values[0, 0]

    rankings = results.rank()
    v1 = rankings["rsa"]["V1"]
    row = rankings.to_frame().query("target == 'V1' and rank == 1").iloc[0]
    assert row.layer == "early"
    assert row.p_chance == v1["models"][0]["p_chance"]
    assert row.ceiling_upper == v1["noise_ceiling"]["upper"]
    assert rankings.to_frame("comparisons").p_adjusted.tolist()[1:] == [v1["comparisons"][0]["p_adjusted"]]
    assert rs.score(ZOO, "cka").rank().to_frame("comparisons").p.empty


def test_plot_draws_two_models_a_ranking_and_curves(tmp_path):
    def drawn(results, **options):
        ax = results.plot(ax=Figure().add_subplot(), **options)
        ax.figure.savefig(tmp_path / "figure.png")
        return ax

    square = rs.score(ZOO, "ridge")
    ax = drawn(square, models="other", against="<b>$x^$")
    np.testing.assert_array_equal(ax.images[0].get_array().filled(np.nan), square["ridge"][2:, :2])
    assert (ax.get_ylabel(), ax.get_xlabel()) == ("other", "<b>$x^$")
    assert "the row predicts the column" in ax.images[0].colorbar.ax.get_ylabel()
    closest, matched = drawn(square, kind="depth", models="<b>$x^$", against="other").lines
    np.testing.assert_array_equal(closest.get_ydata(), square["ridge"][:2, 2])
    np.testing.assert_array_equal(matched.get_ydata(), [square["ridge"][0, 2], np.nan])

    results = with_subjects()
    ranking = results.rank()["rsa"]["V1"]["models"]
    ax = drawn(results, kind="ranking", against="V1")
    assert [bar.get_width() for bar in ax.containers[0]] == [ranked["mean"] for ranked in ranking]
    assert texts(ax.get_yticklabels()) == ["1. <b>$x^$ (early)", "2. other (fc)"] and "beats 2" in texts(ax.texts)
    curves = drawn(results, kind="depth", against="IT").lines
    np.testing.assert_allclose(curves[0].get_ydata(), results["rsa"][:2, :6].mean(1))
    for options, message in [
        ({"kind": "ranking"}, "against= one of IT, V1"),
        ({"models": "vit"}, "other"),
        ({"kind": "bars"}, "depth"),
    ]:
        with pytest.raises(ValueError, match=message):
            drawn(results, **options)


def test_subjects_are_ranked_as_the_command_ranks_them(tmp_path):
    noise = np.random.default_rng(1).normal(size=(4, *X.shape))
    brain = {"IT": {f"s{subject}": X + subject_noise for subject, subject_noise in enumerate(noise)}}
    results = rs.score(ZOO, "rsa", against=brain, subjects=True, n_bootstrap_ci=30)
    printed = subprocess.check_output([COMMAND, "rank", results.save(tmp_path), "--json"])
    assert results.rank() == json.loads(printed) == rs.load(tmp_path).rank(model="IT")

    best = results.rank()["rsa"]["IT"]["models"][0]
    summary = results.summary("rsa", "best")
    assert best["layer"] == "early" and best["mean"] == pytest.approx(results["rsa"][1].mean())
    assert summary.ci_low[0, 0] < summary.values[0, 0] == pytest.approx(best["mean"])
    printed = subprocess.check_output([COMMAND, "rank", tmp_path, "--json", "--over", "both", "--top", "1"])
    assert results.rank(over="both", top=1) == json.loads(printed) != results.rank(top=1)

    rdms = np.abs(noise[:, :, :1] - noise[:, None, :, 0])
    stacks = rs.score(ZOO, "rsa", against={"IT": rdms, "V1": list(rdms[:3])}, rdm="against", subjects=True)
    assert {name: ranking["subjects"] for name, ranking in stacks.rank()["rsa"].items()} == {"IT": 4, "V1": 3}
    assert results.report(tmp_path / "page.html", range=(0, 1)).with_name("rsa-cosine-spearman.ranking.svg").exists()
