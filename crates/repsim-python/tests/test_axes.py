"""Axes and ids, as keywords and as xarray's dimensions, and results that keep their labels."""

import numpy as np
import pandas as pd
import pytest
import repsim_rs as rs
import xarray as xr
from helpers import distances

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 8))
Y = X[:, :6] + RANDOM.normal(size=(60, 6))
IDS = np.array([f"photo{number}" for number in range(60)])
ORDER = RANDOM.permutation(60)
CKA_OF_X_AND_Y = pytest.approx(rs.cka(X, Y), abs=1e-6)

pytestmark = pytest.mark.filterwarnings("error", "ignore:duplicate rows")


@pytest.mark.parametrize(
    "axes",
    [
        "Y=feature,repeat,sample",
        "feature,repeat,sample",
        ("feature", "repeat", "sample"),
        ["X=sample,feature", "Y=feature,repeat,sample"],
        {"Y": "feature,repeat,sample"},
        {"Y": ["feature", "repeat", "sample"]},
    ],
)
def test_axes_in_every_spelling(axes):
    trials = np.stack([Y + X[:, 2:], Y - X[:, 2:]], axis=1).T
    assert rs.cka(X, trials, axes=axes) == CKA_OF_X_AND_Y


def test_rdms_say_their_order_and_their_side():
    rdm = distances(Y)
    measure = "rsa-euclidean-pearson"
    assert rs.compare(Y, rdm[np.tril_indices(60, -1)], measure, axes="Y=lower-pair") == pytest.approx(1, abs=1e-5)
    assert rs.compare(rdm, -rdm, measure, rdm="both", similarity="y") == pytest.approx(1, abs=1e-5)
    with pytest.raises(ValueError, match="lower-pair"):
        rs.compare(Y, rdm[np.tril_indices(60, -1)], measure, rdm="y")
    with pytest.raises(ValueError, match="rdm"):
        rs.compare(Y, rdm, measure)


def test_dimensions_declare_the_axes_and_coordinates_are_ids():
    x = xr.DataArray(X, dims=("sample", "feature"), coords={"sample": IDS})
    y = xr.DataArray(Y[ORDER].T, dims=("feature", "sample"), coords={"sample": IDS[ORDER]})
    assert rs.cka(x, y) == CKA_OF_X_AND_Y
    assert rs.cka(x, y.expand_dims("batch"), axes="Y=feature,sample") == CKA_OF_X_AND_Y
    assert rs.score(xr.Dataset({"x": x, "y": y.rename(feature="voxel")}), "cka")["cka"][0, 1] == CKA_OF_X_AND_Y
    assert rs.score(x, "cka", against=y.expand_dims(repeat=2))["cka"][0, 0] == CKA_OF_X_AND_Y


def test_a_coordinate_that_may_be_ids_is_not_passed_over():
    x = xr.DataArray(X, dims=("presentation", "neuroid"), coords={"stimulus_id": ("presentation", IDS)})
    y = xr.DataArray(Y[ORDER], dims=x.dims, coords={"stimulus_id": ("presentation", IDS[ORDER])})
    assert rs.cka(x, y, ids="stimulus_id") == CKA_OF_X_AND_Y
    assert rs.cka(x, y) == CKA_OF_X_AND_Y


def test_dimensions_that_suggest_other_axes_stop():
    transposed = [xr.DataArray(layer[:, :6].T, dims=("neuroid", "presentation")) for layer in (X, Y)]
    with pytest.raises(ValueError, match=r"\(neuroid, presentation\).*axes"):
        rs.cka(*transposed)
    assert rs.cka(*transposed, axes="feature,sample") == pytest.approx(rs.cka(X[:, :6], Y), abs=1e-6)
    with pytest.raises(ValueError, match="repetition"):
        rs.cka(X, xr.DataArray(np.stack([Y, Y], 1), dims=("sample", "repetition", "feature")))


def test_a_default_index_can_be_named_as_ids():
    assert rs.cka(pd.DataFrame(X), pd.DataFrame(Y).iloc[ORDER], ids="index") == CKA_OF_X_AND_Y


def test_token_ids_are_no_layer_and_may_show_padding():
    random = np.random.default_rng(1)
    mask = np.arange(5) < random.integers(1, 6, (60, 1))
    token_ids = np.where(mask, 100 + np.arange(300).reshape(60, 5), 0)
    hidden = np.where(mask[..., None], Y[:, None], 9)
    assert rs.score({"net": {"input_ids": token_ids, "pooled": Y}}, "cka").layers == [("net", "pooled")]
    with pytest.raises(ValueError, match="'input_ids' may tell of padding"):
        rs.score({"x": X, "net": {"input_ids": token_ids, "h": hidden}}, pool="mean")
    zoo = {"x": X, "net": {"input_ids": token_ids, "attention_mask": mask, "h": np.stack([hidden, hidden])}}
    with pytest.raises(ValueError, match="h=layer,sample,token,feature"):
        rs.score(zoo, pool="mean")
    assert rs.score(zoo, "cka", pool="mean", axes="h=layer,sample,token,feature")["cka"][0, 1] == CKA_OF_X_AND_Y
    with pytest.raises(ValueError, match="no axis for `pool`"):
        rs.score(zoo, pool="mean", axes="h=layer,sample,feature,feature")


def test_repeats_must_have_the_same_columns(tmp_path):
    table = pd.DataFrame(Y, columns=list("abcdef"))
    np.save(tmp_path / "x.npy", X)
    for repeat, columns in enumerate(["abcdef", "fedcba"]):
        table[list(columns)].to_csv(tmp_path / f"ses{repeat}.csv", index=False)
    with pytest.raises(ValueError, match="ses1.csv.*other names"):
        rs.score(tmp_path / "x.npy", against=tmp_path / "ses{repeat}.csv")
    with pytest.raises(ValueError, match="'time'"):
        rs.cka(X, table.assign(time=1.49 * np.arange(60)))


def test_rows_of_one_id_are_averaged():
    random = np.random.default_rng(1)
    shown = random.permutation(np.repeat(np.arange(60), 3))
    trials = Y[shown] + random.normal(size=(180, 6))
    means = np.stack([trials[shown == stimulus].mean(0) for stimulus in range(60)])
    expected = pytest.approx(rs.cka(X, means), abs=1e-6)
    zoo = {"net": {"fc": X, "image": IDS}, "brain": {"IT": trials, "image": IDS[shown]}}
    assert rs.score(zoo, "cka", ids="image")["cka"][0, 1] == expected
    assert rs.cka(X[shown], trials, ids=IDS[shown]) == expected
    with pytest.raises(ValueError, match="179 labels"):
        rs.cka(X[shown], trials, ids=IDS[shown][1:])


def test_subjects_and_times_are_dimensions_of_the_result(tmp_path):
    random = np.random.default_rng(1)
    rdms = distances(Y + random.normal(size=(3, 4, 60, 6)))
    labels = {"subject": ["03", "01", "02"], "time": np.float32([-0.1, 0, 0.1, 0.2])}
    meg = xr.DataArray(rdms, dims=("subject", "time", "sample", "sample_2"), coords=labels)
    results = rs.score({"net": {"a": X, "b": Y}}, "rsa", against={"meg": meg}, bootstrap=20, out=tmp_path / "out")
    scores = rs.load(tmp_path / "out").to_xarray("rsa")
    assert scores.sizes == {"layer": 2, "subject": 3, "time": 4}
    assert (scores.subject.values.tolist(), scores.time.values.tolist()) == (labels["subject"], [-0.1, 0, 0.1, 0.2])
    alone = rs.compare(X, rdms[1, 2], "rsa", rdm="y")
    assert scores.sel(layer="net/a", subject="01", time=0.1).item() == pytest.approx(alone, abs=1e-6)
    assert [target["subjects"] for target in results.rank()["rsa"].values()] == [3] * 4
    dataset = results.to_xarray()
    assert (dataset["rsa-cosine-spearman.ci_low"] < dataset["rsa-cosine-spearman"]).all()

    two_targets = rs.score({"a": X}, "rsa", against={"left": meg, "right": meg.isel(subject=[1, 2])}).to_xarray("rsa")
    assert two_targets.sel(layer="a", target="right", subject="01", time=0.1).item() == pytest.approx(alone, abs=1e-6)
    assert two_targets.sel(target="right", subject="03").isnull().all()


def test_tags_are_coordinates_of_the_result(tmp_path):
    for step, layer in {100: X, 20: Y}.items():
        np.savez(tmp_path / f"step{step}.npz", fc=layer, out=np.tanh(layer))
    results = rs.score(tmp_path / "step{step}.npz", "cka")
    assert [results.tags[layer] for layer in results.layers[::2]] == [{"step": "20"}, {"step": "100"}]
    scores = results.to_xarray("cka")
    assert np.array_equal(scores, results["cka"])
    assert scores.step.values.tolist() == scores.against_step.values.tolist() == [20, 20, 100, 100]
    assert scores.depth.values.tolist() == [0, 1, 0, 1]
