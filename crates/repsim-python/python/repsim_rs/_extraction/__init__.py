"""From a model and stimuli to layers. Only this module is imported without PyTorch."""

from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from .._layers import Extracted
from .._settings import Axes


def extract(
    model: Any,
    inputs: Any,
    layers: str | Iterable[str] | None = None,
    pool: str | Mapping[str, str] | None = None,
    ids: Iterable[Any] | None = None,
    out: str | PathLike[str] | None = None,
    batch_size: int = 32,
    *,
    axes: Axes | None = None,
    channels_last: bool | str | Iterable[str] = False,
    preprocess: Callable[..., Any] | None = None,
    device: str | None = None,
    progress: bool | None = None,
    overwrite: bool | None = None,
) -> Extracted:
    """Run a model on stimuli, and return its layers by name, in forward order, as `score` takes a model.

    `model` is a `torch.nn.Module`, or the name or folder of a Hugging Face or timm model. `inputs` is a list of
    sentences or image paths, a tensor, a dict of tensors, a data set or a loader.

    `layers` holds globs over module names. By default they are the model's hidden states if it has any, and else its
    blocks. `pool` is "mean", "mean-without-first", "first", "last", "flatten" or `{glob: rule}`. The default is the
    mean, and for a causal language model the mean without the first token. `axes` and `channels_last` say which axes
    it pools, as in `score`. `ids` name the stimuli; by default they are the sentences, or the images' file names.

    `out` names a safetensors file that is written batch by batch, and that the arrays are then mapped from. It
    replaces an earlier extraction of the same model; with `overwrite=True` that of any model, and with False none.
    `preprocess` is a tokenizer, or turns one PIL image into a tensor, for a model that has none of its own. `device`
    is as in PyTorch, and by default a GPU if there is one.
    """
    try:
        from .pooling import Rules, as_globs
        from .run import Options, run
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"extract needs {error.name}: pip install 'repsim_rs[extract]'") from error
    options = Options(
        layers=None if layers is None else as_globs(layers),
        rules=Rules(pool, channels_last, axes),
        ids=None if ids is None else [str(name) for name in (ids.tolist() if hasattr(ids, "tolist") else ids)],
        out=None if out is None else Path(out),
        overwrite=overwrite,
        batch_size=batch_size,
        preprocess=preprocess,
        device=device,
        progress=progress,
    )
    return run(model, inputs, options)
