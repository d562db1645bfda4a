"""Reverse-mode differentiation. Gradients are ordinary tensors, so they have gradients too."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import Any

from kelpdist import ops
from kelpdist.errors import ArgumentError, DTypeError, UnsupportedError
from kelpdist.graph.graph import name_scope
from kelpdist.graph.primitive import derived_from
from kelpdist.graph.regions import note_differentiated
from kelpdist.graph.tensor import OPERATORS, Tensor, TensorLike
from kelpdist.graph.traversal import topological
from kelpdist.ops import scanning
from kelpdist.ops.linalg import matmul_p
from kelpdist.ops.program_order import differentiating
from kelpdist.ops.scanning import all_steps_p, final_state_p, scan_p
from kelpdist.ops.static import shape_p


def gradients(
    ys: Tensor | Sequence[Tensor],
    xs: Tensor | Sequence[Tensor],
    grad_ys: TensorLike | Sequence[TensorLike | None] | None = None,
    name: str = "gradients",
    *,
    stop_gradients: Tensor | Sequence[Tensor] = (),
) -> list[Tensor | None]:
    """Build the gradients of the sum of all elements of ``ys``.

    They are ordinary tensors, so they can be differentiated again, to any order.

    Args:
        ys: The float tensor or tensors to differentiate.
        xs: The tensor or tensors to differentiate with respect to.
        grad_ys: For each of ``ys``, the weights of its elements in the sum. ``None`` means ones.
        name: The name scope of the new tensors.
        stop_gradients: Tensors to treat as constants: no gradient passes through them.

    Returns:
        For each of ``xs``, a gradient of its shape, or ``None`` if no gradient reaches it.
    """
    outputs, sources = _tensors("ys", ys), _tensors("xs", xs)
    stops = set(_tensors("stop_gradients", stop_gradients))
    weights = _weights(grad_ys, outputs, single=isinstance(ys, Tensor))

    order = topological(outputs, leaves=stops)
    varying = set(sources)
    for node in order:
        carries_floats = node.dtype.kind == "f" or node.primitive is scan_p
        if carries_floats and not varying.isdisjoint(node.inputs):
            varying.add(node)

    terms: defaultdict[Tensor, list[Tensor]] = defaultdict(list)
    totals: dict[Tensor, Tensor] = {}
    # For each loop, the gradients of what is read from it. All go through one backward loop.
    read: defaultdict[Tensor, dict[Tensor, Tensor]] = defaultdict(dict)
    with outputs[0].graph.as_default(), name_scope(name) as scope:
        for y, weight in zip(outputs, weights, strict=True):
            terms[y].append(ops.broadcast_like(ops.convert_to_tensor(weight, y.dtype), y))
            note_differentiated(y, seed=terms[y][-1])
        for node in reversed(order):
            if node not in varying or not (terms[node] or node in read):
                continue
            with (
                derived_from(node, specialized=False),
                name_scope(f"{scope}{node.name}_grad/"),
                differentiating(node),
            ):
                if node in read:
                    for operand, term in _through_loop(node, read.pop(node), varying):
                        terms[operand].append(_shaped_as(operand, term))
                    continue
                arrived = terms.pop(node)
                totals[node] = arrived[0] if len(arrived) == 1 else ops.add_n(arrived)
                if node in stops:
                    continue
                if node.primitive in (all_steps_p, final_state_p):
                    read[node.inputs[0]][node] = totals[node]
                    continue
                for position, operand in enumerate(node.inputs):
                    if operand in varying and operand.dtype.kind == "f":
                        pulled = _pull_back(totals[node], node, position)
                        terms[operand].extend(() if pulled is None else [pulled])
    return [totals.get(x) for x in sources]


# For the gradient rules that differentiate a composition.
OPERATORS["gradients"] = gradients  # type: ignore[assignment]


def _pull_back(g: Tensor, node: Tensor, position: int) -> Tensor | None:
    if node.primitive.gradient is None:
        raise UnsupportedError(
            f"{node.label} has no gradient. Wrap it in kd.stop_gradient to treat it as a constant."
        )
    term = node.primitive.gradient(g, node, position)
    return None if term is None else _shaped_as(node.inputs[position], term)


def _shaped_as(operand: Tensor, term: Tensor) -> Tensor:
    if operand.shape is None or term.shape == operand.shape:
        return term
    return ops.ensure_shape(term, operand.shape)


def _through_loop(
    loop: Tensor, read: Mapping[Tensor, Tensor], varying: Container[Tensor]
) -> list[tuple[Tensor, Tensor]]:
    """The operands' gradients, from a loop that runs the cell's gradient the other way."""
    sequences, states, fixed = scanning.operands_of(loop)
    first_state, first_fixed = len(sequences), len(sequences) + len(states)
    wanted = [at for at, x in enumerate(loop.inputs) if x in varying and x.dtype.kind == "f"]
    carried = [at for at in range(first_state, first_fixed) if loop.inputs[at].dtype.kind == "f"]
    with scanning.recording(loop.graph):
        # Leaves of their own, so that only the paths through this cell count.
        leaves = [ops.identity(x) if x in varying else x for x in fixed]
        values = scanning.open_cell(loop, leaves)
        elements, carries, seeds = _stand_ins_for_gradients(loop, values, read, carried)

        products = {at: _products_by(values[at], values) for at in wanted if at >= first_fixed}
        sources = [y for at in wanted for y in products.get(at) or [values[at]]]
        sources += [values[at] for at in carried]
        ys, weights = map(list, zip(*seeds, strict=True))
        slopes = gradients(ys, sources, weights, "cell", stop_gradients=leaves)
        found = {x: g for x, g in zip(sources, slopes, strict=True) if g is not None}
        next_carries = [found.get(values[at], ops.zeros_like(values[at])) for at in carried]

        # The forward pass's values come in as sequences. Only a loop within the cell is computed
        # again, as it has no value to keep, and so are sizes, which a plan must know beforehand.
        kept = {value for value in values if value.primitive is not scan_p}
        kept -= _following_from_shapes(values[len(loop.inputs) :], leaves)
        needed = kept.intersection(topological([*found.values(), *next_carries], leaves=kept))
        for at, value in enumerate(values):
            if at == 0 or (value in needed and not first_fixed <= at < len(loop.inputs)):
                elements[value] = scanning.all_steps(loop, at, value)
        stacked, finals = scanning.close_loop(
            elements, carries, next_carries, list(found.values()), not loop.attrs["reverse"]
        )
        of_all_steps = dict(zip(found, stacked, strict=True))

        terms = [(at, g) for at, g in zip(carried, finals, strict=True) if at in wanted]
        for at in wanted:
            for y in filter(found.__contains__, products.get(at, ())):
                # One large product in place of a small one for each step.
                left = scanning.all_steps(loop, values.index(y.inputs[0]), y.inputs[0])
                rows, g = (ops.merge_axes(x, 0, -1) for x in (left, of_all_steps[y]))
                terms.append((at, ops.matmul(rows, g, transpose_a=True)))
            if at not in carried and values[at] in found:
                g = of_all_steps[values[at]]
                terms.append((at, g if at < first_state else ops.reduce_sum(g, 0)))
    return [(loop.inputs[at], g) for at, g in terms]


def _following_from_shapes(body: list[Tensor], fixed: list[Tensor]) -> set[Tensor]:
    """The values of a cell that use no more of its elements and states than their shapes."""
    steady = set(fixed)
    for value in body:
        if value.primitive is shape_p or steady.issuperset(value.inputs):
            steady.add(value)
    return steady.difference(fixed)


def _stand_ins_for_gradients(
    loop: Tensor, values: list[Tensor], read: Mapping[Tensor, Tensor], carried: list[int]
) -> tuple[dict[Tensor, Tensor], dict[Tensor, Tensor], list[tuple[Tensor, Tensor]]]:
    """The backward loop's sequences and states, and the value that each is the gradient of."""
    elements, carries, seeds = {}, {}, []
    for reader, g in read.items():
        if reader.primitive is all_steps_p:
            elements[element := scanning.element_of(g)] = g
            seeds.append((values[reader.attrs["value"]], element))
    for at in carried:
        index = at - loop.attrs["sequences"]
        final = [g for reader, g in read.items() if reader.attrs.get("index") == index]
        initial = ops.add_n(final) if final else ops.zeros_like(loop.inputs[at])
        carries[carry := scanning.stand_in(values[at])] = initial
        seeds.append((values[loop.attrs["next_states"][index]], carry))
    return elements, carries, seeds


def _products_by(weight: Tensor, values: list[Tensor]) -> list[Tensor]:
    """The cell's products ``x @ weight``, or none if it uses the weight in another way too."""
    uses = [value for value in values if weight in value.inputs]
    only_right = all(y.primitive is matmul_p and y.inputs[0] is not weight for y in uses)
    return uses if only_right and weight.ndim == 2 else []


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
