"""The kernels under prosemble's names."""

import json

import numpy as np
import pytest
import repsim_rs as rs
from helpers import TEST_DATA


def test_kernels_match_prosemble():
    data = json.loads((TEST_DATA / "kernels.json").read_text())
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
            matrix = getattr(rs, name)(data["x"], data["w"], *(data[key] for key in keys), precision=precision)
            assert matrix.dtype == dtype
            assert matrix == pytest.approx(np.array(data[name]), abs=tolerance)
    expected = data["gaussian_kernel(x[0], w[0], sigma)"]
    assert rs.gaussian_kernel(data["x"][0], data["w"][0], data["sigma"]) == pytest.approx(expected, abs=1e-10)


def test_the_arguments_have_prosembles_names():
    x = [[3.0, 4.0]]
    w = [[0.0, 0.0]]
    kernel = np.exp(-0.5)
    assert rs.gaussian_kernel(x=x[0], y=w[0], sigma=5) == pytest.approx(kernel)
    assert rs.batch_gaussian_kernel(X=x, Y=w, sigma=5, device="cpu", precision="f64").item() == pytest.approx(kernel)

    squares = [
        rs.kernel_distance_squared(X=x, Y=w, sigma=5),
        rs.kernel_distance(X=x, Y=w, sigma=5) ** 2,
        rs.kernel_distance_squared_per_proto(X=x, W=w, sigmas=[5]),
        rs.kernel_distance_squared_relevance(X=x, W=w, sigmas=[3], relevances=[1, 0]),
    ]
    assert np.ravel(squares) == pytest.approx(2 - 2 * kernel)

    exponential = rs.exponential_kernel_distance_squared(X=x, W=w, omega_hat=[[0], [0.25]])
    assert exponential.item() == pytest.approx(np.e - 1)
