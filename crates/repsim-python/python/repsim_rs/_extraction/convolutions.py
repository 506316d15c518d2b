"""Finds the layers of one-dimensional convolutions, which have channels first where other layers have tokens first."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from .calls import ModelCall
from .capture import LayerCapture
from .hooks import observing_outputs
from .pooling import LayerOutput

CONVOLUTIONS = (torch.nn.Conv1d, torch.nn.ConvTranspose1d)
POOLS = (torch.nn.AvgPool1d, torch.nn.MaxPool1d, torch.nn.AdaptiveAvgPool1d, torch.nn.AdaptiveMaxPool1d)


class ChannelsFirst(NamedTuple):
    """The names of the layers in which a stimulus is channels × positions, and not tokens × features."""

    #: These have the shape of some convolution's output, and are not square.
    certain: list[str]
    #: The first axis of these is as long as some convolution's channels, but may as well be tokens.
    possible: list[str]


def find_channels_first(capture: LayerCapture, call: ModelCall, outputs: Mapping[str, LayerOutput]) -> ChannelsFirst:
    layers = ChannelsFirst(certain=[], possible=[])
    has_convolutions = any(isinstance(module, CONVOLUTIONS) for module in capture.model.modules())
    # Hidden states always have their tokens first.
    if capture.uses_hidden_states or not has_convolutions:
        return layers

    # These are the stimuli that `outputs` was surveyed with, so the numbers of positions can be compared.
    two_of_longest = call.select([call.index_of_longest()] * 2)
    convolved_shapes = _convolved_shapes(capture, two_of_longest)
    channel_counts = {channels for channels, _ in convolved_shapes}
    for name, output in outputs.items():
        if len(output.stimulus_shape) != 2:
            continue
        first_size, second_size = output.stimulus_shape
        if first_size not in channel_counts:
            continue

        is_square = first_size == second_size
        # A layer that ends in some convolution's channels is taken for positions × channels, unless it is square.
        ends_in_channels = second_size in channel_counts
        if output.stimulus_shape in convolved_shapes and not is_square:
            layers.certain.append(name)
        elif is_square or not ends_in_channels:
            layers.possible.append(name)
    return layers


def _convolved_shapes(capture: LayerCapture, call: ModelCall) -> set[tuple[int, ...]]:
    """The output shapes, as (channels, positions), of every convolution and pool that runs."""
    shapes = set()

    def add_shape(output: Any) -> None:
        if output.ndim == 3:
            shapes.add(tuple(output.shape[1:]))

    modules = [module for module in capture.model.modules() if isinstance(module, CONVOLUTIONS + POOLS)]
    with observing_outputs(modules, add_shape):
        capture.run(call, keep=lambda _key, _output: None)
    return shapes
