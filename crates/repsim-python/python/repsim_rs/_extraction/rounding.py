"""The relative difference that rounding may cause in a layer between two sizes of batch."""

from typing import Any

import torch

#: The tolerance of a model that computes in each type.
FLOAT32 = 3e-4
FLOAT16 = 2e-2
BFLOAT16 = 1e-1


def tolerance(dtype: Any, device: Any) -> float:
    """The tolerance for the coarsest type that a model of this `dtype` may compute in.

    PyTorch may multiply float32 in bfloat16 at the precision "medium", and in TF32 at "high".
    """
    try:
        matmul_precision = torch.get_float32_matmul_precision()
    except RuntimeError:
        # The precision was set for one back end, and then PyTorch names none.
        matmul_precision = "high"

    is_coarser_than_float16 = torch.finfo(dtype).eps > torch.finfo(torch.float16).eps
    if is_coarser_than_float16 or matmul_precision == "medium":
        return BFLOAT16

    # A GPU's convolutions use TF32 by default, which has the digits of float16.
    may_use_tf32 = dtype == torch.float32 and (device.type != "cpu" or matmul_precision == "high")
    return FLOAT16 if dtype == torch.float16 or may_use_tf32 else FLOAT32
