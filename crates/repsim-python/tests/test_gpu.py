"""What a process keeps of a GPU between calls. Each program runs in a process of its own, on the emulator."""

import os
import subprocess
import sys

from helpers import CHECKOUT

PRELUDE = """
import ctypes, os, tempfile, warnings, numpy as np, repsim_rs as rs
random = np.random.default_rng(0)
x = random.normal(size=(150, 40))
zoo = {"x": x, "y": np.tanh(x), "z": x[:, :9] + random.normal(size=(150, 9))}

def score(**options):
    return rs.score(zoo, "cka,rsa", **options)

def chosen_device(layers):
    with tempfile.TemporaryDirectory() as folder:
        for name, layer in layers.items():
            np.save(f"{folder}/{name}.npy", layer)
        return rs.score(folder, "rsa", out=f"{folder}/out").run["plan"]["device"]

def bits(results):
    return [results[measure].tobytes() for measure in ("cka", "rsa")]

def in_a_fork(work):
    if (child := os.fork()) == 0:
        try:
            work()
        except BaseException as error:
            print(repr(error), flush=True)
            os._exit(1)
        os._exit(0)
    _, status = os.waitpid(child, 0)
    assert os.waitstatus_to_exitcode(status) == 0
"""


def run(program, **variables):
    command = [CHECKOUT / "scripts/emulator", sys.executable, "-c", PRELUDE + program]
    subprocess.run(command, env=os.environ | variables, check=True, timeout=600)


def test_memory_is_kept_until_it_is_released():
    run("""
driver = ctypes.CDLL("libcuda.so.1")
context = ctypes.c_void_p()
assert not (driver.cuInit(0) or driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
assert not driver.cuCtxSetCurrent(context)

def used_bytes():
    free = ctypes.c_size_t()
    total = ctypes.c_size_t()
    assert not driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    return total.value - free.value

rs.release_gpu_memory()
first = score(device="cuda")
assert first.device.startswith("cuda:0") and "cuBLAS 13.0.0" in first.device
assert used_bytes() > 3 * 150 * 149 * 2
rs.release_gpu_memory()
assert used_bytes() == 0
assert bits(score(device="cuda")) == bits(first)
""")


def test_a_signal_handler_that_runs_during_a_call_has_the_callers_context():
    program = """
import signal
driver = ctypes.CDLL("libcuda.so.1")
callers = ctypes.c_void_p()
assert not (driver.cuInit(0) or driver.cuDevicePrimaryCtxRetain(ctypes.byref(callers), 1))
assert not driver.cuCtxSetCurrent(callers)
seen = []

def note_context(*_):
    current = ctypes.c_void_p()
    assert not driver.cuCtxGetCurrent(ctypes.byref(current))
    seen.append(current.value)

signal.signal(signal.SIGALRM, note_context)
signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
rs.compare(*random.normal(size=(2, 600, 40)), "rsa", device="cuda:0")
signal.setitimer(signal.ITIMER_REAL, 0)
note_context()
assert len(seen) > 3 and set(seen) == {callers.value}
"""
    run(program, REPSIM_EMULATOR_DEVICES="2")


def test_calls_on_many_threads_give_the_bits_of_one():
    program = """
from concurrent.futures import ThreadPoolExecutor

def call(index):
    if index % 5 == 4:
        rs.release_gpu_memory()
    precision, memory = [("f32", "1GiB"), ("f16", "1GiB"), ("f64", "58MiB")][index % 3]
    return bits(score(device=f"cuda:{index % 2}", precision=precision, memory=memory))

with ThreadPoolExecutor(4) as pool:
    together = list(pool.map(call, range(18)))
assert together == [call(index) for index in range(6)] * 3
"""
    run(program, REPSIM_EMULATOR_DEVICES="2")


def test_the_child_of_a_fork_leaves_its_parents_gpu_alone():
    run("""
def child():
    rs.release_gpu_memory()
    try:
        score(device="cuda")
    except RuntimeError as error:
        assert "forked" in str(error) and "spawn" in str(error)
    else:
        raise AssertionError("the child used the GPU")
    with warnings.catch_warnings(record=True) as caught:
        assert chosen_device({"large": random.normal(size=(2500, 40))}) == "cpu"
    assert any("takes the CPU" in str(warning.message) for warning in caught)

chosen_device(zoo)
first = score(device="cuda")
in_a_fork(child)
assert bits(score(device="cuda")) == bits(first)
""")


def test_a_small_job_does_not_start_cuda():
    run("""
assert chosen_device(zoo) == "cpu"
assert score().device.startswith("cpu")
rs.batch_gaussian_kernel(x, x, 3.0)
assert "libcuda" not in open("/proc/self/maps").read()
in_a_fork(lambda: score(device="cuda"))
""")
