"""Turns a batch into rows, so that no padding is pooled."""

from collections import defaultdict
from enum import Enum, auto
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .calls import Call, Extent, ends
from .capture import Key, Watcher
from .pooling import Pooling, UnmaskedPaddingError

#: Each layer's stimuli × features.
Rows = dict[str, NDArray[Any]]


class Padding(Enum):
    """What becomes of it."""

    #: It runs, and the mask keeps it out of the pooling.
    MASKED = auto()
    #: It is cut off, and the stimuli of each size run together.
    CROPPED = auto()
    #: As MASKED, for a model that takes inputs of just one size.
    REQUIRED = auto()


class Forward:
    def __init__(self, watcher: Watcher, poolings: dict[Key, Pooling], needs_two: bool, one_by_one: bool) -> None:
        self.watcher = watcher
        self.poolings = poolings
        self.needs_two = needs_two
        self.one_by_one = one_by_one
        self.padding = Padding.MASKED
        self.widths: dict[str, int] = {}

    def __call__(self, call: Call) -> Rows:
        try:
            return self._by_groups(call)
        except UnmaskedPaddingError:
            # A model that packs its sequences gives only as many positions as the batch's longest has.
            if self.padding is not Padding.MASKED:
                raise
        self.padding = Padding.CROPPED
        return self._by_groups(call)

    def _by_groups(self, call: Call) -> Rows:
        groups: dict[tuple[Extent, int], list[int]] = defaultdict(list)
        extents = call.extents() if self.padding is Padding.CROPPED else [()] * len(call)
        for row, extent in enumerate(extents):
            groups[extent, row if self.one_by_one else 0].append(row)
        parts = [self.together(call.select(rows).cropped(extent)) for (extent, _), rows in groups.items()]
        for part in parts:
            self.check_widths(part)
        if len(parts) == 1:
            return parts[0]
        order = np.argsort(np.concatenate(list(groups.values())))
        return {name: np.concatenate([part[name] for part in parts])[order] for name in self.widths}

    def together(self, call: Call) -> Rows:
        """One forward pass, which may change the call's tensors."""
        count = len(call)
        call = call.select([0, 0]) if count == 1 and self.needs_two else call
        masks = self._masks(call)
        kept = self.watcher.run(call, lambda key, output: key in self.poolings and self.poolings[key](output, masks))
        for (module, number), pooling in self.poolings.items():
            has_further_call = (module, number + 1) in kept and (module, number + 1) not in self.poolings
            if (module, number) not in kept or has_further_call:
                raise ValueError(
                    f"{pooling.name} runs more often for some batches than for others, so its rows do not line up"
                )
        return {pooling.name: kept[key][:count].cpu().numpy() for key, pooling in self.poolings.items()}

    def check_widths(self, rows: Rows) -> None:
        for name, values in rows.items():
            if self.widths.setdefault(name, values.shape[1]) != values.shape[1]:
                raise ValueError(
                    f"{name} has {self.widths[name]} features for one stimulus, and {values.shape[1]} for another size "
                    "of input; change pool, or say with axes which axis has the tokens"
                )

    def _masks(self, call: Call) -> list[Any]:
        """The input's mask, and for Whisper and its like also one for the frames that it makes."""
        if not call.is_padded:
            return []
        if self.padding is not Padding.REQUIRED or call.mask.ndim > 2:
            return [call.mask]
        lengths = self.watcher.entry.output_lengths(ends(call.mask))
        if lengths is None:
            return [call.mask]
        frames = int(self.watcher.entry.output_lengths(torch.tensor(call.mask.shape[1])))
        return [call.mask, torch.arange(frames, device=lengths.device) < lengths[:, None]]
