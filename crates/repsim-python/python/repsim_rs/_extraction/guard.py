"""Compares a stimulus's rows in its batch with those that it has alone, and stops if they differ."""

from typing import Any

import numpy as np

from .calls import Call, masked_axes
from .forward import Forward, Padding, Rows
from .rounding import FLOAT32
from .survey import Survey

#: A pooled row may cancel to nearly 0, and still has the rounding of its terms. It counts as this share of their size.
LEAST_SHARE = 0.1
ONE_BY_ONE = "give batch_size=1 (--batch-size 1) to run each stimulus alone"


def _padded_share(call: Call) -> float:
    """That of the shortest stimulus."""
    return 0 if call.mask is None else 1 - min(call.lengths()) / call.mask[0].numel()


def _probes(call: Call) -> list[int]:
    """The shortest stimulus, which has the most padding, and one at an end, which has all others on one side."""
    lengths = call.lengths()
    shortest = lengths.index(min(lengths))
    last = len(call) - 1
    return list(dict.fromkeys([shortest, 0 if shortest == last else last]))


def _finite(values: Any) -> Any:
    return np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)


class Guard:
    """Runs each batch. It checks the first, and any that is twice as large or twice as padded as those it checked."""

    def __init__(self, forward: Forward, layers: Survey) -> None:
        self.forward = forward
        self.outputs = layers.outputs
        self.tolerance = layers.tolerance
        self.checked_size = 0
        self.checked_share = 0.0

    def __call__(self, call: Call) -> Rows:
        share = _padded_share(call)
        if len(call) < 2 * self.checked_size and share <= 2 * self.checked_share:
            return self.forward(call)
        alone = {probe: self._alone(call, probe) for probe in _probes(call)}
        rows = self.forward(call)
        if self._differing(rows, alone, self.tolerance) or self.tolerance > FLOAT32:
            self._check_repeatable(call, alone)
        should_obey_mask = call.has_token_ids and call.passes_mask
        may_crop = call.is_padded and self.forward.padding is Padding.MASKED and not should_obey_mask
        if may_crop and self._differing(rows, alone, self.tolerance):
            self.forward.padding = Padding.CROPPED
            rows = self.forward(call)
        if difference := self._differing(rows, alone, self.tolerance):
            is_beside_longer = call.is_padded and self.forward.padding is Padding.MASKED
            cause = "the padding, or on the other stimuli" if is_beside_longer else "the other stimuli"
            raise ValueError(
                f"{difference} between a stimulus alone and in its batch, so it depends on {cause}; {ONE_BY_ONE}, or "
                "choose other layers"
            )
        self.checked_size = max(self.checked_size, len(call))
        self.checked_share = max(self.checked_share, share)
        return rows

    def _alone(self, call: Call, row: int) -> Rows:
        """Without its padding, unless the model takes inputs of just one size."""
        single = call.select([row])
        if single.is_padded and not masked_axes(single.stimuli, single.mask):
            self.forward.padding = Padding.REQUIRED
        if not single.is_padded or self.forward.padding is Padding.REQUIRED:
            return self.forward.together(single)
        try:
            return self.forward.together(single.cropped(single.extents()[0]))
        except (RuntimeError, ValueError, IndexError, AssertionError) as error:
            # A fault that has nothing to do with the size comes again here.
            self.forward.padding = Padding.REQUIRED
            rows = self.forward.together(call.select([row]))
            if self._takes_other_sizes(call.select([row])):
                raise ValueError(
                    "the model fails on a short stimulus without its padding, so the rows would depend on the batch; "
                    f"leave that stimulus out, or pad all to one size and give a mask that is all 1 ({error})"
                ) from error
            return rows

    def _takes_other_sizes(self, single: Call) -> bool:
        try:
            self.forward.together(single.cropped(tuple(size - 1 for size in single.mask.shape[1:])))
        except (RuntimeError, ValueError, IndexError, AssertionError):
            return False
        return True

    def _check_repeatable(self, call: Call, alone: dict[int, Rows]) -> None:
        """The same pass twice rounds alike, so this sees randomness that a coarse type would hide."""
        probe = next(iter(alone))
        if difference := self._differing(
            self._alone(call, probe), {0: alone[probe]}, max(FLOAT32, self.tolerance / 10)
        ):
            raise ValueError(
                f"{difference} between two runs of the same stimulus, so the model is random or keeps a state, even in "
                "evaluation mode; turn that off (for ViT-MAE, load it with mask_ratio=0.0), or choose other layers"
            )

    def _differing(self, rows: Rows, alone: dict[int, Rows], tolerance: float) -> str | None:
        """The first layer that differs, and by how much."""
        for expected in alone.values():
            self.forward.check_widths(expected)
        for name, values in rows.items():
            for probe, expected in alone.items():
                norms = [np.linalg.norm(_finite(row)) for row in (expected[name][0], values[0], values[-1])]
                scale = max(*norms, LEAST_SHARE * self.outputs[name].magnitude * values.shape[1] ** 0.5)
                distance = np.linalg.norm(_finite(values[probe]) - _finite(expected[name][0]))
                if distance > tolerance * scale:
                    return f"{name} differs by {100 * distance / scale:.3g}%"
        return None
