"""Turns texts into tokens."""

import copy
from typing import Any

from . import models
from .entry import EntryPoint

#: A tokenizer without a limit on tokens states it as 1e30, and XLNet as -1. So a limit counts only between 0 and this.
LARGEST_REAL_LIMIT = 1e9


def _tokenizer(model: Any, given: Any) -> Any:
    """A private copy of the given tokenizer or of the model's, so that its padding may be changed."""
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
    """The model's tokenizer, or the one that the user gave. It pads on the right, and cuts texts that are too long."""

    def __init__(self, model: Any, entry: EntryPoint, given: Any) -> None:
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
        self.has_fixed_length = entry.fixed_text_length is not None

        stated_limits = [
            self.tokenizer.model_max_length,
            getattr(entry.config, "max_position_embeddings", None),
            getattr(self.sentence_transformer, "max_seq_length", None),
        ]
        limits = [limit for limit in stated_limits if limit and 0 < limit < LARGEST_REAL_LIMIT]
        #: The most tokens that the model takes, or None if it has no limit.
        self.max_tokens: int | None = min(limits, default=None)

    @property
    def withholds_mask(self) -> bool:
        """Whether the model must not get the mask. SigLIP was trained without a mask, so its tokenizers omit it."""
        return self.has_fixed_length and "attention_mask" not in self.tokenizer.model_input_names

    def __call__(self, texts: list[str]) -> dict[str, Any]:
        if (model := self.sentence_transformer) is not None:
            return dict(model.preprocess(texts) if hasattr(model, "preprocess") else model.tokenize(texts))
        tokens = self.tokenizer(
            texts,
            padding="max_length" if self.has_fixed_length else True,
            truncation=self.max_tokens is not None,
            max_length=self.max_tokens,
            return_tensors="pt",
            return_attention_mask=True,
        )
        return dict(tokens)

    def is_truncated(self, text: str, token_count: int) -> bool:
        """Whether a text that came out as `token_count` tokens has more."""
        return token_count == self.max_tokens and len(self.tokenizer(text, verbose=False)["input_ids"]) > token_count
