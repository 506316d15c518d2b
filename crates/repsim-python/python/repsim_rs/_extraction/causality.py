"""Tells a causal language model by its behaviour: later tokens depend on the first, and the first on none of them."""

from typing import Any, NamedTuple

from .calls import ModelCall
from .capture import LayerCapture, OutputKey
from .survey import Survey, survey_layers

#: A relative change below this counts as rounding error, and not as the influence of one token on another.
LEAST_INFLUENCE = 1e-5
#: In a causal model the first token changes by rounding alone, and in any other about as much as the later ones.
#: So the backward influence of a causal model may be at most this share of its forward influence.
MOST_BACKWARD_SHARE = 0.05
#: The test runs a batch of three variants of one text. These are their indices in that batch.
ORIGINAL = 0
FIRST_TOKEN_CHANGED = 1
LATER_TOKENS_CHANGED = 2
ALL_VARIANTS = [ORIGINAL, FIRST_TOKEN_CHANGED, LATER_TOKENS_CHANGED]


class Influence(NamedTuple):
    """The relative change in a layer when some tokens are replaced."""

    #: The change at the later positions when the first token is replaced.
    forward: float
    #: The change at the first position when the later tokens are replaced.
    backward: float


class LayerInfluence(NamedTuple):
    influence: Influence
    #: The difference between the layer's number of positions and the input's.
    length_gap: int


def is_causal(capture: LayerCapture, survey: Survey, call: ModelCall) -> bool:
    if not (call.has_token_ids or "inputs_embeds" in call.kwargs):
        return False

    variants = _make_variants(call)
    try:
        influence = _greatest_influence(capture, survey, variants)
    except (RuntimeError, IndexError):
        if call.stimuli.shape[1] > 1:
            raise
        # The stimuli are single ids, and the model has refused the variants, which have two. It is no language model.
        return False

    if max(influence.forward, influence.backward) < LEAST_INFLUENCE and not capture.uses_hidden_states:
        # The chosen layers do not mix tokens, so the model's default layers must tell.
        default_capture = LayerCapture(capture.model, capture.entry, globs=None)
        influence = _greatest_influence(default_capture, survey_layers(default_capture, variants), variants)

    most_backward = min(survey.tolerance, MOST_BACKWARD_SHARE * influence.forward)
    return influence.forward >= LEAST_INFLUENCE and influence.backward <= most_backward


def _make_variants(call: ModelCall) -> ModelCall:
    """Three variants of the shortest text with at least two tokens. If all have just one, a text's is repeated."""
    lengths = call.lengths()
    candidates = [index for index, length in enumerate(lengths) if length >= 2] or range(len(call))
    shortest = min(candidates, key=lambda index: lengths[index])

    variants = call.select([shortest] * len(ALL_VARIANTS))
    if variants.stimuli.shape[1] == 1:
        variants = variants.map(_doubled_positions)
    has_only_single_tokens = variants.mask is not None and max(lengths) == 1
    if has_only_single_tokens:
        variants = variants.map(_first_position_copied_to_second)

    # `select` has copied the tokens, so they can be changed in place.
    tokens = variants.stimuli
    # An id is replaced by the id before it, or 0 by 1. An embedding is replaced by its features in another order.
    replacements = (tokens - 1).abs() if call.has_token_ids else tokens.roll(1, dims=-1)
    tokens[FIRST_TOKEN_CHANGED, 0] = replacements[FIRST_TOKEN_CHANGED, 0]
    tokens[LATER_TOKENS_CHANGED, 1:] = replacements[LATER_TOKENS_CHANGED, 1:]
    return variants


def _doubled_positions(tensor: Any) -> Any:
    return tensor.repeat_interleave(2, dim=1) if tensor.ndim > 1 else tensor


def _first_position_copied_to_second(tensor: Any) -> Any:
    """Makes a text of two tokens from one of a single token and padding."""
    if tensor.ndim > 1 and tensor.shape[1] > 1:
        tensor[:, 1] = tensor[:, 0]
    return tensor


def _greatest_influence(capture: LayerCapture, survey: Survey, variants: ModelCall) -> Influence:
    """The greatest influence among the layers that have one vector for each token."""
    stimulus_axes = {
        survey.keys[name]: output.stimulus_axis
        for name, output in survey.outputs.items()
        if len(output.stimulus_shape) == 2
    }
    padded_length = variants.stimuli.shape[1]
    if variants.mask is None:
        text_length = padded_length
    else:
        [text_length] = variants.extents()[ORIGINAL]

    def measure(key: OutputKey, output: Any) -> LayerInfluence | None:
        if key not in stimulus_axes:
            return None
        return _layer_influence(output.movedim(stimulus_axes[key], 0), text_length, padded_length)

    # The pass gets a copy of the variants, since a model may change its input.
    by_output = capture.run(variants.select(ALL_VARIANTS), measure)
    measured = [layer for layer in by_output.values() if layer is not None]

    # A layer may be features × tokens, and its features were then mistaken for positions. So only those layers count
    # whose number of positions is nearest to the input's.
    least_gap = min((layer.length_gap for layer in measured), default=0)
    influences = [layer.influence for layer in measured if layer.length_gap == least_gap]
    return Influence(
        forward=max((influence.forward for influence in influences), default=0),
        backward=max((influence.backward for influence in influences), default=0),
    )


def _layer_influence(states: Any, text_length: int, padded_length: int) -> LayerInfluence | None:
    """`states` is variants × positions × features. None if it has too few positions for the text."""
    positions = states.shape[1]
    if positions < text_length:
        return None

    states = states.float()
    # Prompt tuning puts further positions before the tokens.
    prompt_length = max(0, positions - padded_length)
    later = slice(prompt_length + 1, prompt_length + text_length)
    influence = Influence(
        forward=_relative_change(states[ORIGINAL, later], states[FIRST_TOKEN_CHANGED, later]),
        backward=_relative_change(states[ORIGINAL, 0], states[LATER_TOKENS_CHANGED, 0]),
    )
    return LayerInfluence(influence, length_gap=abs(positions - padded_length))


def _relative_change(before: Any, after: Any) -> float:
    change = (after - before).norm() / before.norm()
    return float(change.nan_to_num(nan=0, posinf=0, neginf=0))
