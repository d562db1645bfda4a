"""Placements say how a value is spread over the ranks, in the terms of PyTorch's DTensor.

A primitive's sharding rule says how it runs when an operand is sharded.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from kelpdist.graph import symbolic
from kelpdist.graph.shapes import Dims, with_size
from kelpdist.graph.tensor import Tensor


@symbolic.opaque
def chunk_of(rows: int, rank: int, size: int) -> range:
    """One rank's rows: contiguous parts that differ by one row at most, the longer ones first."""
    each, extra = divmod(rows, size)
    start = rank * each + min(rank, extra)
    return range(start, start + each + (rank < extra))


@dataclass(frozen=True)
class Shard:
    """The placement of a value of which this rank holds the rows ``mine``.

    The length of ``axis`` is ``outer * rows * inner``, and only the middle factor is cut. That
    tells ``[B, T] -> [B*T]`` (inner T) from ``[T, B] -> [T*B]`` (outer T), whose rows interleave.
    The rows of a partitioned table are ``cyclic``: each of n ranks holds every n-th.
    """

    axis: int
    rows: int
    mine: range
    outer: int = 1
    inner: int = 1
    cyclic: bool = False

    @classmethod
    def of_all(cls, axis: int, rows: int, outer: int = 1, inner: int = 1) -> Shard:
        """For a rank that holds all rows."""
        return cls(axis, rows, symbolic.span(0, rows), outer, inner)

    @property
    def own_rows(self) -> int:
        return symbolic.length(self.mine)

    def __hash__(self) -> int:
        return hash((self.axis, self.cyclic))  # The sizes may be symbolic.

    def __str__(self) -> str:
        outer, rows, inner = map(symbolic.hint, (self.outer, self.rows, self.inner))
        factors = (outer, f"[{rows}]", inner)
        details = [" x ".join(str(each) for each in factors if each != 1)]
        details *= outer > 1 or inner > 1
        return f"Shard({', '.join([str(self.axis), *details, *['cyclic'] * self.cyclic])})"

    def local(self, shape: Dims) -> Dims:
        return with_size(shape, self.axis, self.outer * self.own_rows * self.inner)

    def unfolded(self, shape: Dims, rows: int) -> Dims:
        """``shape`` with the three factors as axes of their own, and ``rows`` in the middle."""
        return with_size(shape, self.axis, self.outer, rows, self.inner)


class Unsharded(enum.Enum):
    REPLICATE = "Replicate"  # Every rank holds the whole value.
    PARTIAL = "Partial"  # The value is the sum of what the ranks hold.

    def __str__(self) -> str:
        return self.value


REPLICATE, PARTIAL = Unsharded.REPLICATE, Unsharded.PARTIAL
Placement: TypeAlias = Shard | Unsharded


@dataclass(frozen=True)
class Sharding:
    """How one node runs on a rank's rows alone.

    An operand whose entry is ``None`` must be replicated. A ``result`` of ``None`` means that the
    rows were reduced away: the result is then Partial, or else gathered and given to ``merge``.
    """

    operands: tuple[Shard | None, ...]
    result: Shard | None
    merge: Callable[[Tensor], Tensor] | None = None
    local_attrs: Mapping[str, Any] = field(default_factory=dict)


RESULT = -1
# Given how one operand (or the RESULT) is sharded, how must the rest be? `None`: it cannot be done.
ShardingRule: TypeAlias = Callable[[Tensor, int, Shard], Sharding | None]
Labels: TypeAlias = Sequence[Hashable | None]


def by_labels(
    labels: Callable[[Tensor], tuple[Sequence[Labels], Labels]],
    merge: Callable[[Tensor], Tensor] | None = None,
) -> ShardingRule:
    """Make a sharding rule from an einsum-like label for each axis of the operands and the result.

    Axes with one label are cut together. A label that the result lacks is reduced over, and an
    axis labelled ``None`` cannot be cut.
    """

    def rule(node: Tensor, position: int, shard: Shard) -> Sharding | None:
        operands, result = labels(node)
        label = (result if position == RESULT else operands[position])[shard.axis]
        if label is None:
            return None

        def cut(axes: Labels) -> Shard | None:
            return replace(shard, axis=axes.index(label)) if label in axes else None

        return Sharding(tuple(map(cut, operands)), cut(result), merge)

    return rule


def broadcast_labels(node: Tensor) -> tuple[Sequence[Labels], Labels]:
    """Labels for operands that broadcast to the result."""

    def aligned(operand: Tensor) -> Labels:
        axes = range(node.ndim - operand.ndim, node.ndim)
        return [
            axis if size == node.dims[axis] else None
            for axis, size in zip(axes, operand.dims, strict=True)
        ]

    return [aligned(operand) for operand in node.inputs], range(node.ndim)
