"""Collects ONNX nodes, with values that can be computed with as arrays are."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from onnx import NodeProto, ValueInfoProto, helper

from kelpdist.graph.dtypes import BOOL, INT32, INT64, Array, DType
from kelpdist.graph.shapes import Shape
from kelpdist.graph.tensor import Tensor

# Runtimes move data of every type, but compute with few of the narrow ones.
_MOVING = {"Cast", "Concat", "Expand", "Gather", "Identity", "Reshape", "Shape", "Slice"}
_MOVING |= {"Squeeze", "Transpose", "Unsqueeze"}
_LOGICAL = {"And", "Not", "Or", "Equal"}


class CannotExport(Exception):
    """A rule's reason, which continues a sentence about the node."""


def _binary(kind: str, dtype: DType | None = None) -> Callable[[Value, Any], Value]:
    return lambda x, y: x.builder.op(kind, x, x.like(y), dtype=dtype)


def _reflected(kind: str) -> Callable[[Value, Any], Value]:
    return lambda x, y: x.builder.op(kind, x.like(y), x)


@dataclass(eq=False)
class Value:
    """A value in the file. It has an ``array`` if it is known already, as a weight is."""

    builder: Builder
    name: str
    dtype: DType
    array: Array | None = None

    def like(self, other: Any) -> Value:
        return other if isinstance(other, Value) else self.builder.constant(other, self.dtype)

    def op(self, kind: str, *others: Value | None, **options: Any) -> Value:
        return self.builder.op(kind, self, *others, **options)

    def cast(self, dtype: DType) -> Value:
        if dtype == self.dtype:
            return self
        if self.array is not None:
            return self.builder.constant(self.array.astype(dtype), name=self.name)
        return self.op("Cast", to=helper.np_dtype_to_tensor_dtype(dtype), dtype=dtype)

    def where(self, x: Any, y: Any) -> Value:
        typed = x if isinstance(x, Value) else y
        if typed.dtype == BOOL:
            return (self & x) | (~self & y)
        x, y = (typed.like(each).widened() for each in (x, y))
        return self.builder.node("Where", [self, x, y], [x.dtype])[0].cast(typed.dtype)

    def widened(self) -> Value:
        return self.cast(INT32) if self.dtype.itemsize < 4 else self

    def transposed(self, *perm: int) -> Value:
        if self.array is not None:
            return self.builder.constant(self.array.transpose(perm), name=self.name)
        return self if perm == tuple(sorted(perm)) else self.op("Transpose", perm=perm)

    def reshaped(self, sizes: Iterable[Size]) -> Value:
        return self.op("Reshape", self.builder.vector(sizes), allowzero=1)

    def unsqueezed(self, *axes: int) -> Value:
        return self.op("Unsqueeze", self.builder.vector(axes)) if axes else self

    def sliced(self, *cuts: tuple[Size, Size, int, Size]) -> Value:
        """Each cut is a start, a stop, an axis and a step."""
        columns = zip(*cuts, strict=True)
        return self.op("Slice", *map(self.builder.vector, columns)) if cuts else self

    def padded(self, pairs: Sequence[tuple[Size, Size]], value: Any = 0) -> Value:
        counts = [pair[side] for side in (0, 1) for pair in pairs]
        if not any(counts):
            return self
        wide = self.widened()
        return wide.op("Pad", self.builder.vector(counts), wide.like(value)).cast(self.dtype)

    def sizes(self, shape: Shape) -> list[Size]:
        """The sizes that ``shape`` knows as numbers, and the others as scalars."""
        return [self._size(axis) if n is None else n for axis, n in enumerate(shape)]

    def _size(self, axis: int) -> Value:
        return self.op("Shape", dtype=INT64).op("Gather", self.builder.constant(axis, INT64))

    equals = _binary("Equal", BOOL)
    __add__, __radd__ = _binary("Add"), _reflected("Add")
    __sub__, __rsub__ = _binary("Sub"), _reflected("Sub")
    __mul__, __rmul__ = _binary("Mul"), _reflected("Mul")
    __truediv__, __rtruediv__ = _binary("Div"), _reflected("Div")
    __mod__ = _binary("Mod")
    __lt__, __gt__ = _binary("Less", BOOL), _binary("Greater", BOOL)
    __and__, __or__ = _binary("And"), _binary("Or")

    def __invert__(self) -> Value:
        return self.op("Not")

    def __neg__(self) -> Value:
        return self.op("Neg")

    def __abs__(self) -> Value:
        return self.op("Abs")


Size: TypeAlias = "int | Value"
# (the node, its operands' values) -> its value
Rule: TypeAlias = Callable[..., Value]


class Part(NamedTuple):
    """Some nodes, the names that they read from elsewhere, and what of them cannot be exported."""

    nodes: Sequence[NodeProto]
    reads: set[str]
    problems: Sequence[tuple[str, Tensor]] = ()


class Builder:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.label = ""  # What new values are named after.
        self._steps: list[tuple[set[str], Part]] = []
        self._counts: dict[str, int] = {}
        self._small: dict[tuple[Any, ...], Value] = {}

    def fresh(self, dtype: DType, name: str = "") -> Value:
        name = base = name or self.label
        while name in self._counts:
            self._counts[base] += 1
            name = f"{base}:{self._counts[base]}"
        self._counts[name] = 0
        return Value(self, name, dtype)

    def constant(self, array: Any, dtype: DType | None = None, name: str = "") -> Value:
        array = np.asarray(array, dtype)
        key = (array.dtype, array.shape, array.tobytes()) if array.size <= 8 and not name else ()
        if key in self._small:
            return self._small[key]
        value = self.fresh(array.dtype, name or "constant")
        value.array = self.arrays[value.name] = array
        return self._small.setdefault(key, value) if key else value

    def vector(self, sizes: Iterable[Size]) -> Value:
        """Numbers and scalars in a row, as ONNX takes shapes and axes."""
        listed = list(sizes)
        if not any(isinstance(size, Value) for size in listed):
            return self.constant(listed, INT64)
        parts = [
            size.cast(INT64).unsqueezed(0) if isinstance(size, Value) else self.vector([size])
            for size in listed
        ]
        return self.op("Concat", *parts, axis=0)

    def op(
        self, kind: str, x: Value, *others: Value | None, dtype: DType | None = None, **attrs: Any
    ) -> Value:
        """The result has the type of ``x``, unless ``dtype`` says otherwise."""
        inputs = [x, *others]
        if kind not in _MOVING and not (x.dtype == BOOL and kind in _LOGICAL):
            inputs = [None if each is None else each.widened() for each in inputs]
        computed = dtype or (inputs[0] or x).dtype
        return self.node(kind, inputs, [computed], **attrs)[0].cast(dtype or x.dtype)

    def node(
        self,
        kind: str,
        inputs: Sequence[Value | None],
        results: Sequence[DType | Value],
        inner: Part | None = None,
        **attrs: Any,
    ) -> list[Value]:
        outputs = [each if isinstance(each, Value) else self.fresh(each) for each in results]
        reads, writes = ["" if x is None else x.name for x in inputs], [y.name for y in outputs]
        made = helper.make_node(kind, reads, writes, writes[0], **attrs)
        inner = inner or Part([], set())
        self._steps.append((set(writes), Part([made], inner.reads.union(reads), inner.problems)))
        return outputs

    def refused(self, node: Tensor, reason: str, operands: Iterable[Value]) -> Value:
        """It becomes an error only if an output turns out to need it."""
        value = self.fresh(node.dtype)
        self._steps.append(({value.name}, Part([], {x.name for x in operands}, [(reason, node)])))
        return value

    @contextmanager
    def subgraph(self) -> Iterator[None]:
        outer, self._steps = self._steps, []
        try:
            yield
        finally:
            self._steps = outer

    def needed_for(self, outputs: Iterable[Value]) -> Part:
        """The nodes of the current graph that these depend on."""
        wanted, kept = {y.name for y in outputs}, []
        for writes, part in reversed(self._steps):
            if not wanted.isdisjoint(writes):
                wanted -= writes
                wanted |= part.reads
                kept.append(part)
        kept.reverse()
        nodes = [node for part in kept for node in part.nodes]
        return Part(nodes, wanted, [problem for part in kept for problem in part.problems])


def described(value: Value, shape: Sequence[int | str | None] | None) -> ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(value.name, kind, shape)
