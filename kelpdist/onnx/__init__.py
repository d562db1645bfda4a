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
    """Load an ONNX model, to predict with, fine-tune, save or use as a layer.

    Inputs and outputs have the file's shapes, so images stay ``(batch, channels, height, width)``.
    Inside, convolutional parts run channels last, and transpose only where they begin and end.

    Variables have the file's shapes, except that a 2-D convolution's kernel is held as
    ``(height, width, channels, filters)``. They have the file's names, numbered if the graph has
    those already, so call ``kd.reset_default_graph()`` before loading a file again.

    Args:
        model: The path of an ONNX file, or a ``ModelProto``.
        trainable: The names of the initializers that become trainable variables. By default, these
            are the ones that are used as weights. An initializer that is also listed among the
            file's inputs counts as an initializer. ``Constant`` nodes are never trained.

    Returns:
        A model that takes its inputs as a dict by name, or as a list in the file's order. It gives
        one output as an array, and several as a dict by name.

    Raises:
        UnsupportedError: It lists every operator, attribute, input and type that would not be
            honoured, each with a node that has it. A refusal that depends on an input's value or
            shape appears only once the nodes before it are supported.
        CheckpointError: The file is truncated or invalid, or has external data outside its folder,
            whether by ``..``, an absolute path or a symbolic link.
    """
    if importlib.util.find_spec("onnx") is None:
        raise UnsupportedError("Reading ONNX needs the onnx package: pip install 'onnx>=1.18'.")
    from kelpdist.onnx.importing import import_model

    return import_model(model, trainable)


def export(
    model: Model, path: "str | PathLike[str]", *, metadata: Mapping[str, str] | None = None
) -> None:
    """Write a model to an ONNX file of opset 18, as it computes in ``predict``.

    The file is made from the graph of ops, so your own layers export too. The branches for training
    (dropout, noise, batch statistics) are left out; to train on, keep the model with ``save``.

    A recurrent layer becomes one ``Scan``, for any length. Images stay channels last, with a
    transpose on each side of a convolution or pool. float64 stays float64: convolutions, average
    pools, ``erf`` and some trigonometry, which onnxruntime has in float32 only, are spelt out in
    simpler operators. onnxruntime has no float64 ``Det``.

    Inputs and outputs are named by their dicts' keys, or else after the inputs and the last layers.
    Open sizes stay open: the batch is called ``batch``, and any other after its input and axis, as
    in ``steps_1``. Rank 0 alone writes, and a write that fails leaves the earlier file.

    Args:
        model: A model whose inputs are known, also one from ``kd.load_model`` or ``kd.onnx.load``.
        path: The file to write. Weights beyond 2 GB go into ``PATH.HASH.data`` beside it; copy
            both files.
        metadata: Strings to store in the file, by name.

    Raises:
        UnsupportedError: It lists every op that cannot be exported, with the line that made it.
            Nothing is written.
    """
    if importlib.util.find_spec("onnx") is None:
        raise UnsupportedError("Writing ONNX needs the onnx package: pip install 'onnx>=1.18'.")
    from kelpdist.onnx.exporting import export_model

    export_model(model, Path(path), metadata or {})
