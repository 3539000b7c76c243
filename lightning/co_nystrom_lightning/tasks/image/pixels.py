"""Any picture in memory, as the square of 8-bit RGB that the networks take."""

from typing import Any

import numpy as np
from PIL import Image

from ...errors import UsageError
from .shown import keyed_out, upright

_BACKDROP = (128, 128, 128, 255)  # Both black and white drawings show against grey.


def square(picture: Any, size: int) -> np.ndarray:
    """Stretches a Pillow image or an array to `(size, size, 3)` in uint8. Nothing is cut off.

    An image is taken as a viewer shows it. An array is `(height, width)`, or has a last axis of
    grey or RGB, and perhaps alpha.

    Raises:
        UsageError: It has another shape, or values out of range.

    Examples:
        >>> square(np.ones((5, 9)), 1).tolist()
        [[[255, 255, 255]]]
    """
    picture = _shown(picture) if isinstance(picture, Image.Image) else _image(as_array(picture))
    if picture.has_transparency_data:
        backdrop = Image.new("RGBA", picture.size, _BACKDROP)
        picture = Image.alpha_composite(backdrop, picture.convert("RGBA"))
    if picture.mode != "RGB":
        picture = picture.convert("RGB")
    return np.array(picture.resize((size, size), Image.Resampling.BILINEAR, reducing_gap=3))


def as_array(values: Any) -> np.ndarray:
    """Raises `UsageError` unless they are an array of real numbers."""
    try:
        array = np.asarray(values)
    except (RuntimeError, TypeError, ValueError) as error:
        raise UsageError(f"expected an array of pixels: {error}") from error
    if array.dtype.kind not in "buif":
        raise UsageError(f"expected an array of pixels, got {type(values).__name__}")
    return array


def _shown(picture: Image.Image) -> Image.Image:
    clear, shown = keyed_out(picture), picture
    if picture.mode[0] in "IF":  # Pillow's own conversion would clip these at 255.
        values = np.asarray(picture)
        if picture.mode == "I":  # It has 32 bits, of which files fill 16.
            values = _within(values, 65_535).astype(np.uint16)
        shown = _image(eight_bits(values, 65_535) if picture.mode[:2] == "I;" else values)
    if clear is not None:
        rgb = np.asarray(shown.convert("RGB"))
        shown = Image.fromarray(np.dstack([rgb, np.uint8(255) * ~clear]))
    return upright(shown, picture)


def _image(array: np.ndarray) -> Image.Image:
    if array.size == 0 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)):
        raise UsageError(
            "expected a picture of shape (height, width) or (height, width, 1 to 4 channels), "
            f"got {array.shape}"
        )
    array = eight_bits(array, white_of(array))
    return Image.fromarray(array[:, :, 0] if array.shape[2:] == (1,) else array)


def white_of(array: np.ndarray) -> int:
    """The value of white in its type. Raises `UsageError` if the pixels are on another scale."""
    white = 1 if array.dtype.kind in "bf" else 65_535 if array.dtype.str[1:] == "u2" else 255
    if white == 65_535 and 0 < array.max() <= 255:
        raise UsageError(
            f"expected 16-bit pixels where white is 65535, got none above {array.max()}: "
            "if white is 255, pass them as uint8"
        )
    _within(array, white)
    return white


def eight_bits(values: np.ndarray, white: int) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    return np.rint(values * np.float32(255 / white)).astype(np.uint8)


def _within(values: np.ndarray, white: int) -> np.ndarray:
    low, high = values.min(), values.max()
    if not (low >= -1e-3 and high <= white + 1e-3):  # Float arithmetic may overshoot a little.
        hint = (
            ": if white is 255, divide them by it" if white == 1 and 0 <= low <= high <= 255 else ""
        )
        raise UsageError(
            f"expected {values.dtype.name} pixels from 0 to {white}, got {low:g} to {high:g}{hint}"
        )
    return values
