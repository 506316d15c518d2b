"""Captures the outputs of a model's modules during one forward pass."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, NamedTuple

import torch

from .calls import ModelCall
from .entry import EntryPoint
from .models import blocks, is_from_hugging_face, is_sentence_transformer, unwrapped

#: The name of the model's own output, since PyTorch calls the outermost module "".
ROOT_NAME = "output"
#: A message lists at most this many of a model's modules.
MOST_LISTED_MODULES = 20
#: These hold modules or parameters, and never run.
CONTAINERS = (torch.nn.ModuleList, torch.nn.ModuleDict, torch.nn.ParameterList, torch.nn.ParameterDict)


class OutputKey(NamedTuple):
    """Tells the outputs of one forward pass apart. A module may run several times, as a ResNet's ReLU does."""

    name: str
    #: 1 for the module's first output in the pass, 2 for its second, and so on.
    call_number: int


class LayerCapture:
    """Runs a model, and captures its layers.

    The layers are the outputs of some of its modules, or else a Hugging Face model's hidden states and its embedding.
    """

    def __init__(self, model: Any, entry: EntryPoint, globs: list[str] | None) -> None:
        """`globs` choose modules by name. None asks for the default: the hidden states if any, or else the blocks."""
        self.model = model
        self.entry = entry
        has_hidden_states = is_from_hugging_face(model) or is_sentence_transformer(unwrapped(model))
        self.uses_hidden_states = globs is None and has_hidden_states
        #: The modules that get a hook, by name.
        self.modules = self._hooked_modules(globs)

        calls_transformer_directly = entry.function is entry.transformer
        has_key_value_cache = calls_transformer_directly and "use_cache" in entry.parameters.names
        self.further_keywords = {"use_cache": False} if has_key_value_cache else {}

    def _hooked_modules(self, globs: list[str] | None) -> dict[str, Any]:
        named_modules = self.model.named_modules(remove_duplicate=False)
        # The model itself is kept apart, since one of its submodules may have its name.
        modules = {name: module for name, module in named_modules if name}
        whole_model = {ROOT_NAME: self.model}
        if globs is not None:
            # Globs match the model itself only if it has no submodules.
            modules = modules or whole_model
            names = _matching(list(modules), globs)
        elif not self.uses_hidden_states:
            names = blocks(self.model)
            if not names:
                return whole_model
        else:
            # The hidden states need no hooks, which leaves the embedding.
            names = [name for name, module in modules.items() if module is self.entry.embedding]
            if not names and self.entry.embedding is not None:
                # A SentenceTransformer's embedding passes through a module that is no part of the model.
                return {"sentence_embedding": self.entry.embedding}

        # A module with two names is captured under the first, which in reverse order is the last to be stored.
        first_names = {modules[name]: name for name in reversed(names)}
        return {name: module for module, name in first_names.items()}

    def run(self, call: ModelCall, keep: Callable[[OutputKey, Any], Any]) -> dict[OutputKey, Any]:
        """Runs the model, and returns `keep(key, output)` for each output, in forward order.

        `keep` must not return the output itself or a view of it, since a later module may change it in place.
        """
        kept: dict[OutputKey, Any] = {}
        call_counts: Counter[str] = Counter()

        def record(module_name: str, output: Any) -> None:
            for name, tensor in _layer_tensors(module_name, output):
                call_counts[name] += 1
                key = OutputKey(name, call_counts[name])
                kept[key] = keep(key, tensor)

        def hook(module_name: str, _module: Any, _arguments: Any, output: Any) -> None:
            record(module_name, output)

        with ExitStack() as hooks:
            for name, module in self.modules.items():
                hooks.enter_context(module.register_forward_hook(partial(hook, name)))
            if self.uses_hidden_states:
                hooks.enter_context(_recording_hidden_states(self.entry.transformer, record))
            self.entry.function(*call.args, **call.kwargs, **self.further_keywords)

        if not self.uses_hidden_states:
            return kept
        # The hidden states are recorded only when the transformer returns, which may be after the embedding's hook has
        # run. They are put back before the embedding here.
        hidden_states = {key: value for key, value in kept.items() if key.name not in self.modules}
        embeddings = {key: value for key, value in kept.items() if key.name in self.modules}
        return hidden_states | embeddings

    def modules_without_output(self, keys: list[OutputKey]) -> list[str]:
        """The chosen modules that gave no tensor in a pass whose outputs were `keys`."""
        with_output = set()
        for key in keys:
            # The output "head.logits" may be an entry in a dict from the module "head".
            parent, _, _ = key.name.rpartition(".")
            with_output |= {key.name, parent}

        runnable = [name for name, module in self.modules.items() if not isinstance(module, CONTAINERS)]
        return [name for name in runnable if name not in with_output]


def _matching(names: list[str], globs: list[str]) -> list[str]:
    """The names that match any glob. A glob that matches none is an error."""
    for glob in globs:
        if not any(fnmatchcase(name, glob) for name in names):
            outermost_first = sorted(names, key=lambda name: name.count("."))
            listed = ", ".join(outermost_first[:MOST_LISTED_MODULES])
            if len(names) > MOST_LISTED_MODULES:
                listed += ", …"
            raise ValueError(f"layers={glob!r} matches no module; the model has {listed}")
    return [name for name in names if any(fnmatchcase(name, glob) for glob in globs)]


def _layer_tensors(name: str, output: Any) -> list[tuple[str, Any]]:
    """The tensors in a module's output that are layers, with their names.

    In a tuple or a Hugging Face output, the layer is by convention the first tensor. In any other dict, each
    tensor is a layer.
    """
    if isinstance(output, torch.Tensor):
        return [(name, output.to_padded_tensor(0) if output.is_nested else output)]

    tensors = []
    is_hugging_face_output = hasattr(output, "to_tuple")
    if isinstance(output, Mapping) and not is_hugging_face_output:
        for key, item in output.items():
            tensors += _layer_tensors(f"{name}.{key}", item)
    elif isinstance(output, Mapping | tuple | list):
        items = output.values() if isinstance(output, Mapping) else output
        for item in items:
            tensors = _layer_tensors(name, item)
            if tensors:
                break
    return tensors


def _hidden_states(output: Any) -> Any:
    states = getattr(output, "hidden_states", None) or getattr(output, "encoder_hidden_states", None)
    if not states:
        raise ValueError("the model gives no hidden states; name its modules with layers")
    return states


@contextmanager
def _recording_hidden_states(transformer: Any, record: Callable[[str, Any], None]) -> Iterator[None]:
    """Patches a transformer's `forward` to record its hidden states.

    A hook would not do: it runs for `transformer(...)`, but not for a wrapper that calls `transformer.forward(...)`.
    """
    forward = transformer.forward
    # An attribute of the instance hides the class's method. If another library has put one there, it is put back.
    was_patched = "forward" in vars(transformer)

    def forward_with_states(*args: Any, **kwargs: Any) -> Any:
        output = forward(*args, **(kwargs | {"output_hidden_states": True, "return_dict": True}))
        for index, state in enumerate(_hidden_states(output)):
            record(f"layer.{index}", state)
        return output

    vars(transformer)["forward"] = forward_with_states
    try:
        yield
    finally:
        del vars(transformer)["forward"]
        if was_patched:
            vars(transformer)["forward"] = forward
