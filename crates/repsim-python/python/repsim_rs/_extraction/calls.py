"""One batch as a model's arguments, with its mask. Stimuli can be selected from it, and its padding cut or moved."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

#: A stimulus's size without its padding: its tokens, or its height and width.
Extent = tuple[int, ...]
#: The extent of a stimulus that is left at its full size.
UNCROPPED: Extent = ()


def masked_axes(tensor: Any, mask: Any) -> list[int]:
    """The axes of a tensor that have the lengths of the mask's positions, or an empty list if none have.

    They are axis 1, as for tokens, or else the last axes, as for audio frames and pixels.
    """
    sizes = mask.shape[1:]
    if len(sizes) == 1 and tensor.shape[1:2] == sizes:
        return [1]
    if tensor.ndim > len(sizes) and tensor.shape[-len(sizes) :] == sizes:
        return list(range(tensor.ndim - len(sizes), tensor.ndim))
    return []


def token_ends(mask: Any, axis: int = 1) -> Any:
    """For each stimulus, the index after its last token along an axis."""
    size = mask.shape[axis]
    has_token = mask.movedim(axis, 1).reshape(len(mask), size, -1).any(dim=2)
    index_after = torch.arange(1, size + 1, device=mask.device)
    return (has_token * index_after).amax(dim=1)


@dataclass(frozen=True)
class ModelCall:
    """The arguments of one forward pass. Each is a tensor whose first axis runs over the batch's stimuli.

    The first argument holds the stimuli themselves, such as token ids or pixels.
    """

    args: list[Any]
    kwargs: dict[str, Any]
    #: True for a token and False for padding, which lies on the right, and in an image also below.
    #: None if the batch came without a mask.
    mask: Any = None
    #: Whether one of the arguments tells the model of the padding. If not, only pooling and cropping use `mask`.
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

    def map(self, change: Callable[[Any], Any]) -> "ModelCall":
        """A call in which every tensor, and the mask, has gone through `change`."""
        args = [change(tensor) for tensor in self.args]
        kwargs = {name: change(tensor) for name, tensor in self.kwargs.items()}
        return replace(self, args=args, kwargs=kwargs, mask=None if self.mask is None else change(self.mask))

    def select(self, indices: list[int]) -> "ModelCall":
        """Copies these stimuli, so that a model which works in place leaves this call as it is."""
        return self.map(lambda tensor: tensor[indices])

    def to(self, device: Any, float_dtype: Any) -> "ModelCall":
        return self.map(lambda tensor: tensor.to(device, float_dtype if tensor.is_floating_point() else None))

    def lengths(self) -> list[int]:
        """How many tokens or pixels each stimulus has. Without a mask, each counts as 1."""
        if self.mask is None:
            return [1] * len(self)
        lengths: list[int] = self.mask.flatten(1).sum(dim=1).tolist()
        return lengths

    def index_of_longest(self) -> int:
        lengths = self.lengths()
        return lengths.index(max(lengths))

    def extents(self) -> list[Extent]:
        """Each stimulus's size without its padding. Without a mask, each extent is `UNCROPPED`."""
        if self.mask is None:
            return [UNCROPPED] * len(self)
        ends_by_axis = [token_ends(self.mask, axis).tolist() for axis in range(1, self.mask.ndim)]
        return list(zip(*ends_by_axis, strict=True))

    def cropped(self, extent: Extent) -> "ModelCall":
        """Cuts the masked axes of every tensor to `extent`. `UNCROPPED` cuts nothing."""

        def crop(tensor: Any) -> Any:
            for axis, size in zip(masked_axes(tensor, self.mask), extent, strict=False):
                tensor = tensor.narrow(axis, 0, size)
            return tensor.contiguous()

        return self if self.mask is None else self.map(crop)

    def padded_right(self) -> "ModelCall":
        """Moves padding to the right. Most models count positions from column 0, so left padding shifts each text."""
        has_mask_of_tokens = self.mask is not None and self.mask.ndim <= 2
        is_padded_left = has_mask_of_tokens and not self.mask[:, 0].all()
        if not is_padded_left:
            return self

        starts_after_gap = (self.mask.int().diff(dim=1) == 1).sum(dim=1)
        stretches_of_tokens = self.mask[:, 0] + starts_after_gap
        if stretches_of_tokens.max() > 1 and not self.has_token_ids:
            # In inputs other than token ids, a mask with gaps in the middle does not mark padding, so nothing is moved.
            return self

        # For each stimulus, the positions of its tokens in their order, and then those of its padding.
        tokens_first = torch.argsort((~self.mask).int(), dim=1, stable=True)
        each_stimulus = torch.arange(len(self), device=tokens_first.device)[:, None]

        def shift(tensor: Any) -> Any:
            axes = masked_axes(tensor, self.mask)
            if not axes:
                return tensor
            [token_axis] = axes
            return tensor.movedim(token_axis, 1)[each_stimulus, tokens_first].movedim(1, token_axis)

        return self.map(shift)
