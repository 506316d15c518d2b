"""Turns texts into tokens."""

import copy
from typing import Any

from . import models
from .entry import Entry


def _tokenizer(model: Any, given: Any) -> Any:
    """One whose padding may be changed."""
    if given is not None:
        # A processor for both text and images holds a tokenizer.
        is_processor = hasattr(given, "image_processor") and hasattr(given, "tokenizer")
        return copy.deepcopy(given.tokenizer if is_processor else given)
    if models.is_sentence_transformer(model):
        return copy.deepcopy(model.tokenizer)
    part = models.pretrained_part(model)
    if not (models.is_from_hugging_face(part) and part.name_or_path):
        raise ValueError("the model has no tokenizer of its own; give one as preprocess, or give tensors")
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(part.name_or_path)


class Tokenizer:
    """A model's own, or the one that the user gave."""

    def __init__(self, model: Any, entry: Entry, given: Any) -> None:
        model = models.unwrapped(model)
        self.sentence_transformer = model if given is None and models.is_sentence_transformer(model) else None
        if self.sentence_transformer is not None and model.prompts.get(model.default_prompt_name):
            raise ValueError(
                "this SentenceTransformer puts a prompt before each text; set its default_prompt_name to None, and put "
                "the prompt into the texts if you want it"
            )
        self.tokenizer = _tokenizer(model, given)
        self.tokenizer.padding_side = "right"
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        self.is_fixed = entry.fixed_tokens is not None
        limits = [self.tokenizer.model_max_length, getattr(entry.config, "max_position_embeddings", None)]
        limits.append(getattr(self.sentence_transformer, "max_seq_length", None))
        # Where there is no limit, a tokenizer says 1e30 and XLNet says -1.
        self.limit: int | None = min((limit for limit in limits if limit and 0 < limit < 1e9), default=None)

    @property
    def withholds_mask(self) -> bool:
        """SigLIP was trained without a mask, and its tokenizers give none unasked."""
        return self.is_fixed and "attention_mask" not in self.tokenizer.model_input_names

    def __call__(self, texts: list[str]) -> dict[str, Any]:
        if (model := self.sentence_transformer) is not None:
            return dict(model.preprocess(texts) if hasattr(model, "preprocess") else model.tokenize(texts))
        tokens = self.tokenizer(
            texts,
            padding="max_length" if self.is_fixed else True,
            truncation=self.limit is not None,
            max_length=self.limit,
            return_tensors="pt",
            return_attention_mask=True,
        )
        return dict(tokens)

    def is_cut(self, text: str, tokens: int) -> bool:
        return tokens == self.limit and len(self.tokenizer(text, verbose=False)["input_ids"]) > tokens
