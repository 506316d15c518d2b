"""From a model and stimuli to layers. This module imports PyTorch only when `extract` is called.

Start reading at `run.py`. Each batch takes these steps:

1. `stimuli.py` cuts it from the inputs.
2. `encoding.py` turns it into a `ModelCall`: the model's arguments, with the mask of their padding.
3. `forward.py` runs the model, and pools each layer's output into one vector of features for each stimulus, its "row".
4. `stores.py` keeps the rows.

Before step 3 of the first batch, `rehearsal.py` finds by trial passes what the layers are, and how to pool them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from .._keywords import checks_keywords
from .._layers import Extracted
from .._settings import Axes, Globs


@checks_keywords
def extract(
    model: Any,
    inputs: Any,
    layers: Globs | None = None,
    pool: str | Mapping[str, str] | None = None,
    ids: Iterable[Any] | None = None,
    out: str | PathLike[str] | None = None,
    batch_size: int = 32,
    *,
    axes: Axes | None = None,
    channels_last: bool | Globs = False,
    preprocess: Callable[..., Any] | None = None,
    device: str | None = None,
    progress: bool | None = None,
    overwrite: bool | None = None,
) -> Extracted:
    """Run a model on stimuli, and return its layers, as `score` takes a model.

    Args:
        model: A `torch.nn.Module`, or the name or folder of a Hugging Face or timm model.
        inputs: A list of sentences, image paths or PIL images, which go through the model's tokenizer or preprocessing.
            Or a tensor, a dict of tensors, a data set or a loader, which go in as they are.
        layers: Globs over module names. The default is the model's hidden states if it has any, and else its blocks.
        pool: How tokens or positions become one row: "mean", "mean-without-first", "first", "last" or "flatten", or
            `{glob: rule}`. The default is the mean, and for a causal language model the mean without the first token.
        ids: The stimuli's ids. The default is the sentences, or the images' file names.
        out: A safetensors file, which is written batch by batch. The returned arrays are then mapped from it.
        batch_size: How many stimuli run together. 1 serves a model whose rows depend on the rest of the batch.
        axes: What the layers' axes are, and so which are pooled, as in "sample,token,feature", or `{glob: names}`.
        channels_last: Which feature maps are (samples, height, width, channels): True for all, or globs.
        preprocess: A tokenizer, or a function from a PIL image to a tensor, for a model that has none.
        device: Where the model runs, as PyTorch names it. The default is a GPU if there is one.
        progress: Whether to draw a progress bar. By default one appears in a terminal or a notebook.
        overwrite: Which earlier extraction `out` may replace: with True that of any model, with False none, and by
            default only that of the same model.

    Returns:
        The layers by name, in forward order. Each is an array of stimuli × features.
    """
    try:
        from .pooling import PoolingRules, as_globs
        from .run import Options, run
    except ModuleNotFoundError as error:
        message = f"extract needs {error.name}: in repsim's clone, run pip install '.[extract]'"
        raise ModuleNotFoundError(message) from error

    options = Options(
        layers=None if layers is None else as_globs(layers),
        rules=PoolingRules(pool, channels_last, axes),
        ids=None if ids is None else _as_texts(ids),
        out=None if out is None else Path(out),
        overwrite=overwrite,
        batch_size=batch_size,
        preprocess=preprocess,
        device=device,
        progress=progress,
    )
    return run(model, inputs, options)


def _as_texts(ids: Iterable[Any]) -> list[str]:
    # Without `tolist`, the items of a tensor would print as "tensor(1)".
    labels = ids.tolist() if hasattr(ids, "tolist") else ids
    return [str(label) for label in labels]
