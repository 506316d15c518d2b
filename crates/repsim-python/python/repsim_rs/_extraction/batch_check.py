"""Checks that a stimulus gives the same features in its batch as when it runs alone, and stops if it does not."""

from typing import Any

import numpy as np

from . import rounding
from .calls import ModelCall, masked_axes
from .forward import Padding, PooledForward, Rows
from .survey import Survey

#: Differences are taken relative to a row's norm. A mean over positions may cancel to nearly 0 while its rounding error
#: does not, so that norm counts as at least this share of a typical norm before pooling.
LEAST_NORM_SHARE = 0.1
#: What models raise at an input of a size that they do not take.
SIZE_ERRORS = (RuntimeError, ValueError, IndexError, AssertionError)


class CheckedForward:
    """Runs each batch, and checks some of them by also running one or two of their stimuli alone.

    It checks the first batch, and any that is twice as large or twice as padded as every batch checked so far.
    The checks may change `forward.padding`, when they show that padding must be cropped, or that it cannot be.
    """

    def __init__(self, forward: PooledForward, survey: Survey) -> None:
        self.forward = forward
        self.outputs = survey.outputs
        self.tolerance = survey.tolerance
        self.largest_checked_size = 0
        self.largest_checked_padding = 0.0

    def __call__(self, call: ModelCall) -> Rows:
        padding_share = _greatest_padding_share(call)
        is_much_larger = len(call) >= 2 * self.largest_checked_size
        is_much_more_padded = padding_share > 2 * self.largest_checked_padding
        if not (is_much_larger or is_much_more_padded):
            return self.forward(call)

        rows = self._run_and_check(call)
        self.largest_checked_size = max(self.largest_checked_size, len(call))
        self.largest_checked_padding = max(self.largest_checked_padding, padding_share)
        return rows

    def _run_and_check(self, call: ModelCall) -> Rows:
        alone = {index: self._run_alone(call, index) for index in _indices_to_check(call)}
        rows = self.forward(call)
        difference = self._first_difference(rows, alone, self.tolerance)
        # Randomness in the model may be the cause of a difference, or may hide within a wide tolerance.
        has_wide_tolerance = self.tolerance > rounding.FLOAT32_TOLERANCE
        if difference or has_wide_tolerance:
            self._check_repeatable(call, alone)

        # Cropping may help, unless this is a language model that was given its mask, and so should obey it.
        should_obey_mask = call.has_token_ids and call.passes_mask
        if difference and self._runs_padding(call) and not should_obey_mask:
            self.forward.padding = Padding.CROPPED
            rows = self.forward(call)
            difference = self._first_difference(rows, alone, self.tolerance)

        if difference:
            cause = "the padding, or on the other stimuli" if self._runs_padding(call) else "the other stimuli"
            raise ValueError(
                f"{difference} between a stimulus alone and in its batch, so it depends on {cause}; give batch_size=1 "
                "(--batch-size 1) to run each stimulus alone, or choose other layers"
            )
        return rows

    def _runs_padding(self, call: ModelCall) -> bool:
        """Whether the batch runs with padding that a stimulus alone would not have."""
        return call.is_padded and self.forward.padding is Padding.MASKED

    def _run_alone(self, call: ModelCall, index: int) -> Rows:
        """Runs one stimulus without its padding, unless the model takes inputs of just one size."""
        single = call.select([index])
        if single.is_padded and not masked_axes(single.stimuli, single.mask):
            # The mask fits no axis of the stimuli, so there is none to crop.
            self.forward.padding = Padding.REQUIRED
        if not single.is_padded or self.forward.padding is Padding.REQUIRED:
            return self.forward.one_pass(single)

        [extent] = single.extents()
        try:
            return self.forward.one_pass(single.cropped(extent))
        except SIZE_ERRORS as error:
            self.forward.padding = Padding.REQUIRED
            # Each pass gets a fresh copy, since a model may change its input. If the error had nothing to do with
            # the size, this pass with the padding raises it again.
            rows = self.forward.one_pass(call.select([index]))
            if self._takes_other_sizes(call.select([index])):
                raise ValueError(
                    "the model fails on a short stimulus without its padding, so the rows would depend on the batch; "
                    f"leave that stimulus out, or pad all to one size and give a mask that is all 1 ({error})"
                ) from error
            return rows

    def _takes_other_sizes(self, single: ModelCall) -> bool:
        """Whether the model runs on this stimulus when each masked axis is one position shorter."""
        one_smaller = tuple(size - 1 for size in single.mask.shape[1:])
        try:
            self.forward.one_pass(single.cropped(one_smaller))
        except SIZE_ERRORS:
            return False
        return True

    def _check_repeatable(self, call: ModelCall, alone: dict[int, Rows]) -> None:
        """Runs one stimulus alone for a second time, and raises an error if its rows have changed."""
        index, first_run = next(iter(alone.items()))
        second_run = self._run_alone(call, index)
        # Both passes have the same shapes and so round alike, which allows a tighter tolerance.
        tolerance = max(rounding.FLOAT32_TOLERANCE, self.tolerance / 10)
        # `second_run` is a batch of one, in which the stimulus has the index 0.
        if difference := self._first_difference(second_run, {0: first_run}, tolerance):
            raise ValueError(
                f"{difference} between two runs of the same stimulus, so the model is random or keeps a state, even in "
                "evaluation mode; turn that off (for ViT-MAE, load it with mask_ratio=0.0), or choose other layers"
            )

    def _first_difference(self, rows: Rows, alone: dict[int, Rows], tolerance: float) -> str | None:
        """Says which layer differs first, and by how much. None if no layer differs by more than `tolerance`.

        `rows` are a batch's. `alone` has the rows of each stimulus that ran alone, by its index in that batch.
        """
        for rows_alone in alone.values():
            self.forward.check_widths(rows_alone)

        for name, values in rows.items():
            width = values.shape[1]
            least_norm = LEAST_NORM_SHARE * self.outputs[name].root_mean_square * width**0.5
            for index, rows_alone in alone.items():
                [expected] = rows_alone[name]
                # The batch's first and last rows count too, so that the scale does not rest on one small row.
                norms = [np.linalg.norm(_with_nonfinite_zeroed(row)) for row in (expected, values[0], values[-1])]
                scale = max(*norms, least_norm)
                distance = np.linalg.norm(_with_nonfinite_zeroed(values[index]) - _with_nonfinite_zeroed(expected))
                if distance > tolerance * scale:
                    return f"{name} differs by {100 * distance / scale:.3g}%"
        return None


def _greatest_padding_share(call: ModelCall) -> float:
    """The share of the shortest stimulus's positions that are padding."""
    if call.mask is None:
        return 0
    positions: int = call.mask[0].numel()
    return 1 - min(call.lengths()) / positions


def _indices_to_check(call: ModelCall) -> list[int]:
    """The stimuli to run alone: the shortest, which has the most padding, and the batch's last, or else its first."""
    lengths = call.lengths()
    shortest = lengths.index(min(lengths))
    last = len(call) - 1
    if last == 0:
        return [shortest]
    return [shortest, 0 if shortest == last else last]


def _with_nonfinite_zeroed(values: Any) -> Any:
    return np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
