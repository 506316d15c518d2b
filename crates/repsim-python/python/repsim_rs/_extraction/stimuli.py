"""Cuts any form of stimuli into batches, so that each stimulus comes exactly once, in a fixed order."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from itertools import islice
from os import PathLike
from typing import Any

import numpy as np
import torch
from torch.utils import data

from .._arrays import REAL_KINDS
from .._warnings import warn

#: A function that reads stimuli by their indices, and gives one batch for each index.
ReadAt = Callable[[list[int]], Iterable[Any]]

SHUFFLE_WARNING = "the loader shuffles, so its items are read in the order of its data set instead"


@dataclass(frozen=True)
class Stimuli:
    """The inputs of an extraction, as batches."""

    batches: Iterable[Any]
    #: The number of stimuli, if that is known.
    count: int | None
    #: Whether the user's code makes the stimuli as they are read, so that a second reading may differ.
    may_vary: bool = False
    #: Reads stimuli again by index, for the check of random augmentation. It is None for a stream, which has no
    #: indices, and for a tensor or a dict, which need no such check.
    read_at: ReadAt | None = None
    #: The number of indices that `read_at` takes. It is `count`, unless a loader's items are whole batches.
    index_count: int = 0
    #: Whether a loader's worker processes read the stimuli.
    has_workers: bool = False


def is_text_or_image(item: Any) -> bool:
    """Whether `item` is a text, a path or a PIL image, which a model cannot take as it is."""
    return isinstance(item, str | PathLike) or hasattr(item, "getbands")


def without_labels(batch: Any) -> Any:
    """The first of a pair such as (texts, labels) or (dict, labels). Any other batch is returned as it is."""
    is_nested = isinstance(batch, list | tuple) and isinstance(batch[0], list | tuple | Mapping)
    return batch[0] if is_nested else batch


def texts_or_images(batch: Any) -> list[Any]:
    """The texts or images of a batch, without its labels. A batch of tensors has none."""
    items = without_labels(batch)
    return list(items) if isinstance(items, list | tuple) and is_text_or_image(items[0]) else []


def _collate(items: list[Any]) -> Any:
    """Stacks items into a batch. Texts and images stay a list, and lose their labels."""
    first = items[0]
    if isinstance(first, tuple | list) and is_text_or_image(first[0]):
        return [item[0] for item in items]
    if is_text_or_image(first):
        return items
    try:
        return data.default_collate(items)
    except RuntimeError as error:
        raise ValueError(f"the stimuli cannot be stacked; pad them, and give a mask ({error})") from error


def _fixed_order(loader: Any) -> list[int] | None:
    """The indices that a loader draws, in an order that is the same every time.

    None stands for all indices of the data set, in its own order.
    """
    sampler = loader.sampler
    if type(loader.batch_sampler) is data.BatchSampler:
        sampler = loader.batch_sampler.sampler
    has_custom_batches = loader.batch_sampler is not None and type(loader.batch_sampler) is not data.BatchSampler

    if not has_custom_batches:
        if isinstance(sampler, data.SequentialSampler):
            return None
        if isinstance(sampler, data.RandomSampler | data.WeightedRandomSampler):
            warn(SHUFFLE_WARNING)
            return None

    def draw() -> list[Any]:
        if has_custom_batches:
            return [index for batch in loader.batch_sampler for index in batch]
        return list(sampler)

    # Any other sampler is judged by drawing from it several times.
    order = draw()
    # A `SubsetRandomSampler` always shuffles, even if a small subset comes in the same order twice by chance.
    if draw() == order and not isinstance(sampler, data.SubsetRandomSampler):
        return order
    if sorted(draw()) != sorted(order):
        raise ValueError(
            "the loader draws other items each time, so two models would see different ones; give its dataset"
        )
    warn(SHUFFLE_WARNING)
    return sorted(order)


def _similar_loader(loader: Any, workers: int, **batching: Any) -> Any:
    """A loader with the same data set and functions. It has its own generator, so as not to draw from the caller's."""
    return data.DataLoader(
        loader.dataset,
        num_workers=workers,
        collate_fn=loader.collate_fn,
        worker_init_fn=loader.worker_init_fn,
        generator=torch.Generator(),
        **batching,
    )


def _stimuli_of_loader(loader: Any, default_batch_size: int) -> Stimuli:
    """Reads what a loader would, but without shuffling, and without dropping its last batch."""
    is_stream = isinstance(loader.dataset, data.IterableDataset)
    # A loader with `batch_size=None` does no batching: each item of its data set is a batch already.
    is_batched = loader.batch_sampler is not None
    if is_stream and not is_batched:
        return Stimuli(loader, count=None, may_vary=True)

    if loader.drop_last or getattr(loader.batch_sampler, "drop_last", False):
        warn("the loader drops its last batch, which is kept here so that every model sees every stimulus")
    batch_size = (loader.batch_size or default_batch_size) if is_batched else None
    if is_stream:
        # Several workers would each read all of a stream, or take turns in an order of their own.
        return Stimuli(_similar_loader(loader, workers=0, batch_size=batch_size), count=None, may_vary=True)

    order = _fixed_order(loader)
    dataset_indices = range(len(loader.dataset)) if order is None else order
    # A data set may open files that it cannot share, so it is read in this process only if the loader does so.
    workers = loader.num_workers

    def read_at(indices: list[int]) -> Any:
        if not is_batched:
            sampler = [dataset_indices[index] for index in indices]
            return _similar_loader(loader, workers, batch_size=None, sampler=sampler)
        # An augmentation such as mixup blends the items of a batch, and so only shows in a batch of two. Each item is
        # read with the one before it, and the first with the last.
        pairs = [[dataset_indices[index - 1], dataset_indices[index]] for index in indices]
        return _similar_loader(loader, workers, batch_sampler=pairs)

    return Stimuli(
        batches=_similar_loader(loader, workers, batch_size=batch_size, sampler=order),
        count=len(dataset_indices) if is_batched else None,
        may_vary=True,
        read_at=read_at,
        index_count=len(dataset_indices),
        has_workers=workers > 0,
    )


@dataclass(frozen=True)
class _Batches:
    """Batches of the items that a function gives, anew for each pass."""

    items: Callable[[], Iterator[Any]]
    batch_size: int

    def __iter__(self) -> Iterator[Any]:
        items = self.items()
        while chunk := list(islice(items, self.batch_size)):
            yield _collate(chunk)


def _stimuli_of_sequence(items: Any, batch_size: int) -> Stimuli:
    count = len(items)

    def read_at(indices: list[int]) -> Iterator[Any]:
        return (_collate([items[index]]) for index in indices)

    return Stimuli(
        batches=_Batches(lambda: (items[index] for index in range(count)), batch_size),
        count=count,
        may_vary=type(items) not in (list, tuple, data.TensorDataset),
        read_at=read_at,
        index_count=count,
    )


def _stimuli_of_dict(inputs: Mapping[str, Any], batch_size: int) -> Stimuli:
    counts = {len(values) for values in inputs.values()}
    if len(counts) != 1:
        raise ValueError(f"the inputs' items have different numbers of stimuli: {sorted(counts)}")
    [count] = counts

    def batches() -> Iterator[dict[str, Any]]:
        for start in range(0, count, batch_size):
            yield {name: torch.as_tensor(values[start : start + batch_size]) for name, values in inputs.items()}

    return Stimuli(batches(), count)


def as_batches(inputs: Any, batch_size: int) -> Stimuli:
    """Cuts `inputs` into batches of `batch_size`. A loader keeps its own batch size."""
    if batch_size < 1:
        raise ValueError(f"batch_size is {batch_size}; give 1 or more")
    if isinstance(inputs, str | PathLike | set | frozenset):
        raise TypeError(f"the inputs are a {type(inputs).__name__}; give a list of sentences or of image paths")

    if isinstance(inputs, data.DataLoader):
        return _stimuli_of_loader(inputs, batch_size)
    if isinstance(inputs, Mapping):
        return _stimuli_of_dict(inputs, batch_size)
    if isinstance(inputs, torch.Tensor) or (isinstance(inputs, np.ndarray) and inputs.dtype.kind in REAL_KINDS):
        return Stimuli((inputs[start : start + batch_size] for start in range(0, len(inputs), batch_size)), len(inputs))
    if isinstance(inputs, data.Dataset | Sequence | np.ndarray) and not isinstance(inputs, data.IterableDataset):
        return _stimuli_of_sequence(inputs, batch_size)

    # Anything else is a stream. If it is an iterator, it can be read only once, and so has no second reading.
    count = len(inputs) if isinstance(inputs, Sized) else None
    return Stimuli(_Batches(partial(iter, inputs), batch_size), count, may_vary=not isinstance(inputs, Iterator))
