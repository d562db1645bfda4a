"""``--model file.py:build``: a model from a function in the user's own file."""

import inspect
import json
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kelpdist import checks
from kelpdist.checkpoint.graphs import GraphWriter
from kelpdist.cli import parsing
from kelpdist.data.datasets import fingerprint
from kelpdist.errors import ArgumentError
from kelpdist.graph import shapes
from kelpdist.graph.shapes import Dims
from kelpdist.intake import Preparation
from kelpdist.intake.options import CLASSIFICATION, RECONSTRUCTION
from kelpdist.layers import Flatten, Input
from kelpdist.nn.activations import softmax_p
from kelpdist.ops.identity import identity_p
from kelpdist.training.model import Model
from kelpdist.training.sequential import Sequential

# The name of the layer whose output `kelpdist encode` writes.
CODE = "code"


class Source(NamedTuple):
    file: Path
    function: str

    @staticmethod
    def parse(text: str) -> "Source | None":
        if text.endswith(".py"):
            return Source(parsing.path(text), "build")
        file, _, function = text.rpartition(":")
        return Source(parsing.path(file), function) if file else None

    def __str__(self) -> str:
        return f"{self.file}:{self.function}"


def build(source: Source, preparation: Preparation) -> Model:
    """An error in the user's own code keeps its traceback."""
    shape = preparation.input_shape
    model = _function(source)(shape, preparation.outputs)
    if not isinstance(model, Model):
        raise ArgumentError(
            f"{source} must return a kd.Model or kd.Sequential, but returned {model!r:.60}."
        )
    if model.optimizer is not None:
        raise ArgumentError(
            f"{source} compiles its model, but the command chooses the loss and the optimizer. "
            "Remove the call of compile, and use --task, --optimizer and --lr."
        )
    if model._runner.network is None:
        model._runner.declare(Input(shape))
    if (field := preparation.field) is not None:
        # It may give the field in its own shape, also with one channel last.
        shaped = [[(None, *field.shape)], [(None, *field.shape, 1)]]
        if [tensor.sizes for tensor in model.outputs] in shaped:
            model = Sequential([Input(shape), model, Flatten()], name=model.name)
    wanted = shape if preparation.task == RECONSTRUCTION else (preparation.outputs,)
    for what, tensors, expected in (
        ("input", model.inputs, shape),
        ("output", model.outputs, wanted),
    ):
        _check_end(source, what, [tensor.shape for tensor in tensors], expected)
    last = model.outputs[0]
    while last.primitive is identity_p:
        last = last.inputs[0]
    if preparation.task == CLASSIFICATION and last.primitive is softmax_p:
        raise ArgumentError(
            f"The model of {source} ends in a softmax, which the command applies itself. Remove "
            "it, so that the outputs are logits."
        )
    return model


def _function(source: Source) -> Callable[..., Any]:
    if not source.file.is_file():
        raise ArgumentError(f"There is no file {source.file}, which --model names.")
    sys.path.insert(0, str(source.file.resolve().parent))  # As for a script: it may import others.
    names = runpy.run_path(str(source.file), run_name="kelpdist_model")
    if not callable(function := names.get(source.function)):
        hint = checks.suggestion(source.function, filter(lambda n: callable(names[n]), names))
        raise ArgumentError(
            f"{source.file} has no function {source.function!r}."
            f"{hint or ' Define it there, with the arguments (input_shape, outputs).'}"
        )
    try:
        inspect.signature(function).bind((), 1)
    except TypeError:
        raise ArgumentError(f"{source} must take two arguments: input_shape, outputs.") from None
    return function


def _check_end(source: Source, what: str, found: list[Any], expected: Dims) -> None:
    if len(found) != 1 or not shapes.compatible(found[0], (None, *expected)):
        raise ArgumentError(
            f"For this data a model needs one {what} of the shape {(None, *expected)}, but that "
            f"of {source} has {' and '.join(map(str, found))}. Build it from the function's "
            "arguments."
        )


def describe(model: Model) -> str:
    """Changes with what the model computes, and not with the comments or the place of its file."""
    network = model._runner.built_network()
    writer = GraphWriter(network.input_list, network.flags)
    writer.encode([network.outputs, model._penalties(), network.added_losses])
    weights = {node.pop("array"): node for node in writer.nodes if node["op"] == "variable"}
    for name, node in weights.items():
        node["shape"] = writer.arrays.pop(name).shape
    text = json.dumps([{**node, "name": None} for node in writer.nodes])
    constants = map(np.asarray, writer.arrays.values())
    digest = fingerprint([np.frombuffer(text.encode(), np.uint8), *constants])
    return f"your own (graph {digest[:8]})"
