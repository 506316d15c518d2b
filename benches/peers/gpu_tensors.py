"""Checks that arrays on a GPU are scored where they lie. gpu-check runs it, with `repsim_rs` on the path."""

import ctypes
import sys
from typing import Any

import numpy as np
import repsim_rs as rs
from numpy.typing import NDArray

TOLERANCES = {"cka-debiased": 1e-5, "rsa": 2e-5, "procrustes": 1e-5, "mutual-knn": 1e-3, "svcca": 1e-5}


class DriverArray:
    """An array that the driver itself allocates, for the emulator, on which PyTorch finds no GPU."""

    def __init__(self, values: NDArray[Any]) -> None:
        driver = ctypes.CDLL("libcuda.so.1")
        context = ctypes.c_void_p()
        address = ctypes.c_uint64()
        size = ctypes.c_size_t(values.nbytes)
        statuses = [
            driver.cuInit(0),
            driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0),
            driver.cuCtxSetCurrent(context),
            driver.cuMemAlloc_v2(ctypes.byref(address), size),
            driver.cuMemcpyHtoD_v2(address, ctypes.c_void_p(values.ctypes.data), size),
        ]
        if any(statuses):
            sys.exit(f"the driver's statuses are {statuses}")
        interface = {"shape": values.shape, "typestr": values.dtype.str, "data": (address.value, False), "version": 3}
        self.__cuda_array_interface__ = interface


def tensors(layers: list[NDArray[Any]]) -> tuple[list[Any], list[Any]]:
    """The layers as tensors on the GPU, and their copies on the host.

    One has gradients, one is transposed, and one is bfloat16.
    """
    import torch

    first, second, third = (torch.from_numpy(layer).cuda() for layer in layers)
    on_gpu = [first.requires_grad_(), second.T.contiguous().T, third.bfloat16()]
    return on_gpu, [tensor.detach().cpu() for tensor in on_gpu]


def main() -> None:
    random = np.random.default_rng(0)
    shared = random.normal(size=(200, 24))
    dtypes = (np.float32, np.float16, np.float64)
    layers = [(shared + random.normal(size=shared.shape)).astype(dtype) for dtype in dtypes]
    uses_driver = "--driver" in sys.argv
    if uses_driver:
        on_gpu = [DriverArray(layer) for layer in layers]
        on_host = layers
    else:
        on_gpu, on_host = tensors(layers)
    gpu_zoo = dict(zip("abc", on_gpu, strict=True))
    host_zoo = dict(zip("abc", on_host, strict=True))

    has_measures_argument = len(sys.argv) > 1 and not sys.argv[-1].startswith("-")
    measures = sys.argv[-1].split(",") if has_measures_argument else list(TOLERANCES)
    scores = rs.score(gpu_zoo, measures)
    expected = rs.score(host_zoo, measures, device="cpu", precision="f64")
    errors = {measure: np.abs(scores[measure] - expected[measure]).max() for measure in measures}
    if wrong := [measure for measure, error in errors.items() if not error <= TOLERANCES[measure]]:
        sys.exit(f"{wrong[0]} is off by {errors[wrong[0]]:.1e}")

    # The call above set the GPU up. The next finds it warm, and the last must allocate its memory again.
    for releases in (False, True):
        if releases:
            rs.release_gpu_memory()
        again = rs.score(gpu_zoo, measures)
        if changed := [measure for measure in measures if not np.array_equal(again[measure], scores[measure])]:
            sys.exit(f"{changed[0]} has other bits in a later call")

    arrays = "the driver's own arrays" if uses_driver else "PyTorch's tensors"
    print(f"within {max(errors.values()):.0e} of the CPU, on {arrays}")


if __name__ == "__main__":
    main()
