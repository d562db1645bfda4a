"""An open loop: a specialized scan, whose body is ordinary nodes of the graph for one step.

So the first passes simplify a body without knowing of loops. It begins at ``loop_element`` and
``loop_state`` nodes, and holds all that follows from those up to the ``loop_end``. The operands of
the end are the loop and then each value of the scan's cell. ``scan_steps`` and ``scan_state`` read
them from there.

An open loop cannot be computed. It is either outlined (``compiler/loops``) or unrolled.
"""

from collections.abc import Container, Sequence

from kelpdist.graph.primitive import Primitive, derived_from, with_operands
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import rewrite, topological
from kelpdist.ops.effects import effect
from kelpdist.ops.joining import concat_p
from kelpdist.ops.reshaping import reshape_p
from kelpdist.ops.windows import narrow

# It has the attributes `count` and `reverse`, and tells one loop's nodes from another's.
loop_p = effect("loop")
element_p = Primitive("loop_element", lambda _, x: x.dims[1:], lambda _, x: x.dtype)
state_p = Primitive("loop_state", lambda _, x, index: x.shape, lambda _, x, index: x.dtype)
end_p = effect("loop_end")


def value_of(end: Tensor, number: int) -> Tensor:
    return end.inputs[1 + number]


def state_of(end: Tensor, index: int) -> Tensor:
    return value_of(end, end.attrs["sequences"] + index)


def next_state(end: Tensor, state: Tensor) -> Tensor:
    return value_of(end, end.attrs["next_states"][state.attrs["index"]])


def read_by(reader: Tensor, end: Tensor) -> tuple[Tensor, bool]:
    """The value of the body that it reads, and whether for all steps or as a final state."""
    if "value" in reader.attrs:
        return value_of(end, reader.attrs["value"]), True
    return state_of(end, reader.attrs["index"]), False


def is_reader(node: Tensor) -> bool:
    return len(node.inputs) == 1 and node.inputs[0].primitive is end_p


class Nesting:
    """Finds out in which loops' bodies a node lies."""

    def __init__(self) -> None:
        self._loops: dict[Tensor, frozenset[Tensor]] = {}

    def loops_around(self, node: Tensor) -> frozenset[Tensor]:
        for x in topological([node], leaves=self._loops):
            if x not in self._loops:
                around = frozenset([x] if x.primitive is loop_p else ())
                around = around.union(*(self._loops[operand] for operand in x.inputs))
                self._loops[x] = around - {x.inputs[0]} if x.primitive is end_p else around
        return self._loops[node]

    def varies(self, node: Tensor, end: Tensor) -> bool:
        """Whether it lies in that loop's body, and so may differ from step to step."""
        return end.inputs[0] in self.loops_around(node)

    def needed_for(self, values: Sequence[Tensor], end: Tensor) -> list[Tensor]:
        """What a step must compute, from its elements, states and invariants, which are included.

        That takes in the next value of each state on the way.
        """
        wanted, edge = dict.fromkeys(values), _Edge(self, end)
        while True:
            nodes = topological(wanted, leaves=edge)
            states = (x for x in nodes if x.primitive is state_p and self.varies(x, end))
            following = dict.fromkeys(next_state(end, state) for state in states)
            if set(nodes).issuperset(following):
                return nodes
            wanted |= following


class _Edge:
    """The nodes at which a body begins."""

    def __init__(self, nesting: Nesting, end: Tensor) -> None:
        self._nesting, self._end = nesting, end

    def __contains__(self, node: object) -> bool:
        assert isinstance(node, Tensor)
        return node.primitive in (element_p, state_p) or not self._nesting.varies(node, self._end)


def unroll(outputs: Sequence[Tensor], only: Container[Tensor] | None = None) -> list[Tensor]:
    """Copy the bodies once for each step. ``only`` must include the loops within its loops."""
    nesting, unrolled = Nesting(), dict[Tensor, _Unrolled]()

    def rule(node: Tensor, operands: list[Tensor]) -> Tensor:
        if is_reader(node) and (only is None or node.inputs[0].inputs[0] in only):
            (end,) = operands
            if end not in unrolled:
                unrolled[end] = _Unrolled(end, nesting)
            with derived_from(node):
                return unrolled[end].read(*read_by(node, end))
        return node if tuple(operands) == node.inputs else with_operands(node, tuple(operands))

    return rewrite(outputs, rule, {})


class _Unrolled:
    def __init__(self, end: Tensor, nesting: Nesting) -> None:
        self._end, self._nesting, attrs = end, nesting, end.inputs[0].attrs
        self._order = range(attrs["count"])[:: -1 if attrs["reverse"] else 1]
        self._steps: list[dict[Tensor, Tensor]] = [{} for _ in self._order]  # In time's order.

    def read(self, value: Tensor, all_steps: bool) -> Tensor:
        nodes = self._nesting.needed_for([value], self._end)
        body = [x for x in nodes if self._nesting.varies(x, self._end) and x not in self._steps[0]]
        before = None
        for time in self._order:
            made = self._steps[time]
            for node in body:
                if node.primitive is element_p:
                    made[node] = reshape_p(narrow(node.inputs[1], 0, time, 1), shape=node.dims)
                elif node.primitive is state_p:
                    made[node] = node.inputs[1] if before is None else self._after(before, node)
                else:
                    made[node] = with_operands(node, tuple(made.get(x, x) for x in node.inputs))
            before = made
        if not all_steps:
            return self._after(self._steps[self._order[-1]], value)
        rows = (reshape_p(made.get(value, value), shape=(1, *value.dims)) for made in self._steps)
        return concat_p(*rows, axis=0)

    def _after(self, made: dict[Tensor, Tensor], state: Tensor) -> Tensor:
        following = next_state(self._end, state)
        return made.get(following, following)
