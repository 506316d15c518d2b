"""Detects random augmentation, which would show each model other stimuli, by reading some stimuli twice."""

import hashlib
import math
import pickle
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np
import torch

from .calls import ModelCall
from .stimuli import ReadAt, Stimuli, texts_or_images

Encode = Callable[[Any], ModelCall]

#: A comparison reads one stimulus twice. With this many, an augmentation that changes 1 reading in 20 is missed with
#: a probability of 1/600.
LEAST_COMPARISONS = 64
#: With this many, an augmentation that changes 1 reading in 200 is missed with a probability of 1/25,000.
MOST_COMPARISONS = 1024
#: At least this share of a set's stimuli is compared, even if that is more than `MOST_COMPARISONS`.
COMPARED_SHARE = 1 / 64
#: After this many seconds, the comparisons stop as soon as their minimum number is reached. A loader with worker
#: processes gets longer, since this process cannot see whether those draw random numbers.
SECONDS_WITHOUT_WORKERS = 0.05
SECONDS_WITH_WORKERS = 1.0
#: How many of the first stimuli are compared in a stream, which cannot be read by index.
STREAM_STIMULI = 256


class RandomState(NamedTuple):
    """The state of the global generators of Python, NumPy and PyTorch, in forms that `==` can compare."""

    python: Any
    numpy: Any
    torch: bytes

    @classmethod
    def current(cls) -> "RandomState":
        return cls(
            python=random.getstate(),
            numpy=pickle.dumps(np.random.get_state()),
            torch=torch.get_rng_state().numpy().tobytes(),
        )


@contextmanager
def random_state_kept() -> Iterator[None]:
    """Restores the three global generators after the `with` block."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _digest(call: ModelCall) -> bytes:
    """A hash of the model's arguments. Labels are not among those, and so may be random."""
    digest = hashlib.sha1(usedforsecurity=False)
    for tensor in call.tensors:
        digest.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy())
    return digest.digest()


def _augmentation_error(what: str) -> ValueError:
    return ValueError(
        f"{what} differs between two readings, so each model would see other stimuli; take the random augmentation or "
        "shuffling out of the data set, its collate_fn or preprocess, or make the stimuli once, as a tensor"
    )


def reject_random_augmentation(stimuli: Stimuli, first_batch: Any, encode: Encode, has_preprocess: bool) -> None:
    """Reads stimuli from all over the set twice each, and raises an error if two readings differ.

    A stream cannot be read by index, so here only the user's `preprocess` is checked, on the stream's first batch.
    """
    items = texts_or_images(first_batch)
    is_preprocessed = has_preprocess and bool(items)
    if stimuli.read_at is not None and (stimuli.may_vary or is_preprocessed):
        _compare_readings(stimuli.read_at, stimuli.index_count, encode, stimuli.has_workers)
    elif is_preprocessed:

        def read_from_first_batch(indices: list[int]) -> Iterator[Any]:
            return ([items[index]] for index in indices)

        _compare_readings(read_from_first_batch, len(items), encode, has_workers=False)


def _compare_readings(read_at: ReadAt, count: int, encode: Encode, has_workers: bool) -> None:
    """Makes the least number of comparisons, and more while there is time. A small set is gone through repeatedly."""
    least_comparisons = max(LEAST_COMPARISONS, int(count * COMPARED_SHARE))
    most_comparisons = max(MOST_COMPARISONS, least_comparisons)
    shuffled = random.Random(0).sample(range(count), min(count, most_comparisons))
    indices = list(islice(cycle(shuffled), most_comparisons))
    each_index_twice = [index for index in indices for _ in range(2)]

    deadline = time.monotonic() + (SECONDS_WITH_WORKERS if has_workers else SECONDS_WITHOUT_WORKERS)
    state_before = RandomState.current()
    digests = (_digest(encode(batch)) for batch in read_at(each_index_twice))
    for comparisons, index in enumerate(indices, start=1):
        first_reading = next(digests)
        second_reading = next(digests)
        if first_reading != second_reading:
            raise _augmentation_error(f"stimulus {index}")

        if comparisons == least_comparisons and RandomState.current() != state_before:
            # Reading has drawn random numbers, perhaps for an augmentation that is too rare to have shown yet.
            # So all comparisons are made, however long they take.
            deadline = math.inf
        if comparisons >= least_comparisons and time.monotonic() > deadline:
            return


class StreamCheck:
    """Looks for random augmentation in a stream, that is, in stimuli that cannot be read by index.

    A stream can only be read from its start, and perhaps just once, so it is reread after the extraction.
    """

    def __init__(self, stimuli: Stimuli) -> None:
        self.batches = stimuli.batches
        self.is_needed = stimuli.may_vary and stimuli.read_at is None
        self.digests: list[bytes] = []
        #: The number of stimuli in the batches that `digests` stands for.
        self.count = 0

    def record(self, call: ModelCall) -> None:
        """Keeps the hashes of the first batches. It must get each batch of the extraction, in order."""
        if self.is_needed and self.count < STREAM_STIMULI:
            self.digests.append(_digest(call))
            self.count += len(call)

    def reread_and_compare(self, encode: Encode) -> None:
        """A short stream is read again and again, until enough stimuli have been compared."""
        if not self.count:
            return
        for _ in range(math.ceil(STREAM_STIMULI / self.count)):
            for index, (digest, batch) in enumerate(zip(self.digests, self.batches, strict=False)):
                if _digest(encode(batch)) != digest:
                    raise _augmentation_error(f"batch {index}")
