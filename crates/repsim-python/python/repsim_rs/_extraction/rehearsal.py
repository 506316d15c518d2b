"""Settles on the first batch what the layers are, how each is pooled, and what becomes of padding."""

from typing import Any, NamedTuple

from .._warnings import warn_with_names
from .calls import Call
from .capture import Watcher
from .causality import is_causal
from .convolutions import channels_first
from .forward import Forward, Padding
from .guard import Guard
from .pooling import Pooling, Rules
from .survey import Survey, survey


class Rehearsal(NamedTuple):
    #: Turns a batch into rows.
    guard: Guard
    poolings: dict[str, Pooling]
    dtype: Any

    @property
    def reads_padding(self) -> bool:
        """Whether padding that no mask shows would enter the rows."""
        is_pooled = any(pooling.pooled and pooling.rule != "first" for pooling in self.poolings.values())
        return is_pooled and self.guard.forward.watcher.entry.fixed_tokens is None


def _mask_fits(layers: Survey, poolings: dict[str, Pooling], call: Call) -> bool:
    pooled = (pooling for pooling in poolings.values() if pooling.pooled)
    return call.mask is None or all(pooling.fits(layers.outputs[pooling.name].shape, call.mask) for pooling in pooled)


def _first_survey(watcher: Watcher, call: Call) -> Survey:
    try:
        return survey(watcher, call)
    except (TypeError, LookupError, AttributeError) as error:
        names = [*watcher.entry.parameters.positional[: len(call.args)], *call.kwargs]
        given = (f"{name} of shape {tuple(tensor.shape)}" for name, tensor in zip(names, call.tensors, strict=True))
        raise ValueError(
            f"the model fails when it is given {' and '.join(given)}; if it takes other arguments, give them in a "
            f"dict, or wrap it in a module that takes these ({type(error).__name__}: {error})"
        ) from error


def rehearse(watcher: Watcher, call: Call, rules: Rules, one_by_one: bool) -> Rehearsal:
    layers = _first_survey(watcher, call)
    warn_with_names("these modules gave no tensor, and are left out", layers.silent)
    warn_with_names("these outputs have no axis of stimuli, and are left out", layers.fixed)
    if not layers.outputs:
        raise ValueError("no module gave a layer; choose others with layers")
    lacks_mask = call.mask is not None and not call.passes_mask
    has_default = any(rules.given(name) is None and len(output.shape) > 1 for name, output in layers.outputs.items())
    causal = (has_default or lacks_mask) and is_causal(watcher, layers, call)
    convolved = channels_first(watcher, call, layers.outputs)
    rules.check_declared(convolved.possible)
    poolings = rules.poolings(layers.outputs, causal, convolved.sure)
    forward = Forward(watcher, {layers.keys[name]: poolings[name] for name in poolings}, layers.needs_two, one_by_one)
    if watcher.entry.fixed_tokens is not None:
        forward.padding = Padding.REQUIRED
    elif one_by_one or (lacks_mask and not causal) or not _mask_fits(layers, poolings, call):
        forward.padding = Padding.CROPPED
    return Rehearsal(Guard(forward, layers), poolings, layers.dtype)
