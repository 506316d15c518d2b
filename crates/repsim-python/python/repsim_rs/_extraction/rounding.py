"""The relative difference that rounding may cause in a layer between two sizes of batch."""

from typing import Any

import torch

#: The tolerance of a model that computes in each type.
FLOAT32_TOLERANCE = 3e-4
FLOAT16_TOLERANCE = 2e-2
BFLOAT16_TOLERANCE = 1e-1


def tolerance(dtype: Any, device: Any) -> float:
    """The tolerance for the least precise type that a model of this `dtype` may compute in.

    PyTorch may multiply float32 matrices in bfloat16 if its matmul precision is "medium", and in TF32 if it is "high".
    """
    try:
        matmul_precision = torch.get_float32_matmul_precision()
    except RuntimeError:
        # PyTorch refuses to name one precision once it has been set for a single back end. TF32 is then assumed.
        matmul_precision = "high"

    is_coarser_than_float16 = torch.finfo(dtype).eps > torch.finfo(torch.float16).eps
    if is_coarser_than_float16 or matmul_precision == "medium":
        return BFLOAT16_TOLERANCE

    # A GPU's convolutions use TF32 by default, which has the digits of float16.
    may_use_tf32 = dtype == torch.float32 and (device.type != "cpu" or matmul_precision == "high")
    return FLOAT16_TOLERANCE if dtype == torch.float16 or may_use_tf32 else FLOAT32_TOLERANCE
