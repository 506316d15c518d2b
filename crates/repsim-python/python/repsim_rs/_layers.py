"""The name of a layer, and the layers that `extract` returns."""

from typing import Any, NamedTuple

from numpy.typing import NDArray


class Layer(NamedTuple):
    """A layer's name.

    Attributes:
        model: Its model, or "" for an array that was given without one.
        layer: Its name within the model.
    """

    model: str
    layer: str


def full_name(layer: Layer) -> str:
    return f"{layer.model}/{layer.layer}" if layer.model else layer.layer


def models_of(layers: list[Layer]) -> list[str]:
    """The models that these layers belong to, each once, in order."""
    return list(dict.fromkeys(layer.model for layer in layers))


class Extraction(NamedTuple):
    """How a model's layers were made.

    Attributes:
        model: The model's name on the Hugging Face hub, or else that of its folder or its class.
        revision: Its commit on the hub, or else "weights-" and a checksum of its weights.
        pooling: The rule of each layer, by its name. It is "none" for a layer without tokens or positions.
        dtype: The type that the model computed in, such as "bfloat16".
    """

    model: str
    revision: str
    pooling: dict[str, str]
    dtype: str


class Extracted(dict[str, NDArray[Any]]):
    """A model's layers by name, in forward order. Each is an array of stimuli × features.

    Attributes:
        ids: The stimuli's ids, by which `score` matches the rows, or None.
        extraction: The `model`, `revision`, `pooling` and `dtype`, which `score` records in its manifest, and a report
            in its Methods paragraph.
    """

    ids: list[str] | None = None
    extraction: Extraction | None = None

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name!r}: {' × '.join(map(str, values.shape))}" for name, values in self.items())
        return f"Extracted({shapes})"
