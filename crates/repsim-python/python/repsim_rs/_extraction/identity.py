"""Says which model this is, for the record and to tell it from another."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

from . import models

#: A tensor's sum does not show the order of its values, so this many of them are hashed too.
SAMPLED_VALUES = 256
#: The integer type that a weight's bits are read as, by its size in bytes. Any other size is read as int32.
INTEGER_OF_SIZE = {1: torch.int8, 2: torch.int16}


class Identity(NamedTuple):
    #: Its name on the hub, or else that of its folder or its class.
    name: str
    #: Its commit on the hub, or else "weights-" followed by `checksum`.
    revision: str
    #: A checksum of its modules' classes and its weights.
    checksum: str


def _public_name(name: str) -> str:
    """A folder outside the working directory is named by its last part, so that no record shows a machine's paths."""
    path = Path(os.path.normpath(name))
    is_outside = path.is_absolute() or not path.parts or path.parts[0] == ".."
    return Path(os.path.abspath(path)).name if is_outside else path.as_posix()


def _name(loaded: models.LoadedModel) -> str:
    """Such as "distilbert/distilgpt2", or "Classifier around distilbert/distilgpt2" for a user's wrapper."""
    model = models.unwrapped(loaded.module)
    part = models.pretrained_part(model)
    timm_config = getattr(part, "pretrained_cfg", None) or {}
    name = loaded.name or getattr(part, "name_or_path", None) or timm_config.get("hf_hub_id")
    if not name:
        return type(model).__name__
    if part is model:
        return _public_name(name)
    return f"{type(model).__name__} around {_public_name(name)}"


def _dense_tensors(value: Any) -> Iterator[Any]:
    """The tensors that hold values, in nested tuples. A quantized module keeps its weights in a tuple."""
    if isinstance(value, tuple):
        for item in value:
            yield from _dense_tensors(item)
    elif torch.is_tensor(value) and not torch.nn.parameter.is_lazy(value) and not value.is_meta:
        yield value.dequantize() if value.is_quantized else value.to_dense()


def _checksum(model: Any) -> str:
    """Sums the weights' bits as integers, which gives the same on every device and takes one quick pass."""
    digest = hashlib.sha256(" ".join(type(module).__name__ for module in model.modules()).encode())
    for tensor in _dense_tensors(tuple(model.state_dict().values())):
        integer_type = INTEGER_OF_SIZE.get(tensor.element_size(), torch.int32)
        words = tensor.contiguous().flatten().view(integer_type)
        # The sum wraps around when it overflows, which does a checksum no harm.
        total = words.sum(dtype=integer_type).item()
        stride = len(words) // SAMPLED_VALUES + 1
        sampled = words[::stride].tolist()
        digest.update(repr((tuple(tensor.shape), total, sampled)).encode())
    return digest.hexdigest()[:12]


def identify(loaded: models.LoadedModel) -> Identity:
    """Only a model that `models.load` has read has a commit. A module that the user gives may have been fine-tuned."""
    checksum = _checksum(models.unwrapped(loaded.module))
    return Identity(_name(loaded), loaded.commit or f"weights-{checksum}", checksum)
