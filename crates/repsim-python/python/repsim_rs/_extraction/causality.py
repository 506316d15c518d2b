"""Tells a causal language model by its behaviour: later tokens depend on the first, and the first on none of them."""

from typing import Any, NamedTuple

from .calls import Call
from .capture import Key, Watcher
from .survey import Survey, survey

#: A smaller relative change is rounding.
LEAST_INFLUENCE = 1e-5
#: In a causal model the first token changes by rounding alone, and in any other about as much as the later ones.
MOST_BACKWARD_SHARE = 0.05


class Influence(NamedTuple):
    """The relative change in a layer when some tokens are exchanged."""

    #: In the later positions, from the first token.
    forward: float
    #: In the first position, from the later tokens.
    backward: float


def _variants(call: Call) -> Call:
    """A short text, the same with another first token, and the same with other later tokens."""
    lengths = call.lengths()
    shortest = min(range(len(call)), key=lambda row: (lengths[row] < 2, lengths[row]))
    variants = call.select([shortest] * 3)
    if variants.stimuli.shape[1] == 1:
        variants = variants.map(lambda tensor: tensor.repeat_interleave(2, 1) if tensor.ndim > 1 else tensor)
    if max(lengths) == 1 and variants.mask is not None:
        variants = variants.map(_second_as_first)
    tokens = variants.stimuli
    others = (tokens - 1).abs() if call.has_token_ids else tokens.roll(1, -1)
    tokens[1, 0] = others[1, 0]
    tokens[2, 1:] = others[2, 1:]
    return variants


def _second_as_first(tensor: Any) -> Any:
    """Makes a text of two tokens from one of a single token and padding."""
    if tensor.ndim > 1 and tensor.shape[1] > 1:
        tensor[:, 1] = tensor[:, 0]
    return tensor


def _change(before: Any, after: Any) -> float:
    return float(((after - before).norm() / before.norm()).nan_to_num(0, 0, 0))


def _influence(watcher: Watcher, layers: Survey, variants: Call) -> Influence:
    """The greatest among the layers that have one vector for each token."""
    axes = {layers.keys[name]: output.axis for name, output in layers.outputs.items() if len(output.shape) == 2}
    tokens = variants.stimuli.shape[1]
    (length,) = variants.extents()[0] or (tokens,)

    def measure(key: Key, output: Any) -> tuple[int, Influence] | None:
        if key not in axes or output.movedim(axes[key], 0).shape[1] < length:
            return None
        text, other_first, other_later = output.movedim(axes[key], 0).float()
        # Prompt tuning puts further positions before the tokens.
        prompt = max(0, len(text) - tokens)
        later = slice(prompt + 1, prompt + length)
        influence = Influence(_change(text[later], other_first[later]), _change(text[0], other_later[0]))
        return abs(len(text) - tokens), influence

    measured = [pair for pair in watcher.run(variants.select([0, 1, 2]), measure).values() if pair]
    # An axis whose length is further from that of the tokens is one of features.
    least_gap = min((gap for gap, _ in measured), default=0)
    influences = [influence for gap, influence in measured if gap == least_gap]
    return Influence(
        forward=max((influence.forward for influence in influences), default=0),
        backward=max((influence.backward for influence in influences), default=0),
    )


def is_causal(watcher: Watcher, layers: Survey, call: Call) -> bool:
    if not (call.has_token_ids or "inputs_embeds" in call.kwargs):
        return False
    variants = _variants(call)
    try:
        influence = _influence(watcher, layers, variants)
    except (RuntimeError, IndexError):
        if call.stimuli.shape[1] > 1:
            raise
        # It takes just one id for each stimulus, and so is no language model.
        return False
    if max(influence) < LEAST_INFLUENCE and not watcher.has_states:
        # The chosen layers do not mix tokens, so the model's usual layers must tell.
        usual = Watcher(watcher.model, watcher.entry, None)
        influence = _influence(usual, survey(usual, variants), variants)
    most_backward = min(layers.tolerance, MOST_BACKWARD_SHARE * influence.forward)
    return influence.forward >= LEAST_INFLUENCE and influence.backward <= most_backward
