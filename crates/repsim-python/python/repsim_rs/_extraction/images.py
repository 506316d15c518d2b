"""Opens images as 8-bit RGB: upright, laid on white, and deep ones on a scale that all stimuli share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".ppm", ".pgm", ".tif", ".tiff", ".webp")
#: The depths that cameras and scanners store in wider integers.
USUAL_BITS = (8, 10, 12, 14, 16)
#: Floats count as from 0 to 1, or to 255, only if they reach this share of it.
LEAST_BRIGHTNESS = 1 / 8
WAY_OUT = "save the images with 8 bits, or give them as tensors"


class Range(NamedTuple):
    low: float
    high: float


#: The values that the deep images span, for each kind: "integer", "float" and "colour".
Ranges = dict[str, Range]


@contextmanager
def _opened(item: Any) -> Iterator[Any]:
    from PIL import Image

    try:
        if isinstance(item, str | PathLike):
            with Image.open(item) as image:
                yield image
        else:
            yield item
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"{item}: it cannot be read as an image: {error}") from error
    except ValueError as error:
        raise ValueError(f"{item}: {error}") from error


def _deep_kind(image: Any) -> str | None:
    if image.mode == "F":
        return "float"
    if image.mode.startswith("I"):
        return "integer"
    # Pillow keeps only the upper byte of 16-bit colour. Until it has read the pixels, their layout shows the depth.
    layouts = (str(layout) for *_, layout in getattr(image, "tile", None) or ())
    return "colour" if any(f";16{order}" in layout for layout in layouts for order in "BLN") else None


def is_deep(item: Any) -> bool:
    with _opened(item) as image:
        return _deep_kind(image) is not None


def _range(image: Any, kind: str) -> Range:
    values = np.asarray(image.convert("RGB") if kind == "colour" else image)
    if not np.isfinite(values).all():
        raise ValueError(f"it has pixels that are NaN or infinite, and so no evident scale; {WAY_OUT}")
    return Range(float(values.min()), float(values.max()))


def ranges(items: Iterable[Any]) -> Ranges:
    spans: Ranges = {}
    for item in items:
        with _opened(item) as image:
            if kind := _deep_kind(image):
                span = _range(image, kind)
                known = spans.get(kind, span)
                spans[kind] = Range(min(known.low, span.low), max(known.high, span.high))
    return spans


def _scale(span: Range, kind: str) -> Range:
    """The values that become black and white: a usual range if the images fill one, and else the range they span."""
    if span.low < 0:
        return span
    if kind == "integer":
        bits = int(span.high).bit_length()
        return Range(0, 2 ** next((usual for usual in USUAL_BITS if usual >= bits), bits) - 1)
    usual = (white for white in (1, 255) if LEAST_BRIGHTNESS * white <= span.high <= white)
    return Range(0, next(usual, span.high or 1))


def _grey_levels(values: NDArray[Any], scale: Range, kind: str) -> NDArray[np.uint8]:
    shifted = values.astype(np.float64) - scale.low
    if kind == "integer":
        return (shifted * 256 // (scale.high - scale.low + 1)).astype(np.uint8)
    return np.rint(shifted * 255 / (scale.high - scale.low or 1)).astype(np.uint8)


def _with_eight_bits(image: Any, kind: str, spans: Ranges) -> Any:
    from PIL import Image

    span = _range(image, kind)
    if kind == "colour":
        if spans.get(kind, span).high < 16:
            raise ValueError(f"its 16-bit colours use at most 12 bits, and Pillow reads only the upper 8; {WAY_OUT}")
        return image
    scale = _scale(spans[kind], kind) if kind in spans else None
    if scale is None or span.low < scale.low or span.high > scale.high:
        raise ValueError("its values lie outside those of the first batch, which set the scale; give a list of images")
    values = np.asarray(image)
    levels = _grey_levels(values, scale, kind)
    if span.high > span.low and np.ptp(levels) <= 1:
        raise ValueError(
            f"its values, from {span.low:g} to {span.high:g}, would be blank on the scale from {scale.low:g} to "
            f"{scale.high:g} that the images share; {WAY_OUT}"
        )
    grey = Image.fromarray(levels)
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(np.where(values == image.info["transparency"], 0, 255).astype(np.uint8)))
    return grey


def _on_white(image: Any) -> Any:
    from PIL import Image

    if image.mode not in ("RGBA", "RGBa", "LA", "La", "PA", "P") and "transparency" not in image.info:
        return image.convert("RGB")
    drawing = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
    laid = Image.alpha_composite(Image.new("RGBA", drawing.size, "white"), drawing).convert("RGB")
    least_alpha, most_alpha = drawing.getchannel("A").getextrema()
    if least_alpha < most_alpha and np.asarray(laid).min() == 255:
        raise ValueError("it is white on a transparent ground, and so blank on white; lay it on another colour first")
    return laid


def as_rgb(item: Any, spans: Ranges) -> Any:
    """`item` is a path or a PIL image."""
    from PIL import ImageOps

    with _opened(item) as image:
        kind = _deep_kind(image)
        upright = ImageOps.exif_transpose(image)
        return _on_white(upright if kind is None else _with_eight_bits(upright, kind, spans))
