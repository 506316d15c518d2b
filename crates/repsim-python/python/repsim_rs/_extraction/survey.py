"""Finds a model's layers, their shapes and their axis of stimuli, by running copies of one stimulus."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from . import rounding
from .calls import ModelCall
from .capture import LayerCapture, OutputKey
from .hooks import observing_outputs
from .pooling import LayerOutput


@dataclass(frozen=True)
class Survey:
    """What the trial passes have shown of a model."""

    #: The layers by name, in forward order.
    outputs: dict[str, LayerOutput]
    #: For each layer's name, the key under which `LayerCapture.run` returns its output.
    keys: dict[str, OutputKey]
    outputs_without_stimulus_axis: list[str]
    modules_without_output: list[str]
    #: Whether a lone stimulus must run beside its copy, since the model refuses it or squeezes its axis away.
    needs_two_stimuli: bool
    #: The least precise type of float that any module gave.
    dtype: Any
    #: The relative difference that rounding may cause in a layer between two sizes of batch.
    tolerance: float


class OutputStatistics(NamedTuple):
    shape: tuple[int, ...]
    root_mean_square: float


def survey_layers(capture: LayerCapture, call: ModelCall) -> Survey:
    """Runs two copies of the batch's longest stimulus, and then one copy. If one will not do, it runs three.

    A layer's stimulus axis is the axis whose length changes with the number of copies.
    """
    longest = call.index_of_longest()

    # Every module is observed, since under autocast the weights and the chosen layers may be float32 while other
    # modules compute in a less precise type.
    dtypes = set()
    with observing_outputs(capture.model.modules(), lambda output: dtypes.add(output.dtype)):
        outputs_of_two = capture.run(call.select([longest] * 2), _statistics)

    # This stays empty if the model refuses a single stimulus.
    outputs_of_one: dict[OutputKey, OutputStatistics] = {}
    with suppress(RuntimeError, ValueError, IndexError):
        outputs_of_one = capture.run(call.select([longest]), _statistics)

    needs_two_stimuli = _ndims(outputs_of_one) != _ndims(outputs_of_two)
    if needs_two_stimuli:
        other_count = 3
        other_outputs = capture.run(call.select([longest] * other_count), _statistics)
    else:
        other_count = 1
        other_outputs = outputs_of_one

    outputs = {}
    keys = {}
    without_stimulus_axis = []
    for key, statistics in outputs_of_two.items():
        runs_several_times = OutputKey(key.name, call_number=2) in outputs_of_two
        name = f"{key.name}#{key.call_number}" if runs_several_times else key.name
        other_shape = other_outputs[key].shape if key in other_outputs else ()
        axis = _stimulus_axis(statistics.shape, other_shape, other_count)
        if axis is None:
            without_stimulus_axis.append(name)
            continue
        keys[name] = key
        stimulus_shape = statistics.shape[:axis] + statistics.shape[axis + 1 :]
        outputs[name] = LayerOutput(axis, stimulus_shape, statistics.root_mean_square)

    float_dtypes = [dtype for dtype in dtypes if dtype.is_floating_point]
    least_precise = max(float_dtypes, key=lambda dtype: torch.finfo(dtype).eps, default=torch.float32)
    return Survey(
        outputs=outputs,
        keys=keys,
        outputs_without_stimulus_axis=without_stimulus_axis,
        modules_without_output=capture.modules_without_output(list(outputs_of_two)),
        needs_two_stimuli=needs_two_stimuli,
        dtype=least_precise,
        tolerance=rounding.tolerance(least_precise, call.stimuli.device),
    )


def _statistics(_key: OutputKey, output: Any) -> OutputStatistics:
    norm = output.float().nan_to_num(nan=0, posinf=0, neginf=0).norm().item()
    return OutputStatistics(tuple(output.shape), norm / max(1, output.numel()) ** 0.5)


def _ndims(outputs: dict[OutputKey, OutputStatistics]) -> dict[OutputKey, int]:
    return {key: len(statistics.shape) for key, statistics in outputs.items()}


def _stimulus_axis(shape_of_two: tuple[int, ...], other_shape: tuple[int, ...], other_count: int) -> int | None:
    """The axis that is 2 long in the first shape and `other_count` long in the second, if no other axis changes."""
    shared_axes = range(min(len(shape_of_two), len(other_shape)))
    changed_axes = [axis for axis in shared_axes if shape_of_two[axis] != other_shape[axis]]
    if len(changed_axes) != 1:
        return None

    [axis] = changed_axes
    counts_stimuli = shape_of_two[axis] == 2 and other_shape[axis] == other_count
    return axis if counts_stimuli else None
