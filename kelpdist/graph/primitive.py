"""The primitive record: all that the engine knows about one op, in one place."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kelpdist.errors import DTypeError, GraphError, KelpError, ShapeError
from kelpdist.graph import symbolic
from kelpdist.graph.dtypes import Array, DType
from kelpdist.graph.graph import get_default_graph
from kelpdist.graph.placement import ShardingRule
from kelpdist.graph.shapes import Dims, Shape, ShapeList, UnknownRank
from kelpdist.graph.sites import user_site
from kelpdist.graph.symbolic.template import holds_no_sizes
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import topological

PRIMITIVES: dict[str, Primitive] = {}

# (gradient of the result, the node, an operand's position) -> that operand's gradient
GradientRule: TypeAlias = Callable[[Tensor, Tensor, int], Tensor | None]
# (the node, its operand's strides) -> (offset, strides) of the result, or None if it needs a copy
ViewRule: TypeAlias = Callable[[Tensor, Dims], tuple[int, Dims] | None]


def _dtype_of_first(*inputs: Tensor, **attrs: Any) -> DType:
    return inputs[0].dtype


@holds_no_sizes
@dataclass(frozen=True, eq=False)
class Primitive:
    """An op and its rules. Calling it adds a node to the graph.

    ``shape`` and ``dtype`` take the operand tensors and the attributes. They run when the graph
    is built, and again when it is specialized to the feeds' sizes. By then a node must
    ``lower`` to others or be one that can ``compute``. An attribute called ``shape`` is always
    the shape of the result.
    """

    name: str
    shape: Callable[..., Shape | None]
    dtype: Callable[..., DType] = _dtype_of_first
    gradient: GradientRule | None = None
    # The numpy implementation, from operand arrays and attributes: the oracle for all back ends.
    compute: Callable[..., Any] | None = None
    # Rewrites a specialized node in terms of simpler ones, or returns None to keep it.
    lower: Callable[[Tensor], Tensor | None] | None = None
    # Operands from this position on are integers that decide a shape. Specializing evaluates them.
    static_from: int | None = None
    # For elementwise ops, C and OpenCL text with operands {0}, {1}, ... and the result's {type}.
    expression: str | None = None
    # Without a sharding rule the op runs whole on every rank, which is right but no faster.
    sharding: ShardingRule | None = None
    # For ops that only look at their operand's memory in another way.
    view: ViewRule | None = None
    # For ops that only copy: where in the result each operand goes. The rest is zero.
    windows: Callable[[Tensor], Sequence[tuple[slice, ...]]] | None = None
    # Whether its kernels read operands with any strides. Others get dense copies.
    takes_strides: bool = False

    def __post_init__(self) -> None:
        if PRIMITIVES.setdefault(self.name, self) is not self:
            raise GraphError(f"There already is a primitive called {self.name!r}.")

    def __call__(self, *inputs: Tensor, name: str | None = None, **attrs: Any) -> Tensor:
        origin = _origin.get()
        if origin is not None and origin.specialized:
            return self._specialize(inputs, attrs, origin.node)
        # Constants are made on the fly, so only the other operands tell which graph is meant.
        graph = next((each.graph for each in inputs if not is_constant(each)), get_default_graph())
        site = origin.node.site if origin else user_site()
        node = Tensor(
            self, inputs, attrs, None, _UNSET, graph, graph.unique_name(name or self.name), site
        )
        self._infer(node)
        node.shape = None if node.shape is None else ShapeList(node.shape)
        graph.tensors[node.name] = node
        return node

    def _specialize(
        self, inputs: tuple[Tensor, ...], attrs: dict[str, Any], origin: Tensor
    ) -> Tensor:
        if self.static_from is not None:
            static = map(_folded, inputs[self.static_from :])
            inputs = (*inputs[: self.static_from], *static)
        node = Tensor(self, inputs, attrs, None, _UNSET, origin.graph, origin.name, origin.site)
        self._infer(node)
        lowered = self.lower(node) if self.lower else None
        return node if lowered is None else lowered

    def _infer(self, node: Tensor) -> None:
        try:
            node.dtype = self.dtype(*node.inputs, **node.attrs)
            node.shape = self.shape(*node.inputs, **node.attrs)
        except UnknownRank:
            pass
        except (ShapeError, DTypeError) as error:
            raise located(error, node) from None


_UNSET: DType = np.dtype("V")

constant_p = Primitive(
    "constant",
    shape=lambda value: value.shape,
    dtype=lambda value: value.dtype,
    compute=lambda value: value,
)


def is_constant(node: Tensor) -> bool:
    return node.primitive is constant_p


def with_operands(node: Tensor, operands: tuple[Tensor, ...]) -> Tensor:
    """A specialized node's op on operands of the same shapes and types. No rule runs again."""
    return Tensor(
        node.primitive,
        operands,
        node.attrs,
        node.shape,
        node.dtype,
        node.graph,
        node.name,
        node.site,
    )


def rebuilt(node: Tensor, operands: Sequence[Tensor]) -> Tensor:
    """A specialized node's op on other operands. Where shapes stay, no rule needs to run."""
    op = node.primitive
    if op.expression is not None or op.view is not None:
        pairs = zip(operands, node.inputs, strict=True)
        if all(new.shape == old.shape for new, old in pairs):
            return with_operands(node, tuple(operands))
    return op(*operands, name=None, **node.attrs)


def located(error: KelpError, node: Tensor) -> KelpError:
    """The same error, led by the node's name and the user's line."""
    return type(error)(f"In {node.label}: {error}")


def compute(node: Tensor, operands: Sequence[Array]) -> Array:
    """Run a specialized node's numpy implementation."""
    return _located_result(_result, node, operands)


def fold(node: Tensor, operands: Sequence[Array]) -> Array:
    """``compute`` for the compiler, whose sizes and constants may be symbolic."""
    op = node.primitive
    if not any(map(symbolic.is_symbolic, (*operands, *node.dims))):
        return compute(node, operands)
    only_moves = node.dtype.kind == "i" and (op.view or op.windows or op.name == "cast")
    has_plain_shape = not any(map(symbolic.is_symbolic, node.dims))
    if only_moves and has_plain_shape and all(map(symbolic.has_items, operands)):
        # As a shape is taken apart and put together, each of its sizes stays what it is.
        items = [symbolic.items_of(each) for each in operands]
        moved = items[0] if op.name == "cast" else _result(op, node.attrs, items, np.dtype(object))
        return symbolic.array(list(moved.flat), node.dtype, node.dims)
    return symbolic.with_shape(_located_result(_recorded_result, node, operands), node.dims)


def _located_result(result: Callable[..., Array], node: Tensor, operands: Sequence[Array]) -> Array:
    if node.primitive.compute is None:
        raise GraphError(f"{node.label} has no value before the step runs.")
    try:
        return result(node.primitive, node.attrs, operands, node.dtype)
    except KelpError as error:
        raise located(error, node) from None


def _result(op: Primitive, attrs: dict[str, Any], operands: Sequence[Array], dtype: DType) -> Array:
    assert op.compute is not None
    with np.errstate(all="ignore"):
        value = op.compute(*operands, **attrs)
        if dtype.hasobject and not isinstance(value, np.ndarray):
            return np.fromiter([value], dtype).reshape(())
        return np.asarray(value, dtype)


_recorded_result = symbolic.opaque(_result)


def evaluate(output: Tensor) -> Array:
    """The value of a specialized node that depends on constants alone."""
    values: dict[Tensor, Array] = {}
    for node in topological([output]):
        operands = [values[operand] for operand in node.inputs]
        values[node] = node.attrs["value"] if is_constant(node) else fold(node, operands)
    return values[output]


def _folded(operand: Tensor) -> Tensor:
    try:
        return operand if is_constant(operand) else constant_p(value=evaluate(operand))
    except GraphError as error:
        raise GraphError(
            f"{operand.label} decides a shape, but {error} "
            "Compute shapes from constants, other shapes and fed integers."
        ) from None


class _Origin(NamedTuple):
    node: Tensor
    specialized: bool


_origin: ContextVar[_Origin | None] = ContextVar("origin", default=None)


@contextmanager
def derived_from(node: Tensor, *, specialized: bool = True) -> Iterator[None]:
    """Build nodes on behalf of ``node``, so that messages about them point to its line.

    Specialized nodes have known sizes, are lowered as they are made, and stay out of the user's
    graph.
    """
    token = _origin.set(_Origin(node, specialized))
    try:
        yield
    finally:
        _origin.reset(token)
