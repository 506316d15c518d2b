"""Opens images as 8-bit RGB, upright and laid on white.

A deep image has more than 8 bits for each value. All deep images are brought to 8 bits on one scale, so that a dim
stimulus stays dimmer than a bright one.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".ppm", ".pgm", ".tif", ".tiff", ".webp")
#: The depths that cameras and scanners store in wider integers.
USUAL_BITS = (8, 10, 12, 14, 16)
#: In images of floats, white is taken to be 1 or 255, but only if their greatest value is at least this share of it.
LEAST_BRIGHTNESS = 1 / 8
#: If a 16-bit colour uses only its lowest 12 bits, then its upper byte, which is all that Pillow reads, is below this.
UPPER_BYTE_OF_12_BITS = 16
MODES_WITH_TRANSPARENCY = ("RGBA", "RGBa", "LA", "La", "PA", "P")
ADVICE = "save the images with 8 bits, or give them as tensors"


class Range(NamedTuple):
    low: float
    high: float


#: The values that the deep images span, for each kind: "integer", "float" and "colour".
Ranges = dict[str, Range]


@contextmanager
def _opened(item: Any) -> Iterator[Any]:
    """The image of a path, or a PIL image as it is. Errors within the `with` block get its name."""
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
    """The key of a deep image in `Ranges`, or None for an image of 8 bits."""
    if image.mode == "F":
        return "float"
    if image.mode.startswith("I"):
        return "integer"

    # Pillow opens 16-bit colour as 8-bit, by keeping the upper byte. Until it has read the pixels, `tile` still shows
    # the file's layout, such as "RGB;16B".
    for *_, layout in getattr(image, "tile", None) or ():
        if any(f";16{byte_order}" in str(layout) for byte_order in "BLN"):
            return "colour"
    return None


def has_more_than_8_bits(item: Any) -> bool:
    with _opened(item) as image:
        return _deep_kind(image) is not None


def _value_range(image: Any, kind: str) -> Range:
    values = np.asarray(image.convert("RGB") if kind == "colour" else image)
    if not np.isfinite(values).all():
        raise ValueError(f"it has pixels that are NaN or infinite, and so no evident scale; {ADVICE}")
    return Range(float(values.min()), float(values.max()))


def value_ranges(items: Iterable[Any]) -> Ranges:
    """For each kind of deep image, the least and the greatest value among all such images in `items`."""
    shared_ranges: Ranges = {}
    for item in items:
        with _opened(item) as image:
            if kind := _deep_kind(image):
                span = _value_range(image, kind)
                known = shared_ranges.get(kind, span)
                shared_ranges[kind] = Range(min(known.low, span.low), max(known.high, span.high))
    return shared_ranges


def _black_and_white_levels(span: Range, kind: str) -> Range:
    """The values that become black and white: a usual range if the images suit one, and else their own."""
    if span.low < 0:
        return span

    if kind == "integer":
        needed_bits = int(span.high).bit_length()
        bits = min((usual for usual in USUAL_BITS if usual >= needed_bits), default=needed_bits)
        return Range(0, 2**bits - 1)

    for white in (1, 255):
        if LEAST_BRIGHTNESS * white <= span.high <= white:
            return Range(0, white)
    return Range(0, span.high or 1)


def _grey_levels(values: NDArray[Any], scale: Range, kind: str) -> NDArray[np.uint8]:
    shifted = values.astype(np.float64) - scale.low
    if kind == "integer":
        return (shifted * 256 // (scale.high - scale.low + 1)).astype(np.uint8)
    return np.rint(shifted * 255 / (scale.high - scale.low or 1)).astype(np.uint8)


def _with_eight_bits(image: Any, kind: str, shared_ranges: Ranges) -> Any:
    """Brings a deep image to 8 bits, on the scale that all images of its kind share."""
    from PIL import Image

    span = _value_range(image, kind)
    if kind == "colour":
        if shared_ranges.get(kind, span).high < UPPER_BYTE_OF_12_BITS:
            raise ValueError(f"its 16-bit colours use at most 12 bits, and Pillow reads only the upper 8; {ADVICE}")
        # Pillow has already cut it to 8 bits.
        return image

    scale = _black_and_white_levels(shared_ranges[kind], kind) if kind in shared_ranges else None
    if scale is None or span.low < scale.low or span.high > scale.high:
        raise ValueError("its values lie outside those of the first batch, which set the scale; give a list of images")

    values = np.asarray(image)
    levels = _grey_levels(values, scale, kind)
    was_uniform = span.high == span.low
    becomes_blank = np.ptp(levels) <= 1
    if becomes_blank and not was_uniform:
        raise ValueError(
            f"its values, from {span.low:g} to {span.high:g}, would be blank on the scale from {scale.low:g} to "
            f"{scale.high:g} that the images share; {ADVICE}"
        )

    grey = Image.fromarray(levels)
    if "transparency" in image.info:
        alpha = np.where(values == image.info["transparency"], 0, 255).astype(np.uint8)
        grey.putalpha(Image.fromarray(alpha))
    return grey


def _on_white(image: Any) -> Any:
    from PIL import Image

    if image.mode not in MODES_WITH_TRANSPARENCY and "transparency" not in image.info:
        return image.convert("RGB")

    if image.mode == "La":
        # Pillow has no direct conversion from premultiplied grey to RGBA.
        image = image.convert("LA")
    rgba = image.convert("RGBA")
    on_white = Image.alpha_composite(Image.new("RGBA", rgba.size, "white"), rgba).convert("RGB")

    least_alpha, most_alpha = rgba.getchannel("A").getextrema()
    alpha_shows_a_shape = least_alpha < most_alpha
    if alpha_shows_a_shape and np.asarray(on_white).min() == 255:
        raise ValueError("it is white on a transparent ground, and so blank on white; lay it on another colour first")
    return on_white


def as_rgb(item: Any, shared_ranges: Ranges) -> Any:
    """`item` is a path or a PIL image. `shared_ranges` is what `value_ranges` has found for all images."""
    from PIL import ImageOps

    with _opened(item) as image:
        kind = _deep_kind(image)
        upright = ImageOps.exif_transpose(image)
        return _on_white(upright if kind is None else _with_eight_bits(upright, kind, shared_ranges))
