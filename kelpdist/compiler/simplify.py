"""Constant folding, algebraic simplification and common-subexpression elimination.

Every rule keeps NaN and infinity as they are, which is why ``x * 0`` is left alone.
"""

import math
from collections.abc import Callable, Hashable

from kelpdist import ops
from kelpdist.compiler.computation import Computation
from kelpdist.graph import symbolic
from kelpdist.graph.dtypes import Array
from kelpdist.graph.primitive import constant_p, derived_from, fold, is_constant, rebuilt
from kelpdist.graph.shapes import with_size
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import rewrite
from kelpdist.ops.broadcasting import broadcast_p
from kelpdist.ops.joining import concat_p
from kelpdist.ops.linalg import matmul_p
from kelpdist.ops.reshaping import axis_order, reshape_p, transpose_p
from kelpdist.ops.windows import embed_p

# Ops on floats that have one right result, which numpy gives on any processor. Its other functions,
# its sums and even its choice between two zeros vary, so those are left to kernels.
_EXACT = {
    *("add", "add_n", "subtract", "multiply", "divide", "negative", "abs", "square", "sqrt"),
    *("floor", "ceil", "round", "sign", "float_mod", "cast", "where", "uniform_at"),
    *("gather", "batch_gather", "pick"),
}


def simplify(computation: Computation) -> Computation:
    seen: dict[Hashable, Tensor] = {}

    def once(node: Tensor) -> Tensor:
        if not node.inputs:
            return node
        key = node.primitive, tuple(map(_identity, node.inputs)), _attributes(node)
        return seen.setdefault(key, node)

    def rule(node: Tensor, operands: list[Tensor]) -> Tensor:
        if not operands:
            return node
        with derived_from(node):
            if node.primitive.expression is None:
                return once(_simplest(rebuilt(node, operands)))
            # Elementwise ops broadcast by themselves, so they can work on the smaller values.
            small = [x.inputs[0] if x.primitive is broadcast_p else x for x in operands]
            result = once(_simplest(rebuilt(node, small)))
            if result.shape == node.shape:
                return result
            return once(_simplest(broadcast_p(result, shape=node.dims)))

    simplified = computation.with_outputs(rewrite(computation.outputs, rule, {}))
    updates = {variable: new for variable, new in simplified.updates.items() if new is not variable}
    return Computation(simplified.results, updates)


def _attributes(node: Tensor) -> Hashable:
    return symbolic.as_key(tuple(sorted(node.attrs.items()))) if node.attrs else None


def _identity(operand: Tensor) -> Hashable:
    if is_constant(operand) and operand.shape == ():
        return operand.dtype, symbolic.as_key(_bits(operand.attrs["value"]))
    return operand


@symbolic.opaque
def _bits(scalar: Array) -> int:
    return int.from_bytes(scalar.tobytes(), "little")


def _simplest(node: Tensor) -> Tensor:
    is_known = node.inputs and all(map(is_constant, node.inputs))
    if is_known and _is_exact(node) and _worth_folding(node):
        return constant_p(value=fold(node, [x.attrs["value"] for x in node.inputs]))
    rule = _RULES.get(node.primitive.name)
    simpler = rule(node, *node.inputs) if rule else None
    return node if simpler is None else simpler


def _is_exact(node: Tensor) -> bool:
    op = node.primitive
    only_moves = op.view is not None or op.windows is not None
    return node.dtype.kind != "f" or only_moves or op.name in _EXACT


def _worth_folding(node: Tensor) -> bool:
    """A plan keeps its constants, so folding must not make them any larger."""
    if node.primitive.expression is not None:
        return any(x.shape == node.shape for x in node.inputs)
    return math.prod(node.dims) <= sum(math.prod(x.dims) for x in node.inputs)


def _equals(operand: Tensor, number: float) -> bool:
    is_number = is_constant(operand) and operand.shape == ()
    return is_number and symbolic.item(operand.attrs["value"]) == number


def _without_neutral(number: int, commutes: bool) -> Callable[..., Tensor | None]:
    def rule(node: Tensor, x: Tensor, y: Tensor) -> Tensor | None:
        return x if _equals(y, number) else y if commutes and _equals(x, number) else None

    return rule


def _pow(node: Tensor, x: Tensor, y: Tensor) -> Tensor | None:
    """As in numpy, a power of 0.5 is a root, though the two differ at minus infinity."""
    if _equals(y, 2):
        return ops.square(x)
    if _equals(y, 3):
        return ops.square(x) * x
    return ops.sqrt(x) if _equals(y, 0.5) else x if _equals(y, 1) else None


def _where(node: Tensor, condition: Tensor, x: Tensor, y: Tensor) -> Tensor | None:
    return x if _equals(condition, True) else y if _equals(condition, False) else None


def _skip_inner(node: Tensor, x: Tensor) -> Tensor | None:
    """Of two reshapes or two broadcasts in a row, only the last matters."""
    return node.primitive(x.inputs[0], **node.attrs) if x.primitive is node.primitive else None


def _reshape(node: Tensor, x: Tensor) -> Tensor | None:
    if x.primitive is broadcast_p and math.prod(x.inputs[0].dims) == 1:
        return broadcast_p(_simplest(reshape_p(x.inputs[0], shape=())), shape=node.dims)
    return _skip_inner(node, x)


def _transpose(node: Tensor, x: Tensor) -> Tensor | None:
    """The gradient of a weight that is used transposed is formed in the weight's own layout."""
    if x.primitive is not matmul_p or x.ndim != 2 or not _swaps_matrix(node):
        return None
    a, b = x.inputs
    return matmul_p(ops.matrix_transpose(b), a.inputs[0], **x.attrs) if _swaps_matrix(a) else None


def _swaps_matrix(node: Tensor) -> bool:
    return node.primitive is transpose_p and axis_order(node) == (1, 0)


def _add_n(node: Tensor, *terms: Tensor) -> Tensor | None:
    """The gradients of slices that cover a tensor are one concat, and no sum of mostly zeros."""
    windows = [x for x in terms if x.primitive is embed_p and set(x.attrs["steps"]) == {1}]
    if len(windows) < 2:
        return None
    windows.sort(key=lambda x: x.attrs["starts"])
    parts = [x.inputs[0] for x in windows]
    axis = next(axis for axis, size in enumerate(node.dims) if size != parts[0].dims[axis])
    edge = 0
    for window, part in zip(windows, parts, strict=True):
        is_slab = part.dims == with_size(node.dims, axis, part.dims[axis])
        if not is_slab or window.attrs["starts"][axis] != edge:
            return None
        edge += part.dims[axis]
    if edge != node.dims[axis]:
        return None
    joined, covered = concat_p(*parts, axis=axis), set(windows)
    others = [x for x in terms if x not in covered]
    return ops.add_n([joined, *others]) if others else joined


_RULES: dict[str, Callable[..., Tensor | None]] = {
    "add": _without_neutral(0, commutes=True),
    "add_n": _add_n,
    "subtract": _without_neutral(0, commutes=False),
    "multiply": _without_neutral(1, commutes=True),
    "divide": _without_neutral(1, commutes=False),
    "pow": _pow,
    "where": _where,
    "reshape": _reshape,
    "transpose": _transpose,
    "broadcast": _skip_inner,
}
