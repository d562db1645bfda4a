"""Limits on the size of gradients."""

from collections.abc import Sequence
from dataclasses import dataclass

from kelpdist import checks, ops
from kelpdist.errors import ArgumentError
from kelpdist.graph import dtypes
from kelpdist.graph.shapes import Axes
from kelpdist.graph.tensor import Tensor, TensorLike


def clip_by_norm(
    t: TensorLike, clip_norm: float | Tensor, axes: Axes = None, name: str | None = None
) -> Tensor:
    """Scale a tensor down to a Euclidean norm of at most ``clip_norm``.

    The result is ``t * clip_norm / max(norm(t), clip_norm)``.

    Args:
        t: A float tensor.
        clip_norm: The largest norm, above 0.
        axes: The one or two axes to take each norm over. ``None`` takes one norm of all elements.
        name: The op's name.
    """
    t = ops.convert_to_tensor(t)
    length = ops.norm(t, axis=axes, keepdims=axes is not None)
    return ops.multiply(t, clip_norm / ops.maximum(length, clip_norm), name)


def global_norm(t_list: Sequence[TensorLike | None], name: str | None = None) -> Tensor:
    """The Euclidean norm of the elements of several tensors together.

    Args:
        t_list: The tensors, at least one. Entries that are ``None`` are skipped.
        name: The op's name.
    """
    squares = [ops.reduce_sum(ops.square(t)) for t in t_list if t is not None]
    if not squares:
        raise ArgumentError("global_norm needs at least one tensor.")
    dtype = squares[0].dtype if len({each.dtype for each in squares}) == 1 else dtypes.FLOAT64
    return ops.sqrt(ops.add_n([ops.cast(each, dtype) for each in squares]), name)


def clip_by_global_norm(
    t_list: Sequence[TensorLike | None], clip_norm: float | Tensor
) -> tuple[list[Tensor | None], Tensor]:
    """Scale several tensors by one factor, to a global norm of at most ``clip_norm``.

    The factor is ``clip_norm / max(global_norm(t_list), clip_norm)``.

    Args:
        t_list: The tensors. Entries that are ``None`` stay ``None``.
        clip_norm: The largest global norm, above 0.

    Returns:
        The list of scaled tensors, and their global norm before scaling.
    """
    length = global_norm(t_list)
    factor = clip_norm / ops.maximum(length, clip_norm)
    tensors = [None if t is None else ops.convert_to_tensor(t) for t in t_list]
    return [None if t is None else t * ops.cast(factor, t.dtype) for t in tensors], length


@dataclass(frozen=True)
class Clipping:
    clipnorm: float | None
    clipvalue: float | None
    global_clipnorm: float | None

    def __post_init__(self) -> None:
        chosen = {name: limit for name, limit in vars(self).items() if limit is not None}
        if len(chosen) > 1:
            raise ArgumentError(f"Choose one way of clipping, not {' and '.join(chosen)}.")
        for name, limit in chosen.items():
            checks.positive(name, limit)

    def apply(self, gradients: list[Tensor]) -> list[Tensor]:
        if self.clipnorm is not None:
            return [clip_by_norm(g, self.clipnorm) for g in gradients]
        if self.clipvalue is not None:
            return [ops.clip_by_value(g, -self.clipvalue, self.clipvalue) for g in gradients]
        if self.global_clipnorm is not None:
            clipped, _ = clip_by_global_norm(gradients, self.global_clipnorm)
            return [g for g in clipped if g is not None]
        return gradients
