"""Nodes that are run for their effect, or whose result is no array. They can only be fetched."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kelpdist.errors import GraphError
from kelpdist.graph.dtypes import DType
from kelpdist.graph.primitive import Primitive
from kelpdist.graph.tensor import Tensor

NO_ARRAY: DType = np.dtype(object)


def effect(name: str) -> Primitive:
    return Primitive(name, shape=lambda *_, **__: (), dtype=lambda *_, **__: NO_ARRAY)


group_p = effect("group")
report_p = effect("report")


def group(*inputs: Tensor | Sequence[Tensor], name: str | None = None) -> Tensor:
    """One op that carries out the assignments of several. Fetching it gives ``None``.

    Args:
        *inputs: Ops and tensors, or lists of them.
        name: The op's name.
    """
    members: list[Any] = [
        member
        for each in inputs
        for member in (each if isinstance(each, (list, tuple)) else [each])
    ]
    for member in members:
        if not isinstance(member, Tensor):
            raise GraphError(f"group takes ops and tensors, got {member!r}.")
    return group_p(*members, name=name)


def no_op(name: str | None = None) -> Tensor:
    """An op that does nothing. Fetching it gives ``None``.

    Args:
        name: The op's name.
    """
    return group(name=name or "no_op")


def report(finish: Callable[..., Any], *inputs: Tensor, name: str | None = None) -> Tensor:
    """A node whose fetched value is ``finish`` of the fetched values of ``inputs``."""
    return report_p(*inputs, finish=finish, name=name)
