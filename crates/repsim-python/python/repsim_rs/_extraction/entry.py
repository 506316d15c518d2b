"""The part of a model that stimuli go into."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from . import models
from .arguments import Parameters, parameters_of


@dataclass(frozen=True)
class Entry:
    function: Callable[..., Any]
    parameters: Parameters
    #: The Hugging Face module that the stimuli pass through, which can give hidden states.
    transformer: Any = None
    #: The module whose output is the model's usual embedding, such as CLIP's projection.
    embedding: Any = None

    @property
    def config(self) -> Any:
        return getattr(self.transformer, "config", None)

    @property
    def fixed_tokens(self) -> int | None:
        """SigLIP's text tower was trained on texts that are padded to this length, and reads the last position."""
        is_siglip = getattr(self.config, "model_type", "") in ("siglip_text_model", "siglip2_text_model")
        return self.config.max_position_embeddings if is_siglip else None

    def padding_tokens(self) -> set[int]:
        ids = [getattr(self.config, name, None) for name in ("pad_token_id", "eos_token_id")]
        return {0, *(token for token in ids if isinstance(token, int))}

    def output_lengths(self, lengths: Any) -> Any:
        """How many frames an audio model makes of inputs with these lengths, if it says so."""
        convert = getattr(self.transformer, "_get_feat_extract_output_lengths", None)
        return None if convert is None else convert(lengths)


def _child(model: Any, name: str) -> Any:
    child = getattr(model, name, None)
    return child if isinstance(child, torch.nn.Module) else None


def _tower(model: Any, takes_images: bool) -> Entry:
    """One side of a model for both text and images, with its projection."""
    tower = model.vision_model if takes_images else model.text_model
    projection = _child(model, "visual_projection" if takes_images else "text_projection")
    features = getattr(model, "get_image_features" if takes_images else "get_text_features", None)
    if projection is None or features is None:
        return Entry(tower, parameters_of(tower), tower, _child(tower, "head"))
    return Entry(features, parameters_of(features), tower, projection)


def _sentence_transformer(model: Any) -> Entry:
    """Its modules hand on one dict. The identity gives the final embedding a module to be watched at."""
    transformer = getattr(model[0], "auto_model", None)
    if transformer is None:
        raise ValueError(
            f"this SentenceTransformer begins with {type(model[0]).__name__}, which has no layers; score its encode()"
        )
    embedding = torch.nn.Identity()

    def encode(**features: Any) -> Any:
        return embedding(model(features)["sentence_embedding"])

    return Entry(encode, replace(parameters_of(transformer), positional=[]), transformer, embedding)


def find(model: Any, takes_images: bool) -> Entry:
    """The model itself, the encoder of a translator, or one tower of a model for both text and images."""
    model = models.unwrapped(model)
    if models.is_sentence_transformer(model):
        return _sentence_transformer(model)
    if not models.is_from_hugging_face(model):
        part = models.pretrained_part(model)
        return Entry(model, parameters_of(model), part if models.is_transformers_class(part) else None)
    if hasattr(model, "text_model") and hasattr(model, "vision_model"):
        return _tower(model, takes_images)
    if getattr(model.config, "is_encoder_decoder", False):
        encoder = model.get_encoder()
        # DETR's encoder takes what its backbone has made, so there the whole model runs.
        if model.main_input_name != "pixel_values" or "pixel_values" in parameters_of(encoder).names:
            model = encoder
    projections = (_child(model, name) for name in ("text_projection", "visual_projection"))
    return Entry(model, parameters_of(model), model, next((each for each in projections if each is not None), None))
