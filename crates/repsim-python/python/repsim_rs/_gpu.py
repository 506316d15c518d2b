"""Arrays on an NVIDIA GPU, which are scored where they lie, and the memory that repsim keeps there."""

import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _native
from ._keywords import checks_keywords
from ._settings import is_given

#: These keywords may rearrange an array or change its values before it is scored, which only the host can do.
HOST_KEYWORDS = ("axes", "pool", "join", "layer_axis", "rdm", "samples", "standardize")


@dataclass(frozen=True)
class GpuArray:
    """A row-major array on a GPU. The native module reads these fields by name."""

    #: The object that keeps the array allocated.
    owner: Any
    #: The GPU's number.
    ordinal: int
    address: int
    shape: tuple[int, ...]
    #: "f2", "f4" or "f8" for floats of that many bytes, or "bf16".
    dtype: str


def may_stay_on_gpu(options: dict[str, Any]) -> bool:
    """Whether a call's options let its arrays stay on their GPU."""
    needs_host = any(is_given(options.get(name)) for name in HOST_KEYWORDS)
    return str(options.get("device")) != "cpu" and not needs_host


def as_gpu_array(values: Any) -> GpuArray | None:
    """Describes floats on an NVIDIA GPU. None for anything else, which then goes through the host."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(values, torch.Tensor):
        return _from_cuda_interface(values, holds_bfloat16=False)

    # PyTorch for ROCm calls an AMD GPU "cuda" too, and gives its tensors CUDA's array interface.
    is_on_nvidia = values.is_cuda and torch.version.hip is None
    if not (is_on_nvidia and values.is_floating_point()):
        return None

    tensor = values.detach().resolve_neg().contiguous()
    if tensor.dtype == torch.bfloat16:
        # CUDA's array interface has no name for bfloat16, so its bits go as int16.
        return _from_cuda_interface(tensor.view(torch.int16), holds_bfloat16=True)
    is_float8 = tensor.element_size() == 1
    return _from_cuda_interface(tensor.float() if is_float8 else tensor, holds_bfloat16=False)


def _from_cuda_interface(values: Any, holds_bfloat16: bool) -> GpuArray | None:
    """None unless `values` is a row-major array of floats on a GPU. With `holds_bfloat16`, int16 means bfloat16."""
    try:
        interface = values.__cuda_array_interface__
    except (AttributeError, TypeError, RuntimeError):
        return None

    shape = tuple(interface["shape"])
    if len(shape) < 2 or 0 in shape:
        return None

    dtype = np.dtype(interface["typestr"])
    row_major_strides = tuple(dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    is_row_major = tuple(interface.get("strides") or row_major_strides) == row_major_strides
    holds_floats = holds_bfloat16 or dtype.kind == "f"
    if not (holds_floats and is_row_major):
        return None

    # PyTorch calls a GPU's number `index`, and CuPy calls it `id`.
    device = getattr(values, "device", None)
    ordinal = getattr(device, "index", getattr(device, "id", 0)) or 0
    address, _is_read_only = interface["data"]
    return GpuArray(values, ordinal, address, shape, "bf16" if holds_bfloat16 else f"f{dtype.itemsize}")


def with_device_of_arrays(options: dict[str, Any], gpu_arrays: list[GpuArray]) -> dict[str, Any]:
    """Unless the caller names a device, the work runs on the GPU of the first array that lies on one."""
    if gpu_arrays and options.get("device") in (None, "auto"):
        return options | {"device": f"cuda:{gpu_arrays[0].ordinal}"}
    return options


@checks_keywords
def release_gpu_memory() -> None:
    """Give back the GPU memory and the pinned host memory that repsim keeps between calls.

    It is to repsim what `torch.cuda.empty_cache` is to PyTorch. If no GPU has been used, it does nothing.
    """
    _native.release_gpu_memory()
