"""What can be told of a value before anything is fed: constants, and shape arithmetic.

A size is an ``int`` where the file fixes it, and otherwise a scalar tensor, which the compiler
evaluates when it specializes the graph to the feeds' shapes.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kelpdist import ops
from kelpdist.errors import UnsupportedError
from kelpdist.graph import shapes
from kelpdist.graph.dtypes import INT64, Array
from kelpdist.graph.primitive import constant_p, derived_from, evaluate, is_constant
from kelpdist.graph.tensor import Tensor
from kelpdist.ops import static

Size: TypeAlias = int | Tensor

# Larger values, and longer chains of ops, are data rather than shape arithmetic.
_MOST_ELEMENTS, _MOST_STEPS = 64, 48
_REARRANGING = {
    *("broadcast_to", "concat", "ensure_shape", "expand_dims", "gather", "identity", "index"),
    *("merge_axes", "reshape_to", "squeeze", "transpose"),
}


class _Partial(NamedTuple):
    values: Array
    known: Array


def _run(node: Tensor, operands: list[Array]) -> Array:
    with derived_from(node):
        return evaluate(node.primitive(*(constant_p(value=x) for x in operands), **node.attrs))


def _partial(node: Tensor, done: dict[Tensor, _Partial | None], steps: int = 0) -> _Partial | None:
    if node not in done:
        done[node] = _work_out(node, done, steps)
    return done[node]


def _work_out(node: Tensor, done: dict[Tensor, _Partial | None], steps: int) -> _Partial | None:
    if is_constant(node):
        return _Partial(node.attrs["value"], np.broadcast_to(True, node.dims))
    count = None if node.shape is None else shapes.element_count(node.shape)
    if count is None or count > _MOST_ELEMENTS or steps > _MOST_STEPS or not node.inputs:
        return None
    kind = node.primitive.name
    if kind == "shape":
        listed = node.inputs[0].sizes
        values = np.array([size or 0 for size in listed], node.dtype)
        return _Partial(values, np.array([size is not None for size in listed], bool))
    operands = []
    for operand in node.inputs:
        if (partial := _partial(operand, done, steps + 1)) is None:
            return None
        operands.append(partial)
    arrays, masks = [x.values for x in operands], [x.known for x in operands]
    data = len(operands) if kind == "concat" else 1
    if all(mask.all() for mask in masks):
        known = np.ones(node.dims, bool)
    elif kind in _REARRANGING and all(mask.all() for mask in masks[data:]):
        known = _run(node, [*masks[:data], *arrays[data:]])
    elif kind == "where":
        known = masks[0] & np.where(arrays[0], masks[1], masks[2])
    elif node.primitive.expression is not None:
        known = np.logical_and.reduce(np.broadcast_arrays(*masks))
    else:
        return None
    return _Partial(_run(node, arrays), np.broadcast_to(known, node.dims))


def value_of(x: Tensor) -> Array | None:
    partial = _partial(x, {})
    return partial.values if partial is not None and partial.known.all() else None


def folded(x: Tensor) -> Tensor:
    if is_constant(x) or (value := value_of(x)) is None:
        return x
    return ops.constant(value)


def fixed(x: Any, what: str) -> Any:
    """As Python numbers, something that is an attribute in some opsets and an input in others."""
    if not isinstance(x, Tensor):
        return x
    if (value := value_of(x)) is None:
        raise UnsupportedError(f"an input '{what}' that is not constant")
    return value.tolist()


def entries(vector: Tensor | list[int], what: str) -> list[Any]:
    """Each entry as a number if it is known, and else as a scalar tensor."""
    if not isinstance(vector, Tensor):
        return list(vector)
    if vector.ndim != 1:
        vector = ops.merge_axes(vector, 0)
    if vector.sizes[0] is None:
        raise UnsupportedError(f"an input '{what}' whose length is not fixed")
    partial = _partial(vector, {})
    wide = vector if vector.dtype.kind == "f" else ops.cast(vector, INT64)
    return [
        partial.values[at].item() if partial is not None and partial.known[at] else wide[at]
        for at in range(vector.dims[0])
    ]


def axis_of(x: Tensor, axis: int) -> int:
    return shapes.normalize_axis(axis, x.ndim)


def size(x: Tensor, axis: int) -> Size:
    return static.size_of(x, axis_of(x, axis))


def sizes(x: Tensor) -> list[Size]:
    return static.sizes_of(x)


def fixed_sizes(listed: shapes.Shape, why: str) -> list[int]:
    if None in listed:
        raise UnsupportedError(f"{why} whose sizes are not fixed")
    return [each or 0 for each in listed]


def follows_from_shapes(x: Tensor) -> bool:
    """Whether specializing can evaluate ``x``, as it reads no feed, variable or random draw."""
    seen, stack = {x}, [x]
    while stack:
        node = stack.pop()
        if not node.inputs and not is_constant(node):
            return False
        if node.primitive.name != "shape":
            stack += set(node.inputs) - seen
            seen.update(node.inputs)
    return True


def when_specialized(x: Tensor) -> Tensor:
    """A scalar that follows from shapes, as a plan's constant: specializing evaluates a range."""
    number = ops.cast(x, INT64)
    return ops.cast(ops.range(number, number + 1)[0], x.dtype)
