"""Watches the modules of a model during one forward pass."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import torch

from .calls import Call
from .entry import Entry
from .models import blocks, is_from_hugging_face, is_sentence_transformer, unwrapped

#: A layer's name, and which call of its module it comes from, from 1.
Key = tuple[str, int]


def _tensors(name: str, output: Any) -> Iterator[tuple[str, Any]]:
    """The first tensor of a tuple or of Hugging Face's outputs, which by custom is the layer. Each of another dict."""
    if isinstance(output, torch.Tensor):
        yield name, output.to_padded_tensor(0) if output.is_nested else output
    elif isinstance(output, Mapping) and not hasattr(output, "to_tuple"):
        for key, item in output.items():
            yield from _tensors(f"{name}.{key}", item)
    elif isinstance(output, Mapping | tuple | list):
        items = output.values() if isinstance(output, Mapping) else output
        yield from next(filter(None, (list(_tensors(name, item)) for item in items)), [])


def _matching(names: list[str], globs: list[str]) -> list[str]:
    for glob in globs:
        if not any(fnmatchcase(name, glob) for name in names):
            shown = ", ".join(sorted(names, key=lambda name: name.count("."))[:20])
            raise ValueError(f"layers={glob!r} matches no module; the model has {shown}{', …' * (len(names) > 20)}")
    return [name for name in names if any(fnmatchcase(name, glob) for glob in globs)]


def _hidden_states(output: Any) -> Any:
    states = getattr(output, "hidden_states", None) or getattr(output, "encoder_hidden_states", None)
    if not states:
        raise ValueError("the model gives no hidden states; name its modules with layers")
    return states


@contextmanager
def _giving_states(transformer: Any, see: Callable[[str, Any], None]) -> Iterator[None]:
    """Makes a transformer show its hidden states. Hooks would not do, since some callers go straight to `forward`."""
    forward = transformer.forward
    is_patched = "forward" in vars(transformer)

    def forward_with_states(*args: Any, **kwargs: Any) -> Any:
        output = forward(*args, **kwargs | {"output_hidden_states": True, "return_dict": True})
        for index, state in enumerate(_hidden_states(output)):
            see(f"layer.{index}", state)
        return output

    vars(transformer)["forward"] = forward_with_states
    try:
        yield
    finally:
        del vars(transformer)["forward"]
        if is_patched:
            vars(transformer)["forward"] = forward


class Watcher:
    """Hands on the outputs of the chosen modules, or else the hidden states and the usual embedding."""

    def __init__(self, model: Any, entry: Entry, globs: list[str] | None) -> None:
        everything = {name or "output": module for name, module in model.named_modules(remove_duplicate=False)}
        self.model = model
        self.entry = entry
        self.has_states = globs is None and (is_from_hugging_face(model) or is_sentence_transformer(unwrapped(model)))
        if globs is not None:
            names = _matching(list(everything)[1:] or ["output"], globs)
        elif not self.has_states:
            names = blocks(model) or ["output"]
        else:
            names = [name for name, module in everything.items() if module is entry.embedding]
        # A module with two names is watched under the first.
        first_names = {everything[name]: name for name in reversed(names)}
        self.modules = {name: module for module, name in first_names.items()}
        if self.has_states and not names and entry.embedding is not None:
            self.modules = {"sentence_embedding": entry.embedding}
        is_called_directly = entry.function is entry.transformer
        self.options = {"use_cache": False} if is_called_directly and "use_cache" in entry.parameters.names else {}

    def run(self, call: Call, keep: Callable[[Key, Any], Any]) -> dict[Key, Any]:
        """What `keep` makes of each output, in forward order. It must copy, since a later step may work in place."""
        kept: dict[Key, Any] = {}
        calls: Counter[str] = Counter()

        def see(module: str, *arguments: Any) -> None:
            for name, tensor in _tensors(module, arguments[-1]):
                calls[name] += 1
                kept[name, calls[name]] = keep((name, calls[name]), tensor)

        with ExitStack() as hooks:
            for name, module in self.modules.items():
                hooks.callback(module.register_forward_hook(partial(see, name)).remove)
            if self.has_states:
                hooks.enter_context(_giving_states(self.entry.transformer, see))
            self.entry.function(*call.args, **call.kwargs, **self.options)
        if not self.has_states:
            return kept
        return dict(sorted(kept.items(), key=lambda item: item[0][0] in self.modules))

    def silent(self, keys: list[Key]) -> list[str]:
        """The chosen modules that gave no tensor. Lists of modules never run, and do not count."""
        lists = (torch.nn.ModuleList, torch.nn.ModuleDict, torch.nn.ParameterList, torch.nn.ParameterDict)
        heard = {name for name, _ in keys} | {name.rpartition(".")[0] for name, _ in keys}
        return [name for name, module in self.modules.items() if name not in heard and not isinstance(module, lists)]
