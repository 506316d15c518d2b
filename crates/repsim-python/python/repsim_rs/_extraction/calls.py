"""One batch as a model's arguments, and the parts of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

#: A stimulus's size without its padding: its tokens, or its height and width.
Extent = tuple[int, ...]


def masked_axes(tensor: Any, mask: Any) -> list[int]:
    """The axes of a tensor that the mask covers. Tokens follow the stimuli, and frames and pixels may come last."""
    sizes = mask.shape[1:]
    if len(sizes) == 1 and tensor.shape[1:2] == sizes:
        return [1]
    if tensor.ndim > len(sizes) and tensor.shape[-len(sizes) :] == sizes:
        return list(range(tensor.ndim - len(sizes), tensor.ndim))
    return []


def ends(mask: Any, axis: int = 1) -> Any:
    """For each stimulus, the place after its last token along an axis."""
    is_used = mask.movedim(axis, 1).reshape(len(mask), mask.shape[axis], -1).any(2)
    return (is_used * torch.arange(1, mask.shape[axis] + 1, device=mask.device)).amax(1)


@dataclass(frozen=True)
class Call:
    """Each argument has the stimuli along its first axis. The first argument is the stimuli themselves."""

    args: list[Any]
    kwargs: dict[str, Any]
    #: True for a token and False for padding, which lies on the right, and in an image also below.
    mask: Any = None
    #: Whether the model is told of the padding.
    passes_mask: bool = False

    def __len__(self) -> int:
        return len(self.stimuli)

    @property
    def tensors(self) -> list[Any]:
        return [*self.args, *self.kwargs.values()]

    @property
    def stimuli(self) -> Any:
        return self.tensors[0]

    @property
    def has_token_ids(self) -> bool:
        return self.stimuli.ndim == 2 and self.stimuli.dtype in (torch.int32, torch.int64)

    @property
    def is_padded(self) -> bool:
        return self.mask is not None and not self.mask.all()

    def map(self, change: Callable[[Any], Any]) -> "Call":
        args = [change(tensor) for tensor in self.args]
        kwargs = {name: change(tensor) for name, tensor in self.kwargs.items()}
        return replace(self, args=args, kwargs=kwargs, mask=None if self.mask is None else change(self.mask))

    def select(self, rows: list[int]) -> "Call":
        """A copy, so that a model which works in place leaves this call as it is."""
        return self.map(lambda tensor: tensor[rows])

    def to(self, device: Any, floats: Any) -> "Call":
        return self.map(lambda tensor: tensor.to(device, floats if tensor.is_floating_point() else None))

    def lengths(self) -> list[int]:
        """How many tokens or pixels each stimulus has. Without a mask, each counts as 1."""
        return [1] * len(self) if self.mask is None else self.mask.flatten(1).sum(1).tolist()

    def longest(self) -> int:
        lengths = self.lengths()
        return lengths.index(max(lengths))

    def extents(self) -> list[Extent]:
        if self.mask is None:
            return [()] * len(self)
        return list(zip(*(ends(self.mask, axis).tolist() for axis in range(1, self.mask.ndim)), strict=True))

    def cropped(self, extent: Extent) -> "Call":
        def crop(tensor: Any) -> Any:
            for axis, size in zip(masked_axes(tensor, self.mask), extent, strict=False):
                tensor = tensor.narrow(axis, 0, size)
            return tensor.contiguous()

        return self if self.mask is None else self.map(crop)

    def padded_right(self) -> "Call":
        """Most models number their positions from the first column, so padding on the left would shift each text."""
        if self.mask is None or self.mask.ndim > 2 or self.mask[:, 0].all():
            return self
        runs = self.mask[:, 0] + (self.mask.int().diff(dim=1) == 1).sum(1)
        if runs.max() > 1 and not self.has_token_ids:
            # Gaps among measurements are no padding.
            return self
        order = torch.argsort((~self.mask).int(), dim=1, stable=True)
        rows = torch.arange(len(self), device=order.device)[:, None]

        def shift(tensor: Any) -> Any:
            axes = masked_axes(tensor, self.mask)
            return tensor.movedim(axes[0], 1)[rows, order].movedim(1, axes[0]) if axes else tensor

        return self.map(shift)
