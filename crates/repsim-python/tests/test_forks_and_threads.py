"""A process keeps its thread pools and buffers between calls. Forks and Python's threads still get the same results."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import repsim_rs as rs

#: A small job runs on the caller's thread, and a large one on a pool.
SHAPES = {"small": (20, 5), "large": (600, 300)}
#: This only keeps a broken test from hanging.
MOST_SECONDS = 300

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def results_of(size, seed=0):
    """The scores and a matrix of two seeded layers, as bytes."""
    random = np.random.default_rng(seed)
    x = random.normal(size=SHAPES[size])
    y = x + random.normal(size=SHAPES[size])
    hardware = {"device": "cpu", "threads": 2}
    scores = [rs.compare(x, y, measure, **hardware) for measure in ("cka", "rsa", "procrustes", "soft-match")]
    return np.array(scores).tobytes() + rs.matrix("euclidean", x, y, **hardware).tobytes()


def results_in_a_fork(size):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(results_of, [size]).get(MOST_SECONDS)


@pytest.mark.parametrize("size_in_child", SHAPES)
@pytest.mark.parametrize("size_in_parent", SHAPES)
def test_the_child_of_a_fork_gets_its_parents_results(size_in_parent, size_in_child):
    expected = results_of(size_in_child)
    before_the_fork = results_of(size_in_parent)
    assert results_in_a_fork(size_in_child) == expected
    assert results_of(size_in_parent) == before_the_fork


def test_calls_from_several_threads_give_what_they_give_alone():
    sizes = ["small", "large"] * 8
    seeds = range(len(sizes))
    expected = list(map(results_of, sizes, seeds))
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(results_of, sizes, seeds, timeout=MOST_SECONDS)) == expected


def test_no_call_starts_the_global_pool_that_a_fork_would_break(tmp_path):
    program = """
import os, numpy as np, repsim_rs as rs
random = np.random.default_rng(0)
for model in "abc":
    os.makedirs(f"zoo/{model}")
    for layer in range(3):
        np.save(f"zoo/{model}/{layer}.npy", random.normal(size=(80, 20)))
threads_before = len(os.listdir("/proc/self/task"))
options = dict(out="out", bootstrap=50, permutations=9, threads=2)
rs.score("zoo", "cka", **options)
os.utime("zoo/a/0.npy")
os.utime("zoo/a/1.npy")
rs.score("zoo", "cka", **options)
rs.score("zoo", "cka,rsa", extend=True, **options).rank()
assert len(os.listdir("/proc/self/task")) - threads_before < int(os.environ["RAYON_NUM_THREADS"])
"""
    # The global pool alone would have this many threads.
    variables = {"RAYON_NUM_THREADS": str(os.cpu_count() + 40), "PYTHONPATH": str(Path(rs.__file__).parents[1])}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=os.environ | variables, check=True)
