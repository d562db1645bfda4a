"""Walks a file's graph and builds kelpdist's, noting all that is unsupported on the way."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import onnx
from onnx import AttributeProto, GraphProto, NodeProto, ValueInfoProto

from kelpdist import ops
from kelpdist.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError, UnsupportedError
from kelpdist.graph.dtypes import Array
from kelpdist.graph.graph import name_scope
from kelpdist.graph.shapes import UnknownRank
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import known
from kelpdist.onnx.importing.converters import CONVERTERS, NEWEST_OPSET, OLDEST_OPSET, Converter
from kelpdist.onnx.importing.files import ModelFile, is_standard, number_type
from kelpdist.onnx.importing.model import named_batch_axis
from kelpdist.onnx.importing.weights import Uses


class _Missing(Exception):
    """A value cannot be built, for a reason that has been noted already."""


class Translation:
    def __init__(self, file: ModelFile, trainable: Collection[str] | None) -> None:
        self._file, self._graph = file, file.proto.graph
        self._uses = Uses(self._graph, trainable)
        self._arrays: dict[str, Array] = {}
        self._statistics: dict[str, Tensor] = {}
        # `None` for a value that something unsupported stands in the way of.
        self._values: dict[str, Any] = {}
        self._problems: defaultdict[str, list[str]] = defaultdict(list)

    def run(self) -> tuple[dict[str, Tensor], list[Tensor]]:
        """The inputs by name, and the outputs."""
        graph = self._graph
        stored = {each.name for each in graph.initializer}
        stored.update(each.values.name for each in graph.sparse_initializer)
        fed = [each for each in graph.input if each.name not in stored]
        for declared in fed:
            with self._noting("input", declared.name, [declared.name]):
                self._values[declared.name] = _placeholder(declared)
        if not fed:
            self._problems["a model without inputs"].append(graph.name)
        outputs = self._translate(graph)
        for declared, output in zip(graph.output, outputs, strict=True):
            if isinstance(output, list):
                self._problems["output: a sequence"].append(declared.name)
        if self._problems:
            raise UnsupportedError(self._report())
        self._uses.check_chosen(self._arrays)
        self._uses.leave_warnings()
        return {each.name: self._values[each.name] for each in fed}, outputs

    def _report(self) -> str:
        lines = []
        for problem, places in self._problems.items():
            more = f" and {len(places) - 1} more" * (len(places) > 1)
            lines.append(f"  {problem} (at '{places[0]}'{more})")
        return "\n".join(
            [
                f"Cannot load {self._file.label}, since kelpdist does not support:",
                *lines,
                "Export the model without these; docs/onnx.md lists what is supported.",
            ]
        )

    @contextmanager
    def _noting(self, kind: str, place: str, results: Sequence[str]) -> Iterator[None]:
        self._values.update(dict.fromkeys(results))
        try:
            yield
        except _Missing:
            pass
        except UnknownRank:
            self._problems[f"{kind}: a value whose number of axes is not fixed"].append(place)
        except (UnsupportedError, DTypeError, ArgumentError) as error:
            self._problems[f"{kind}: {error}"].append(place)
        except (ShapeError, OutOfRangeError, onnx.checker.ValidationError) as error:
            problem = " ".join(str(error).split()).rstrip(".")
            raise self._file.damaged(f"the {kind} '{place}' is not valid: {problem}") from None
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            # ONNX's checker lets much through, such as a block size of 0 or a scalar for a list.
            problem = f"the {kind} '{place}' has inputs or attributes that do not fit it ({error})"
            raise self._file.damaged(problem) from error

    def _translate(self, graph: GraphProto) -> list[Any]:
        for tensor in graph.initializer:
            with self._noting("initializer", tensor.name, [tensor.name]):
                self._store(tensor.name, self._file.array(tensor))
        for sparse in graph.sparse_initializer:
            with self._noting("initializer", sparse.values.name, [sparse.values.name]):
                raise UnsupportedError("a sparse tensor")
        for node in graph.node:
            place = node.name or next(filter(None, node.output), "")
            with self._noting(node.op_type, place, node.output):
                self._convert(node, place)
        return [self._value(output.name) for output in graph.output]

    def _store(self, name: str, array: Array) -> None:
        self._arrays[name], self._values[name] = array, self._uses.stored(name, array)

    def _value(self, name: str) -> Any:
        if name not in self._values:
            raise self._file.damaged(f"the value '{name}' is read, but nothing before computes it")
        return self._values[name]

    def _convert(self, node: NodeProto, place: str) -> None:
        converter = self._converter_for(node)
        attributes = {each.name: self._attribute(each) for each in node.attribute}
        if objections := list(converter.objections(list(node.input), attributes)):
            for objection in objections:
                self._problems[f"{node.op_type}: {objection}"].append(place)
            raise _Missing
        self._check(node)
        if node.op_type == "Identity" and node.input[0] in self._arrays:
            # PyTorch stores weights that happen to be equal once, and copies them like this.
            self._store(node.output[0], self._arrays[node.input[0]])
            return
        inputs = [self._input(converter, at, name) for at, name in enumerate(node.input)]
        with name_scope(place.strip("/") or node.op_type):
            results = converter(
                inputs, attributes, opset=self._file.opset, outputs=len(node.output)
            )
            results = results if isinstance(results, tuple) else (results,)
            for at, name in enumerate(node.output):
                if at < len(results):
                    y = results[at]
                    self._values[name] = known.folded(y) if isinstance(y, Tensor) else y
                elif self._uses.is_read(name):
                    self._problems[f"{node.op_type}: its output number {at + 1}"].append(place)

    def _converter_for(self, node: NodeProto) -> Converter:
        if not is_standard(node.domain):
            raise UnsupportedError(f"this operator of the domain {node.domain}")
        if node.op_type not in CONVERTERS:
            raise UnsupportedError("this operator")
        opset = self._file.opset
        # Beyond the opsets that it knows, an operator will do if its definition has not changed.
        nearest = min(max(opset, OLDEST_OPSET), NEWEST_OPSET)
        version = _version(node.op_type, opset)
        if version is None or version != _version(node.op_type, nearest):
            raise UnsupportedError(f"this operator in opset {opset}")
        return CONVERTERS[node.op_type]

    def _check(self, node: NodeProto) -> None:
        """Have ONNX check the number of inputs and the attributes' types."""
        bare = NodeProto(op_type=node.op_type, input=node.input, output=node.output)
        for each in node.attribute:
            # Tensors and branches are checked as they are read.
            if each.type == AttributeProto.TENSOR:
                empty = onnx.helper.make_tensor("", each.t.data_type, [0], [])
                each = onnx.helper.make_attribute(each.name, empty)
            elif each.type == AttributeProto.GRAPH:
                each = onnx.helper.make_attribute(each.name, GraphProto(name="branch"))
            bare.attribute.append(each)
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": self._file.opset}
        onnx.checker.check_node(bare, context)

    def _attribute(self, attribute: AttributeProto) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        match attribute.type:
            case AttributeProto.STRING:
                return value.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [each.decode(errors="replace") for each in value]
            case AttributeProto.TENSOR:
                return self._file.array(value)
            case AttributeProto.GRAPH:
                return partial(self._branch, value)
        return value

    def _branch(self, graph: GraphProto) -> list[Tensor]:
        outputs = self._translate(graph)
        if any(output is None for output in outputs):
            raise _Missing
        return outputs

    def _input(self, converter: Converter, at: int, name: str) -> Any:
        if not name:
            return None
        if (value := self._value(name)) is None:
            raise _Missing
        if name not in self._arrays or name in self._uses.chosen:
            return value
        if at in converter.statistics:
            if name not in self._statistics:
                self._statistics[name] = ops.Variable(self._arrays[name], False, name=name)
            return self._statistics[name]
        if at in converter.settings:
            return ops.constant(self._arrays[name])
        return value


def _version(op_type: str, opset: int) -> int | None:
    if opset > onnx.defs.onnx_opset_version() or not onnx.defs.has(op_type, opset):
        return None
    return onnx.defs.get_schema(op_type, opset).since_version


def _placeholder(declared: ValueInfoProto) -> Tensor:
    kind = declared.type.WhichOneof("value")
    if kind != "tensor_type":
        raise UnsupportedError(f"the type {str(kind).removesuffix('_type')}")
    tensor = declared.type.tensor_type
    sizes = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None
        for dim in tensor.shape.dim
    ]
    return ops.placeholder(
        number_type(tensor.elem_type),
        sizes if tensor.HasField("shape") else None,
        declared.name,
        batch_axis=named_batch_axis(declared),
    )
