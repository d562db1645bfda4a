"""A model as an ONNX file: its graph of primitives, as it is outside of training."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from onnx import helper

from kelpdist import comm
from kelpdist.errors import ArgumentError, UnsupportedError
from kelpdist.graph.tensor import Tensor
from kelpdist.onnx.exporting import storing
from kelpdist.onnx.exporting.builder import Builder, described
from kelpdist.onnx.exporting.translation import translate
from kelpdist.ops.sources import batch_axis_of
from kelpdist.training.model import Model
from kelpdist.version import __version__

OPSET, IR_VERSION = 18, 8


def export_model(model: Model, path: Path, metadata: Mapping[str, str]) -> None:
    if not isinstance(model, Model):
        raise ArgumentError(f"export takes a model, got {model!r}. Use kd.Model(inputs, outputs).")
    if not all(isinstance(text, str) for pair in metadata.items() for text in pair):
        raise ArgumentError("metadata maps strings to strings. Use json.dumps for anything else.")
    network, builder = model._runner.built_network(), Builder()
    network.refuse_cache(model.name)
    xs, ys = network.input_list, network.output_list
    inputs = list(map(builder.fresh, (x.dtype for x in xs), network.input_names))
    outputs = list(map(builder.fresh, (y.dtype for y in ys), network.output_names))
    given = dict.fromkeys(network.flags, builder.constant(False)) | dict(
        zip(xs, inputs, strict=True)
    )
    for value, output in zip(translate(builder, ys, given), outputs, strict=True):
        builder.node("Identity", [value], [output])

    nodes, reads, problems = builder.needed_for(outputs)
    shapeless = [end for end in (*xs, *ys) if end.shape is None]
    if problems or shapeless:
        unknown = "has an unknown number of axes, which a shape or kd.ensure_shape would state"
        raise _refusal(model, [*problems, *((unknown, end) for end in shapeless)])
    graph = helper.make_graph(
        nodes,
        model.name,
        [described(value, _sizes(x, value.name)) for value, x in zip(inputs, xs, strict=True)],
        [described(value, y.shape) for value, y in zip(outputs, ys, strict=True)],
    )
    proto = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="kelpdist",
        producer_version=__version__,
    )
    helper.set_model_props(proto, dict(metadata))
    if comm.position().rank == 0:
        storing.write(path, proto, {n: array for n, array in builder.arrays.items() if n in reads})


def _sizes(x: Tensor, name: str) -> list[int | str]:
    return [
        size if size is not None else "batch" if axis == batch_axis_of(x) else f"{name}_{axis}"
        for axis, size in enumerate(x.sizes)
    ]


def _refusal(model: Model, problems: Sequence[tuple[str, Tensor]]) -> UnsupportedError:
    grouped: defaultdict[str, list[str]] = defaultdict(list)
    for reason, node in problems:
        grouped[f"{node.primitive.name} {reason}"].append(node.label)
    lines = "".join(f"\n  {reason}: {', '.join(labels)}" for reason, labels in grouped.items())
    return UnsupportedError(
        f"Cannot export '{model.name}', so nothing was written. Export a model without these, or "
        f"with their results as inputs:{lines}"
    )
