"""Models in and out of ONNX files. The ``onnx`` package is imported only when one is used."""

import importlib.util
from typing import TYPE_CHECKING

from kelpdist.errors import UnsupportedError
from kelpdist.training.model import Model

if TYPE_CHECKING:
    from os import PathLike

    from onnx import ModelProto

__all__ = ["load"]


def load(model: "str | PathLike[str] | ModelProto") -> Model:
    """The model in an ONNX file or a ``ModelProto``, ready to predict and to be fine-tuned.

    Its weights are trainable variables. Whatever kelpdist cannot honour is listed in one
    ``UnsupportedError``.
    """
    if importlib.util.find_spec("onnx") is None:
        raise UnsupportedError("Reading ONNX needs the onnx package: pip install 'onnx>=1.18'.")
    from kelpdist.onnx.importing import import_model

    return import_model(model)
