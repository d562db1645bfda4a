"""Gradients, and limits on their size."""

from collections.abc import Sequence
from typing import Any

from kelpdist import autodiff, checks, ops
from kelpdist.compat.v1._arguments import known
from kelpdist.compat.v1._state import state_of
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops.arithmetic import add_n_p
from kelpdist.ops.gathering import scatter_to_p
from kelpdist.ops.identity import ensure_shape_p, identity_p
from kelpdist.optimizers import clipping


def gradients(
    ys: Any,
    xs: Any,
    grad_ys: Any = None,
    name: str = "gradients",
    colocate_gradients_with_ops: bool = False,
    gate_gradients: bool = False,
    aggregation_method: Any = None,
    stop_gradients: Any = None,
    unconnected_gradients: str = "none",
) -> list[Tensor | None]:
    checks.among("unconnected_gradients", unconnected_gradients, ("none", "zero"))
    stops = () if stop_gradients is None else stop_gradients
    found = autodiff.gradients(ys, xs, grad_ys, name or "gradients", stop_gradients=stops)
    if unconnected_gradients == "none":
        return found
    sources = [xs] if isinstance(xs, Tensor) else xs
    return [ops.zeros_like(x) if g is None else g for g, x in zip(found, sources, strict=True)]


def clip_by_norm(
    t: TensorLike, clip_norm: Any, axes: Any = None, name: str | None = None
) -> Tensor:
    return _clipped_from(t, clipping.clip_by_norm(t, clip_norm, known("axes", axes), name))


def clip_by_global_norm(
    t_list: Sequence[Any], clip_norm: Any, use_norm: Any = None, name: str | None = None
) -> tuple[list[Tensor | None], Any]:
    """The tensors scaled to a global norm of ``clip_norm`` at most, and the norm they had."""
    length = clipping.global_norm(t_list) if use_norm is None else use_norm
    # An infinite norm makes every result NaN, so that it cannot pass for a step of zero.
    factor = 1 / ops.maximum(ops.divide(length, clip_norm), 1) + ops.subtract(length, length)
    tensors = [None if t is None else ops.convert_to_tensor(t) for t in t_list]
    scaled = [
        None if t is None else _clipped_from(t, t * ops.cast(factor, t.dtype)) for t in tensors
    ]
    return scaled, length


def _clipped_from(original: Any, clipped: Tensor) -> Tensor:
    if isinstance(original, Tensor):
        state_of(clipped.graph).unclipped[clipped] = original
    return clipped


def rows_looked_up(gradient: Tensor) -> Tensor | None:
    """Which rows a gradient covers, if TensorFlow would hold it as ``IndexedSlices``.

    That is so for a table that the loss reaches through row look-ups alone.
    """
    unclipped = state_of(gradient.graph).unclipped
    pending, lookups = [gradient], []
    while pending:
        node = pending.pop()
        if node in unclipped:
            pending.append(unclipped[node])
        elif node.primitive in (add_n_p, ensure_shape_p, identity_p):
            pending.extend(node.inputs)
        elif node.primitive is scatter_to_p and node.attrs["axis"] == 0:
            lookups.append(node.inputs[1])
        else:
            return None
    rows = ops.shape(gradient)[:1]
    hits = [scatter_to_p(ops.ones_like(ids, gradient.dtype), ids, rows, axis=0) for ids in lookups]
    return ops.expand_dims(ops.add_n(hits) > 0, range(1, gradient.ndim))
