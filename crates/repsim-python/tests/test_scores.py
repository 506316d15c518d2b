"""Scores from Python agree with the published ones, and with each other."""

import csv
import json

import numpy as np
import pytest
import repsim_rs as rs
from helpers import CHECKOUT, EXAMPLE_ZOO, TEST_DATA, distances, plain_cka, related_layers


def read_table(name):
    with (TEST_DATA / name).open() as file:
        return list(csv.DictReader(file))


def test_paths_have_the_published_scores_and_load_again(tmp_path):
    results = rs.score(EXAMPLE_ZOO, "cka,rsa,procrustes", layers="layer.[16]", out=tmp_path / "out")
    loaded = rs.load(tmp_path / "out")
    published = [row for row in read_table("scores.csv") if row["measure"] in results.scores]
    assert len(published) == 45
    for row in published:
        index_a = results.layers.index((row["model_a"], row["layer_a"]))
        index_b = results.layers.index((row["model_b"], row["layer_b"]))
        assert loaded[row["measure"]][index_a, index_b] == pytest.approx(float(row["score"]), abs=1e-5)

    assert loaded.run["format"] == 3
    assert np.array_equal(rs.score([EXAMPLE_ZOO], ["rsa"], layers=["layer.[16]"])["rsa"], loaded["rsa"])


def test_pair_functions_agree_with_a_dict_of_arrays():
    x, y = related_layers()
    names = "cka,cka-debiased,procrustes,rsa-euclidean-pearson"
    results = rs.score({"net": {"x": x}}, names, against={"y": y})
    assert (results.layers, results.against) == ([("net", "x")], [("", "y")])

    scores = [
        rs.cka(X=x, Y=y),
        rs.cka_debiased(x, y),
        rs.procrustes_similarity(x, y),
        rs.rdm_similarity(x, y, metric="euclidean", method="pearson"),
    ]
    assert scores == pytest.approx([matrix[0, 0] for matrix in results.scores.values()], abs=1e-6)
    assert rs.cka_linear(x, y) == pytest.approx(plain_cka(x, y), abs=1e-5)


def test_the_other_measures_have_the_published_scores():
    rows = [row for row in read_table("measures.csv")[:10] if "median" not in row["measure"]]
    assert len(rows) == 9
    for row in rows:
        # Such as "mutual-knn --neighbors 5".
        measure, *flag = row["measure"].split()
        options = {}
        if flag:
            name, value = flag
            options[name.removeprefix("--")] = json.loads(value)

        x = CHECKOUT / row["x"].removesuffix(":layer.6")
        y = CHECKOUT / row["y"].removesuffix(":layer.6")
        score = rs.score(x, measure, against=y, layers="layer.6", **options)[measure]
        assert score.item() == pytest.approx(float(row["score"]), abs=2e-5)


def test_a_test_against_chance_is_returned_and_loaded(tmp_path):
    figures = rs.compare(*related_layers(), "mutual-knn", neighbors=13, permutations=99, seed=1)
    assert (figures["p_value"], figures["n_permutations"], figures["seed"]) == (0.01, 99, 1)
    assert figures["chance_mean"] == pytest.approx(13 / 129, abs=0.005)

    for name, layer in zip("xy", related_layers(), strict=True):
        np.save(tmp_path / f"{name}.npy", layer)
    rs.score(tmp_path, "mutual-knn", neighbors=13, permutations=99, seed=1, out=tmp_path / "out")
    assert rs.load(tmp_path / "out").details["mutual-knn"]["chance_mean"][0, 1] == figures["chance_mean"]

    with pytest.raises(ValueError, match="svcca has no intervals"):
        rs.compare(*related_layers(), "svcca", n_bootstrap_ci=10)


def test_several_neighbors_give_the_result_of_each(tmp_path):
    x, y = related_layers()
    for keywords in [{}, {"permutations": 9, "seed": 1}]:
        alone = {f"cknna-k{k}": rs.compare(x, y, "cknna", neighbors=k, **keywords) for k in (5, 10)}
        assert rs.compare(x, y, "cknna", neighbors=[5, 10], **keywords) == alone
    assert rs.compare(x, y, "cknna", neighbors=[5]) == rs.compare(x, y, "cknna", neighbors=5)
    assert list(rs.compare(x, y, "cknna", neighbors=range(5, 7), return_type="result")) == ["cknna-k5", "cknna-k6"]

    for name, layer in zip("xy", (x, y), strict=True):
        (tmp_path / "zoo" / name).mkdir(parents=True)
        np.save(tmp_path / "zoo" / name / "layer.npy", layer)
    rs.score(tmp_path / "zoo", "mutual-knn,cka", neighbors=np.array([5, 10]), out=tmp_path / "out")
    results = rs.load(tmp_path / "out")
    names = ["mutual-knn-k5", "mutual-knn-k10", "cka"]
    assert list(results.scores) == list(results.to_frame()["measure"].unique()) == list(results.rank()) == names
    assert results["mutual-knn-k5"][0, 1] == rs.compare(x, y, "mutual-knn", neighbors=5)
    assert results.summary("mutual-knn-k5").values[0, 1] == results["mutual-knn-k5"][0, 1]
    with pytest.raises(KeyError, match="they have mutual-knn-k5"):
        results["mutual-knn"]
    with pytest.raises(ValueError, match=r"neighbors=\[5, 10\] there, neighbors=7 here"):
        rs.score(tmp_path / "zoo", list(results.scores), neighbors=7, out=tmp_path / "out")


@pytest.mark.parametrize(
    ("neighbors", "words"),
    [
        ([], "is empty"),
        ([0, 5], "none below 1"),
        ([5, 5], "each number once"),
        ([5, -1], "`neighbors` is '5,-1'"),
        ([5, 130], "130 samples for neighbors=130"),
        ([5, 2.5], "a list of whole numbers"),
        ([[5, 10]], "a list of whole numbers"),
        ("5,10", "a list of whole numbers"),
    ],
)
def test_bad_neighbors_are_refused(neighbors, words):
    with pytest.raises(ValueError, match=words):
        rs.compare(*related_layers(), "mutual-knn", neighbors=neighbors)


def test_precomputed_rdms_score_as_their_layer():
    x, y = related_layers()
    measure = "rsa-euclidean-pearson"
    square = distances(y)
    rdms = {"square": square, "condensed": square[np.triu_indices(len(y), 1)]}
    scores = rs.score({"x": x}, measure, against=rdms, rdm="against")[measure]
    expected = rs.compare(x, y, measure)
    assert [*scores[0], rs.compare(rdms["condensed"], x, measure, rdm="x")] == pytest.approx([expected] * 3, abs=1e-6)
    with pytest.raises(ValueError, match="not symmetric"):
        rs.compare(x, square + np.triu(square), measure, rdm="y")


def test_an_option_of_another_measure_is_no_error():
    figures = rs.compare(
        *related_layers(), "cka-rbf", permutations=9, bandwidth=2, neighbors=3, standardize=True, samples="0:30"
    )
    assert {"score", "p_value", "chance_mean", "n_permutations", "seed"} <= set(figures)


def test_sizes_and_subsets_may_be_numbers():
    x, y = related_layers()
    on_the_cpu = rs.compare(x, y, "cka", device="cpu", precision="f64", threads=1, memory="1GiB")
    assert isinstance(on_the_cpu, float)
    assert rs.compare(x, y, "cka", memory=1 << 30) == pytest.approx(on_the_cpu)
    assert rs.compare(x, distances(x), "rsa-euclidean-pearson", rdm="y", samples=20) == pytest.approx(1)


def test_files_score_as_their_arrays(tmp_path):
    x, _ = related_layers()
    y = np.tanh(x)
    np.save(tmp_path / "net.npy", np.stack([x, y])[:, :, None])
    of_file = rs.score([tmp_path / "net.npy"], ["cka"], layers="layer.*", layer_axis=0, pool="mean", skip_bad=True)
    of_arrays = rs.score({"net": {"layer.0": x, "layer.1": y}}, "cka", against={"y": y})
    assert of_file.layers == of_file.against == of_arrays.layers == [("net", "layer.0"), ("net", "layer.1")]
    assert of_arrays["cka"][0, 0] == pytest.approx(of_file["cka"][0, 1], abs=1e-5)
    assert of_arrays.run is None
