"""Concat elision: finds the values that can be computed straight into a concat's result."""

from collections.abc import Sequence
from typing import NamedTuple

from kelpdist.compiler.plan import View
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.joining import concat_p
from kelpdist.ops.reshaping import reshape_p


class Part(NamedTuple):
    """A value, and the window of a concat that holds it, perhaps with added axes of size 1."""

    value: Tensor
    window: tuple[slice, ...]

    def within(self, joined: View) -> View:
        view = joined[self.window]
        strides = (stride for stride, n in zip(view.strides, view.shape, strict=True) if n != 1)
        kept = tuple(0 if n == 1 else next(strides) for n in self.value.dims)
        return View(view.buffer, view.dtype, self.value.dims, kept, view.offset)


def parts_in_place(node: Tensor) -> Sequence[Part]:
    """Loops and copies write to any strides, so those are the steps that can do it."""
    if node.primitive is not concat_p or 0 in node.dims:
        return ()
    assert concat_p.windows is not None
    parts = []
    for operand, window in zip(node.inputs, concat_p.windows(node), strict=True):
        value = operand.inputs[0] if _only_adds_ones(operand) else operand
        # Single elements far apart would keep the whole loop from being vectorized.
        in_rows = operand.dims[-1] > 1 and 0 not in operand.dims
        if in_rows and (value.primitive.expression is not None or value.primitive is concat_p):
            parts.append(Part(value, window))
    return parts


def _only_adds_ones(node: Tensor) -> bool:
    if node.primitive is not reshape_p:
        return False
    return [n for n in node.dims if n != 1] == [n for n in node.inputs[0].dims if n != 1]
