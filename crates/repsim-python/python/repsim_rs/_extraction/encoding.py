"""Turns a batch of stimuli into a model's arguments, by that model's tokenizer or preprocessing."""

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
from .arguments import ArgumentBinder
from .calls import ModelCall
from .entry import EntryPoint
from .stimuli import is_text_or_image, texts_or_images, without_labels
from .texts import Tokenizer


def _is_image(item: Any) -> bool:
    """Whether `item` is a PIL image, a path, or a text that ends like the name of an image file."""
    return is_text_or_image(item) and (not isinstance(item, str) or item.lower().endswith(images.SUFFIXES))


def are_images(model: Any, batch: Any) -> bool:
    """Whether the stimuli are images, by their first batch."""
    stimuli = without_labels(batch)
    if isinstance(stimuli, Mapping):
        return "pixel_values" in stimuli

    if items := texts_or_images(batch):
        part = models.pretrained_part(model)
        is_for_images = getattr(part, "main_input_name", "") == "pixel_values" or models.is_from_timm(part)
        return is_for_images or all(_is_image(item) for item in items)

    first_tensor = stimuli[0] if isinstance(stimuli, list | tuple) else stimuli
    # A batch of token ids has two axes, and one of images has more.
    return np.ndim(first_tensor) > 2


def _image_preprocessing(model: Any) -> Any:
    """timm's transform for a model, or Hugging Face's image processor."""
    part = models.pretrained_part(model)
    if models.is_from_timm(part):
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


class BatchEncoder:
    """A function from a batch to one model's arguments. It records the stimuli's names, and which texts it cuts."""

    def __init__(
        self,
        model: Any,
        entry: EntryPoint,
        preprocess: Any,
        takes_images: bool,
        rereadable_batches: Iterable[Any] | None,
    ) -> None:
        """`rereadable_batches` are all batches, in which `ranges` is found. None if they cannot be read by index."""
        self.model = model
        self.entry = entry
        self.preprocess = preprocess
        self.takes_images = takes_images
        self.rereadable_batches = rereadable_batches
        self.bind = ArgumentBinder(entry.parameters)
        #: The values that the images of more than 8 bits span. It is empty until the first such image comes.
        self.ranges: images.Ranges = {}
        #: The texts or the paths so far.
        self.names: list[str] = []
        #: The indices of the texts that were too long for the model.
        self.truncated_indices: list[int] = []

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.model, self.entry, self.preprocess)

    @cached_property
    def image_preprocessing(self) -> Any:
        return _image_preprocessing(self.model) if self.preprocess is None else self.preprocess

    def __call__(self, batch: Any) -> ModelCall:
        items = texts_or_images(batch)
        if not items:
            return self._encode_tensors(without_labels(batch))

        for item in items:
            if not is_text_or_image(item):
                raise ValueError(f"one of the stimuli is {item!r}, and no text or image")
        if self.takes_images:
            return self.bind(self._pixels(items))
        return self._encode_texts(items)

    def record(self, batch: Any, call: ModelCall) -> None:
        """Notes the stimuli's names, and which texts were cut. It must get each batch once, in order."""
        items = texts_or_images(batch)
        if items and not self.takes_images:
            earlier_texts = len(self.names)
            for index, (text, token_count) in enumerate(zip(items, call.lengths(), strict=True)):
                if self.tokenizer.is_truncated(text, token_count):
                    self.truncated_indices.append(earlier_texts + index)
        self.names += [fspath(item) for item in items if isinstance(item, str | PathLike)]

    def default_ids(self, stimulus_count: int) -> list[str] | None:
        """The texts, or the images' file names, or their paths if the names repeat. None if a stimulus has none."""
        if len(self.names) != stimulus_count:
            return None
        if self.takes_images:
            file_names = [Path(name).name for name in self.names]
            if len(set(file_names)) == len(file_names):
                return file_names
        return self.names

    def _encode_tensors(self, batch: Any) -> ModelCall:
        call = self.bind(batch)
        length = self.entry.fixed_text_length
        if length is not None and call.has_token_ids and call.stimuli.shape[1] < length:
            raise ValueError(
                f"SigLIP needs texts that are padded to {length} tokens, and these have {call.stimuli.shape[1]}; give "
                f'the texts themselves, or tokenize them with padding="max_length", max_length={length}'
            )
        return call

    def _encode_texts(self, texts: list[str]) -> ModelCall:
        tokens = self.tokenizer(texts)
        lengths = tokens["attention_mask"].sum(1).tolist()
        if 0 in lengths:
            raise ValueError(f"text {len(self.names) + lengths.index(0)} is empty, and so has no token")
        if self.tokenizer.withholds_mask:
            # The mask is none of the model's arguments, but still keeps the padding out of the pooling.
            mask = tokens.pop("attention_mask") > 0
            return replace(self.bind(tokens), mask=mask)
        return self.bind(tokens)

    def _pixels(self, items: list[Any]) -> Any:
        if not self.ranges and any(map(images.has_more_than_8_bits, items)):
            batches = [items] if self.rereadable_batches is None else self.rereadable_batches
            self.ranges = images.value_ranges(item for batch in batches for item in texts_or_images(batch))

        preprocess = self.image_preprocessing
        # Hugging Face's processors take a whole batch, and other functions one image.
        takes_batches = hasattr(preprocess, "model_input_names")
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            if takes_batches:
                opened = threads.map(lambda item: images.as_rgb(item, self.ranges), items)
                return dict(preprocess(images=list(opened), return_tensors="pt"))
            tensors = threads.map(lambda item: preprocess(images.as_rgb(item, self.ranges)), items)
            return torch.stack(list(tensors))
