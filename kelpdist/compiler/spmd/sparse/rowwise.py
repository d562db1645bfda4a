"""Keeps the work on a table's gradient to the rows that were looked up.

Such a gradient is a table of zeros with a few rows in it. This pass follows two things through the
ops that read it: those rows, and the rest. If an update leaves the rest as it is, it writes only
the rows. If the rest is a known number, a reduction reads only the rows. Any other op gets the
whole table.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kelpdist import ops
from kelpdist.compiler.computation import Computation
from kelpdist.graph.primitive import compute, constant_p, derived_from, is_constant, rebuilt
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import rewrite
from kelpdist.ops.reductions import max_p, min_p, sum_p, value_range
from kelpdist.ops.reshaping import reshape_p
from kelpdist.ops.rows import NO_ROW, put_rows_p, spread_rows_p, take_rows_p


class _Table(NamedTuple):
    ids: Tensor
    rows: Tensor
    # What the other rows hold: a number, the same as some tensor, or `None` if that is not known.
    rest: Tensor | None
    # Whether `rest` assumes that `0 * x` or `0 / x` is zero. That lets Adagrad leave the other
    # rows alone, but a reduction must not rely on it, as it would miss a NaN in `x`.
    presumed: bool = False


# For each list of ids, those rows of other tables.
_Taken: TypeAlias = defaultdict[Tensor, dict[Tensor, Tensor]]


def keep_to_rows(computation: Computation) -> Computation:
    tables: dict[Tensor, _Table] = {}
    taken: _Taken = defaultdict(dict)

    def rule(node: Tensor, operands: list[Tensor]) -> Tensor:
        if tuple(operands) != node.inputs:
            with derived_from(node):
                node = rebuilt(node, operands)
        if node.primitive is spread_rows_p:
            with derived_from(node):
                tables[node] = _Table(operands[1], operands[0], ops.constant(0, node.dtype))
        elif any(x in tables for x in operands):
            with derived_from(node):
                if (total := _reduced(node, tables)) is not None:
                    return total
                if (table := _followed(node, tables, taken)) is not None:
                    tables[node] = table
        return node

    done = computation.with_outputs(rewrite(computation.outputs, rule, {}))
    updates = dict(done.updates)
    for variable, new in done.updates.items():
        if new in tables and tables[new].rest is variable:
            with derived_from(new):
                updates[variable] = put_rows_p(tables[new].rows, tables[new].ids, shape=new.dims)
    return replace(done, updates=updates)


def _number(rest: Tensor | None) -> Any:
    is_number = rest is not None and is_constant(rest) and rest.shape == ()
    return rest.attrs["value"] if rest is not None and is_number else None


def _neutral(node: Tensor) -> Any:
    """The element that a reduction does not notice; ``None`` for other ops."""
    lowest, highest = value_range(node.dtype)
    return {sum_p: 0, max_p: lowest, min_p: highest}.get(node.primitive)


def _reduced(node: Tensor, tables: dict[Tensor, _Table]) -> Tensor | None:
    if (neutral := _neutral(node)) is None or 0 not in node.attrs["axes"]:
        return None
    ids, rows, rest, presumed = tables[node.inputs[0]]
    if presumed or rest is None or _number(rest) is None:
        return None
    if node.primitive is sum_p:
        # A sum of floats would depend on the order of the ids. See `summation/table_sums.py`.
        if _number(rest) != 0 or node.dtype.kind == "f":
            return None
    elif _number(rest) != neutral and ids.dims[0] >= node.inputs[0].dims[0]:
        return None  # There may be no other rows.
    present = reshape_p(ops.not_equal(ids, NO_ROW), shape=ids.dims + (1,) * (rows.ndim - 1))
    total = node.primitive(ops.where(present, rows, rest), **node.attrs)
    if _number(rest) == neutral:
        return total
    return node.primitive(
        ops.stack([total, ops.broadcast_to(rest, total.dims)]), axes=(0,), keepdims=False
    )


def _followed(node: Tensor, tables: dict[Tensor, _Table], taken: _Taken) -> _Table | None:
    if node.primitive.expression is not None:
        return _elementwise(node, tables, taken)
    table = tables.get(operand := node.inputs[0])
    if table is None or node.dims[:1] != operand.dims[:1]:
        return None
    number = _number(table.rest)
    if node.primitive is reshape_p:
        rows = reshape_p(table.rows, shape=table.ids.dims + node.dims[1:])
    elif _neutral(node) is not None and 0 not in node.attrs["axes"]:
        rows = node.primitive(table.rows, **node.attrs)
        number = None if node.primitive is sum_p and number != 0 else number
    else:
        return None
    return table._replace(rows=rows, rest=None if number is None else table.rest)


def _has_rows_of(operand: Tensor, node: Tensor) -> bool:
    """If not, it broadcasts along them."""
    return operand.ndim == node.ndim and operand.dims[0] == node.dims[0]


def _elementwise(node: Tensor, tables: dict[Tensor, _Table], taken: _Taken) -> _Table | None:
    known = [tables[x] for x in node.inputs if x in tables and _has_rows_of(x, node)]
    if not known:
        return None
    ids = known[0].ids

    def as_table(x: Tensor) -> _Table:
        if not _has_rows_of(x, node):
            return _Table(ids, x, x)
        if x in tables and tables[x].ids is ids:
            return tables[x]
        return _Table(ids, _rows_of(x, ids, taken[ids]), x)

    operands = [as_table(x) for x in node.inputs]
    rows = node.primitive(*(each.rows for each in operands), **node.attrs)
    if node.primitive.name == "where" and (condition := _number(operands[0].rest)) is not None:
        chosen = operands[1] if condition else operands[2]
        return _Table(ids, rows, chosen.rest, operands[0].presumed or chosen.presumed)
    rest, presumed = _rest_of(node, [each.rest for each in operands])
    return _Table(ids, rows, rest, presumed or any(each.presumed for each in operands))


def _rows_of(table: Tensor, ids: Tensor, taken: dict[Tensor, Tensor]) -> Tensor:
    """Of a table such as ``momentum * slot``, only these rows are computed."""
    stack = [table]
    while stack:
        if (node := stack[-1]) in taken:
            stack.pop()
        elif node.primitive.expression is None:
            taken[node] = take_rows_p(node, ids)
        elif missing := [x for x in node.inputs if _has_rows_of(x, node) and x not in taken]:
            stack += missing
        else:
            operands = (taken[x] if _has_rows_of(x, node) else x for x in node.inputs)
            taken[node] = node.primitive(*operands, **node.attrs)
    return taken[table]


def _rest_of(node: Tensor, rests: Sequence[Tensor | None]) -> tuple[Tensor | None, bool]:
    kind, numbers = node.primitive.name, [_number(rest) for rest in rests]
    if all(number is not None for number in numbers):
        return constant_p(value=np.asarray(compute(node, numbers))), False
    if kind in ("add", "subtract", "multiply", "divide"):
        for zero, other in ((0, 1), (1, 0)):
            if numbers[zero] != 0:
                continue
            if kind == "add" or (kind == "subtract" and zero == 1):
                return rests[other], False
            if kind == "multiply" or (kind == "divide" and zero == 0):
                # A scalar that is not finite shows in the rows as well.
                return rests[zero], node.inputs[other].shape != ()
    return None, False
