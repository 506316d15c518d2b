"""Runs a batch through the model, and pools each layer into rows without its padding."""

from collections import defaultdict
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .calls import UNCROPPED, Extent, ModelCall, token_ends
from .capture import LayerCapture, OutputKey
from .pooling import Pooling, UnmaskedPaddingError

#: Each layer's stimuli × features, by its name.
Rows = dict[str, NDArray[Any]]


class Padding(Enum):
    """What becomes of a batch's padding."""

    #: It runs through the model, and the mask keeps it out of the pooling.
    MASKED = auto()
    #: It is cut off, and the stimuli of each size run together.
    CROPPED = auto()
    #: It is masked and can never be cut off, since the model takes inputs of just one size.
    REQUIRED = auto()


class SubBatch(NamedTuple):
    """The stimuli of a batch that share one forward pass."""

    #: Their indices in the batch.
    indices: list[int]
    #: The size that they are cropped to. It is `UNCROPPED` if they keep their padding.
    extent: Extent


class PooledForward:
    """A function from a batch to its rows.

    `padding` may change between batches: here if no mask fits a layer, and in `CheckedForward` after its checks.
    """

    def __init__(
        self,
        capture: LayerCapture,
        poolings: dict[OutputKey, Pooling],
        padding: Padding,
        needs_two_stimuli: bool,
        one_by_one: bool,
    ) -> None:
        self.capture = capture
        self.poolings = poolings
        self.padding = padding
        self.needs_two_stimuli = needs_two_stimuli
        self.one_by_one = one_by_one
        #: Each layer's number of features, as it was first seen.
        self.widths: dict[str, int] = {}

    def __call__(self, call: ModelCall) -> Rows:
        try:
            return self._run_sub_batches(call)
        except UnmaskedPaddingError:
            # A model that packs its sequences gives only as many positions as the batch's longest stimulus has, which
            # may be fewer than the mask has. So this batch, and all later ones, run with their padding cropped.
            if self.padding is not Padding.MASKED:
                raise
        self.padding = Padding.CROPPED
        return self._run_sub_batches(call)

    def _sub_batches(self, call: ModelCall) -> list[SubBatch]:
        extents = call.extents() if self.padding is Padding.CROPPED else [UNCROPPED] * len(call)
        if self.one_by_one:
            return [SubBatch([index], extent) for index, extent in enumerate(extents)]

        indices_by_extent: dict[Extent, list[int]] = defaultdict(list)
        for index, extent in enumerate(extents):
            indices_by_extent[extent].append(index)
        return [SubBatch(indices, extent) for extent, indices in indices_by_extent.items()]

    def _run_sub_batches(self, call: ModelCall) -> Rows:
        sub_batches = self._sub_batches(call)
        parts = [self.one_pass(call.select(batch.indices).cropped(batch.extent)) for batch in sub_batches]
        for part in parts:
            self.check_widths(part)
        if len(parts) == 1:
            return parts[0]

        original_order = np.argsort(np.concatenate([batch.indices for batch in sub_batches]))
        return {name: np.concatenate([part[name] for part in parts])[original_order] for name in parts[0]}

    def one_pass(self, call: ModelCall) -> Rows:
        """Runs all stimuli of a call together. The model may change the call's tensors."""
        count = len(call)
        if count == 1 and self.needs_two_stimuli:
            # The stimulus runs beside a copy of itself, whose row is dropped at the end.
            call = call.select([0, 0])
        masks = self._masks(call)

        def pool(key: OutputKey, output: Any) -> Any:
            return self.poolings[key](output, masks) if key in self.poolings else None

        pooled = self.capture.run(call, pool)
        for key, pooling in self.poolings.items():
            # `poolings` has a key for each time that a module ran in the survey of the first batch.
            next_key = OutputKey(key.name, key.call_number + 1)
            ran_less_often = key not in pooled
            ran_more_often = next_key in pooled and next_key not in self.poolings
            if ran_less_often or ran_more_often:
                raise ValueError(
                    f"{pooling.name} runs more often for some batches than for others, so its rows do not line up"
                )
        return {pooling.name: pooled[key][:count].cpu().numpy() for key, pooling in self.poolings.items()}

    def check_widths(self, rows: Rows) -> None:
        """Records each layer's width when it is first seen, and raises an error if it has changed since."""
        for name, values in rows.items():
            width = values.shape[1]
            first_width = self.widths.setdefault(name, width)
            if width != first_width:
                raise ValueError(
                    f"{name} has {first_width} features for one stimulus, and {width} for another size "
                    "of input; change pool, or say with axes which axis has the tokens"
                )

    def _masks(self, call: ModelCall) -> list[Any]:
        """The input's mask, and for Whisper and its like also a mask for the frames that the model outputs."""
        if not call.is_padded:
            return []
        is_mask_of_pixels = call.mask.ndim > 2
        if self.padding is not Padding.REQUIRED or is_mask_of_pixels:
            return [call.mask]

        entry = self.capture.entry
        frame_counts = entry.output_lengths(token_ends(call.mask))
        if frame_counts is None:
            return [call.mask]
        padded_frame_count = int(entry.output_lengths(torch.tensor(call.mask.shape[1])))
        frame_mask = torch.arange(padded_frame_count, device=frame_counts.device) < frame_counts[:, None]
        return [call.mask, frame_mask]
