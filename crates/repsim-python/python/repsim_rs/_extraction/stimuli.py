"""Cuts any form of stimuli into batches that hold each once, in a fixed order."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from itertools import islice
from os import PathLike
from typing import Any

import numpy as np
import torch
from torch.utils import data

from .._warnings import issue


@dataclass(frozen=True)
class Stimuli:
    batches: Iterable[Any]
    #: How many there are, if that is known.
    count: int | None
    #: Whether code of the user's makes them as they are read, so that a second reading may differ.
    are_computed: bool = False
    #: Gives a batch for each of some places, from 0 to `places`. A stream has none.
    read_at: Callable[[list[int]], Iterable[Any]] | None = None
    places: int = 0
    #: Whether other processes read them.
    has_workers: bool = False


def is_raw(item: Any) -> bool:
    """Whether it is a text, a path or a PIL image, which a model cannot take as it is."""
    return isinstance(item, str | PathLike) or hasattr(item, "getbands")


def without_labels(batch: Any) -> Any:
    """The first of a pair such as (texts, labels) or (dict, labels)."""
    is_nested = isinstance(batch, list | tuple) and isinstance(batch[0], list | tuple | Mapping)
    return batch[0] if is_nested else batch


def raw_items(batch: Any) -> list[Any]:
    """The texts or images of a batch. One of tensors has none."""
    return list(batch) if isinstance(batch, list | tuple) and is_raw(batch[0]) else []


def _collate(items: list[Any]) -> Any:
    first = items[0]
    if isinstance(first, tuple | list) and is_raw(first[0]):
        return [item[0] for item in items]
    if is_raw(first):
        return items
    try:
        return data.default_collate(items)
    except RuntimeError as error:
        raise ValueError(f"the stimuli cannot be stacked; pad them, and give a mask ({error})") from error


def _order(loader: Any) -> list[int] | None:
    """The items that a loader draws from, in an order that is the same every time. None stands for all of them."""
    is_plain = loader.batch_sampler is None or type(loader.batch_sampler) is data.BatchSampler
    sampler = loader.sampler if loader.batch_sampler is None or not is_plain else loader.batch_sampler.sampler

    def drawn() -> list[Any]:
        return list(sampler) if is_plain else [index for batch in loader.batch_sampler for index in batch]

    if is_plain and isinstance(sampler, data.SequentialSampler):
        return None
    if is_plain and isinstance(sampler, data.RandomSampler | data.WeightedRandomSampler):
        order = None
    elif (order := drawn()) == drawn() and not isinstance(sampler, data.SubsetRandomSampler):
        return order
    elif sorted(order) != sorted(drawn()):
        raise ValueError(
            "the loader draws other items each time, so two models would see different ones; give its dataset"
        )
    issue(["the loader shuffles, so its items are read in the order of its data set instead"])
    return None if order is None else sorted(order)


def _reader(loader: Any, workers: int, **batching: Any) -> Any:
    """A loader with the same data set and functions. Its own generator leaves the caller's as it is."""
    return data.DataLoader(
        loader.dataset,
        num_workers=workers,
        collate_fn=loader.collate_fn,
        worker_init_fn=loader.worker_init_fn,
        generator=torch.Generator(),
        **batching,
    )


def _of_loader(loader: Any, size: int) -> Stimuli:
    """The same loader, but for shuffling and for dropping its last batch."""
    is_stream = isinstance(loader.dataset, data.IterableDataset)
    is_batched = loader.batch_sampler is not None
    if is_stream and not is_batched:
        return Stimuli(loader, None, are_computed=True)
    if loader.drop_last or getattr(loader.batch_sampler, "drop_last", False):
        issue(["the loader drops its last batch, which is kept here so that every model sees every stimulus"])
    batch_size = (loader.batch_size or size) if is_batched else None
    if is_stream:
        # Several workers would each read all of a stream, or take turns in an order of their own.
        return Stimuli(_reader(loader, 0, batch_size=batch_size), None, are_computed=True)
    order = _order(loader)
    indices = range(len(loader.dataset)) if order is None else order

    def read_at(places: list[int]) -> Any:
        # A data set may open files that it cannot share, so it is read in this process only if the loader does so.
        workers = loader.num_workers
        if not is_batched:
            return _reader(loader, workers, batch_size=None, sampler=[indices[place] for place in places])
        # Mixing within a batch takes two items to show.
        return _reader(loader, workers, batch_sampler=[[indices[place - 1], indices[place]] for place in places])

    batches = _reader(loader, loader.num_workers, batch_size=batch_size, sampler=order)
    count = len(indices) if is_batched else None
    return Stimuli(batches, count, True, read_at, len(indices), has_workers=loader.num_workers > 0)


@dataclass(frozen=True)
class _Chunks:
    """Batches of the items that a function gives, anew for each pass."""

    items: Callable[[], Iterator[Any]]
    size: int

    def __iter__(self) -> Iterator[Any]:
        items = self.items()
        while chunk := list(islice(items, self.size)):
            yield _collate(chunk)


def _of_indexed(items: Any, size: int) -> Stimuli:
    def read_at(places: list[int]) -> Iterator[Any]:
        return (_collate([items[place]]) for place in places)

    count = len(items)
    batches = _Chunks(lambda: (items[place] for place in range(count)), size)
    return Stimuli(batches, count, type(items) not in (list, tuple, data.TensorDataset), read_at, count)


def _of_dict(inputs: Mapping[str, Any], size: int) -> Stimuli:
    if len(counts := {len(values) for values in inputs.values()}) != 1:
        raise ValueError(f"the inputs' items have different numbers of stimuli: {sorted(counts)}")
    count = counts.pop()
    parts = (slice(start, start + size) for start in range(0, count, size))
    return Stimuli(({name: torch.as_tensor(values[part]) for name, values in inputs.items()} for part in parts), count)


def read(inputs: Any, size: int) -> Stimuli:
    if size < 1:
        raise ValueError(f"batch_size is {size}; give 1 or more")
    if isinstance(inputs, str | PathLike | set | frozenset):
        raise TypeError(f"the inputs are a {type(inputs).__name__}; give a list of sentences or of image paths")
    if isinstance(inputs, data.DataLoader):
        return _of_loader(inputs, size)
    if isinstance(inputs, Mapping):
        return _of_dict(inputs, size)
    if isinstance(inputs, torch.Tensor) or (isinstance(inputs, np.ndarray) and inputs.dtype.kind in "fiub"):
        return Stimuli((inputs[start : start + size] for start in range(0, len(inputs), size)), len(inputs))
    if isinstance(inputs, data.Dataset | Sequence | np.ndarray) and not isinstance(inputs, data.IterableDataset):
        return _of_indexed(inputs, size)
    count = len(inputs) if isinstance(inputs, Sized) else None
    return Stimuli(_Chunks(partial(iter, inputs), size), count, are_computed=not isinstance(inputs, Iterator))
