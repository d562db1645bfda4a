"""Products over any axes, as compositions of transposes and matrix products."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kelpdist.errors import ArgumentError, ShapeError
from kelpdist.graph import shapes
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops import static
from kelpdist.ops.identity import ensure_same_shape, named
from kelpdist.ops.indexing import with_length
from kelpdist.ops.linalg import matmul
from kelpdist.ops.logic import equal, where
from kelpdist.ops.masks import diagonal_offsets
from kelpdist.ops.reductions import reduce_sum
from kelpdist.ops.reshaping import (
    expand_dims,
    matrix_transpose,
    merge_axes,
    reshape,
    squeeze,
    transpose,
)
from kelpdist.ops.sources import convert_together

_SUBSCRIPTS = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
_EQUATION = re.compile(rf"{_SUBSCRIPTS}(?:,{_SUBSCRIPTS})*(?:->{_SUBSCRIPTS})?")
# The order of the products is chosen before the feeds are known, with this for an open size.
_TYPICAL_SIZE = 128


class _Term(NamedTuple):
    x: Tensor
    labels: list[Hashable]  # One for each axis.


def einsum(equation: str, *inputs: TensorLike, name: str | None = None) -> Tensor:
    """Multiply tensors and sum over axes, in Einstein's notation, as ``np.einsum`` does.

    ``einsum("bij,bjk->bik", a, b)`` multiplies stacks of matrices. Several operands are taken in
    pairs, the pair with the smallest result first.

    Args:
        equation: A letter for each axis of each operand, and after ``->`` those of the result.
            The others are summed over. ``...`` stands for any number of axes, and a letter that
            an operand repeats takes its diagonal. Without ``->``, the result has the letters that
            occur once, in alphabetical order.
        *inputs: The operands, of one type.
        name: The result's name.
    """
    text = equation.replace(" ", "") if isinstance(equation, str) else "?"
    left, arrow, right = text.partition("->")
    if not _EQUATION.fullmatch(text) or len(left.split(",")) != len(inputs):
        raise ArgumentError(
            f"At {user_site()}: {equation!r} is not an equation for {len(inputs)} operands. "
            "Write one letter an axis, as in 'bij,bjk->bik'."
        )
    pairs = zip(convert_together(*inputs), left.split(","), strict=True)
    terms = [_Term(x, _labels(subscripts, x)) for x, subscripts in pairs]
    unnamed = sorted({label for term in terms for label in term.labels if isinstance(label, int)})
    once = sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1)
    before, dots, after = (right if arrow else "..." + "".join(once)).partition("...")
    if len(set(before + after) & set(left)) < len(before + after):
        raise ArgumentError(
            f"At {user_site()}: each letter of the result of {equation!r} must occur in an "
            "operand, and only once in the result."
        )
    return named(_contract(terms, [*before, *(unnamed if dots else ()), *after]), name)


def _labels(subscripts: str, x: Tensor) -> list[Hashable]:
    """The axes of an ellipsis are numbered from the right, since they broadcast."""
    before, dots, after = subscripts.partition("...")
    unnamed = x.ndim - len(before + after)
    if unnamed < 0 or (unnamed and not dots):
        raise ShapeError(
            f"At {user_site()}: {subscripts!r} needs one letter for each axis of {x.shape}."
        )
    return [*before, *range(-unnamed, 0), *after]


def tensordot(
    a: TensorLike, b: TensorLike, axes: int | Sequence[int | Sequence[int]], name: str | None = None
) -> Tensor:
    """Sum the products of two tensors over pairs of axes, as ``np.tensordot`` does.

    Args:
        a: The first operand.
        b: The second.
        axes: A number n, for the last n axes of ``a`` and the first n of ``b``. Or a pair: the
            axes of ``a``, and as many of ``b``.
        name: The result's name.

    Returns:
        A tensor with the other axes of ``a``, and then those of ``b``.
    """
    a, b = convert_together(a, b)
    given: Any = axes
    if isinstance(axes, (int, np.integer)):
        given = [range(-axes, 0), range(axes)] if axes >= 0 else []
    sides = [shapes.as_axes(side) or () for side in given] if static.is_several(given) else []
    if len(sides) != 2 or len(sides[0]) != len(sides[1]):
        raise ArgumentError(
            f"At {user_site()}: axes must be a count, or two lists of equal length, got {axes!r}."
        )
    first, second = list[Hashable](range(a.ndim)), list[Hashable](range(a.ndim, a.ndim + b.ndim))
    for mine, theirs in zip(*sides, strict=True):
        second[shapes.as_axis(theirs, b.sizes)] = first[shapes.as_axis(mine, a.sizes)]
        if not shapes.compatible((a.sizes[mine],), (b.sizes[theirs],)):
            raise ShapeError(
                f"At {user_site()}: cannot sum over axis {mine} of {a.shape} and axis {theirs} of "
                f"{b.shape}, which differ in size."
            )
        b = _as_long(b, theirs, a, mine)  # Unlike in einsum, a size of 1 does not broadcast.
    if len(set(first) & set(second)) < len(sides[0]):
        raise ShapeError(f"At {user_site()}: axes={axes!r} names one axis twice.")
    kept = [label for label in first + second if (label in first) != (label in second)]
    return named(_contract([_Term(a, first), _Term(b, second)], kept), name)


def _as_long(x: Tensor, axis: int, like: Tensor, its_axis: int) -> Tensor:
    """``x``, in a run that fails if the feeds give the two axes different sizes."""
    is_open = None in (x.sizes[axis], like.sizes[its_axis])
    return with_length(x, axis, static.size_of(like, its_axis)) if is_open else x


def _contract(terms: list[_Term], result: list[Hashable]) -> Tensor:
    terms = list(map(_on_diagonals, terms))
    sizes = _sizes_by_label(terms)
    terms = [_without_broadcast_axes(term, sizes) for term in terms]

    def needed_after(pair: tuple[int, int]) -> set[Hashable]:
        return set(result).union(*(x.labels for at, x in enumerate(terms) if at not in pair))

    def cost(pair: tuple[int, int]) -> tuple[bool, int]:
        first, second = (set(terms[at].labels) for at in pair)
        kept = (first | second) & needed_after(pair)
        return first.isdisjoint(second), math.prod(sizes[each] or _TYPICAL_SIZE for each in kept)

    while len(terms) > 1:
        first, second = pair = min(itertools.combinations(range(len(terms)), 2), key=cost)
        terms[first] = _product(terms[first], terms[second], needed_after(pair))
        del terms[second]
    return _arranged(terms[0], result)


def _sizes_by_label(terms: list[_Term]) -> dict[Hashable, int | None]:
    sizes: dict[Hashable, int | None] = {}
    for term in terms:
        for label, size in zip(term.labels, term.x.sizes, strict=True):
            try:
                (sizes[label],) = shapes.broadcast((sizes.get(label, 1),), (size,))
            except ShapeError:
                listed = " and ".join(str(each.x.shape) for each in terms)
                axis = f"the axis {label!r}" if isinstance(label, str) else "one axis"
                raise ShapeError(
                    f"At {user_site()}: cannot multiply {listed}, in which {axis} has both the "
                    f"sizes {sizes[label]} and {size}."
                ) from None
    return sizes


def _on_diagonals(term: _Term) -> _Term:
    for label in term.labels:
        while term.labels.count(label) > 1:
            first, second, *_ = (at for at, each in enumerate(term.labels) if each == label)
            others = [at for at in range(term.x.ndim) if at not in (first, second)]
            x = transpose(term.x, [*others, first, second])
            x = ensure_same_shape(x, matrix_transpose(x))
            diagonal = reduce_sum(where(equal(diagonal_offsets(x), 0), x, 0), -1)
            term = _Term(diagonal, [*(term.labels[at] for at in others), label])
    return term


def _without_broadcast_axes(term: _Term, sizes: dict[Hashable, int | None]) -> _Term:
    axes = [at for at, label in enumerate(term.labels) if term.x.sizes[at] == 1 != sizes[label]]
    labels = [label for at, label in enumerate(term.labels) if at not in axes]
    return _Term(squeeze(term.x, axes), labels) if axes else term


def _arranged(term: _Term, wanted: list[Hashable]) -> Tensor:
    """The term with these axes, summed over its others."""
    x, kept = term.x, [label for label in term.labels if label in wanted]
    if kept != term.labels:
        x = reduce_sum(x, [at for at, label in enumerate(term.labels) if label not in wanted])
    return x if kept == wanted else transpose(x, [kept.index(label) for label in wanted])


def _product(a: _Term, b: _Term, needed: set[Hashable]) -> _Term:
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels and label in needed]
    columns = [label for label in b.labels if label not in a.labels and label in needed]
    x, y = _arranged(a, batch + rows + inner), _arranged(b, batch + inner + columns)
    at, after_rows, after_inner = len(batch), len(batch + rows), len(batch + inner)
    if not inner or not (rows or columns):
        # No element would be used twice in a sum, so this is better fused with its neighbours.
        x = expand_dims(x, range(x.ndim, x.ndim + len(columns)))
        product = x * expand_dims(y, range(at, after_rows))
        return _Term(product, batch + rows + inner + columns)
    # The product checks only the size of all inner axes as one, for which 2 by 3 equals 3 by 2.
    for position in range(1, len(inner)):
        y = _as_long(y, at + position, x, after_rows + position)
    outer = static.sizes_of(x)[at:after_rows] + static.sizes_of(y)[after_inner:]
    x = merge_axes(merge_axes(x, after_rows), at, after_rows)
    y = merge_axes(merge_axes(y, after_inner), at, after_inner)
    product = matmul(x, y)
    return _Term(reshape(product, static.sizes_of(product)[:at] + outer), batch + rows + columns)
