"""Tells a causal language model by its behaviour: later tokens depend on the first, and the first on none of them."""

from typing import Any, NamedTuple

from .calls import ModelCall
from .capture import LayerCapture, OutputKey
from .survey import Survey, survey

#: A relative change below this counts as rounding error, and not as the influence of one token on another.
LEAST_INFLUENCE = 1e-5
#: In a causal model the first token changes by rounding alone, and in any other about as much as the later ones.
#: So the backward influence of a causal model may be at most this share of its forward influence.
MOST_BACKWARD_SHARE = 0.05
#: The rows of a probe, which is a batch of three variants of one text.
ORIGINAL = 0
FIRST_TOKEN_CHANGED = 1
LATER_TOKENS_CHANGED = 2
PROBE_ROWS = [ORIGINAL, FIRST_TOKEN_CHANGED, LATER_TOKENS_CHANGED]


class Influence(NamedTuple):
    """The relative change in a layer when some tokens are replaced."""

    #: In the later positions, from the first token.
    forward: float
    #: In the first position, from the later tokens.
    backward: float


class LayerInfluence(NamedTuple):
    influence: Influence
    #: How far the length of the layer's first axis is from the number of tokens.
    length_gap: int


def is_causal(capture: LayerCapture, layers: Survey, call: ModelCall) -> bool:
    if not (call.has_token_ids or "inputs_embeds" in call.kwargs):
        return False

    probe = _make_probe(call)
    try:
        influence = _greatest_influence(capture, layers, probe)
    except (RuntimeError, IndexError):
        if call.stimuli.shape[1] > 1:
            raise
        # The model takes just one id for each stimulus, and so is no language model.
        return False

    if max(influence.forward, influence.backward) < LEAST_INFLUENCE and not capture.uses_hidden_states:
        # The chosen layers do not mix tokens, so the model's default layers must tell.
        default_capture = LayerCapture(capture.model, capture.entry, globs=None)
        influence = _greatest_influence(default_capture, survey(default_capture, probe), probe)

    most_backward = min(layers.tolerance, MOST_BACKWARD_SHARE * influence.forward)
    return influence.forward >= LEAST_INFLUENCE and influence.backward <= most_backward


def _make_probe(call: ModelCall) -> ModelCall:
    """Three variants of the shortest text that has two tokens. If no text has, one gets its token twice."""
    lengths = call.lengths()
    candidates = [row for row, length in enumerate(lengths) if length >= 2] or range(len(call))
    shortest = min(candidates, key=lambda row: lengths[row])

    probe = call.select([shortest] * len(PROBE_ROWS))
    if probe.stimuli.shape[1] == 1:
        probe = probe.map(_doubled_positions)
    if max(lengths) == 1 and probe.mask is not None:
        probe = probe.map(_first_position_copied_to_second)

    tokens = probe.stimuli
    # Each id is replaced by its neighbour in the vocabulary, and each embedding by its features in another order.
    replacements = (tokens - 1).abs() if call.has_token_ids else tokens.roll(1, dims=-1)
    tokens[FIRST_TOKEN_CHANGED, 0] = replacements[FIRST_TOKEN_CHANGED, 0]
    tokens[LATER_TOKENS_CHANGED, 1:] = replacements[LATER_TOKENS_CHANGED, 1:]
    return probe


def _doubled_positions(tensor: Any) -> Any:
    return tensor.repeat_interleave(2, dim=1) if tensor.ndim > 1 else tensor


def _first_position_copied_to_second(tensor: Any) -> Any:
    """Makes a text of two tokens from one of a single token and padding."""
    if tensor.ndim > 1 and tensor.shape[1] > 1:
        tensor[:, 1] = tensor[:, 0]
    return tensor


def _greatest_influence(capture: LayerCapture, layers: Survey, probe: ModelCall) -> Influence:
    """The greatest influence among the layers that have one vector for each token."""
    stimulus_axes = {
        layers.keys[name]: output.axis for name, output in layers.outputs.items() if len(output.shape) == 2
    }
    padded_length = probe.stimuli.shape[1]
    [text_length] = probe.extents()[ORIGINAL] or [padded_length]

    def measure(key: OutputKey, output: Any) -> LayerInfluence | None:
        if key not in stimulus_axes:
            return None
        return _layer_influence(output.movedim(stimulus_axes[key], 0), text_length, padded_length)

    # The pass gets a copy of the probe, since a model may change its input.
    by_output = capture.run(probe.select(PROBE_ROWS), measure)
    measured = [layer for layer in by_output.values() if layer is not None]

    # If a layer's first axis differs more from the number of tokens than other layers' do, that axis holds features.
    least_gap = min((layer.length_gap for layer in measured), default=0)
    influences = [layer.influence for layer in measured if layer.length_gap == least_gap]
    return Influence(
        forward=max((influence.forward for influence in influences), default=0),
        backward=max((influence.backward for influence in influences), default=0),
    )


def _layer_influence(states: Any, text_length: int, padded_length: int) -> LayerInfluence | None:
    """`states` is the probe's rows × positions × features. None if it has too few positions for the text."""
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
