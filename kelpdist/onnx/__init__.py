"""Models in and out of ONNX files. The ``onnx`` package is imported only when one is used."""

import importlib.util
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from kelpdist.errors import UnsupportedError
from kelpdist.training.model import Model

if TYPE_CHECKING:
    from os import PathLike

    from onnx import ModelProto

__all__ = ["export", "load"]


def load(
    model: "str | PathLike[str] | ModelProto", *, trainable: Collection[str] | None = None
) -> Model:
    """The model in an ONNX file or a ``ModelProto``, ready to predict and to be fine-tuned.

    The initializers that ``trainable`` names become trainable variables; by default, those that
    are used as weights. Whatever kelpdist cannot honour is listed in one ``UnsupportedError``.
    """
    if importlib.util.find_spec("onnx") is None:
        raise UnsupportedError("Reading ONNX needs the onnx package: pip install 'onnx>=1.18'.")
    from kelpdist.onnx.importing import import_model

    return import_model(model, trainable)


def export(
    model: Model, path: "str | PathLike[str]", *, metadata: Mapping[str, str] | None = None
) -> None:
    """Write the model as it predicts, with its open sizes left open. Rank 0 alone writes.

    All that cannot be exported is listed in one ``UnsupportedError``.
    """
    if importlib.util.find_spec("onnx") is None:
        raise UnsupportedError("Writing ONNX needs the onnx package: pip install 'onnx>=1.18'.")
    from kelpdist.onnx.exporting import export_model

    export_model(model, Path(path), metadata or {})
