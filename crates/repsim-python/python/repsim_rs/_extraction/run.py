"""One extraction: a rehearsal (trial passes on the first batch) that finds what the layers are, then the batches."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from .._layers import Extracted, Extraction
from .._progress import ProgressBar
from .._warnings import warn_with_names
from . import augmentation, encoding, entry, masks, models, stimuli, stores
from .capture import LayerCapture
from .encoding import BatchEncoder
from .identity import identify
from .pooling import PoolingRules
from .rehearsal import Rehearsal, rehearse
from .stimuli import Stimuli
from .stores import FileStore, MemoryStore


@dataclass(frozen=True)
class Options:
    """The keywords of `extract`."""

    layers: list[str] | None
    rules: PoolingRules
    ids: list[str] | None
    out: Path | None
    overwrite: bool | None
    batch_size: int
    preprocess: Any
    device: str | None
    progress: bool | None


class FinishedBatches(NamedTuple):
    """What is known once all batches have run. Their rows are in the store."""

    rehearsal: Rehearsal
    stimulus_count: int


def run(model: Any, inputs: Any, options: Options) -> Extracted:
    """Extracts the layers, and leaves the global random generators as they were, unless `inputs` is an iterator."""
    if isinstance(inputs, Iterator):
        # An iterator may make its stimuli from the global generators. If those were rewound, the caller's next draws
        # would repeat the stimuli's numbers.
        return _extract(model, inputs, options)
    with augmentation.random_state_kept():
        return _extract(model, inputs, options)


def _extract(model: Any, inputs: Any, options: Options) -> Extracted:
    source = stimuli.as_batches(inputs, options.batch_size)
    batches = iter(source.batches)
    first_batch = next(batches, None)
    if first_batch is None:
        raise ValueError("there are no stimuli")
    _check_id_count(options.ids, source.count)
    if options.out is not None:
        stores.require_safetensors_suffix(options.out)

    loaded = models.load(model)
    identity = identify(loaded)
    store = MemoryStore() if options.out is None else FileStore(options.out, identity, options.overwrite)
    with closing(store):
        encoder = _checked_encoder(loaded.module, source, first_batch, options.preprocess)
        rehearsal, count = _run_batches(store, encoder, source, chain([first_batch], batches), options)
        # A stream's number of stimuli is known only now.
        _check_id_count(options.ids, count)
        _warn_of_truncation(encoder, count)

        ids = options.ids or encoder.default_ids(count)
        extraction = Extraction(
            model=identity.name,
            revision=identity.revision,
            pooling={name: pooling.rule for name, pooling in rehearsal.poolings.items()},
            dtype=str(rehearsal.dtype).removeprefix("torch."),
        )
        layers = Extracted(store.finish(ids, extraction))

    layers.ids = ids
    layers.extraction = extraction
    return layers


def _check_id_count(ids: list[str] | None, count: int | None) -> None:
    if ids is not None and count is not None and len(ids) != count:
        raise ValueError(f"there are {len(ids)} ids for {count} stimuli")


def _checked_encoder(model: Any, source: Stimuli, first_batch: Any, preprocess: Any) -> BatchEncoder:
    """The encoder of these stimuli, once it has shown that they are not augmented at random."""
    takes_images = encoding.are_images(model, first_batch)
    entry_point = entry.find_entry_point(model, takes_images)
    rereadable_batches = None if source.read_at is None else source.batches
    encoder = BatchEncoder(model, entry_point, preprocess, takes_images, rereadable_batches)

    # The encoder decides on the first tuple of tensors that it sees which item is the mask. It must see a whole batch
    # first, since the check below gives it only one or two stimuli at a time, which may have no padding.
    if not stimuli.texts_or_images(first_batch):
        encoder(first_batch)
    augmentation.reject_random_augmentation(source, first_batch, encoder, has_preprocess=preprocess is not None)
    return encoder


def _run_batches(
    store: MemoryStore | FileStore, encoder: BatchEncoder, source: Stimuli, batches: Iterable[Any], options: Options
) -> FinishedBatches:
    """Runs each batch through the model, and adds its rows to `store`."""
    model = encoder.model
    capture = LayerCapture(model, encoder.entry, options.layers)
    stream_check = augmentation.StreamCheck(source)
    main_input_name = getattr(models.pretrained_part(model), "main_input_name", "")
    padding_tokens = encoder.entry.padding_tokens() | masks.padding_indices(model)

    rehearsal = None
    count = 0
    with models.evaluating(model, options.device) as placement, ProgressBar(options.progress) as bar:
        for batch in batches:
            call = encoder(batch)
            encoder.record(batch, call)
            stream_check.record(call)
            call = call.to(placement.device, placement.float_dtype)

            if rehearsal is None:
                rehearsal = rehearse(capture, call, options.rules, one_by_one=options.batch_size == 1)
            if call.mask is None and rehearsal.needs_mask_if_padded:
                masks.reject_unmasked_padding(call, padding_tokens, main_input_name)
            store.add(rehearsal.forward(call))

            count += len(call)
            if source.count:
                bar("extracting", share=count / source.count)
            else:
                bar(f"extracted {count}", share=None)

    stream_check.reread_and_compare(encoder)
    assert rehearsal is not None
    return FinishedBatches(rehearsal, count)


def _warn_of_truncation(encoder: BatchEncoder, count: int) -> None:
    if encoder.truncated_indices:
        max_tokens = encoder.tokenizer.max_tokens
        truncated_count = len(encoder.truncated_indices)
        message = f"{truncated_count} of {count} texts are longer than the model's {max_tokens} tokens, and were cut"
        warn_with_names(message, [f"text {index}" for index in encoder.truncated_indices])
