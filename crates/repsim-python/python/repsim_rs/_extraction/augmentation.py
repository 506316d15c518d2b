"""Reads stimuli twice, and stops if they differ: each model would see other ones."""

import hashlib
import math
import pickle
import random
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

from .calls import Call
from .stimuli import Stimuli, raw_items, without_labels

Encode = Callable[[Any], Call]

#: An augmentation of 1 stimulus in 20 passes this many comparisons once in 600 times.
LEAST_COMPARISONS = 64
#: One of 1 in 200 passes this many once in 25,000 times.
MOST_COMPARISONS = 1024
#: A large set has this share of its stimuli compared.
SHARE = 1 / 64
#: The seconds that comparisons beyond the least may take. Workers get more, since their random draws cannot be seen.
SECONDS = 0.05
SECONDS_WITH_WORKERS = 1.0
#: How many of a stream's first stimuli are compared.
STREAM_STIMULI = 256


class RandomState(NamedTuple):
    """That of the three global generators."""

    python: Any
    numpy: Any
    torch: bytes

    @classmethod
    def now(cls) -> "RandomState":
        return cls(random.getstate(), pickle.dumps(np.random.get_state()), torch.get_rng_state().numpy().tobytes())


@contextmanager
def random_state_kept() -> Iterator[None]:
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _digest(call: Call) -> bytes:
    """Of what the model gets, so that labels may differ."""
    digest = hashlib.sha1(usedforsecurity=False)
    for tensor in call.tensors:
        digest.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy())
    return digest.digest()


def _differs(what: str) -> ValueError:
    return ValueError(
        f"{what} differs between two readings, so each model would see other stimuli; take the random augmentation or "
        "shuffling out of the data set, its collate_fn or preprocess, or make the stimuli once, as a tensor"
    )


def check_items(stimuli: Stimuli, first_batch: Any, encode: Encode, has_preprocess: bool) -> None:
    """Reads stimuli from all over the set twice each. Of a stream, only the first batch is preprocessed again."""
    items = raw_items(without_labels(first_batch))
    if stimuli.read_at is not None and (stimuli.are_computed or (has_preprocess and items)):
        _compare(stimuli.read_at, stimuli.places, encode, stimuli.has_workers)
    elif has_preprocess and items:
        _compare(lambda places: ([items[place]] for place in places), len(items), encode, has_workers=False)


def _compare(read_at: Callable[[list[int]], Iterable[Any]], count: int, encode: Encode, has_workers: bool) -> None:
    least = max(LEAST_COMPARISONS, int(count * SHARE))
    most = max(MOST_COMPARISONS, least)
    shuffled = random.Random(0).sample(range(count), min(count, most))
    places = [shuffled[turn % len(shuffled)] for turn in range(most)]
    deadline = time.monotonic() + (SECONDS_WITH_WORKERS if has_workers else SECONDS)
    state = RandomState.now()
    digests = (_digest(encode(batch)) for batch in read_at([place for place in places for _ in range(2)]))
    for turn, place in enumerate(places, 1):
        if next(digests) != next(digests):
            raise _differs(f"stimulus {place}")
        if turn == least and RandomState.now() != state:
            # Reading draws random numbers, so a rare augmentation is likely.
            deadline = float("inf")
        if turn >= least and time.monotonic() > deadline:
            return


class StreamCheck:
    """A stream can only be read from its start, and perhaps just once. So its second reading follows the first."""

    def __init__(self, stimuli: Stimuli) -> None:
        self.batches = stimuli.batches
        self.is_needed = stimuli.are_computed and stimuli.read_at is None
        self.digests: list[bytes] = []
        self.count = 0

    def note(self, call: Call) -> None:
        if self.is_needed and self.count < STREAM_STIMULI:
            self.digests.append(_digest(call))
            self.count += len(call)

    def finish(self, encode: Encode) -> None:
        """A short stream is read again and again, until enough stimuli have been compared."""
        if not self.count:
            return
        for _ in range(math.ceil(STREAM_STIMULI / self.count)):
            for place, (digest, batch) in enumerate(zip(self.digests, self.batches, strict=False)):
                if _digest(encode(batch)) != digest:
                    raise _differs(f"batch {place}")
