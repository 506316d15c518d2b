"""The relative difference that rounding may cause in a layer between two sizes of batch."""

from typing import Any

import torch

FLOAT32 = 3e-4
FLOAT16 = 2e-2
BFLOAT16 = 1e-1


def tolerance(dtype: Any, device: Any) -> float:
    try:
        products = torch.get_float32_matmul_precision()
    except RuntimeError:
        # The precision was set for one back end, and then PyTorch names none.
        products = "high"
    if torch.finfo(dtype).eps > torch.finfo(torch.float16).eps or products == "medium":
        return BFLOAT16
    # A GPU's convolutions use TF32 by default, which has the digits of float16.
    may_use_tf32 = dtype == torch.float32 and (device.type != "cpu" or products == "high")
    return FLOAT16 if dtype == torch.float16 or may_use_tf32 else FLOAT32
