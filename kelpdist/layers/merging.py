"""Layers that make one tensor of a list of them."""

import functools
import itertools
from collections.abc import Callable, Sequence
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from kelpdist import ops
from kelpdist.errors import ArgumentError
from kelpdist.graph import shapes
from kelpdist.graph.shapes import Shape
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.layers.layer import Layer

_SHORTEST = 1e-7  # Shorter vectors are not stretched to length 1.


class _Merge(Layer):
    def __call__(self, inputs: Sequence[TensorLike], *args: Any, **kwargs: Any) -> Tensor:
        if args:
            raise self.error("takes a list of tensors: write layer([a, b]), not layer(a, b).")
        return super().__call__(inputs, **kwargs)

    def _listed(self, inputs: object) -> list[Tensor]:
        if not isinstance(inputs, (list, tuple)) or not inputs:
            raise self.error(f"takes a list of tensors, as in layer([a, b]), but got {inputs!r}.")
        for x in inputs:
            self.check_axes(x, at_least=1)
        return list(inputs)

    def _check_pairs(
        self, inputs: list[Tensor], fit: Callable[[Shape, Shape], bool], rule: str
    ) -> None:
        for a, b in itertools.combinations(inputs, 2):
            if not fit(a.sizes, b.sizes):
                raise self.error(f"cannot merge the shapes {a.shape} and {b.shape}: {rule}")


class _Elementwise(_Merge):
    """The examples broadcast against each other, so the first axis always meets the first."""

    def _combine(self, op: Callable[[Tensor, Tensor], Tensor], inputs: Sequence[Tensor]) -> Tensor:
        inputs = self._listed(inputs)
        rule = "after the batch axis and counted from the right, sizes must be equal or 1."
        self._check_pairs(inputs, _broadcast_by_example, rule)
        rank = max(x.ndim for x in inputs)
        aligned = (
            x if x.ndim == rank else ops.expand_dims(x, range(1, 1 + rank - x.ndim)) for x in inputs
        )
        return functools.reduce(op, aligned)


def _broadcast_by_example(a: Shape, b: Shape) -> bool:
    pairs = [(a[0], b[0]), *zip(reversed(a[1:]), reversed(b[1:]), strict=False)]
    return all(len(set(pair) - {1, None}) < 2 for pair in pairs)


class Add(_Elementwise):
    """The elementwise sum of a list of tensors.

    The batch axes are aligned, and the other axes broadcast from the right: ``(batch, 5, 3)`` and
    ``(batch, 3)`` give ``(batch, 5, 3)``.
    """

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return self._combine(ops.add, inputs)


class Subtract(_Elementwise):
    """``a - b`` of the list ``[a, b]``, which broadcast as in ``Add``."""

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        if len(self._listed(inputs)) != 2:
            raise self.error(f"takes two tensors, but got {len(inputs)}.")
        return self._combine(ops.subtract, inputs)


class Average(_Elementwise):
    """The elementwise mean of a list of tensors, which broadcast as in ``Add``."""

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return self._combine(ops.add, inputs) / len(inputs)


class Multiply(_Elementwise):
    """The elementwise product of a list of tensors, which broadcast as in ``Add``."""

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return self._combine(ops.multiply, inputs)


class Maximum(_Elementwise):
    """The elementwise maximum of a list of tensors, which broadcast as in ``Add``.

    On a tie, the first gets the gradient.
    """

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return self._combine(ops.maximum, inputs)


class Minimum(_Elementwise):
    """The elementwise minimum of a list of tensors, which broadcast as in ``Add``.

    On a tie, the first gets the gradient.
    """

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return self._combine(ops.minimum, inputs)


class Concatenate(_Merge):
    """Joins a list of tensors along one axis.

    Args:
        axis: That axis, where 0 is the batch. The other sizes must agree.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    def __init__(self, axis: int = -1, **options: Any) -> None:
        super().__init__(**options)
        self.axis = shapes.as_axis(axis)

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        inputs = self._listed(inputs)
        (axis,) = self.axes_of(inputs[0].shape, [self.axis])

        def fit(a: Shape, b: Shape) -> bool:
            others = (shape[:axis] + shape[axis + 1 :] for shape in (a, b))
            return len(a) == len(b) and shapes.compatible(*others)

        self._check_pairs(inputs, fit, f"they may differ in axis {self.axis} only.")
        return ops.concat(inputs, axis)


class Dot(_Merge):
    """The dot product of two tensors along one axis of each, example by example.

    The result has the batch axis, then the first tensor's other axes, and then the second's. Two
    batches of vectors give ``(batch, 1)``.

    Args:
        axes: The axis to sum over, or one for each tensor. It cannot be the batch axis 0.
        normalize: Whether to scale both to length 1 along it first, which gives cosines.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    def __init__(self, axes: int | Sequence[int], normalize: bool = False, **options: Any) -> None:
        super().__init__(**options)
        given = shapes.as_axes(axes) or ()
        if len(given) not in (1, 2):
            raise ArgumentError(f"axes is one axis, or one for each of two tensors; got {axes!r}.")
        self.axes, self.normalize = (given[0], given[-1]), normalize

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        if len(inputs := self._listed(inputs)) != 2:
            raise self.error(f"takes two tensors, but got {len(inputs)}.")
        a, b = map(self._with_axis_last, inputs, self.axes)
        if not shapes.compatible((a.sizes[0], a.sizes[-1]), (b.sizes[0], b.sizes[-1])):
            raise self.error(
                f"cannot multiply {inputs[0].shape} by {inputs[1].shape} along {self.axes}."
            )
        first, second = ascii_lowercase[: a.ndim - 2], ascii_uppercase[: b.ndim - 2]
        y = ops.einsum(f"y{first}z,y{second}z->y{first}{second}", a, b)
        return y[:, None] if y.ndim == 1 else y

    def _with_axis_last(self, x: Tensor, axis: int) -> Tensor:
        if (axis := self.axes_of(x.shape, [axis])[0]) == 0:
            raise self.error(f"cannot sum over the batch axis of {x.shape}.")
        x = ops.transpose(x, [*(at for at in range(x.ndim) if at != axis), axis])
        if not self.normalize:
            return x
        squares = ops.reduce_sum(ops.square(x), -1, keepdims=True)
        return x * ops.rsqrt(ops.maximum(squares, _SHORTEST**2))


def dot(inputs: Sequence[TensorLike], axes: int | Sequence[int] = -1, **options: Any) -> Tensor:
    """Short for ``Dot(axes, **options)(inputs)``.

    Args:
        inputs: A list of two tensors.
        axes: The axis to sum over, or one for each tensor.
        **options: ``normalize``, and the arguments of ``Layer``.
    """
    return Dot(axes, **options)(inputs)


def concatenate(inputs: Sequence[TensorLike], axis: int = -1, **options: Any) -> Tensor:
    """Short for ``Concatenate(axis, **options)(inputs)``.

    Args:
        inputs: A list of tensors.
        axis: The axis to join them along.
        **options: The arguments of ``Layer``, such as ``name``.
    """
    return Concatenate(axis, **options)(inputs)


def _as_function(kind: type[_Elementwise]) -> Callable[..., Tensor]:
    def merge(inputs: Sequence[TensorLike], **options: Any) -> Tensor:
        return kind(**options)(inputs)

    merge.__name__ = merge.__qualname__ = kind.__name__.lower()
    merge.__doc__ = f"""Short for ``{kind.__name__}(**options)(inputs)``.

    Args:
        inputs: A list of tensors.
        **options: The arguments of ``Layer``, such as ``name``.
    """
    return merge


add, subtract, multiply = map(_as_function, (Add, Subtract, Multiply))
average, maximum, minimum = map(_as_function, (Average, Maximum, Minimum))
