"""Matches a batch's tensors to the parameters of a model, also through wrappers with *args and **kwargs."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from . import masks
from .calls import Call
from .models import is_transformers_class

MAIN_INPUTS = ("input_ids", "inputs_embeds", "pixel_values", *masks.AUDIO_INPUTS)


@dataclass(frozen=True)
class Parameters:
    """Those that a function can be given."""

    names: list[str]
    required: list[str]
    #: The first few of the names, which go by position.
    positional: list[str]


def _wrapped(module: Any) -> Any:
    """The module that a wrapper most likely hands its further arguments to."""
    inner = [child for child in module.modules() if child is not module]
    with_mask = (child for child in inner if any(map(masks.is_mask_name, _declared(child.forward).names)))
    with_forward = (child for child in inner if _declared(child.forward).names)
    return next(filter(is_transformers_class, inner), None) or next(with_mask, None) or next(with_forward, None)


def _signature(function: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:
        # A traced module has no signature.
        return []


def _declared(function: Any) -> Parameters:
    named = [each for each in _signature(function) if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    required = [each.name for each in named if each.default is each.empty]
    return Parameters(
        names=[each.name for each in named],
        required=required,
        positional=[each.name for each in named[: max(1, len(required))] if each.kind is not each.KEYWORD_ONLY],
    )


def parameters_of(target: Any) -> Parameters:
    """Those of a function or a module. Where a wrapper takes *args or **kwargs, they include the wrapped model's."""
    if not isinstance(target, torch.nn.Module):
        return _declared(target)
    outer = _declared(target.forward)
    kinds = {parameter.kind for parameter in _signature(target.forward)}
    takes_args = inspect.Parameter.VAR_POSITIONAL in kinds
    takes_kwargs = inspect.Parameter.VAR_KEYWORD in kinds
    is_wrapper = (takes_args or takes_kwargs) and not (is_transformers_class(target) and outer.names)
    if not is_wrapper or (wrapped := _wrapped(target)) is None:
        return outer
    inner = _declared(wrapped.forward)
    if outer.names:
        further = [name for name in inner.names[1:] if takes_kwargs and name not in outer.names]
        return Parameters(outer.names + further, outer.required, outer.positional)
    leading = inner.names[: max(1, len(inner.required))]
    return Parameters(inner.names if takes_kwargs else leading, inner.required, leading if takes_args else [])


class Binder:
    """Turns the batches of one extraction into calls."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters if parameters.names else Parameters(["input"], ["input"], ["input"])
        #: The place of the mask in a tuple, or None. The first batch settles it, for each length of tuple.
        self.mask_places: dict[int, int | None] = {}

    def __call__(self, batch: Any) -> Call:
        if not isinstance(batch, Mapping):
            items = batch if isinstance(batch, list | tuple) else [batch]
            return self._of_tuple([torch.tensor(item) if isinstance(item, np.ndarray) else item for item in items])
        tensors = {name: value for name, value in batch.items() if torch.is_tensor(value) and "label" not in name}
        if not tensors:
            raise ValueError(
                f"the stimuli are dicts without a tensor, under {list(batch)}; give the list of one of those"
            )
        return self._of_names(tensors, None)

    def _mask_parameter(self, dimensions: int) -> str | None:
        """Beside `src_key_padding_mask`, PyTorch's `mask` is one between pairs of tokens."""
        names = self.parameters.names
        has_key_padding = any("key_padding" in name for name in names)
        usual = [name for name in masks.USUAL_NAMES if name in names and (dimensions == 2 or "pixel" in name)]
        return None if has_key_padding or not usual else usual[0]

    def _is_mask(self, place: int, items: Sequence[Any]) -> bool:
        """Whether an item of a tuple is a mask. What is neither that nor an argument is labels."""
        item = items[place]
        stimuli = items[0]
        if not torch.is_tensor(item):
            return False
        if item.ndim == 3:
            return self._mask_parameter(3) is not None and item.shape[1:] == stimuli.shape[-2:]
        if not masks.has_form_of_mask(item, stimuli):
            return False
        takes_mask = self._mask_parameter(2) is not None
        return masks.covers_one_value(item, stimuli) or (takes_mask and stimuli.is_floating_point())

    def _find_mask(self, items: Sequence[Any], arguments: int) -> int | None:
        found = [place for place in range(1, len(items)) if self._is_mask(place, items)]
        for place, item in enumerate(items):
            if place < arguments or place in found or not torch.is_tensor(item):
                continue
            if "token_type_ids" in self.parameters.names and masks.may_be_token_types(item, items[0]):
                raise _unclear(place, "token_type_ids")
            if not found and self._mask_parameter(2) and masks.has_form_of_mask(item, items[0]):
                raise _unclear(place, "attention_mask")
        return found[0] if found else None

    def _of_tuple(self, items: Sequence[Any]) -> Call:
        names = self.parameters.required or self.parameters.names[:1]
        tensors = dict(zip(names, items, strict=False))
        if any(map(masks.is_mask_name, names)):
            return self._of_names(tensors, None)
        if len(items) not in self.mask_places:
            self.mask_places[len(items)] = self._find_mask(items, len(names))
        if (place := self.mask_places[len(items)]) is None:
            return self._of_names(tensors, None)
        if not self._is_mask(place, items):
            raise _unclear(place, "attention_mask")
        mask_name = names[place] if place < len(names) else "attention_mask"
        return self._of_names(tensors | {mask_name: items[place]}, mask_name)

    def _main_input(self, tensors: Mapping[str, Any]) -> tuple[str, str]:
        """The key of the stimuli themselves, and the parameter that they go to."""
        names = self.parameters.names
        for name in [names[0], *MAIN_INPUTS]:
            if name in tensors and name in names:
                return name, name
        others = [key for key in tensors if key not in names and not masks.is_mask_name(key)]
        if key := next((key for key in [*MAIN_INPUTS, *others] if key in others), None):
            return key, names[0]
        if known := [name for name in names if name in tensors and not masks.is_mask_name(name)]:
            return known[0], known[0]
        raise ValueError(f"the model takes {names[0]}, and the stimuli have only {', '.join(tensors)}")

    def _of_names(self, tensors: Mapping[str, Any], mask_key: str | None) -> Call:
        key, parameter = self._main_input(tensors)
        stimuli = tensors[key]
        given = {parameter: stimuli} | {name: tensors[name] for name in self.parameters.names if name in tensors}
        others = {name: tensor for name, tensor in tensors.items() if name != key}
        mask_key = mask_key or masks.find_name(others, stimuli, self.parameters.names)
        mask = None if mask_key is None else masks.read(mask_key, tensors[mask_key], stimuli)
        passes_mask = mask_key in given
        if mask is not None and not passes_mask and (name := self._vacancy_for_mask(given, mask.ndim)):
            given[name] = tensors[mask_key] if mask_key in masks.USUAL_NAMES else mask
            passes_mask = True
        if missing := [name for name in self.parameters.required if name not in given]:
            raise ValueError(f"the model needs {', '.join(missing)}; give the stimuli as a dict with those keys too")
        args = [given.pop(name) for name in self.parameters.positional if name in given]
        return Call(args, given, mask, passes_mask).padded_right()

    def _vacancy_for_mask(self, given: Mapping[str, Any], dimensions: int) -> str | None:
        """The parameter for a mask that has another name. One with "pad" in its name may mark tokens or padding."""
        missing = [name for name in self.parameters.required if name not in given]
        if len(missing) == 1 and "pad" not in missing[0] and not masks.LENGTHS.search(missing[0]):
            return missing[0]
        name = self._mask_parameter(dimensions)
        return None if name in given else name


def _unclear(place: int, meaning: str) -> ValueError:
    return ValueError(
        f"item {place} of each tuple may be {meaning} or labels; give the stimuli as a dict, whose keys say which"
    )
