"""Image files, as Pillow reads them."""

import warnings
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from ...errors import UsageError
from .pixels import square

_READ = ".jpg .jpeg .jpe .jfif .png .apng .gif .bmp .dib .tif .tiff .webp .avif .jp2 .j2k"
_READ_RARELY = ".pbm .pgm .ppm .pnm .pfm .tga .ico .pcx .psd .qoi .sgi .dds"
_UNSUPPORTED = ".heic .heif .jxl .svg"  # Listed, so that they are named and not overlooked.
SUFFIXES = frozenset(f"{_READ} {_READ_RARELY} {_UNSUPPORTED}".split())


def read_image(path: Path, size: int) -> np.ndarray:
    """The file's first picture, upright, as `(size, size, 3)` in uint8.

    Raises:
        UsageError: It is no usable image. The message gives the reason, and not the path.
        OSError: It cannot be opened.
    """
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")  # They are about metadata and size.
        if not file.peek(1):
            raise UsageError("it is empty")
        try:
            image = Image.open(file, formats=_formats())
            image.draft(None, (4 * size, 4 * size))  # A JPEG decodes faster at a smaller scale.
            return square(image, size)
        except UsageError:
            raise
        except UnidentifiedImageError as error:
            unsupported = path.suffix.lower() in _UNSUPPORTED.split()
            reason = "convert it to JPEG or PNG" if unsupported else "it is in no known format"
            raise UsageError(f"Pillow cannot read it ({reason})") from error
        except Exception as error:  # Each decoder fails in a way of its own.
            raise UsageError(f"Pillow cannot read it ({str(error).rstrip('.')})") from error


@cache
def _formats() -> list[str]:
    """Pillow goes by content, and would hand PostScript under any name to an interpreter."""
    named = Image.registered_extensions()
    return list(dict.fromkeys(name for suffix, name in named.items() if suffix in SUFFIXES))
