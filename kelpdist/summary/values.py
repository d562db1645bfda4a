"""Turns arrays into serialized ``Summary`` messages, as TensorFlow 1's summary ops do.

Such messages, put end to end, are the message that holds all their values.
"""

import functools
import io
import sys
from typing import Any

import numpy as np

from kelpdist.errors import ShapeError
from kelpdist.graph.dtypes import Array
from kelpdist.graph.shapes import Shape
from kelpdist.summary.library import tensorboardx

_CHANNELS = (1, 3, 4)
_BAD_PIXEL = np.array([255, 0, 0, 255], np.uint8)


def _summary(tag: str, **value: Any) -> bytes:
    message = tensorboardx("proto.summary_pb2").Summary(value=[{"tag": tag, **value}])
    return message.SerializeToString()


def check_scalar(label: str, shape: Shape) -> None:
    if any(size not in (1, None) for size in shape):
        raise ShapeError(
            f"The scalar summary {label} needs one number, but got the shape {shape}. Reduce it "
            "first, to its mean for instance, or make it a histogram."
        )


def scalar(tag: str, value: Array) -> bytes:
    with np.errstate(over="ignore"):
        return _summary(tag, simple_value=value.astype(np.float32).item())


@functools.cache
def _bucket_limits() -> Array:
    """TensorFlow's: each a tenth above the last, from 1e-12 to 1e20, on both sides of zero."""
    positive = [1e-12]
    while (following := positive[-1] * 1.1) < 1e20:
        positive.append(following)
    positive.append(sys.float_info.max)
    return np.array([*(-limit for limit in reversed(positive)), 0, *positive])


def histogram(tag: str, values: Array) -> bytes:
    """``values`` are finite. There may be none."""
    values, limits = np.asarray(values, np.float64).ravel(), _bucket_limits()
    counts = np.bincount(np.searchsorted(limits[:-1], values, "right"), minlength=len(limits))
    # Of a run of empty buckets, the last stands for all.
    kept = (counts > 0) | np.append(counts[1:] > 0, True)
    with np.errstate(over="ignore", invalid="ignore"):
        fields = {
            "min": values.min() if values.size else 0,
            "max": values.max() if values.size else 0,
            "num": values.size,
            "sum": values.sum(),
            "sum_squares": np.square(values).sum(),
            "bucket_limit": limits[kept].tolist(),
            "bucket": counts[kept].tolist(),
        }
    return _summary(tag, histo=fields)


def check_images(label: str, shape: Shape) -> None:
    if len(shape) != 4 or shape[3] not in (*_CHANNELS, None) or 0 in shape[1:]:
        raise ShapeError(
            f"The image summary {label} needs the shape (batch, height, width, channels) with 1, "
            f"3 or 4 channels, but got {shape}. Reshape it: flat digits to [-1, 28, 28, 1]."
        )


def check_image(label: str, shape: Shape) -> None:
    if len(shape) != 3 or shape[2] not in _CHANNELS or 0 in shape:
        raise ShapeError(
            f"The image {label} needs the shape (height, width) or (height, width, channels) with "
            f"1, 3 or 4 channels, but got {shape}. Pass one image, with its channels last."
        )


def image(tag: str, pixels: Array) -> bytes:
    from PIL import Image

    height, width, channels = pixels.shape
    pixels = pixels if pixels.dtype == np.uint8 else _normalized(pixels)
    png = io.BytesIO()
    Image.fromarray(pixels[..., 0] if channels == 1 else pixels).save(png, "PNG")
    size = {"height": height, "width": width, "colorspace": channels}
    return _summary(tag, image={**size, "encoded_image_string": png.getvalue()})


def _normalized(pixels: Array) -> Array:
    """The largest value becomes 255; or, if any is negative, zero becomes mid-grey."""
    with np.errstate(over="ignore"):
        pixels = pixels.astype(np.float32)
    is_finite = np.isfinite(pixels).all(axis=-1, keepdims=True)
    pixels = np.where(is_finite, pixels, 0)
    reach, offset = (127, 128) if pixels.min() < 0 else (255, 0)
    largest = np.abs(pixels).max()
    scale = np.float32(reach) / largest if largest >= 1e-6 else 0
    scaled = (pixels * scale + offset).astype(np.uint8)
    return np.where(is_finite, scaled, _BAD_PIXEL[: pixels.shape[-1]])
