"""Pools a layer's tokens or positions into one row for each stimulus.

The rules are those of repsim's Rust library, done here on the model's device so that only the rows leave it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from glob import escape
from typing import Any, NamedTuple

import numpy as np
import torch

from .. import _native
from .._settings import Axes, Globs, axis_declarations, settings_json
from .._tree import DictNode, LabelsNode, Tree
from .calls import token_ends

#: The names of the axes that pooling removes.
POOLED_AXIS_NAMES = ("token", "position")
WITHOUT_FIRST = "mean-without-first"


class UnmaskedPaddingError(ValueError):
    """A layer has padding, but another number of positions than any mask."""


class LayerOutput(NamedTuple):
    """What the trial passes of `survey.py` have shown of one layer."""

    stimulus_axis: int
    #: The output's shape without that axis.
    stimulus_shape: tuple[int, ...]
    root_mean_square: float

    @property
    def has_positions(self) -> bool:
        """Whether a stimulus has tokens or pixels, and not just one vector of features."""
        return len(self.stimulus_shape) > 1


def as_globs(globs: bool | Globs) -> list[str]:
    """True matches everything, and False nothing."""
    if isinstance(globs, bool):
        return ["*"] if globs else []
    return [globs] if isinstance(globs, str) else list(globs)


@dataclass(frozen=True)
class Pooling:
    """How one layer's outputs become rows."""

    name: str
    stimulus_axis: int
    #: The kind of pooling, such as "mean" or "last", as a file records it.
    #: It is "none" for a layer without tokens or positions.
    rule: str
    #: The axes that are pooled, counted once the stimuli have been moved to axis 0.
    pooled_axes: list[int]

    def matches_mask(self, stimulus_shape: tuple[int, ...], mask: Any) -> bool:
        """Whether the pooled axes of a stimulus of this shape have the lengths of the mask's positions."""
        # `pooled_axes` counts the axis of the stimuli, which `stimulus_shape` lacks.
        pooled_lengths = [stimulus_shape[axis - 1] for axis in self.pooled_axes]
        return pooled_lengths == list(mask.shape[1:])

    def __call__(self, output: Any, masks: list[Any]) -> Any:
        """A new tensor of stimuli × features.

        `masks` has the input's mask, and for some audio models also a mask of their output frames. The one that fits
        the output is used. The list is empty if the batch has no padding.
        """
        values = output.movedim(self.stimulus_axis, 0)
        dtype = torch.float64 if values.dtype == torch.float64 else torch.float32
        if not self.pooled_axes:
            return self._flattened(values, masks).to(dtype, copy=True)

        by_position = self._by_position(values)
        if self.rule == "first":
            return by_position[:, 0].to(dtype, copy=True)

        mask = self._fitting_mask(values, masks)
        if self.rule == "last":
            last_positions = -1 if mask is None else token_ends(mask) - 1
            return by_position[torch.arange(len(values), device=values.device), last_positions].to(dtype)
        return self._mean(by_position, mask, dtype)

    def _flattened(self, values: Any, masks: list[Any]) -> Any:
        # Any axis that is as long as a mask is taken for the padded one.
        has_padded_axis = any(mask.shape[1] in values.shape[1:] for mask in masks)
        if values.ndim > 2 and has_padded_axis:
            raise ValueError(
                f"{self.name} is flattened with its padding, so it would depend on the batch; change pool, axes or "
                "layers"
            )
        return values.reshape(len(values), -1)

    def _by_position(self, values: Any) -> Any:
        """The values as stimuli × positions × features."""
        pooled_count = len(self.pooled_axes)
        pooled_first = values.movedim(self.pooled_axes, list(range(1, pooled_count + 1)))
        one_pooled_axis = pooled_first.flatten(1, pooled_count)
        return one_pooled_axis.reshape(*one_pooled_axis.shape[:2], -1)

    def _mean(self, by_position: Any, mask: Any, dtype: Any) -> Any:
        start = 1 if self.rule == WITHOUT_FIRST else 0
        counted = by_position[:, start:]
        is_token = None if mask is None else mask[:, start:, None]
        if counted.shape[1] == 0 or (is_token is not None and not is_token.any(dim=1).all()):
            raise ValueError(
                f"a text has just one token, and {WITHOUT_FIRST}, the default pooling of a causal language model, "
                'leaves that out; put a token such as the model\'s BOS before every text, or give pool="mean"'
            )

        if is_token is None:
            return counted.mean(dim=1, dtype=dtype)
        return counted.where(is_token, 0).sum(dim=1, dtype=dtype) / is_token.sum(dim=1)

    def _fitting_mask(self, values: Any, masks: list[Any]) -> Any:
        """A mask of stimuli × positions, or None without padding."""
        if not masks:
            return None
        for mask in masks:
            if self.matches_mask(values.shape[1:], mask):
                return mask.flatten(1).to(values.device)
        raise UnmaskedPaddingError(
            f"one stimulus has the shape {tuple(values.shape[1:])} in {self.name} and {tuple(masks[0].shape[1:])} "
            "in the mask, so padding would be pooled; name the tokens with axes, or choose other layers, or give a "
            "mask that is all 1 to pool the padding too"
        )


class PoolingRules:
    """The keywords `pool`, `channels_last` and `axes`, which mean what they do in `score`."""

    def __init__(self, pool: str | Mapping[str, str] | None, channels_last: bool | Globs, axes: Axes | None) -> None:
        self.rules_by_glob: dict[str, str] = {}
        if isinstance(pool, Mapping):
            self.rules_by_glob = dict(pool)
        elif pool is not None:
            self.rules_by_glob = {"*": pool}
        self.channels_last = as_globs(channels_last)
        self.axes = [] if axes is None else axis_declarations(axes)

    def given_rule(self, name: str) -> str | None:
        """The rule that the user gave a layer, or None. The last match wins, but any other glob wins over "*"."""
        for glob, rule in reversed(self.rules_by_glob.items()):
            if glob != "*" and fnmatchcase(name, glob):
                return rule
        return self.rules_by_glob.get("*")

    def require_declared_axes(self, maybe_channels_first: list[str]) -> None:
        """Raises an error if a layer that may have its channels first is pooled, and no axes are given."""
        pooled = [name for name in maybe_channels_first if self.given_rule(name) != "flatten"]
        if pooled and not self.axes:
            raise ValueError(
                f"{', '.join(pooled)} may have a convolution's channels before positions, or tokens before features; "
                "give each its axes, as 'sample,feature,token' or 'sample,token,feature'"
            )

    def poolings(
        self, outputs: dict[str, LayerOutput], is_causal: bool, channels_first: list[str]
    ) -> dict[str, Pooling]:
        axes = self._infer_axes(outputs, channels_first)
        return {name: self._pooling(name, output, axes.get(name, []), is_causal) for name, output in outputs.items()}

    def _infer_axes(self, outputs: dict[str, LayerOutput], channels_first: list[str]) -> dict[str, list[str]]:
        """Asks the Rust library for the names of each layer's axes, by giving it dummy layers of two stimuli.

        The library stops where the axes are in doubt, at an unknown rule, and at a glob that matches nothing.
        """
        entries: list[tuple[str, Tree]] = [("ids", LabelsNode(["a", "b"]))]
        for name, output in outputs.items():
            # A stimulus that is a single number counts as one feature.
            stimulus_shape = output.stimulus_shape or (1,)
            entries.append((name, np.broadcast_to(np.float32(1), (2, *stimulus_shape))))

        # The library does not know the mean without the first token, which pools the same axes as the mean.
        pool = {"*": "mean"}
        for glob, rule in self.rules_by_glob.items():
            pool[glob] = "mean" if rule == WITHOUT_FIRST else rule
        # The last match wins, so the user's axes come last.
        axes = [f"{escape(name)}=sample,feature,token" for name in channels_first] + self.axes

        settings = settings_json({"pool": pool, "channels_last": self.channels_last, "axes": axes})
        return _native.axes(DictNode(entries), settings)

    def _pooling(self, name: str, output: LayerOutput, axis_names: list[str], is_causal: bool) -> Pooling:
        # As in `_infer_axes`, a stimulus that is a single number counts as having one axis.
        axes_per_stimulus = max(len(output.stimulus_shape), 1)
        names_every_axis = len(axis_names) == 1 + axes_per_stimulus
        has_other_names = not set(axis_names[1:]) <= {"feature", *POOLED_AXIS_NAMES}
        if not names_every_axis or axis_names[0] != "sample" or has_other_names:
            raise ValueError(
                f"one stimulus has the shape {output.stimulus_shape} in {name}; in axes, give sample, and then "
                "feature, token or position for each of those"
            )

        pooled_axes = [axis for axis, axis_name in enumerate(axis_names) if axis_name in POOLED_AXIS_NAMES]
        default_rule = WITHOUT_FIRST if is_causal and len(pooled_axes) == 1 else "mean"
        rule = self.given_rule(name) or default_rule
        if rule == "flatten" or not pooled_axes:
            return Pooling(name, output.stimulus_axis, "flatten" if output.has_positions else "none", pooled_axes=[])
        if rule == WITHOUT_FIRST and len(pooled_axes) > 1:
            raise ValueError(f"{name} is a feature map, and has no first token; give it another pool")
        return Pooling(name, output.stimulus_axis, rule, pooled_axes)
