"""Loads a model by its name, looks through its wrappers, and puts it in evaluation mode for a while."""

import json
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NamedTuple

import torch


class LoadedModel(NamedTuple):
    module: Any
    #: The name or the folder that `load` read it from. None for a module that the user gave.
    name: str | None = None
    #: Its commit on the hub.
    commit: str | None = None


class Placement(NamedTuple):
    """Where a model's inputs must be."""

    device: Any
    #: The type of the model's floats, or None if it has none.
    float_dtype: Any


def load(model: Any) -> LoadedModel:
    """A module as it is, or the Hugging Face or timm model with that name or folder."""
    if isinstance(model, torch.nn.Module):
        return LoadedModel(model)
    if not isinstance(model, str | PathLike):
        raise TypeError(f"the model is a {type(model).__name__}; give a torch.nn.Module, a name or a folder")

    from huggingface_hub import hf_hub_download

    name = fspath(model)
    is_folder = Path(model).is_dir()
    try:
        file = Path(name) / "config.json" if is_folder else Path(hf_hub_download(name, "config.json"))
        config = json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        hint = "give a model's folder, or its full name on the Hugging Face hub, such as timm/resnet18.a1_in1k"
        raise ValueError(f"{name}: cannot read its config.json; {hint} ({str(error).splitlines()[0]})") from error

    # Weights that a checkpoint lacks are drawn at random. The seed makes it the same model each time.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        module = _pretrained(name, config, is_folder)

    # The hub's cache keeps a file in a folder that is named after its commit.
    return LoadedModel(module, name, None if is_folder else file.parent.name)


def _pretrained(name: str, config: dict[str, Any], is_folder: bool) -> Any:
    is_timm_config = "architecture" in config and "model_type" not in config
    if is_timm_config:
        import timm

        source = "local-dir" if is_folder else "hf-hub"
        return timm.create_model(f"{source}:{name}", pretrained=True)

    import transformers

    return transformers.AutoModel.from_pretrained(name, dtype=torch.float32)


def is_from_hugging_face(model: Any) -> bool:
    """Whether `model` is a Hugging Face model, or a wrapper that forwards the attributes of one."""
    return hasattr(model, "config") and hasattr(model, "name_or_path")


def is_from_timm(model: Any) -> bool:
    return hasattr(model, "pretrained_cfg")


def is_transformers_class(model: Any) -> bool:
    """Whether `model` is itself a Hugging Face model, and no wrapper. It does not import `transformers` to tell."""
    return any(base.__name__ == "PreTrainedModel" for base in type(model).__mro__)


def is_sentence_transformer(model: Any) -> bool:
    return any(base.__name__ == "SentenceTransformer" for base in type(model).__mro__)


def unwrapped(model: Any) -> Any:
    """The model within `torch.compile` and data parallelism, which change how it runs and not what it computes."""
    parallel = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)
    # `isinstance` would also match a subclass with a `forward` of its own, which must not be skipped.
    if any(type(model).forward is wrapper.forward for wrapper in parallel):
        return unwrapped(model.module)
    # `torch.compile` keeps the original model as this child.
    original = dict(model.named_children()).get("_orig_mod")
    return model if original is None else unwrapped(original)


def pretrained_part(model: Any) -> Any:
    """The Hugging Face or timm model within `model`, if it holds exactly one. Otherwise `model` itself."""
    parts = _outermost_pretrained(model)
    return parts[0] if len(parts) == 1 else model


def _outermost_pretrained(module: Any) -> list[Any]:
    # `vars` leaves out the attributes that a wrapper forwards from the timm model within it.
    if is_transformers_class(module) or "pretrained_cfg" in vars(module):
        return [module]
    return [part for child in module.children() for part in _outermost_pretrained(child)]


def blocks(model: Any, prefix: str = "") -> list[str]:
    """The names of a model's default layers: its children, with each container replaced by its items.

    `prefix` is for the recursion: it is the name of `model` within the outermost model, followed by a dot.
    """
    # In evaluation mode, these return their input.
    pass_through = (torch.nn.Identity, torch.nn.modules.dropout._DropoutNd)
    children = {name: child for name, child in model.named_children() if not isinstance(child, pass_through)}

    names = []
    for name, child in children.items():
        is_container = isinstance(child, torch.nn.ModuleList | torch.nn.ModuleDict)
        # A Sequential at the top is a stage of blocks, and one further down is itself a block.
        is_stage = isinstance(child, torch.nn.Sequential) and not prefix
        is_only_child = len(children) == 1
        inner_names = []
        if is_container or is_stage or is_only_child:
            inner_names = blocks(child, f"{prefix}{name}.")
        names += inner_names or [prefix + name]
    return names


def _uncompiled() -> AbstractContextManager[Any]:
    """Turns `torch.compile` off, since code that was compiled earlier would skip the hooks."""
    may_be_compiled = "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance")
    return torch.compiler.set_stance("force_eager") if may_be_compiled else nullcontext()


@contextmanager
def evaluating(model: Any, device: str | None) -> Iterator[Placement]:
    """Puts a model in evaluation mode on a device, and after the `with` block back as it was."""
    tensors = list(chain(model.parameters(), model.buffers()))
    training_modes = [(module, module.training) for module in model.modules()]
    float_dtype = next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), None)

    original_device = tensors[0].device if tensors else torch.device("cpu")
    is_on_several_devices = len({tensor.device for tensor in tensors}) > 1
    # A model that is already on a GPU, or spread over several, stays_in_place there.
    stays_in_place = is_on_several_devices or (original_device.type != "cpu" and device is None)
    run_device = original_device if stays_in_place else _chosen_device(device)

    try:
        model.eval()
        if not stays_in_place:
            model.to(run_device)
        with torch.no_grad(), _uncompiled():
            yield Placement(run_device, float_dtype)
    finally:
        if not stays_in_place:
            model.to(original_device)
        for module, training in training_modes:
            module.training = training


def _chosen_device(device: str | None) -> Any:
    if device in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    return torch.device(device)
