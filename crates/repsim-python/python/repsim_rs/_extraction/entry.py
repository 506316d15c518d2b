"""The part of a model that stimuli go into."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from . import models
from .parameters import Parameters, parameters_of


@dataclass(frozen=True)
class EntryPoint:
    """What extraction calls with each batch."""

    function: Callable[..., Any]
    parameters: Parameters
    #: The Hugging Face module that the stimuli pass through, which can give hidden states. None if there is none.
    transformer: Any = None
    #: The module whose output is the model's usual embedding, such as CLIP's projection. None if there is none.
    embedding: Any = None

    @property
    def config(self) -> Any:
        return getattr(self.transformer, "config", None)

    @property
    def fixed_text_length(self) -> int | None:
        """The number of tokens that every text must be padded to, or None if any length will do.

        SigLIP's text tower was trained on texts that are padded to one length, and reads the last position.
        """
        is_siglip = getattr(self.config, "model_type", "") in ("siglip_text_model", "siglip2_text_model")
        return self.config.max_position_embeddings if is_siglip else None

    def padding_tokens(self) -> set[int]:
        """The token ids that texts may be padded with: 0, and the config's padding and end-of-sequence tokens."""
        ids = [getattr(self.config, name, None) for name in ("pad_token_id", "eos_token_id")]
        return {0, *(token for token in ids if isinstance(token, int))}

    def output_lengths(self, lengths: Any) -> Any:
        """The number of frames that an audio model outputs for each input length, or None if it does not say."""
        convert = getattr(self.transformer, "_get_feat_extract_output_lengths", None)
        return None if convert is None else convert(lengths)


def _child(model: Any, name: str) -> Any:
    """The submodule with this name, or None."""
    child = getattr(model, name, None)
    return child if isinstance(child, torch.nn.Module) else None


def _tower(model: Any, takes_images: bool) -> EntryPoint:
    """The image tower or the text tower of a model that has both, such as CLIP."""
    tower = model.vision_model if takes_images else model.text_model
    projection = _child(model, "visual_projection" if takes_images else "text_projection")
    get_features = getattr(model, "get_image_features" if takes_images else "get_text_features", None)
    if projection is None or get_features is None:
        # As in SigLIP, whose towers end in a `head` that gives the embedding.
        return EntryPoint(tower, parameters_of(tower), transformer=tower, embedding=_child(tower, "head"))
    return EntryPoint(get_features, parameters_of(get_features), transformer=tower, embedding=projection)


def _sentence_transformer(model: Any) -> EntryPoint:
    """A SentenceTransformer takes one dict, and returns one that holds the sentence's embedding."""
    transformer = getattr(model[0], "auto_model", None)
    if transformer is None:
        raise ValueError(
            f"this SentenceTransformer begins with {type(model[0]).__name__}, which has no layers; score its encode()"
        )

    # Only a module's output can be captured, so the embedding passes through one that does nothing.
    embedding = torch.nn.Identity()

    def encode(**features: Any) -> Any:
        return embedding(model(features)["sentence_embedding"])

    by_keyword_only = replace(parameters_of(transformer), positional=[])
    return EntryPoint(encode, by_keyword_only, transformer, embedding)


def find_entry_point(model: Any, takes_images: bool) -> EntryPoint:
    """The model itself, the encoder of an encoder-decoder, or one tower of a model for both text and images."""
    model = models.unwrapped(model)
    if models.is_sentence_transformer(model):
        return _sentence_transformer(model)
    if not models.is_from_hugging_face(model):
        part = models.pretrained_part(model)
        transformer = part if models.is_transformers_class(part) else None
        return EntryPoint(model, parameters_of(model), transformer)
    if hasattr(model, "text_model") and hasattr(model, "vision_model"):
        return _tower(model, takes_images)

    if getattr(model.config, "is_encoder_decoder", False):
        encoder = model.get_encoder()
        # DETR takes pixels, but its encoder takes the feature maps of its backbone. Such a model must run whole.
        must_run_whole = model.main_input_name == "pixel_values" and "pixel_values" not in parameters_of(encoder).names
        if not must_run_whole:
            model = encoder

    projection = _child(model, "text_projection")
    if projection is None:
        projection = _child(model, "visual_projection")
    return EntryPoint(model, parameters_of(model), transformer=model, embedding=projection)
