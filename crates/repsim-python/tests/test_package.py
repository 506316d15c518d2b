import csv
import json
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import repsim_rs as rs

ROOT = Path(__file__).parents[3]
ZOO = ROOT / "examples" / "zoo"


def pair(samples=130, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(samples, 12))
    return x, x[:, :9] + random.normal(size=(samples, 9))


def plain_cka(x, y):
    x, y = (np.asarray(layer, float).reshape(len(layer), -1) for layer in (x, y))
    x, y = x - x.mean(0), y - y.mean(0)
    return np.linalg.norm(x.T @ y) ** 2 / np.linalg.norm(x.T @ x) / np.linalg.norm(y.T @ y)


def test_paths_have_the_published_scores_and_load_again(tmp_path):
    results = rs.score(ZOO, "cka,rsa,procrustes", layers="layer.[16]", out=tmp_path / "out")
    loaded, checked = rs.load(tmp_path / "out"), 0
    with (ROOT / "tests/data/scores.csv").open() as file:
        for row in csv.DictReader(file):
            if row["measure"] in results.scores:
                at = tuple(results.layers.index((row[f"model_{side}"], row[f"layer_{side}"])) for side in "ab")
                assert loaded[row["measure"]][at] == pytest.approx(float(row["score"]), abs=1e-5)
                checked += 1
    assert (checked, loaded.run["format"]) == (45, 3)
    assert np.array_equal(rs.score([ZOO], ["rsa"], layers=["layer.[16]"])["rsa"], loaded["rsa"])


def test_pair_functions_agree_with_a_dict_of_arrays():
    x, y = pair()
    names = "cka,cka-debiased,procrustes,rsa-euclidean-pearson"
    results = rs.score({"net": {"x": x}}, names, against={"y": y})
    assert (results.layers, results.against) == ([("net", "x")], [("", "y")])
    found = [rs.cka(X=x, Y=y), rs.cka_debiased(x, y), rs.procrustes_similarity(x, y)]
    found.append(rs.rdm_similarity(x, y, metric="euclidean", method="pearson"))
    assert found == pytest.approx([matrix[0, 0] for matrix in results.scores.values()], abs=1e-6)
    assert rs.cka_linear(x, y) == pytest.approx(plain_cka(x, y), abs=1e-5)


def test_the_other_measures_have_the_published_scores():
    with (ROOT / "tests/data/measures.csv").open() as file:
        rows = [row for row in list(csv.DictReader(file))[:10] if "median" not in row["measure"]]
    assert len(rows) == 9
    for row in rows:
        measure, *flag = row["measure"].split()
        options = {flag[0][2:]: json.loads(flag[1])} if flag else {}
        x, y = (ROOT / row[side].removesuffix(":layer.6") for side in "xy")
        found = rs.score(x, measure, against=y, layers="layer.6", **options)[measure]
        assert found.item() == pytest.approx(float(row["score"]), abs=2e-5)


def test_a_test_against_chance_is_returned_and_loaded(tmp_path):
    found = rs.compare(*pair(), "mutual-knn", neighbors=13, permutations=99, seed=1)
    assert (found["p_value"], found["n_permutations"], found["seed"]) == (0.01, 99, 1)
    assert found["chance_mean"] == pytest.approx(13 / 129, abs=0.005)
    for name, layer in zip("xy", pair(), strict=True):
        np.save(tmp_path / f"{name}.npy", layer)
    rs.score(tmp_path, "mutual-knn", neighbors=13, permutations=99, seed=1, out=tmp_path / "out")
    assert rs.load(tmp_path / "out").details["mutual-knn"]["chance_mean"][0, 1] == found["chance_mean"]
    with pytest.raises(ValueError, match="svcca has no intervals"):
        rs.compare(*pair(), "svcca", n_bootstrap_ci=10)


def test_precomputed_rdms_score_as_their_layer():
    (x, y), measure = pair(), "rsa-euclidean-pearson"
    square = np.linalg.norm(y[:, None] - y, axis=2)
    rdms = {"square": square, "condensed": square[np.triu_indices(len(y), 1)]}
    found = rs.score({"x": x}, measure, against=rdms, rdm="against")[measure]
    expected = rs.compare(x, y, measure)
    assert [*found[0], rs.compare(rdms["condensed"], x, measure, rdm="x")] == pytest.approx([expected] * 3, abs=1e-6)
    with pytest.raises(ValueError, match="not symmetric"):
        rs.compare(x, square + np.triu(square), measure, rdm="y")


def test_an_interval_has_the_keys_of_shesha():
    found = rs.cka(*pair(), debiased=True, n_bootstrap_ci=50, ci=0.9, seed=np.int64(1))
    assert found["ci_low"] < found["score"] < found["ci_high"]
    assert (found["n_bootstraps"], found["ci_level"], found["method"]) == (50, 0.9, "distinct-pairs")
    assert found == rs.cka_debiased(*pair(), 50, 0.9, 1, threads=1)


@pytest.mark.parametrize(
    "change",
    [
        np.asfortranarray,
        lambda x: x[:, ::-2],
        lambda x: x.reshape(-1, 3, 4).astype(np.float16),
        lambda x: x.astype(">f4"),
        lambda x: (9 * x).astype(np.int16),
        lambda x: x > 0,
        lambda x: x.tolist(),
    ],
)
def test_any_array_is_read_right(change):
    x, y = pair()
    assert rs.cka(change(x), y) == pytest.approx(plain_cka(change(x), y), abs=1e-5)


def test_bfloat16_is_read_right():
    x, y = pair()
    x = x.astype(pytest.importorskip("ml_dtypes").bfloat16)
    assert rs.cka(x, y) == pytest.approx(plain_cka(x, y), abs=1e-5)


def test_tensors_are_read_right():
    torch = pytest.importorskip("torch")
    x, y = (torch.tensor(layer, requires_grad=True) for layer in pair())
    x = x.bfloat16().T.contiguous().T
    assert rs.cka(x, y) == pytest.approx(plain_cka(x.detach().double().numpy(), y.detach().numpy()), abs=1e-5)


def test_tensors_are_read_through_the_host_under_rocm(monkeypatch):
    torch = pytest.importorskip("torch")

    class OnAmd(torch.Tensor):
        is_cuda = True

        @property
        def __cuda_array_interface__(self):
            return {"shape": tuple(self.shape), "typestr": "<f8", "data": (self.data_ptr(), False), "version": 2}

    x, y = pair()
    tensors = [torch.tensor(layer).as_subclass(OnAmd) for layer in (x, y)]
    monkeypatch.setattr(torch.version, "hip", None)
    with pytest.raises((RuntimeError, ValueError), match=r"NVIDIA|CUDA"):
        rs.cka(*tensors)
    monkeypatch.setattr(torch.version, "hip", "6.4")
    assert rs.cka(*tensors) == pytest.approx(plain_cka(x, y), abs=1e-5)
    assert rs.score(dict(zip("xy", tensors, strict=True)), "cka")["cka"][0, 1] == pytest.approx(rs.cka(x, y))


def test_floats_are_not_copied():
    x = np.random.default_rng(0).normal(size=(4000, 200)).astype(np.float32)[:, ::2]
    tracemalloc.start()
    rs.cka(x, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10


def test_kernels_match_prosemble():
    data = json.loads((ROOT / "tests/data/kernels.json").read_text())
    arguments = {
        "batch_gaussian_kernel": ["sigma"],
        "kernel_distance_squared": ["sigma"],
        "kernel_distance": ["sigma"],
        "kernel_distance_squared_per_proto": ["sigmas"],
        "kernel_distance_squared_relevance": ["sigmas", "relevances"],
        "exponential_kernel_distance_squared": ["omega"],
    }
    for name, keys in arguments.items():
        for precision, dtype, tolerance in [("f32", np.float32, 2e-5), ("f64", np.float64, 1e-10)]:
            found = getattr(rs, name)(data["x"], data["w"], *(data[key] for key in keys), precision=precision)
            assert found.dtype == dtype
            assert found == pytest.approx(np.array(data[name]), abs=tolerance)
    expected = data["gaussian_kernel(x[0], w[0], sigma)"]
    assert rs.gaussian_kernel(data["x"][0], data["w"][0], data["sigma"]) == pytest.approx(expected, abs=1e-10)


def test_bad_input_raises_and_an_undefined_score_warns():
    x, y = pair()
    cases = [
        (lambda: rs.cka(x, y[:-1]), "129 samples"),
        (lambda: rs.cka(x[0], y), "samples × features"),
        (lambda: rs.cka(x + 1j, y), "not real"),
        (lambda: rs.cka(x, y, n_bootstrap_ci=9, ci=95), "0.95"),
        (lambda: rs.rdm_similarity(x, y, metric="city"), "unknown measure"),
        (lambda: rs.kernel_distance(x, x, 0), "positive"),
        (lambda: rs.score({}), "no layers"),
        (lambda: rs.load(ZOO), "no finished run"),
    ]
    for call, cause in cases:
        with pytest.raises(ValueError, match=cause):
            call()
    with pytest.raises(TypeError, match="sigma"):
        rs.cka(x, y, sigma=1)
    with pytest.warns(UserWarning, match="Y: no variance"):
        assert np.isnan(rs.cka(x, np.ones_like(y)))


def test_another_thread_runs_and_its_ctrl_c_stops_the_work():
    # A process that starts in the background ignores SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Left alone, this call would take days.
    x, y = pair(3000)
    threading.Thread(target=lambda: (time.sleep(0.5), os.kill(os.getpid(), signal.SIGINT))).start()
    with pytest.raises(KeyboardInterrupt):
        rs.rdm_similarity(x, y, n_bootstrap_ci=2_000_000)


def test_the_stubs_match_the_module():
    assert subprocess.run([sys.executable, "-m", "mypy.stubtest", "repsim_rs._native"], check=False).returncode == 0


def test_the_command_rust_and_python_give_the_same_warnings(tmp_path):
    zoo, (x, y) = tmp_path / "net", pair(3)
    zoo.mkdir()
    x[:, 0], y[:, 1] = 1000 * x[:, 0], 5
    for name, layer in {"dominant": x, "stuck": y, "dead": np.ones((3, 2)), "labels": np.arange(3)}.items():
        np.save(zoo / name, layer)
    np.savez(zoo / "fourier", real=y, complex=1j * y)
    with pytest.warns(UserWarning) as issued:
        results = rs.score(zoo, "cka-debiased,rsa")
    assert {warning.kind for warning in results.warnings} == {"skipped", "fallback", "undefined", "health"}
    assert [str(warning.message) for warning in issued] == [warning.message for warning in results.warnings]
    assert {warning.filename for warning in issued} == {__file__}
    for command, spelling in [
        (["repsim", "score", zoo, "-m", "cka-debiased,rsa", "--out", tmp_path / "out"], "--standardize"),
        (["examples/score", zoo, "cka-debiased", "rsa"], "`standardize(true)`"),
    ]:
        done = subprocess.run([ROOT / "target/debug" / command[0], *command[1:]], capture_output=True, text=True)
        said = [line.removeprefix("warning: ") for line in done.stderr.splitlines() if line.startswith("warning: ")]
        assert spelling in done.stderr
        assert said == [warning.message.replace("standardize=True", spelling) for warning in results.warnings]
    assert rs.load(tmp_path / "out").warnings == results.warnings
