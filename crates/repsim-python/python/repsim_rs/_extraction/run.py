"""One extraction: a rehearsal that finds what the layers are, and then the batches."""

from collections.abc import Iterable, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from .._layers import Extracted, Extraction
from .._progress import ProgressBar
from .._warnings import warn_with_names
from . import augmentation, encoding, entry, masks, models, stimuli, stores
from .capture import Watcher
from .encoding import Encoder
from .identity import identify
from .pooling import Rules
from .rehearsal import Rehearsal, rehearse
from .stimuli import Stimuli
from .stores import InFile, InMemory


@dataclass(frozen=True)
class Options:
    layers: list[str] | None
    rules: Rules
    ids: list[str] | None
    out: Path | None
    overwrite: bool | None
    batch_size: int
    preprocess: Any
    device: str | None
    progress: bool | None


def _check_ids(ids: list[str] | None, count: int | None) -> None:
    if ids is not None and count is not None and len(ids) != count:
        raise ValueError(f"there are {len(ids)} ids for {count} stimuli")


def _fill(
    store: InMemory | InFile, encoder: Encoder, source: Stimuli, batches: Iterable[Any], options: Options
) -> tuple[Rehearsal, int]:
    """Runs all batches, and counts their stimuli."""
    watcher = Watcher(encoder.model, encoder.entry, options.layers)
    stream_check = augmentation.StreamCheck(source)
    main_input = getattr(models.pretrained_part(encoder.model), "main_input_name", "")
    padding_tokens = encoder.entry.padding_tokens() | masks.padding_indices(encoder.model)
    rehearsal = None
    done = 0
    with models.borrowed(encoder.model, options.device) as (device, floats), ProgressBar(options.progress) as bar:
        for batch in batches:
            call = encoder(batch)
            encoder.note(batch, call)
            stream_check.note(call)
            call = call.to(device, floats)
            rehearsal = rehearsal or rehearse(watcher, call, options.rules, one_by_one=options.batch_size == 1)
            if call.mask is None and rehearsal.reads_padding:
                masks.check_unmasked(call, padding_tokens, main_input)
            store.add(rehearsal.guard(call))
            done += len(call)
            bar("extracting" if source.count else f"extracted {done}", done / source.count if source.count else None)
    stream_check.finish(encoder)
    assert rehearsal is not None
    return rehearsal, done


def _encoder(model: Any, source: Stimuli, first_batch: Any, preprocess: Any) -> Encoder:
    takes_images = encoding.are_images(model, first_batch)
    all_batches = None if source.read_at is None else source.batches
    encoder = Encoder(model, entry.find(model, takes_images), preprocess, takes_images, all_batches)
    # The first batch settles what the items of a tuple are, which one stimulus may not show.
    if not stimuli.raw_items(stimuli.without_labels(first_batch)):
        encoder(first_batch)
    augmentation.check_items(source, first_batch, encoder, has_preprocess=preprocess is not None)
    return encoder


def _extract(model: Any, inputs: Any, options: Options) -> Extracted:
    source = stimuli.read(inputs, options.batch_size)
    batches = iter(source.batches)
    if (first_batch := next(batches, None)) is None:
        raise ValueError("there are no stimuli")
    _check_ids(options.ids, source.count)
    if options.out is not None:
        stores.check_name(options.out)
    loaded = models.load(model)
    identity = identify(loaded)
    with closing(InMemory() if options.out is None else InFile(options.out, identity, options.overwrite)) as store:
        encoder = _encoder(loaded.module, source, first_batch, options.preprocess)
        rehearsal, count = _fill(store, encoder, source, chain([first_batch], batches), options)
        _check_ids(options.ids, count)
        if encoder.cut:
            limit = encoder.tokenizer.limit
            what = f"{len(encoder.cut)} of {count} texts are longer than the model's {limit} tokens, and were cut"
            warn_with_names(what, [f"text {place}" for place in encoder.cut])
        ids = options.ids or (encoder.ids() if len(encoder.names) == count else None)
        pooling = {name: pooling.rule for name, pooling in rehearsal.poolings.items()}
        extraction = Extraction(identity.name, identity.revision, pooling, str(rehearsal.dtype).removeprefix("torch."))
        layers = Extracted(store.finish(ids, extraction))
    layers.ids = ids
    layers.extraction = extraction
    return layers


def run(model: Any, inputs: Any, options: Options) -> Extracted:
    # An iterator's random draws are the caller's own, and the next one must not repeat them.
    with nullcontext() if isinstance(inputs, Iterator) else augmentation.random_state_kept():
        return _extract(model, inputs, options)
