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
from .survey import Survey, survey_layers


class Rehearsal(NamedTuple):
    """What the first batch has settled for all batches."""

    #: Runs a batch, and gives each layer as stimuli × features.
    forward: CheckedForward
    #: By the layer's name.
    poolings: dict[str, Pooling]
    #: The type that the model computes in.
    dtype: Any
    #: Whether a padded batch needs a mask to keep its padding out of the pooling. SigLIP, whose texts all have one
    #: length, was trained on its padding, and needs none.
    needs_mask_if_padded: bool


def rehearse(capture: LayerCapture, call: ModelCall, pooling_rules: PoolingRules, one_by_one: bool) -> Rehearsal:
    """`call` is the first batch. With `one_by_one`, each stimulus is to run alone."""
    survey = _first_survey(capture, call)
    warn_with_names("these modules gave no tensor, and are left out", survey.modules_without_output)
    warn_with_names("these outputs have no axis of stimuli, and are left out", survey.outputs_without_stimulus_axis)
    if not survey.outputs:
        raise ValueError("no module gave a layer; choose others with layers")

    # The test of causality costs a forward pass, so it is made only where the answer matters: for the default pooling,
    # and for a batch whose mask the model does not take.
    mask_is_not_passed = call.mask is not None and not call.passes_mask
    layers_with_positions = [name for name, output in survey.outputs.items() if output.has_positions]
    uses_default_pooling = any(pooling_rules.given_rule(name) is None for name in layers_with_positions)
    causal = (uses_default_pooling or mask_is_not_passed) and is_causal(capture, survey, call)

    channels_first = find_channels_first(capture, call, survey.outputs)
    pooling_rules.require_declared_axes(channels_first.possible)
    poolings = pooling_rules.poolings(survey.outputs, causal, channels_first.certain)

    poolings_by_key = {survey.keys[name]: pooling for name, pooling in poolings.items()}
    has_fixed_length = capture.entry.fixed_text_length is not None
    # In a causal model, no token sees the padding on its right.
    tokens_see_padding = mask_is_not_passed and not causal
    if has_fixed_length:
        padding = Padding.REQUIRED
    elif one_by_one or tokens_see_padding or not _mask_fits_layers(survey, poolings, call):
        padding = Padding.CROPPED
    else:
        padding = Padding.MASKED
    forward = PooledForward(capture, poolings_by_key, padding, survey.needs_two_stimuli, one_by_one)

    # Padding lies on the right, so the rule "first" never meets it.
    pools_later_positions = any(pooling.pooled_axes and pooling.rule != "first" for pooling in poolings.values())
    return Rehearsal(
        forward=CheckedForward(forward, survey),
        poolings=poolings,
        dtype=survey.dtype,
        needs_mask_if_padded=pools_later_positions and not has_fixed_length,
    )


def _first_survey(capture: LayerCapture, call: ModelCall) -> Survey:
    """Surveys the layers. This is the model's first pass, so an error most likely means wrong arguments."""
    try:
        return survey_layers(capture, call)
    except (TypeError, LookupError, AttributeError) as error:
        names = [*capture.entry.parameters.positional[: len(call.args)], *call.kwargs]
        arguments = [f"{name} of shape {tuple(tensor.shape)}" for name, tensor in zip(names, call.tensors, strict=True)]
        raise ValueError(
            f"the model fails when it is given {' and '.join(arguments)}; if it takes other arguments, give them in a "
            f"dict, or wrap it in a module that takes these ({type(error).__name__}: {error})"
        ) from error


def _mask_fits_layers(survey: Survey, poolings: dict[str, Pooling], call: ModelCall) -> bool:
    """Whether every pooled layer has as many positions as the input's mask, so that the mask applies to it."""
    if call.mask is None:
        return True
    return all(
        pooling.matches_mask(survey.outputs[name].stimulus_shape, call.mask)
        for name, pooling in poolings.items()
        if pooling.pooled_axes
    )
