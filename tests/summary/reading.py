"""Reads what kelpdist wrote with the real TensorBoard."""

import io

import numpy as np
import pytest
from PIL import Image


def read_folder(folder):
    module = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    return module.EventAccumulator(str(folder), module.STORE_EVERYTHING_SIZE_GUIDANCE).Reload()


def curve(folder, tag):
    return [(event.step, event.value) for event in read_folder(folder).Scalars(tag)]


def summary_class():
    return pytest.importorskip("tensorboard.compat.proto.summary_pb2").Summary


def values_in(summary):
    return {value.tag: value for value in summary_class().FromString(summary).value}


def pixels_of(image):
    return np.atleast_3d(Image.open(io.BytesIO(image.encoded_image_string)))
