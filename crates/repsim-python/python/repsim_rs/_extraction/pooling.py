"""The library's pooling, done on the model's device so that only the result leaves it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from glob import escape
from typing import Any, NamedTuple

import numpy as np
import torch

from .. import _native
from .._settings import Axes, axis_declarations, settings_json
from .._tree import DictNode, LabelsNode, Tree
from .calls import ends

POOLED_AXES = ("token", "position")
WITHOUT_FIRST = "mean-without-first"


class UnmaskedPaddingError(ValueError):
    """A layer has padding, and no mask has its positions."""


def as_globs(globs: bool | str | Iterable[str]) -> list[str]:
    if isinstance(globs, bool):
        return ["*"] if globs else []
    return [globs] if isinstance(globs, str) else list(globs)


@dataclass(frozen=True)
class Pooling:
    """How one layer's outputs become rows."""

    name: str
    #: The axis of the stimuli.
    axis: int
    #: As a file records it. It is "none" for a layer without tokens or positions.
    rule: str
    #: The axes that are pooled, once the stimuli come first.
    pooled: list[int]

    def fits(self, shape: tuple[int, ...], mask: Any) -> bool:
        """Whether a mask has the positions of an output with this shape for each stimulus."""
        return [shape[axis - 1] for axis in self.pooled] == list(mask.shape[1:])

    def __call__(self, output: Any, masks: list[Any]) -> Any:
        """A new tensor of stimuli × features. `masks` show any padding, each at another resolution."""
        values = output.movedim(self.axis, 0)
        kind = torch.float64 if values.dtype == torch.float64 else torch.float32
        if not self.pooled:
            if values.ndim > 2 and any(mask.shape[1] in values.shape[1:] for mask in masks):
                raise ValueError(
                    f"{self.name} is flattened with its padding, so it would depend on the batch; change pool, axes or "
                    "layers"
                )
            return values.reshape(len(values), -1).to(kind, copy=True)

        # Stimuli × positions × features.
        positions = values.movedim(self.pooled, list(range(1, len(self.pooled) + 1))).flatten(1, len(self.pooled))
        positions = positions.reshape(*positions.shape[:2], -1)
        if self.rule == "first":
            return positions[:, 0].to(kind, copy=True)
        mask = self._mask(values, masks)
        if self.rule == "last":
            places = -1 if mask is None else ends(mask) - 1
            return positions[torch.arange(len(values), device=values.device), places].to(kind)
        start = 1 if self.rule == WITHOUT_FIRST else 0
        if positions.shape[1] == start or (mask is not None and not mask[:, start:].any(1).all()):
            raise ValueError(
                f"a text has just one token, and {WITHOUT_FIRST}, the default pooling of a causal language model, "
                'leaves that out; put a token such as the model\'s BOS before every text, or give pool="mean"'
            )
        if mask is None:
            return positions[:, start:].mean(1, dtype=kind)
        tokens = mask[:, start:, None]
        return positions[:, start:].where(tokens, 0).sum(1, dtype=kind) / tokens.sum(1)

    def _mask(self, values: Any, masks: list[Any]) -> Any:
        """Stimuli × positions, or None without padding."""
        for mask in masks:
            if self.fits(values.shape[1:], mask):
                return mask.flatten(1).to(values.device)
        if masks:
            raise UnmaskedPaddingError(
                f"one stimulus has the shape {tuple(values.shape[1:])} in {self.name} and {tuple(masks[0].shape[1:])} "
                "in the mask, so padding would be pooled; name the tokens with axes, or choose other layers, or give a "
                "mask that is all 1 to pool the padding too"
            )
        return None


class Output(NamedTuple):
    """What a rehearsal has shown of one layer."""

    #: The axis of the stimuli.
    axis: int
    #: That of one stimulus.
    shape: tuple[int, ...]
    #: The root mean square of its values.
    magnitude: float


class Rules:
    """`pool`, `channels_last` and `axes`, as `score` takes them."""

    def __init__(
        self, pool: str | Mapping[str, str] | None, channels_last: bool | str | Iterable[str], axes: Axes | None
    ) -> None:
        self.rules = {} if pool is None else dict(pool) if isinstance(pool, Mapping) else {"*": pool}
        # To the library, both means are the mean.
        known = {glob: "mean" if rule == WITHOUT_FIRST else rule for glob, rule in self.rules.items()}
        self.options = {"pool": {"*": "mean"} | known, "channels_last": as_globs(channels_last)}
        self.axes = [] if axes is None else axis_declarations(axes)

    def given(self, name: str) -> str | None:
        """The rule that the user gave a layer. The last match wins, and "*" yields to any other."""
        rules = [rule for glob, rule in self.rules.items() if glob != "*" and fnmatchcase(name, glob)]
        return rules[-1] if rules else self.rules.get("*")

    def check_declared(self, in_doubt: list[str]) -> None:
        """Stops at layers that may have their channels first, if they are pooled and no axes are given."""
        pooled = [name for name in in_doubt if self.given(name) != "flatten"]
        if pooled and not self.axes:
            raise ValueError(
                f"{', '.join(pooled)} may have a convolution's channels before positions, or tokens before features; "
                "give each its axes, as 'sample,feature,token' or 'sample,token,feature'"
            )

    def poolings(self, outputs: dict[str, Output], is_causal: bool, channels_first: list[str]) -> dict[str, Pooling]:
        """The library says what the axes are. It stops where they are in doubt, and at unknown rules and idle globs."""
        stand_ins: list[tuple[str, Tree]] = [("ids", LabelsNode(["a", "b"]))]
        for name, output in outputs.items():
            stand_ins.append((name, np.broadcast_to(np.float32(1), (2, *(output.shape or (1,))))))
        # The last match wins, so the user's axes come last.
        declared = [f"{escape(name)}=sample,feature,token" for name in channels_first] + self.axes
        options = self.options | {"axes": declared or None}
        axes = _native.axes(DictNode(stand_ins), settings_json(options))
        return {name: self._pooling(name, output, axes.get(name, []), is_causal) for name, output in outputs.items()}

    def _pooling(self, name: str, output: Output, axes: list[str], is_causal: bool) -> Pooling:
        is_whole = len(axes) == 1 + max(len(output.shape), 1)
        if not is_whole or axes[0] != "sample" or not set(axes[1:]) <= {"feature", *POOLED_AXES}:
            raise ValueError(
                f"one stimulus has the shape {output.shape} in {name}; in axes, give sample, and then feature, token "
                "or position for each of those"
            )
        pooled = [place for place, axis in enumerate(axes) if axis in POOLED_AXES]
        rule = self.given(name) or (WITHOUT_FIRST if is_causal and len(pooled) == 1 else "mean")
        if rule == "flatten" or not pooled:
            return Pooling(name, output.axis, "flatten" if len(output.shape) > 1 else "none", [])
        if rule == WITHOUT_FIRST and len(pooled) > 1:
            raise ValueError(f"{name} is a feature map, and has no first token; give it another pool")
        return Pooling(name, output.axis, rule, pooled)
