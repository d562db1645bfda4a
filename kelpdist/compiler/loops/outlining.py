"""Moves the body of each open loop into a graph of its own, or unrolls a loop that cannot stay one.

That is a loop within another, or one whose steps need other ranks' rows, since a body holds no
collective. Only global shapes decide, so any number of ranks computes the same.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence

from kelpdist.compiler.computation import Computation
from kelpdist.compiler.loops.time_sums import TimeSums
from kelpdist.compiler.outlined_loops import Body, Output, Role, argument_p, is_element, output_p
from kelpdist.compiler.simplify import simplify
from kelpdist.compiler.spmd.propagation import propagate
from kelpdist.graph.placement import Shard
from kelpdist.graph.primitive import derived_from, with_operands
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import rewrite
from kelpdist.ops import loops
from kelpdist.ops.broadcasting import broadcast_p
from kelpdist.ops.partitioned import PartitionedVariable
from kelpdist.ops.reductions import sum_p


def outline_loops(step: Computation) -> Computation:
    nesting = loops.Nesting()
    if not (ends := {x.inputs[0] for x in step.nodes if loops.is_reader(x)}):
        return step
    if not (unrolled := {end.inputs[0] for end in ends if nesting.loops_around(end)}):
        outliner = _Outliner(nesting)
        outlined = step.with_outputs(rewrite(step.outputs, outliner.rule, {}))
        stuck = set(_needing_other_rows(outlined))
        unrolled = {end.inputs[0] for end, body in outliner.bodies.items() if body in stuck}
        if not unrolled:
            return outlined
    return outline_loops(simplify(step.with_outputs(loops.unroll(step.outputs, unrolled))))


def _needing_other_rows(step: Computation) -> Iterator[Body]:
    """A loop over the batch's own rows is left: unrolled, it could not be split either."""
    placements = propagate(step, None)
    for node in (x for x in placements.of if x.primitive is output_p):
        pairs = zip(node.attrs["output"].arguments, node.inputs, strict=True)
        sequences = (placements.of[x] for argument, x in pairs if is_element(argument))
        is_over_rows = any(isinstance(x, Shard) and x.axis == 0 for x in sequences)
        has_table = any(isinstance(x, PartitionedVariable) for x in node.inputs)
        if has_table or (node in placements.unsplittable and not is_over_rows):
            yield node.attrs["output"].body


class _Outliner:
    def __init__(self, nesting: loops.Nesting) -> None:
        self._nesting = nesting
        self.bodies: dict[Tensor, Body] = {}  # By the loop's end.
        self._ends: dict[Tensor, Tensor] = {}  # For each reader, its rewritten end.
        self._inner: dict[tuple[Tensor, Tensor], Tensor] = {}
        self._outputs: dict[tuple[Tensor, Tensor, bool], Tensor] = {}
        self._numbers = itertools.count(1)

    def rule(self, node: Tensor, operands: list[Tensor]) -> Tensor:
        if loops.is_reader(node):
            end = self._ends[node] = operands[0]
            with derived_from(node):
                return self._read(end, *loops.read_by(node, end))
        if node.primitive is sum_p and node.attrs["axes"] == (0,) and node.inputs[0] in self._ends:
            value, all_steps = loops.read_by(node.inputs[0], end := self._ends[node.inputs[0]])
            sums = TimeSums(end, self._nesting, functools.partial(self._read, end))
            if all_steps and sums.can_leave(value):
                with derived_from(node):
                    return sums.of(value)
        return node if tuple(operands) == node.inputs else with_operands(node, tuple(operands))

    def _read(self, end: Tensor, value: Tensor, all_steps: bool = True) -> Tensor:
        attrs = end.inputs[0].attrs
        shape = (attrs["count"], *value.dims) if all_steps else value.dims
        if not self._nesting.varies(value, end):
            return broadcast_p(value, shape=shape)
        if value.primitive is loops.element_p:
            return value.inputs[1]
        if (key := (end, value, all_steps)) not in self._outputs:
            body = self.bodies.setdefault(end, Body(attrs["count"], attrs["reverse"]))
            nodes = self._nesting.needed_for([value], end)
            inner = self._copied(nodes, end, body)
            output = Output(body, inner[value], all_steps, tuple(inner.values()))
            operands = (
                x.inputs[1] if self._nesting.varies(x, end) else x
                for x in nodes
                if inner[x].primitive is argument_p
            )
            self._outputs[key] = output_p(*operands, output=output, shape=shape)
        return self._outputs[key]

    def _copied(self, nodes: Sequence[Tensor], end: Tensor, body: Body) -> dict[Tensor, Tensor]:
        inner: dict[Tensor, Tensor] = {}
        for node in nodes:
            if (end, node) not in self._inner:
                if role := self._role(node, end):
                    twin = argument_p(shape=node.dims, dtype=node.dtype, role=role)
                else:
                    twin = with_operands(node, tuple(inner[x] for x in node.inputs))
                if role != "invariant":
                    twin.name = f"{end.name}/${next(self._numbers)}"  # As `explain` shows it.
                self._inner[end, node] = twin
            inner[node] = self._inner[end, node]
        for state in (x for x in nodes if x.primitive is loops.state_p):
            body.next_states[inner[state]] = inner[loops.next_state(end, state)]
        return inner

    def _role(self, node: Tensor, end: Tensor) -> Role | None:
        if not self._nesting.varies(node, end):
            return "invariant"
        if node.primitive is loops.element_p:
            return "element"
        return "state" if node.primitive is loops.state_p else None
