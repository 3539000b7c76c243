"""Images that Pillow alone would not give as a viewer shows them, and arrays on another scale."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from co_nystrom_lightning.errors import UsageError
from co_nystrom_lightning.tasks.image.files import read_image
from co_nystrom_lightning.tasks.image.pixels import square

GREY = np.kron([[20, 90], [160, 230]], np.ones((8, 8))).astype(np.uint8)


def png(depth, kind, row, key):
    """Two rows of two pixels."""
    chunks = {
        b"IHDR": struct.pack(">2I5B", 2, 2, depth, kind, 0, 0, 0),
        **({b"tRNS": shorts(*key)} if key else {}),
        b"IDAT": zlib.compress(2 * (b"\0" + row)),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        for name, data in chunks.items()
    )


def shorts(*values):
    return struct.pack(f">{len(values)}H", *values)


@pytest.mark.parametrize(
    "data",
    [
        png(16, 0, shorts(65_534, 65_535), [65_534]),
        png(16, 2, shorts(*[65_534] * 3, *[65_535] * 3), [65_534] * 3),
        png(16, 4, shorts(0, 0, 65_535, 65_535), None),
        png(16, 6, shorts(*[0] * 4, *[65_535] * 4), None),
        png(4, 0, b"\x3f", [3]),
        png(2, 0, b"\x70", [1]),
        png(1, 0, b"\x40", [0]),
    ],
    ids=["grey", "colour", "grey and alpha", "colour and alpha", "4 bits", "2 bits", "1 bit"],
)
def test_transparency_at_any_depth(data, tmp_path):
    (path := tmp_path / "a.png").write_bytes(data)
    assert read_image(path, 2).tolist() == [[[128] * 3, [255] * 3]] * 2
    with Image.open(path) as image:
        assert square(image, 2).tolist() == [[[128] * 3, [255] * 3]] * 2


@pytest.mark.parametrize(
    "tags",
    [
        [(274, 3, 1, b"\6\0\0\0"), (282, 2, 3, b"72\0\0")],  # The resolution, as text.
        [(271, 11, 1, b"\0\0\x80\x3f"), (274, 3, 1, b"\6\0\0\0")],  # The maker, as a float.
        [(274, 3, 1, b"\6\0\0\0"), (34_665, 2, 3, b"ab\0\0")],  # A pointer, as text.
        [(274, 2, 2, b"6\0\0\0")],
        [(274, 1, 1, b"\6\0\0\0")],
    ],
)
def test_a_mistyped_exif_tag(tags, tmp_path):
    entries = b"".join(struct.pack("<2HI4s", *tag) for tag in tags)
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4)
    Image.fromarray(GREY).save(path := tmp_path / "a.jpg", exif=exif, quality=95)
    assert np.abs(read_image(path, 16)[..., 0] - np.rot90(GREY, -1).astype(int)).mean() < 2


@pytest.mark.parametrize(
    "picture", [GREY.astype("f4"), GREY.astype("u2"), Image.fromarray(GREY.astype("i4"))]
)
def test_pixels_on_the_scale_of_another_type_are_refused(picture):
    with pytest.raises(UsageError, match="if white is 255"):
        square(picture, 4)
