"""Decodes a picture of any size and mode as a viewer would show it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kelpdist.errors import DataError
from kelpdist.graph.dtypes import Array
from kelpdist.intake import limits

if TYPE_CHECKING:
    from PIL.Image import Image

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_ORIENTATION, _ON_ITS_SIDE = 0x0112, (5, 6, 7, 8)


class PictureInfo(NamedTuple):
    height: int
    width: int
    is_grey: bool


@contextmanager
def _opened(path: Path) -> Iterator[Image]:
    from PIL import Image, UnidentifiedImageError

    too_large = f"has more than {limits.FILE_PIXELS:,} pixels, which is the limit. Scale it down."
    try:
        with Image.open(path, formats=_FORMATS) as picture:
            if picture.width * picture.height > limits.FILE_PIXELS:
                raise DataError(f"{path} {too_large}")
            yield picture
    except Image.DecompressionBombError:
        raise DataError(f"{path} {too_large}") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        cause = "it is no picture" if isinstance(error, UnidentifiedImageError) else error
        raise DataError(f"Cannot read {path}: {cause}. Replace the file, or remove it.") from None


def read_info(path: Path) -> PictureInfo:
    """From the file's header, without decoding it."""
    from PIL import Image

    with _opened(path) as picture:
        width, height = picture.size
        # A PNG would be decoded in search of EXIF data that its header does not have.
        has_exif = "exif" in picture.info
        if has_exif and picture.getexif().get(_ORIENTATION) in _ON_ITS_SIDE:
            width, height = height, width
        return PictureInfo(height, width, Image.getmodebase(picture.mode) == "L")


def decode(path: Path, shape: tuple[int, ...]) -> Array:
    """Bytes of the shape (height, width, channels): upright, on white, and stretched to fit."""
    from PIL import Image, ImageOps

    height, width, channels = shape
    with _opened(path) as stored:
        stored.draft(None, (2 * max(height, width),) * 2)  # JPEG can skip detail while decoding.
        picture = ImageOps.exif_transpose(stored)
        if picture.mode[0] in "IF":  # Pillow would clip these, and not scale them.
            values = np.nan_to_num(np.asarray(picture, np.float32))
            top = 65535 if picture.mode[0] == "I" else 1 if values.max() <= 1 else 255
            picture = Image.fromarray(np.rint(values * (255 / top)).clip(0, 255).astype(np.uint8))
        if picture.mode in ("RGBA", "LA", "PA") or "transparency" in picture.info:
            white = Image.new("RGBA", picture.size, "white")
            picture = Image.alpha_composite(white, picture.convert("RGBA"))
        picture = picture.convert("L" if channels == 1 else "RGB")
        return np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR)).reshape(shape)
