"""What a viewer makes of an image's orientation and transparent colour, where Pillow slips."""

from typing import Any

import numpy as np
from PIL import ExifTags, Image

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_GREY_STEPS = {"L;2": 85, "L;4": 17}


def upright(pixels: Image.Image, source: Image.Image) -> Image.Image:
    """Turns the pixels as the source's EXIF says.

    Pillow's `exif_transpose` also writes the tags back, which fails if any has the wrong type.
    """
    source.load()  # A TIFF turns itself as it loads.
    try:
        tag = source.getexif().get(ExifTags.Base.Orientation, 1)
        turn = _TURNS.get(tag[0] if isinstance(tag, bytes | tuple) else int(tag))
    except Exception:  # Broken tags fail in many ways, and a viewer shows the picture as stored.
        turn = None
    return pixels if turn is None else pixels.transpose(turn)


def keyed_out(image: Any) -> np.ndarray | None:
    """Where a PNG has its transparent colour, or None if Pillow can tell by itself.

    Pillow brings the pixels to 8 bits, and then compares them with the colour at its own depth.
    """
    key = image.info.get("transparency")
    if key is None:
        return None
    if image.mode[0] == "I":
        return np.asarray(image) == key
    # Once an image is loaded, it has no tile, and its depth is forgotten.
    stored = image.tile[0][3] if image.format == "PNG" and image.tile else None
    if stored in _GREY_STEPS:
        return np.asarray(image) == key * _GREY_STEPS[stored]
    if stored != "RGB;16B":
        return None
    low: Any = Image.open(image.fp, formats=["PNG"])
    low.tile = [low.tile[0]._replace(args="RGB;16L")]  # This gives each sample's other byte.
    values = np.asarray(low) + 256 * np.asarray(image, np.uint16)
    return (values == key).all(axis=2)
