"""Lets a loop compute a cheap value again, from one that is stored anyway.

The gradient of a normalization reads ``x - mean``. Storing that for the backward pass takes far
longer than subtracting twice, and it takes memory. A repeated node is a member of several groups.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from kelpdist.compiler.plan import CHEAP_OPS
from kelpdist.graph.shapes import Dims
from kelpdist.graph.tensor import Tensor

_MOST_OPS = 4


class _Derivation(NamedTuple):
    """The ops that lead to a value from one stored value of its shape, and smaller ones."""

    source: Tensor
    ops: tuple[Tensor, ...]


def rematerialize(
    groups: Sequence[list[Tensor]],
    consumers: Mapping[Tensor, Sequence[Tensor]],
    shapes: Mapping[Tensor, Dims],
    outputs: Collection[Tensor],
    commits: Collection[Tensor],
) -> None:
    """Change the groups, which are in running order. One that is no longer needed is left empty.

    ``shapes`` has the shape of the loop for each node that is in one.
    """
    home = {node: group for group in groups for node in group}
    derived: dict[Tensor, _Derivation] = {}
    never_stored: set[Tensor] = set()

    def can_repeat(node: Tensor, reader: Tensor) -> bool:
        # By the time of a commit, the variables among the operands may have changed.
        return shapes.get(reader) == node.shape and home[reader][-1] not in commits

    for group in groups:
        for node in group:
            if shapes.get(node) != node.shape or node in outputs:
                continue
            readers = [x for x in consumers[node] if home.get(x) is not group]
            derivation = _derivation(node, derived, never_stored)
            if derivation and all(can_repeat(node, reader) for reader in readers):
                derived[node] = derivation
            elif not readers:
                never_stored.add(node)

    for group in groups:
        read = (x for node in group for x in node.inputs if x in derived and home[x] is not group)
        if repeated := [op for x in read for op in derived[x].ops]:
            group[:] = dict.fromkeys([*repeated, *group])
    for group in {id(home[node]): home[node] for node in derived}.values():
        _drop_unread(group, derived)


def _derivation(
    node: Tensor, derived: Mapping[Tensor, _Derivation], never_stored: Collection[Tensor]
) -> _Derivation | None:
    if node.primitive.name not in CHEAP_OPS or not node.ndim:
        return None
    whole = [derived.get(x) or _Derivation(x, ()) for x in node.inputs if x.shape == node.shape]
    sources = {each.source for each in whole}
    if len(sources) != 1 or (source := sources.pop()) in never_stored:
        return None
    ops = (*dict.fromkeys(op for each in whole for op in each.ops), node)
    return _Derivation(source, ops) if len(ops) <= _MOST_OPS else None


def _drop_unread(group: list[Tensor], derived: Collection[Tensor]) -> None:
    read: set[Tensor] = set()
    needed = []
    for node in reversed(group):
        if node in read or node not in derived:
            needed.append(node)
            read.update(node.inputs)
    group[:] = needed[::-1]
