"""Reads from a metric's graph whether it is a mean over rows, which batching cannot change."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import topological
from kelpdist.optimizers.terms import SUMMED, growth_of_size, is_open, unguarded


class Kind(enum.IntEnum):
    """Where operands differ in kind, the result is at least of the higher."""

    FIXED = 0  # The same whatever the rows hold.
    ROWS = 1  # Each row's value follows from that row.
    MEAN = 2  # A mean of such values.
    OTHER = 3  # Something else of the whole batch: a ratio of sums, a root of a mean, a maximum.
    UNKNOWN = 4


class Form(NamedTuple):
    """A value of this kind, times a ``power`` of the number of rows. A sum is a mean times one."""

    kind: Kind
    power: int = 0


_OTHER, _UNKNOWN = Form(Kind.OTHER), Form(Kind.UNKNOWN)
_LINEAR = {
    *("identity", "cast", "ensure_shape", "stop_gradient", "debug_print", "negative", "add"),
    *("add_n", "subtract", "reshape", "expand_dims", "squeeze", "transpose", "index", "gather"),
    *("stack", "concat", "reduce_sum"),
}
_SELECTING = {"reduce_max", "reduce_min", "reduce_prod", "argmax", "argmin", "index", "gather"}


def depends_on_batching(values: Tensor, given: Sequence[Tensor]) -> bool:
    """Whether the graph shows that the mean of ``values`` changes with the batch size.

    ``given`` are the targets and predictions that the metric's function took.
    """
    if not all(map(is_open, given)):
        return False
    forms = dict.fromkeys(given, Form(Kind.ROWS))
    for node in topological([values], forms):
        if node not in forms:
            forms[node] = _form_of(node, forms)
    kind, power = forms[values]
    return kind == Kind.OTHER or (kind != Kind.UNKNOWN and power != 0)


def _form_of(node: Tensor, forms: dict[Tensor, Form]) -> Form:
    name, inputs = node.primitive.name, node.inputs[: node.primitive.static_from]
    if (growth := growth_of_size(node)) is not NotImplemented:
        return _UNKNOWN if growth is None else Form(Kind.FIXED, int(growth == SUMMED))
    if unguarded(node) is not node:
        return forms[unguarded(node)]
    operands = [forms[x] for x in (inputs[:1] if name == "debug_print" else inputs)]
    kind = max((each.kind for each in operands), default=Kind.FIXED)
    if kind >= Kind.OTHER or node.shape is None:
        return _OTHER if kind == Kind.OTHER else _UNKNOWN
    if kind == Kind.FIXED and is_open(node):
        kind = Kind.ROWS
    if kind == Kind.ROWS and not is_open(node):
        if name in ("reduce_sum", "matmul"):
            return Form(Kind.MEAN, sum(each.power for each in operands) + 1)
        return _OTHER if name in _SELECTING else _UNKNOWN
    return _combined(name, kind, operands)


def _combined(name: str, kind: Kind, operands: Sequence[Form]) -> Form:
    """For an op that keeps the rows apart, or comes after they were added up."""
    powers = [each.power for each in operands]
    varying = [each for each in operands if each.kind != Kind.FIXED]
    if name in ("multiply", "matmul"):
        return _OTHER if kind == Kind.MEAN and len(varying) > 1 else Form(kind, sum(powers))
    if name == "divide":
        is_ratio = kind == Kind.MEAN and operands[1].kind != Kind.FIXED
        return _OTHER if is_ratio else Form(kind, powers[0] - powers[1])
    if kind == Kind.FIXED:  # Such as a count with an epsilon added.
        is_guard = name in _LINEAR or name == "maximum" or not any(powers)
        return Form(kind, max(powers, default=0)) if is_guard else _UNKNOWN
    if name in _LINEAR and len({(each.kind, each.power) for each in varying}) == 1:
        return varying[0]
    return _OTHER if kind == Kind.MEAN or any(powers) else Form(kind)
