"""Errors, warnings and interruptions."""

import os
import signal
import subprocess
import threading

import numpy as np
import pytest
import repsim_rs as rs
from helpers import COMMAND, EXAMPLE_ZOO, related_layers


def test_bad_input_raises_and_an_undefined_score_warns():
    x, y = related_layers()
    cases = [
        (lambda: rs.cka(x, y[:-1]), "129 samples"),
        (lambda: rs.cka(x[0], y), "samples × features"),
        (lambda: rs.cka(x + 1j, y), "not real"),
        (lambda: rs.cka(x, y, n_bootstrap_ci=9, ci=95), "0.95"),
        (lambda: rs.rdm_similarity(x, y, metric="city"), "unknown measure"),
        (lambda: rs.kernel_distance(x, x, 0), "positive"),
        (lambda: rs.score({}), "no layers"),
        (lambda: rs.load(EXAMPLE_ZOO), "no finished run"),
    ]
    for call, cause in cases:
        with pytest.raises(ValueError, match=cause):
            call()
    with pytest.raises(TypeError, match="sigma"):
        rs.cka(x, y, sigma=1)
    with pytest.warns(UserWarning, match="Y: no variance"):
        assert np.isnan(rs.cka(x, np.ones_like(y)))


def test_a_misspelled_measure_gets_the_nearest_one():
    x, y = related_layers()
    with pytest.raises(ValueError, match="did you mean 'cka'"):
        rs.compare(x, y, "ckaa")
    with pytest.raises(ValueError, match="did you mean 'cka'"):
        rs.score({"x": x, "y": y}, "rsa,ckaa")
    with pytest.raises(ValueError, match="did you mean 'cka'"):
        rs.score({"x": x, "y": y}, "cka").summary("ckaa")


def test_another_thread_runs_and_its_ctrl_c_stops_the_work():
    # A process that starts in the background ignores SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Left alone, this call would take days.
    x, y = related_layers(3000)
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        rs.rdm_similarity(x, y, n_bootstrap_ci=2_000_000)


def test_the_command_rust_and_python_give_the_same_warnings(tmp_path):
    x, y = related_layers(3)
    x[:, 0] *= 1000
    y[:, 1] = 5
    zoo = tmp_path / "net"
    zoo.mkdir()
    for name, layer in {"dominant": x, "stuck": y, "dead": np.ones((3, 2)), "labels": np.arange(3)}.items():
        np.save(zoo / name, layer)
    np.savez(zoo / "fourier", real=y, complex=1j * y)

    with pytest.warns(UserWarning) as issued:
        results = rs.score(zoo, "cka-debiased,rsa")
    assert {warning.kind for warning in results.warnings} == {"skipped", "fallback", "undefined", "health"}
    assert [str(warning.message) for warning in issued] == [warning.message for warning in results.warnings]
    assert {warning.filename for warning in issued} == {__file__}

    for command, spelling in [
        ([COMMAND, "score", zoo, "-m", "cka-debiased,rsa", "--out", tmp_path / "out"], "--standardize"),
        ([COMMAND.parent / "examples/score", zoo, "cka-debiased", "rsa"], "`standardize(true)`"),
    ]:
        process = subprocess.run(command, capture_output=True, text=True)
        printed = [
            line.removeprefix("warning: ") for line in process.stderr.splitlines() if line.startswith("warning: ")
        ]
        assert spelling in process.stderr
        assert printed == [warning.message.replace("standardize=True", spelling) for warning in results.warnings]
    assert rs.load(tmp_path / "out").warnings == results.warnings
