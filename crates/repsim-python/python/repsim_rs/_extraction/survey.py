"""Finds what the layers are, by running copies of one stimulus."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from . import rounding
from .calls import Call
from .capture import Key, Watcher
from .pooling import Output


class Glimpse(NamedTuple):
    shape: tuple[int, ...]
    #: The root mean square of the values.
    magnitude: float


@dataclass(frozen=True)
class Survey:
    #: The layers by name, in forward order.
    outputs: dict[str, Output]
    keys: dict[str, Key]
    #: The outputs that have no axis of stimuli.
    fixed: list[str]
    #: The chosen modules that gave no tensor.
    silent: list[str]
    #: Whether a lone stimulus must run beside its copy, since the model refuses it or squeezes its axis away.
    needs_two: bool
    #: The coarsest type of float that a module gave.
    dtype: Any
    #: The relative difference that rounding may cause.
    tolerance: float


def _glimpse(_: Key, output: Any) -> Glimpse:
    magnitude = output.float().nan_to_num(0, 0, 0).norm().item() / max(1, output.numel()) ** 0.5
    return Glimpse(tuple(output.shape), magnitude)


def _ranks(glimpses: dict[Key, Glimpse]) -> dict[Key, int]:
    return {key: len(glimpse.shape) for key, glimpse in glimpses.items()}


def _run_noting_types(watcher: Watcher, call: Call) -> tuple[dict[Key, Glimpse], set[Any]]:
    """Under autocast, neither the weights nor the chosen layers need show the type that the model computes in."""
    types = set()

    def note(_module: Any, _arguments: Any, output: Any) -> None:
        if torch.is_tensor(output) and output.is_floating_point():
            types.add(output.dtype)

    with ExitStack() as hooks:
        for module in watcher.model.modules():
            # TorchScript takes no hooks.
            with suppress(RuntimeError):
                hooks.enter_context(module.register_forward_hook(note))
        return watcher.run(call, _glimpse), types


def survey(watcher: Watcher, call: Call) -> Survey:
    """Runs a batch's longest stimulus, and one copy more. A layer's stimuli lie along the axis that grows by one."""
    longest = call.longest()
    two, types = _run_noting_types(watcher, call.select([longest] * 2))
    other: dict[Key, Glimpse] = {}
    with suppress(RuntimeError, ValueError, IndexError):
        other = watcher.run(call.select([longest]), _glimpse)
    needs_two = _ranks(other) != _ranks(two)
    if needs_two:
        other = watcher.run(call.select([longest] * 3), _glimpse)
    growth = (2, 3 if needs_two else 1)
    outputs: dict[str, Output] = {}
    keys: dict[str, Key] = {}
    fixed: list[str] = []
    for key, glimpse in two.items():
        module, number = key
        name = f"{module}#{number}" if (module, 2) in two else module
        sizes = list(zip(glimpse.shape, other[key].shape, strict=False)) if key in other else []
        if [(size, other_size) for size, other_size in sizes if size != other_size] != [growth]:
            fixed.append(name)
            continue
        axis = sizes.index(growth)
        keys[name] = key
        outputs[name] = Output(axis, glimpse.shape[:axis] + glimpse.shape[axis + 1 :], glimpse.magnitude)
    dtype = max(types, key=lambda dtype: torch.finfo(dtype).eps, default=torch.float32)
    tolerance = rounding.tolerance(dtype, call.stimuli.device)
    return Survey(outputs, keys, fixed, watcher.silent(list(two)), needs_two, dtype, tolerance)
