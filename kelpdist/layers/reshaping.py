"""Layers that rearrange each example's elements, and leave the batch axis alone."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from kelpdist import checks, ops
from kelpdist.errors import ArgumentError
from kelpdist.graph import shapes
from kelpdist.graph.tensor import Tensor
from kelpdist.layers.layer import Layer


class Flatten(Layer):
    """Makes a vector of each example: from ``(batch, a, b, ...)`` to ``(batch, a * b * ...)``."""

    def call(self, x: Tensor) -> Tensor:
        self.check_axes(x, at_least=1)
        return ops.merge_axes(x, 1)


class Reshape(Layer):
    """Reshapes each example: from ``(batch, ...)`` to ``(batch, *target_shape)``.

    Args:
        target_shape: The new shape, without the batch axis. One size may be -1, and is then
            inferred.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    def __init__(self, target_shape: Iterable[int], **options: Any) -> None:
        super().__init__(**options)
        sizes = list(target_shape) if isinstance(target_shape, Iterable) else [target_shape]
        self.target_shape = tuple(
            -1 if size == -1 else checks.whole_number("A size in target_shape, unless -1,", size)
            for size in sizes
        )
        if self.target_shape.count(-1) > 1:
            raise ArgumentError(f"Only one size in target_shape may be -1, got {tuple(sizes)}.")

    def call(self, x: Tensor) -> Tensor:
        self.check_axes(x, at_least=1)
        target, count = self.target_shape, shapes.element_count(x.sizes[1:])
        if count is not None:
            given = abs(math.prod(target))
            if count % given if -1 in target else count != given:
                raise self.error(
                    f"cannot reshape {x.shape} to {(x.sizes[0], *target)}: an example has "
                    f"{count} elements. target_shape leaves out the batch axis."
                )
            target = tuple(count // given if size == -1 else size for size in target)
        return ops.reshape(x, [ops.shape(x)[0], *target])


class Permute(Layer):
    """Reorders the axes of each example.

    Args:
        dims: The input's axes in their new order, without the batch axis 0. So ``(2, 1)`` turns
            ``(batch, a, b)`` into ``(batch, b, a)``.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    def __init__(self, dims: Sequence[int], **options: Any) -> None:
        super().__init__(**options)
        self.dims = shapes.as_axes(dims) or ()
        if sorted(self.dims) != list(range(1, len(self.dims) + 1)):
            raise ArgumentError(f"dims must hold each of the axes 1, 2, ... once, got {dims!r}.")

    def call(self, x: Tensor) -> Tensor:
        self.check_input(x, (None,) * (len(self.dims) + 1))
        return ops.transpose(x, (0, *self.dims))


class RepeatVector(Layer):
    """Makes a sequence of a vector: from ``(batch, features)`` to ``(batch, n, features)``.

    Args:
        n: The number of steps.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    def __init__(self, n: int, **options: Any) -> None:
        super().__init__(**options)
        self.n = checks.whole_number("n", n)

    def call(self, x: Tensor) -> Tensor:
        self.check_input(x, (None, None))
        return ops.broadcast_to(ops.expand_dims(x, 1), [ops.shape(x)[0], self.n, ops.shape(x)[1]])
