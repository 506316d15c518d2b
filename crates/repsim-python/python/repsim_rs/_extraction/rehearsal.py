"""Settles on the first batch what the layers are, how each is pooled, and what becomes of padding."""

from typing import Any, NamedTuple

from .._warnings import warn_with_names
from .batch_check import CheckedForward
from .calls import ModelCall
from .capture import LayerCapture
from .causality import is_causal
from .convolutions import find_channels_first
from .forward import Padding, PooledForward
from .pooling import Pooling, PoolingRules
from .survey import Survey, survey


class Rehearsal(NamedTuple):
    """What the first batch has settled for all batches."""

    #: Turns a batch into rows.
    forward: CheckedForward
    #: By the layer's name.
    poolings: dict[str, Pooling]
    #: The type that the model computes in.
    dtype: Any
    #: Whether a padded batch needs a mask to keep its padding out of the rows. A model of one fixed length was trained
    #: on its padding, and needs none.
    needs_mask_if_padded: bool


def rehearse(capture: LayerCapture, call: ModelCall, rules: PoolingRules, one_by_one: bool) -> Rehearsal:
    layers = _first_survey(capture, call)
    warn_with_names("these modules gave no tensor, and are left out", layers.modules_without_output)
    warn_with_names("these outputs have no axis of stimuli, and are left out", layers.outputs_without_stimulus_axis)
    if not layers.outputs:
        raise ValueError("no module gave a layer; choose others with layers")

    # Causality takes a pass to find out. It decides the default pooling, and whether a model can do without its mask.
    mask_is_not_passed = call.mask is not None and not call.passes_mask
    layers_with_positions = [name for name, output in layers.outputs.items() if output.has_positions]
    uses_default_pooling = any(rules.given_rule(name) is None for name in layers_with_positions)
    causal = (uses_default_pooling or mask_is_not_passed) and is_causal(capture, layers, call)

    convolved = find_channels_first(capture, call, layers.outputs)
    rules.require_declared_axes(convolved.possible)
    poolings = rules.poolings(layers.outputs, causal, convolved.certain)

    poolings_by_key = {layers.keys[name]: pooling for name, pooling in poolings.items()}
    has_fixed_length = capture.entry.fixed_tokens is not None
    # In a causal model, no token sees the padding on its right.
    tokens_see_padding = mask_is_not_passed and not causal
    if has_fixed_length:
        padding = Padding.REQUIRED
    elif one_by_one or tokens_see_padding or not _mask_fits_layers(layers, poolings, call):
        padding = Padding.CROPPED
    else:
        padding = Padding.MASKED
    forward = PooledForward(capture, poolings_by_key, padding, layers.needs_two_stimuli, one_by_one)

    pools_later_positions = any(pooling.pooled_axes and pooling.rule != "first" for pooling in poolings.values())
    return Rehearsal(
        forward=CheckedForward(forward, layers),
        poolings=poolings,
        dtype=layers.dtype,
        needs_mask_if_padded=pools_later_positions and not has_fixed_length,
    )


def _first_survey(capture: LayerCapture, call: ModelCall) -> Survey:
    """The model runs here for the first time, so an error most likely means that it takes other arguments."""
    try:
        return survey(capture, call)
    except (TypeError, LookupError, AttributeError) as error:
        names = [*capture.entry.parameters.positional[: len(call.args)], *call.kwargs]
        arguments = [f"{name} of shape {tuple(tensor.shape)}" for name, tensor in zip(names, call.tensors, strict=True)]
        raise ValueError(
            f"the model fails when it is given {' and '.join(arguments)}; if it takes other arguments, give them in a "
            f"dict, or wrap it in a module that takes these ({type(error).__name__}: {error})"
        ) from error


def _mask_fits_layers(layers: Survey, poolings: dict[str, Pooling], call: ModelCall) -> bool:
    """Whether every pooled layer has the positions of the input's mask."""
    if call.mask is None:
        return True
    return all(
        pooling.matches_mask(layers.outputs[name].shape, call.mask)
        for name, pooling in poolings.items()
        if pooling.pooled_axes
    )
