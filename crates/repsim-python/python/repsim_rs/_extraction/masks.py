"""Finds the padding in a batch: by a mask's name, by its form, or by the stimuli themselves."""

import re
from collections.abc import Mapping
from typing import Any

import torch

from .calls import ModelCall, masked_axes

#: The usual names of a mask, which has 1 for a token or a pixel, and 0 for padding.
USUAL_NAMES = ("attention_mask", "pixel_attention_mask", "pixel_mask", "mask")
#: Masks with these words in their names mark something other than the stimuli's padding.
OTHER_PURPOSES = re.compile("assistant|completion|decoder|global|head|label|loss|perm|prompt|special|target|tgt")
#: Matches names such as "lengths" and "src_len".
LENGTHS_NAME = re.compile("(^|_)len(gth)?s?$")
AUDIO_INPUTS = ("input_values", "input_features")


def is_mask_name(name: str) -> bool:
    return "mask" in name and not OTHER_PURPOSES.search(name)


def _is_binary(tensor: Any) -> bool:
    return bool(((tensor == 0) | (tensor == 1)).all())


def _is_one_sided(mask: Any) -> bool:
    """Whether every stimulus has a token, and all have their padding on the right, or all on the left."""
    steps = mask.int().diff(dim=1)
    is_padded_right = (steps <= 0).all()
    is_padded_left = (steps >= 0).all()
    return bool(mask.any(dim=1).all() and (is_padded_right or is_padded_left))


def has_form_of_mask(tensor: Any, stimuli: Any) -> bool:
    """Whether `tensor` is stimuli × tokens of 0 and 1, with all zeros at one end."""
    is_shaped = tensor.ndim == 2 and bool(masked_axes(stimuli, tensor))
    return is_shaped and _is_binary(tensor) and _is_one_sided(tensor != 0)


def has_form_of_pixel_mask(tensor: Any) -> bool:
    """Whether `tensor` is images × height × width of 0 and 1, whose ones fill a rectangle at each image's top left."""
    if not _is_binary(tensor):
        return False
    is_pixel = tensor != 0
    rows = is_pixel.any(dim=2).cummin(dim=1).values
    columns = is_pixel.any(dim=1).cummin(dim=1).values
    is_rectangle = torch.equal(is_pixel, rows[:, :, None] & columns[:, None, :])
    return is_rectangle and bool(is_pixel[:, 0, 0].all())


def hides_constant_values(mask: Any, stimuli: Any) -> bool:
    """Whether the stimuli have one and the same value wherever the mask is 0, such as a padding token."""
    [token_axis] = masked_axes(stimuli, mask)
    covered = stimuli.movedim(token_axis, 1)[mask == 0]
    return len(covered.unique()) <= 1


def may_be_token_types(tensor: Any, stimuli: Any) -> bool:
    """Whether `tensor` looks like BERT's `token_type_ids`: 0 for a first text, 1 for a second, and 0 for padding."""
    if tensor.shape != stimuli.shape or tensor.ndim != 2 or not _is_binary(tensor):
        return False
    starts_with_zero = tensor[:, 0] == 0
    steps_from_0_to_1 = (tensor.int().diff(dim=1) == 1).sum(dim=1)
    return bool(starts_with_zero.all() and (steps_from_0_to_1 == 1).all())


def find_mask_key(tensors: Mapping[str, Any], stimuli: Any, parameters: list[str]) -> str | None:
    """The name of the tensor that tells of the padding: a mask, or lengths that the model takes."""
    for name in USUAL_NAMES:
        if name in tensors:
            masks_tokens = tensors[name].ndim == 2
            masks_pixels = tensors[name].ndim == 3 and "pixel" in name
            if masks_tokens or masks_pixels:
                return name

    for name, tensor in tensors.items():
        # A mask under another name may have 1 for the tokens, or 1 for the padding.
        if is_mask_name(name) and (has_form_of_mask(tensor, stimuli) or has_form_of_mask(tensor == 0, stimuli)):
            return name
        are_lengths = name in parameters and LENGTHS_NAME.search(name) and tensor.ndim == 1 and stimuli.ndim > 1
        if are_lengths and tensor.max() <= stimuli.shape[1]:
            return name
    return None


def _has_ones_for_padding(name: str, tensor: Any, stimuli: Any) -> bool:
    """Whether 1 means padding in this mask, as in PyTorch and fairseq, and not a token, as in Hugging Face."""
    if "key_padding" in name:
        return True
    if "attention_mask" in name or tensor[:, 0].any():
        return False
    inverted = tensor == 0
    if not has_form_of_mask(inverted, stimuli):
        return False

    # Every stimulus now has zeros and then ones. Either the ones are padding on the right, or the zeros are padding on
    # the left. A stimulus without ones rules the latter out, since it would have no token.
    has_stimulus_without_ones = not tensor.any(1).all()
    return "pad" in name or has_stimulus_without_ones or hides_constant_values(inverted, stimuli)


def as_token_mask(name: str, tensor: Any, stimuli: Any) -> Any:
    """Turns a mask or lengths into a mask with True for a token, and False for padding."""
    holds_lengths = tensor.ndim == 1
    if holds_lengths:
        mask = torch.arange(stimuli.shape[1], device=tensor.device) < tensor[:, None]
    elif _has_ones_for_padding(name, tensor, stimuli):
        mask = tensor == 0
    else:
        mask = tensor > 0

    if not mask.flatten(1).any(1).all():
        raise ValueError(f"{name} leaves a stimulus without a token; a mask has 1 for a token and 0 for padding")
    return mask


def _is_padded_with(ids: Any, token: int) -> bool:
    """Whether this id comes only at the starts and ends of the texts, and at least once twice in a row."""
    is_match = (ids == token).int()
    # A running minimum stays 1 until the first other id.
    is_leading = is_match.cummin(dim=1).values
    is_trailing = is_match.flip(1).cummin(dim=1).values.flip(1)
    is_only_at_ends = (is_match == (is_leading | is_trailing)).all()
    is_repeated = (is_match[:, 1:] & is_match[:, :-1]).any()
    fills_a_text = is_match.all(dim=1).any()
    return bool(is_repeated and is_only_at_ends and not fills_a_text)


def _has_constant_tail(audio: Any) -> bool:
    """Whether any clip's last hundredth is one frame over and over. A clip's longest axis is taken for time."""
    time_axis = max(range(1, audio.ndim), key=audio.size)
    frames = audio.movedim(time_axis, 1)
    tail_length = max(2, frames.shape[1] // 100)
    equals_last_frame = frames[:, -tail_length:] == frames[:, -1:]
    return bool(equals_last_frame.flatten(1).all(dim=1).any())


def padding_indices(model: Any) -> set[int]:
    """The tokens that a model's embeddings take for padding."""
    embeddings = (module for module in model.modules() if isinstance(module, torch.nn.Embedding))
    return {embedding.padding_idx for embedding in embeddings if embedding.padding_idx is not None}


def _is_padded_with_zeros(sequences: Any) -> bool:
    """Whether sequences of vectors (stimuli × steps × features) differ in length, with zero vectors at one end."""
    if sequences.ndim != 3 or sequences.shape[2] < 2:
        return False
    is_nonzero_step = (sequences != 0).any(dim=2)
    lengths = is_nonzero_step.sum(dim=1)
    return _is_one_sided(is_nonzero_step) and len(lengths.unique()) > 1


def reject_unmasked_padding(call: ModelCall, padding_tokens: set[int], main_input_name: str) -> None:
    """For stimuli that come without a mask: raises an error if they look padded."""
    advice = "give a dict with an attention_mask, which is all 1 if nothing is padding"
    for token in padding_tokens:
        if call.has_token_ids and _is_padded_with(call.stimuli, token):
            raise ValueError(f"the ids are padded with {token} and have no mask, so padding would be pooled; {advice}")
    if main_input_name not in AUDIO_INPUTS and _is_padded_with_zeros(call.stimuli):
        raise ValueError(f"the sequences are padded with zeros and have no mask, so padding would be pooled; {advice}")
    if main_input_name in AUDIO_INPUTS and call.stimuli.ndim > 1 and _has_constant_tail(call.stimuli):
        raise ValueError(
            f"the audio ends in padding and has no mask, so padding would be pooled; {advice}. A feature extractor "
            "makes one with return_attention_mask=True"
        )
