"""One-dimensional convolutions put their channels before their positions, where other layers have tokens first."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import torch

from .calls import Call
from .capture import Watcher
from .pooling import Output

CONVOLUTIONS = (torch.nn.Conv1d, torch.nn.ConvTranspose1d)
POOLS = (torch.nn.AvgPool1d, torch.nn.MaxPool1d, torch.nn.AdaptiveAvgPool1d, torch.nn.AdaptiveMaxPool1d)


class ChannelsFirst(NamedTuple):
    """Layers by name."""

    sure: list[str]
    #: Their first axis has as many entries as some convolution has channels, but so may their tokens.
    possible: list[str]


def _convolved_shapes(watcher: Watcher, call: Call) -> set[tuple[int, ...]]:
    """Channels × positions, of every convolution and pool that runs."""
    shapes = set()

    def note(_module: Any, _arguments: Any, output: Any) -> None:
        if torch.is_tensor(output) and output.ndim == 3:
            shapes.add(tuple(output.shape[1:]))

    with ExitStack() as hooks:
        for module in watcher.model.modules():
            if isinstance(module, CONVOLUTIONS + POOLS):
                # TorchScript takes no hooks.
                with suppress(RuntimeError):
                    hooks.enter_context(module.register_forward_hook(note))
        watcher.run(call, lambda *_: None)
    return shapes


def channels_first(watcher: Watcher, call: Call, outputs: Mapping[str, Output]) -> ChannelsFirst:
    """Hidden states always have their tokens first."""
    found = ChannelsFirst([], [])
    if watcher.has_states or not any(isinstance(module, CONVOLUTIONS) for module in watcher.model.modules()):
        return found
    shapes = _convolved_shapes(watcher, call.select([call.longest()] * 2))
    channels = {shape[0] for shape in shapes}
    for name, output in outputs.items():
        if len(output.shape) != 2 or output.shape[0] not in channels:
            continue
        is_square = output.shape[0] == output.shape[1]
        if output.shape in shapes and not is_square:
            found.sure.append(name)
        elif is_square or output.shape[1] not in channels:
            found.possible.append(name)
    return found
