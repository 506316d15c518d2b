"""Turns a batch of stimuli into a model's arguments, by that model's own tokenizer or preprocessing."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
import torch

from . import images, models
from .arguments import Binder
from .calls import Call
from .entry import Entry
from .stimuli import is_raw, raw_items, without_labels
from .texts import Tokenizer


def _is_image(item: Any) -> bool:
    """By its type or by its suffix."""
    return is_raw(item) and (not isinstance(item, str) or item.lower().endswith(images.SUFFIXES))


def are_images(model: Any, batch: Any) -> bool:
    batch = without_labels(batch)
    if isinstance(batch, Mapping):
        return "pixel_values" in batch
    if items := raw_items(batch):
        part = models.pretrained_part(model)
        is_for_images = getattr(part, "main_input_name", "") == "pixel_values" or hasattr(part, "pretrained_cfg")
        return is_for_images or all(map(_is_image, items))
    # Token ids have two axes.
    return np.ndim(batch[0] if isinstance(batch, list | tuple) else batch) > 2


def _image_preprocessing(model: Any) -> Any:
    part = models.pretrained_part(model)
    if hasattr(part, "pretrained_cfg"):
        from timm import data

        return data.create_transform(**data.resolve_model_data_config(part))
    if not (models.is_from_hugging_face(part) and part.name_or_path):
        raise ValueError(
            "the model has no preprocessing for images of its own; give one as preprocess, or give tensors"
        )
    if part.main_input_name == "input_ids" and not hasattr(part, "vision_model"):
        raise ValueError(f"{part.name_or_path} takes text, and these inputs are images")
    from transformers import AutoImageProcessor

    return AutoImageProcessor.from_pretrained(part.name_or_path)


class Encoder:
    """For one model. It notes the stimuli's names, and the texts that it has had to cut."""

    def __init__(
        self, model: Any, entry: Entry, preprocess: Any, takes_images: bool, all_batches: Iterable[Any] | None
    ) -> None:
        """`all_batches` gives the stimuli once more, if they can be read again."""
        self.model = model
        self.entry = entry
        self.preprocess = preprocess
        self.takes_images = takes_images
        self.all_batches = all_batches
        self.bind = Binder(entry.parameters)
        self.ranges: images.Ranges = {}
        self.names: list[str] = []
        self.cut: list[int] = []

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.model, self.entry, self.preprocess)

    @cached_property
    def image_preprocessing(self) -> Any:
        return _image_preprocessing(self.model) if self.preprocess is None else self.preprocess

    def __call__(self, batch: Any) -> Call:
        batch = without_labels(batch)
        if not (items := raw_items(batch)):
            return self._of_tensors(batch)
        if odd := [item for item in items if not is_raw(item)]:
            raise ValueError(f"one of the stimuli is {odd[0]!r}, and no text or image")
        return self.bind(self._pixels(items)) if self.takes_images else self._of_texts(items)

    def note(self, batch: Any, call: Call) -> None:
        """Takes each batch once, in order."""
        items = raw_items(without_labels(batch))
        if items and not self.takes_images:
            texts = enumerate(zip(items, call.lengths(), strict=True), len(self.names))
            self.cut += [place for place, (text, tokens) in texts if self.tokenizer.is_cut(text, tokens)]
        self.names += [fspath(item) for item in items if isinstance(item, str | PathLike)]

    def ids(self) -> list[str]:
        """The texts; or the images' file names, unless those repeat."""
        short = [Path(name).name for name in self.names] if self.takes_images else []
        return short if short and len(set(short)) == len(short) else self.names

    def _of_tensors(self, batch: Any) -> Call:
        call = self.bind(batch)
        tokens = self.entry.fixed_tokens
        if tokens is not None and call.has_token_ids and call.stimuli.shape[1] < tokens:
            raise ValueError(
                f"SigLIP needs texts that are padded to {tokens} tokens, and these have {call.stimuli.shape[1]}; give "
                f'the texts themselves, or tokenize them with padding="max_length", max_length={tokens}'
            )
        return call

    def _of_texts(self, texts: list[str]) -> Call:
        tokens = self.tokenizer(texts)
        lengths = tokens["attention_mask"].sum(1).tolist()
        if 0 in lengths:
            raise ValueError(f"text {len(self.names) + lengths.index(0)} is empty, and so has no token")
        if self.tokenizer.withholds_mask:
            mask = tokens.pop("attention_mask") > 0
            return replace(self.bind(tokens), mask=mask)
        return self.bind(tokens)

    def _pixels(self, items: list[Any]) -> Any:
        if not self.ranges and any(map(images.is_deep, items)):
            batches = [items] if self.all_batches is None else self.all_batches
            self.ranges = images.ranges(item for batch in batches for item in raw_items(without_labels(batch)))
        preprocess = self.image_preprocessing
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            if hasattr(preprocess, "model_input_names"):
                opened = threads.map(lambda item: images.as_rgb(item, self.ranges), items)
                return dict(preprocess(images=list(opened), return_tensors="pt"))
            return torch.stack(list(threads.map(lambda item: preprocess(images.as_rgb(item, self.ranges)), items)))
