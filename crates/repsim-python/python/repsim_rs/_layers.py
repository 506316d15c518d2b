"""Names of layers, and a model's worth of them."""

from typing import Any, NamedTuple

from numpy.typing import NDArray


class Layer(NamedTuple):
    """A layer's name. The model is "" for an array that was given without one."""

    model: str
    layer: str


def label(layer: Layer) -> str:
    return f"{layer.model}/{layer.layer}" if layer.model else layer.layer


class Extraction(NamedTuple):
    """How a model's layers were made."""

    #: Its name on the Hugging Face hub, or else that of its folder or its class.
    model: str
    #: Its commit on the hub, or else "weights-" and a checksum of its weights.
    revision: str
    #: The rule of each layer, by its name. It is "none" for a layer without tokens or positions.
    pooling: dict[str, str]
    #: The type that the model computed in, such as "bfloat16".
    dtype: str


class Extracted(dict[str, NDArray[Any]]):
    """A model's layers by name, in forward order. `score` matches their rows by `ids`, if there are any."""

    ids: list[str] | None = None
    #: What `score` records of the model in its manifest, and a report in its Methods paragraph.
    extraction: Extraction | None = None

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name!r}: {' × '.join(map(str, values.shape))}" for name, values in self.items())
        return f"Extracted({shapes})"
