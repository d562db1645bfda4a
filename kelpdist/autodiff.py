"""Reverse-mode differentiation. Gradients are ordinary tensors, so they have gradients too."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from kelpdist import ops
from kelpdist.errors import ArgumentError, DTypeError, UnsupportedError
from kelpdist.graph.graph import name_scope
from kelpdist.graph.primitive import derived_from
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import topological


def gradients(
    ys: Tensor | Sequence[Tensor],
    xs: Tensor | Sequence[Tensor],
    grad_ys: Any = None,
    name: str = "gradients",
    *,
    stop_gradients: Tensor | Sequence[Tensor] = (),
) -> list[Tensor | None]:
    """The gradient of the sum of ``ys`` for each of ``xs``, or ``None`` where there is no path.

    ``grad_ys`` weights the elements of each ``y``. No gradient passes behind ``stop_gradients``.
    """
    outputs, sources = _tensors("ys", ys), _tensors("xs", xs)
    stops = set(_tensors("stop_gradients", stop_gradients))
    weights = _weights(grad_ys, outputs, single=isinstance(ys, Tensor))

    order = topological(outputs, leaves=stops)
    varying = set(sources)
    for node in order:
        if node.dtype.kind == "f" and not varying.isdisjoint(node.inputs):
            varying.add(node)

    terms: defaultdict[Tensor, list[Tensor]] = defaultdict(list)
    totals: dict[Tensor, Tensor] = {}
    with outputs[0].graph.as_default(), name_scope(name) as scope:
        for y, weight in zip(outputs, weights, strict=True):
            terms[y].append(ops.broadcast_like(ops.convert_to_tensor(weight, y.dtype), y))
        for node in reversed(order):
            if node not in varying or not terms[node]:
                continue
            with derived_from(node, bound=False), name_scope(f"{scope}{node.name}_grad/"):
                arrived = terms.pop(node)
                totals[node] = arrived[0] if len(arrived) == 1 else ops.add_n(arrived)
                for position, operand in enumerate(() if node in stops else node.inputs):
                    if operand in varying and operand.dtype.kind == "f":
                        term = _pull_back(totals[node], node, position)
                        terms[operand].extend(() if term is None else [term])
    return [totals.get(x) for x in sources]


def _pull_back(g: Tensor, node: Tensor, position: int) -> Tensor | None:
    if node.primitive.gradient is None:
        raise UnsupportedError(
            f"{node.label} has no gradient. Wrap it in kd.stop_gradient to treat it as a constant."
        )
    term = node.primitive.gradient(g, node, position)
    wanted = node.inputs[position].shape
    if term is None or wanted is None or term.shape == wanted:
        return term
    return ops.ensure_shape(term, wanted)


def _tensors(argument: str, given: Any) -> list[Tensor]:
    listed = list(given) if isinstance(given, (list, tuple)) else [given]
    if not all(isinstance(each, Tensor) for each in listed) or (argument == "ys" and not listed):
        raise ArgumentError(f"{argument} must be a tensor or a list of tensors, got {given!r}.")
    return listed


def _weights(grad_ys: Any, outputs: list[Tensor], single: bool) -> list[Any]:
    for y in outputs:
        if y.dtype.kind != "f":
            raise DTypeError(f"Only floats have gradients, but {y.label} is {y.dtype}.")
    if grad_ys is None:
        return [1] * len(outputs)
    listed = [grad_ys] if single and not isinstance(grad_ys, (list, tuple)) else list(grad_ys)
    if len(listed) != len(outputs):
        raise ArgumentError(f"grad_ys has {len(listed)} entries, for {len(outputs)} ys.")
    return [1 if weight is None else weight for weight in listed]
