import io

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from co_nystrom_lightning.errors import UsageError
from co_nystrom_lightning.tasks.image.files import read_image
from co_nystrom_lightning.tasks.image.pixels import square

# A different level in each quarter, so that any turn or mirror shows.
GREY = np.kron([[20, 90], [160, 230]], np.ones((8, 8))).astype(np.uint8)
RGB = np.stack([GREY, GREY.T, 255 - GREY], 2)
DEEP = GREY.astype(np.uint16) * 257


def saved(image, path, size=16, **options):
    image.save(path, **options)
    return read_image(path, size).astype(int)


@pytest.mark.parametrize(
    ("name", "mode", "tolerance"),
    [
        *((f"a.{suffix}", "RGB", 0) for suffix in ("png", "bmp", "tif", "ppm", "tga", "gif")),
        *((name, "RGB", 6) for name in ("a.jpg", "a.webp")),
        ("a.png", "RGBA", 0),
        ("a.tif", "CMYK", 0),
        ("a.jpg", "CMYK", 3),
        ("a.tif", "LAB", 3),
    ],
)
def test_colour_in_any_format(name, mode, tolerance, tmp_path):
    read = saved(Image.fromarray(RGB).convert(mode), tmp_path / name, quality=95)
    assert np.abs(read - RGB).mean() <= tolerance


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("a.png", GREY),
        ("a.png", np.stack([GREY, np.full_like(GREY, 255)], 2)),
        *((name, DEEP) for name in ("a.png", "a.tif", "a.pgm")),
        ("a.tif", DEEP.astype(">u2")),
        ("a.tif", GREY.astype(np.float32) / 255),
    ],
)
def test_grey_at_any_depth(name, values, tmp_path):
    assert (saved(Image.fromarray(values), tmp_path / name) == GREY[:, :, None]).all()


def test_a_palette_with_and_without_transparency(tmp_path):
    image = Image.fromarray(RGB).quantize(4)
    assert (saved(image, tmp_path / "a.png") == RGB).all()
    read = saved(image, tmp_path / "a.png", transparency=image.getpixel((0, 0)))
    assert (read[:8, :8] == 128).all()
    assert (read[8:] == RGB[8:]).all()


def test_a_drawing_that_lies_only_in_alpha_shows(tmp_path):
    read = saved(Image.fromarray(np.dstack([0 * RGB, GREY])), tmp_path / "a.png")
    assert np.abs(read[:, :, 0] - 128 * (1 - GREY / 255)).max() <= 1


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, 1), (8, -1)])
def test_a_photo_is_turned_upright(name, orientation, turns, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = Image.fromarray(np.rot90(GREY.repeat(2, 0), turns))
    assert np.abs(saved(stored, tmp_path / name, exif=exif)[:, :, 0] - GREY).mean() < 4


def test_damaged_metadata_does_not_cost_the_picture(tmp_path):
    read = saved(Image.fromarray(GREY), tmp_path / "a.jpg", exif=b"Exif\0\0not a table at all")
    assert np.abs(read[:, :, 0] - GREY).mean() < 2


@pytest.mark.parametrize("shape", [(2, 2), (2, 600), (1200, 900)])
def test_any_size_is_stretched_whole(shape, tmp_path):
    image = Image.fromarray(GREY).resize(shape, Image.Resampling.NEAREST)
    corners = saved(image, tmp_path / "a.jpg", 8, quality=100)[::7, ::7, 0]
    assert np.abs(corners - [[20, 90], [160, 230]]).max() <= 2


def encoded(values, kind):
    Image.fromarray(values).save(file := io.BytesIO(), kind)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.png", b"", "empty"),
        ("a.jpg", b"<html>Not found</html>", "no known format"),
        ("a.jpg", encoded(RGB, "EPS"), "no known format"),
        ("a.heic", b"\0\0\0\x18ftypheic", "convert it"),
        ("a.jpg", encoded(RGB, "JPEG")[:-30], "truncated"),
        ("a.png", encoded(RGB, "PNG")[:-40], "truncated"),
        ("a.pgm", b"P5 50000 50000 255 ", "exceeds limit"),
        ("a.tif", encoded(GREY.astype(np.float32), "TIFF"), "from 0 to 1, got 20 to 230"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_file_has_a_reason(name, content, reason, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=reason):
        read_image(tmp_path / name, 8)


@pytest.mark.parametrize(
    "same", [RGB / 255, RGB.astype(np.uint16) * 257, RGB.tolist(), torch.tensor(RGB)]
)
def test_arrays_of_any_type(same):
    assert (square(same, 16) == RGB).all()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (RGB.transpose(2, 0, 1), r"got \(3, 16, 16\)"),
        (RGB[None], "shape"),
        (RGB[:0], "shape"),
        (RGB.astype(float), "from 0 to 1"),
        (RGB * np.nan, "nan"),
        (RGB.astype(int) - 100, "from 0 to 255"),
        (None, "got NoneType"),
        ([[1], [1, 2]], "array of pixels"),
    ],
)
def test_bad_arrays(values, message):
    with pytest.raises(UsageError, match=message):
        square(values, 16)
