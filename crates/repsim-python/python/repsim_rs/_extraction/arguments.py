"""Matches a batch's tensors to the parameters of a model, and finds which of them is the mask."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from . import masks
from .calls import ModelCall
from .parameters import Parameters

#: Hugging Face's names for the stimuli themselves.
MAIN_INPUTS = ("input_ids", "inputs_embeds", "pixel_values", *masks.AUDIO_INPUTS)


class MainInput(NamedTuple):
    """Where the stimuli themselves are in a batch, and where they go."""

    #: Their key in the batch's dict.
    key: str
    #: The model's parameter that gets them.
    parameter: str


class ArgumentBinder:
    """Turns the batches of one extraction into calls. A batch is a tensor, a tuple or a dict."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        #: For tuples of each length, which item is the mask, or None. The first tuple of that length settles it.
        self.mask_indices: dict[int, int | None] = {}

    def __call__(self, batch: Any) -> ModelCall:
        if not isinstance(batch, Mapping):
            items = batch if isinstance(batch, list | tuple) else [batch]
            return self._bind_tuple([torch.tensor(item) if isinstance(item, np.ndarray) else item for item in items])

        tensors = {name: value for name, value in batch.items() if torch.is_tensor(value) and "label" not in name}
        if not tensors:
            raise ValueError(
                f"the stimuli are dicts without a tensor, under {list(batch)}; give the list of one of those"
            )
        return self._bind_dict(tensors)

    def _bind_tuple(self, items: Sequence[Any]) -> ModelCall:
        """Gives the first items to the model's required parameters. Any item but the first may be the mask."""
        leading_names = self.parameters.required or self.parameters.names[:1]
        tensors = dict(zip(leading_names, items, strict=False))
        has_named_mask = any(masks.is_mask_name(name) for name in leading_names)
        if has_named_mask:
            return self._bind_dict(tensors)

        if len(items) not in self.mask_indices:
            self.mask_indices[len(items)] = self._find_mask(items, argument_count=len(leading_names))
        mask_index = self.mask_indices[len(items)]
        if mask_index is None:
            return self._bind_dict(tensors)

        # What looked like a mask in the first batch must look like one in every batch, or else it may be labels.
        if not self._is_mask(items[mask_index], stimuli=items[0]):
            raise _ambiguous_item_error(mask_index, "attention_mask")
        mask_key = leading_names[mask_index] if mask_index < len(leading_names) else "attention_mask"
        return self._bind_dict(tensors | {mask_key: items[mask_index]}, mask_key)

    def _find_mask(self, items: Sequence[Any], argument_count: int) -> int | None:
        """The index of a tuple's mask, or None.

        The items after the first `argument_count` are ignored as labels, apart from the mask. If one of them could
        just as well be an optional argument of the model, this raises an error.
        """
        stimuli = items[0]
        mask_indices = [index for index in range(1, len(items)) if self._is_mask(items[index], stimuli)]

        for index in range(argument_count, len(items)):
            item = items[index]
            if index in mask_indices or not torch.is_tensor(item):
                continue
            if "token_type_ids" in self.parameters.names and masks.may_be_token_types(item, stimuli):
                raise _ambiguous_item_error(index, "token_type_ids")
            model_lacks_its_mask = not mask_indices and self._mask_parameter(mask_ndim=2) is not None
            if model_lacks_its_mask and masks.has_form_of_mask(item, stimuli):
                raise _ambiguous_item_error(index, "attention_mask")
            if not mask_indices and self._could_mask_pixels(item, stimuli):
                raise _ambiguous_item_error(index, "pixel_mask")
        return mask_indices[0] if mask_indices else None

    def _is_mask(self, item: Any, stimuli: Any) -> bool:
        """Whether an item of a tuple is surely a mask."""
        if not torch.is_tensor(item):
            return False
        if item.ndim == 3:
            # A map of segmentation labels has the size of the images too.
            return self._could_mask_pixels(item, stimuli) and masks.has_form_of_pixel_mask(item)
        if not masks.has_form_of_mask(item, stimuli):
            return False

        # Labels of tokens may have the form of a mask too, so a further sign is needed: its zeros lie over one
        # constant value, or the model takes a mask and the stimuli are not token ids.
        takes_mask = self._mask_parameter(mask_ndim=2) is not None
        return masks.hides_constant_values(item, stimuli) or (takes_mask and stimuli.is_floating_point())

    def _could_mask_pixels(self, item: Any, stimuli: Any) -> bool:
        """Whether the model takes a mask of pixels, and `item` has the shape of one."""
        has_size_of_images = item.ndim == 3 and item.shape[1:] == stimuli.shape[-2:]
        return has_size_of_images and self._mask_parameter(mask_ndim=3) is not None

    def _mask_parameter(self, mask_ndim: int) -> str | None:
        """The model's parameter for a mask of tokens (2 axes) or of pixels (3 axes). None if it has none."""
        names = self.parameters.names
        # In PyTorch's transformers, which have `src_key_padding_mask`, the parameter `mask` says which token may attend
        # to which. It must not get a mask of padding.
        if any("key_padding" in name for name in names):
            return None
        for name in masks.USUAL_NAMES:
            if name in names and (mask_ndim == 2 or "pixel" in name):
                return name
        return None

    def _bind_dict(self, tensors: Mapping[str, Any], mask_key: str | None = None) -> ModelCall:
        """`mask_key` is the key of the mask, if that is known already. Tensors that fit no parameter are left out."""
        main_input = self._main_input(tensors)
        stimuli = tensors[main_input.key]
        # The stimuli come first, as `ModelCall` needs.
        arguments = {main_input.parameter: stimuli}
        arguments |= {name: tensors[name] for name in self.parameters.names if name in tensors}

        if mask_key is None:
            other_tensors = {name: tensor for name, tensor in tensors.items() if name != main_input.key}
            mask_key = masks.find_mask_key(other_tensors, stimuli, self.parameters.names)

        mask = None
        passes_mask = mask_key in arguments
        if mask_key is not None:
            mask = masks.as_token_mask(mask_key, tensors[mask_key], stimuli)
            if not passes_mask and (parameter := self._parameter_for_unmatched_mask(arguments, mask.ndim)):
                # A usual mask keeps its type and values, unless it has 1 for the padding.
                given = tensors[mask_key]
                is_usual = mask_key in masks.USUAL_NAMES and torch.equal(mask, given > 0)
                arguments[parameter] = given if is_usual else mask
                passes_mask = True

        if missing := self._missing_parameters(arguments):
            raise ValueError(f"the model needs {', '.join(missing)}; give the stimuli as a dict with those keys too")
        positional = [arguments.pop(name) for name in self.parameters.positional if name in arguments]
        return ModelCall(positional, arguments, mask, passes_mask).padded_right()

    def _main_input(self, tensors: Mapping[str, Any]) -> MainInput:
        names = self.parameters.names
        first_parameter = names[0]
        for name in [first_parameter, *MAIN_INPUTS]:
            if name in tensors and name in names:
                return MainInput(key=name, parameter=name)

        # A tensor whose key is no parameter's name goes to the first parameter. Hugging Face's names are tried first.
        unmatched_keys = [key for key in tensors if key not in names and not masks.is_mask_name(key)]
        preferred_keys = [key for key in MAIN_INPUTS if key in unmatched_keys] or unmatched_keys
        if preferred_keys:
            return MainInput(key=preferred_keys[0], parameter=first_parameter)

        # Failing that, the stimuli are the first of the model's other arguments that is no mask.
        for name in names:
            if name in tensors and not masks.is_mask_name(name):
                return MainInput(key=name, parameter=name)
        raise ValueError(f"the model takes {first_parameter}, and the stimuli have only {', '.join(tensors)}")

    def _missing_parameters(self, arguments: Mapping[str, Any]) -> list[str]:
        return [name for name in self.parameters.required if name not in arguments]

    def _parameter_for_unmatched_mask(self, arguments: Mapping[str, Any], mask_ndim: int) -> str | None:
        """The parameter that gets a mask whose key names no parameter, or None.

        It is the only required parameter that has no argument yet, unless that may expect lengths or 1 for padding.
        Otherwise it is the model's usual parameter for a mask.
        """
        missing = self._missing_parameters(arguments)
        if len(missing) == 1:
            [name] = missing
            may_expect_inverted_mask = "pad" in name
            expects_lengths = bool(masks.LENGTHS_NAME.search(name))
            if not (may_expect_inverted_mask or expects_lengths):
                return name

        usual_name = self._mask_parameter(mask_ndim)
        return None if usual_name in arguments else usual_name


def _ambiguous_item_error(index: int, meaning: str) -> ValueError:
    return ValueError(
        f"item {index} of each tuple may be {meaning} or labels; give the stimuli as a dict, whose keys say which"
    )
