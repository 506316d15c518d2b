"""Finds the padding in a batch: by a mask's name, by its look, or by the stimuli themselves."""

import re
from collections.abc import Mapping
from typing import Any

import torch

from .calls import Call, masked_axes

#: These have 1 for a token or a pixel, and 0 for padding.
USUAL_NAMES = ("attention_mask", "pixel_attention_mask", "pixel_mask", "mask")
#: Masks with these words in their names mark something other than the stimuli's padding.
OTHER_PURPOSES = re.compile("assistant|completion|decoder|global|head|label|loss|perm|prompt|special|target|tgt")
LENGTHS = re.compile("(^|_)len(gth)?s?$")
AUDIO_INPUTS = ("input_values", "input_features")


def is_mask_name(name: str) -> bool:
    return "mask" in name and not OTHER_PURPOSES.search(name)


def _is_binary(tensor: Any) -> bool:
    return bool(((tensor == 0) | (tensor == 1)).all())


def _is_one_sided(mask: Any) -> bool:
    """Whether every stimulus has a token, and all padding lies on the same side."""
    steps = mask.int().diff(dim=1)
    return bool(mask.any(1).all() and ((steps <= 0).all() or (steps >= 0).all()))


def has_form_of_mask(tensor: Any, stimuli: Any) -> bool:
    is_shaped = tensor.ndim == 2 and bool(masked_axes(stimuli, tensor))
    return is_shaped and _is_binary(tensor) and _is_one_sided(tensor != 0)


def covers_one_value(mask: Any, stimuli: Any) -> bool:
    """Whether the stimuli hold just one value where the mask is 0, as a padding token or zeros."""
    covered = stimuli.movedim(masked_axes(stimuli, mask)[0], 1)[mask == 0]
    return len(covered.unique()) <= 1


def may_be_token_types(tensor: Any, stimuli: Any) -> bool:
    """Whether each row is 0 for a first text, 1 for a second, and 0 for any padding."""
    if tensor.shape != stimuli.shape or tensor.ndim != 2 or not _is_binary(tensor):
        return False
    return bool((tensor[:, 0] == 0).all() and ((tensor.int().diff(dim=1) == 1).sum(1) == 1).all())


def find_name(tensors: Mapping[str, Any], stimuli: Any, parameters: list[str]) -> str | None:
    """The name of the tensor that tells of the padding."""
    for name in USUAL_NAMES:
        if name in tensors and (tensors[name].ndim == 2 or (tensors[name].ndim == 3 and "pixel" in name)):
            return name
    for name, tensor in tensors.items():
        if is_mask_name(name) and (has_form_of_mask(tensor, stimuli) or has_form_of_mask(tensor == 0, stimuli)):
            return name
        are_lengths = name in parameters and LENGTHS.search(name) and tensor.ndim == 1 and stimuli.ndim > 1
        if are_lengths and tensor.max() <= stimuli.shape[1]:
            return name
    return None


def _marks_padding(name: str, tensor: Any, stimuli: Any) -> bool:
    """PyTorch and fairseq mark the padding, and Hugging Face marks the tokens under much the same names."""
    if "key_padding" in name:
        return True
    if "attention_mask" in name or tensor[:, 0].any() or not has_form_of_mask(tensor == 0, stimuli):
        return False
    has_empty_row = not tensor.any(1).all()
    return "pad" in name or has_empty_row or covers_one_value(tensor == 0, stimuli)


def read(name: str, tensor: Any, stimuli: Any) -> Any:
    """True for a token, and False for padding."""
    if tensor.ndim == 1:
        mask = torch.arange(stimuli.shape[1], device=tensor.device) < tensor[:, None]
    elif _marks_padding(name, tensor, stimuli):
        mask = tensor == 0
    else:
        mask = tensor > 0
    if not mask.flatten(1).any(1).all():
        raise ValueError(f"{name} leaves a stimulus without a token; a mask has 1 for a token and 0 for padding")
    return mask


def _is_padded_with(ids: Any, token: int) -> bool:
    """Whether the token comes only at the ends of the texts, and there twice in a row."""
    is_token = (ids == token).int()
    is_at_end = is_token.cummin(1).values | is_token.flip(1).cummin(1).values.flip(1)
    is_repeated = is_token[:, 1:] & is_token[:, :-1]
    return bool(is_repeated.any() and (is_token == is_at_end).all() and not is_token.all(1).any())


def _has_constant_tail(audio: Any) -> bool:
    """Whether a clip's last hundredth is one frame over and over. Time is the longest axis."""
    frames = audio.movedim(max(range(1, audio.ndim), key=audio.size), 1)
    tail = frames[:, -max(2, frames.shape[1] // 100) :]
    return bool((tail == tail[:, -1:]).flatten(1).all(1).any())


def padding_indices(model: Any) -> set[int]:
    """The tokens that a model's embeddings take for padding."""
    embeddings = (module for module in model.modules() if isinstance(module, torch.nn.Embedding))
    return {embedding.padding_idx for embedding in embeddings if embedding.padding_idx is not None}


def _is_padded_with_zeros(sequences: Any) -> bool:
    """Whether stimuli × steps × features has steps of zeros at the ends alone, and unequally many."""
    if sequences.ndim != 3 or sequences.shape[2] < 2:
        return False
    is_used = (sequences != 0).any(2)
    return _is_one_sided(is_used) and len(is_used.sum(1).unique()) > 1


def check_unmasked(call: Call, padding_tokens: set[int], main_input: str) -> None:
    """Stops at stimuli that show padding, and come without a mask."""
    way_out = "give a dict with an attention_mask, which is all 1 if nothing is padding"
    for token in padding_tokens if call.has_token_ids else ():
        if _is_padded_with(call.stimuli, token):
            raise ValueError(f"the ids are padded with {token} and have no mask, so padding would be pooled; {way_out}")
    if main_input not in AUDIO_INPUTS and _is_padded_with_zeros(call.stimuli):
        raise ValueError(f"the sequences are padded with zeros and have no mask, so padding would be pooled; {way_out}")
    if main_input in AUDIO_INPUTS and call.stimuli.ndim > 1 and _has_constant_tail(call.stimuli):
        raise ValueError(
            f"the audio ends in padding and has no mask, so padding would be pooled; {way_out}. A feature extractor "
            "makes one with return_attention_mask=True"
        )
