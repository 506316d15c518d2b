"""Finds a model by its name, and lends it in evaluation mode."""

import json
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NamedTuple

import torch


class Loaded(NamedTuple):
    module: Any
    #: The name or the folder that it was loaded from here.
    name: str | None = None
    #: Its commit on the hub.
    commit: str | None = None


def load(model: Any) -> Loaded:
    """A module as it is, or the Hugging Face or timm model with that name or folder."""
    if isinstance(model, torch.nn.Module):
        return Loaded(model)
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
    return Loaded(module, name, None if is_folder else file.parent.name)


def _pretrained(name: str, config: dict[str, Any], is_folder: bool) -> Any:
    if "architecture" in config and "model_type" not in config:
        import timm

        return timm.create_model(f"{'local-dir' if is_folder else 'hf-hub'}:{name}", pretrained=True)
    import transformers

    return transformers.AutoModel.from_pretrained(name, dtype=torch.float32)


def is_from_hugging_face(model: Any) -> bool:
    """Also true of a wrapper that hands on its model's attributes."""
    return hasattr(model, "config") and hasattr(model, "name_or_path")


def is_transformers_class(model: Any) -> bool:
    return any(base.__name__ == "PreTrainedModel" for base in type(model).__mro__)


def is_sentence_transformer(model: Any) -> bool:
    return any(base.__name__ == "SentenceTransformer" for base in type(model).__mro__)


def unwrapped(model: Any) -> Any:
    """The model within `torch.compile` and data parallelism, which change how it runs and not what it computes."""
    parallel = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)
    if any(type(model).forward is wrapper.forward for wrapper in parallel):
        return unwrapped(model.module)
    compiled = dict(model.named_children()).get("_orig_mod")
    return model if compiled is None else unwrapped(compiled)


def pretrained_part(model: Any) -> Any:
    """The Hugging Face or timm model that a module is, or that is the only one in it. Otherwise the module itself."""

    def outermost(module: Any) -> list[Any]:
        if is_transformers_class(module) or "pretrained_cfg" in vars(module):
            return [module]
        return [part for child in module.children() for part in outermost(child)]

    parts = outermost(model)
    return parts[0] if len(parts) == 1 else model


def blocks(model: Any, prefix: str = "") -> list[str]:
    """The names of a model's children, with each list of modules replaced by its items."""
    lists = (torch.nn.Sequential, torch.nn.ModuleList, torch.nn.ModuleDict)
    idle = (torch.nn.Identity, torch.nn.modules.dropout._DropoutNd)
    children = [(name, child) for name, child in model.named_children() if not isinstance(child, idle)]
    names = []
    for name, child in children:
        is_opened = (isinstance(child, lists) and not prefix) or isinstance(child, lists[1:]) or len(children) == 1
        names += (blocks(child, f"{prefix}{name}.") if is_opened else []) or [prefix + name]
    return names


def _uncompiled() -> AbstractContextManager[Any]:
    """Code that was compiled earlier would skip the hooks."""
    may_be_compiled = "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance")
    return torch.compiler.set_stance("force_eager") if may_be_compiled else nullcontext()


@contextmanager
def borrowed(model: Any, device: str | None) -> Iterator[tuple[Any, Any]]:
    """Puts a model in evaluation mode on a device, and back as it was. It gives that device, and its type of floats."""
    tensors = list(chain(model.parameters(), model.buffers()))
    homes = {tensor.device for tensor in tensors}
    modes = [(module, module.training) for module in model.modules()]
    home = tensors[0].device if tensors else torch.device("cpu")
    # A model that is already on a GPU, or spread over several, stays there.
    is_placed = len(homes) > 1 or (home.type != "cpu" and device is None)
    best = "cuda" if torch.cuda.is_available() else "cpu"
    target = home if is_placed else torch.device(best if device in (None, "auto") else device)
    try:
        model.eval()
        if not is_placed:
            model.to(target)
        with torch.no_grad(), _uncompiled():
            yield target, next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), None)
    finally:
        if not is_placed:
            model.to(home)
        for module, training in modes:
            module.training = training
