"""An outlined loop: its body is a graph of its own, and each value read from it is one node.

A ``loop_output`` has just the operands that its value depends on, and a sharding rule like any
op. So the passes on placements need not know of loops, and what nobody reads is never computed.
After partitioning, the outputs of one loop are joined again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from kelpdist.graph.placement import RESULT, Shard, Sharding
from kelpdist.graph.primitive import Primitive
from kelpdist.graph.tensor import Tensor

# An argument is one step's element of a sequence, a state, or the same at each step.
Role: TypeAlias = Literal["element", "state", "invariant"]

argument_p = Primitive("loop_argument", lambda shape, **_: shape, lambda dtype, **_: dtype)


@dataclass(eq=False)
class Body:
    """What the outputs of one loop share."""

    count: int
    reverse: bool
    next_states: dict[Tensor, Tensor] = field(default_factory=dict)
    _shardings: dict[tuple[Tensor, int, Shard], Sharding | None] = field(default_factory=dict)

    def sharding(self, node: Tensor, position: int, shard: Shard) -> Sharding | None:
        """By the node's own rule. ``None`` also where it would need a collective."""
        if (key := (node, position, shard)) not in self._shardings:
            found = rule(*key) if (rule := node.primitive.sharding) else None
            self._shardings[key] = found if found and found.result else None
        return self._shardings[key]


@dataclass(frozen=True, eq=False)
class Output:
    """A ``value`` of the body for ``all_steps``, or else a state after the last."""

    body: Body
    value: Tensor
    all_steps: bool
    nodes: tuple[Tensor, ...]  # What a step computes for it, operands first.

    @property
    def arguments(self) -> list[Tensor]:
        """One for each operand of the node."""
        return [x for x in self.nodes if x.primitive is argument_p]

    def shards_for(self, shard: Shard | None) -> dict[Tensor, Shard | None] | None:
        """How each node must be cut for the value to be, if there is one way for each."""
        found: dict[Tensor, Shard | None] = {}
        pending = [(self.value, shard)]
        while pending:
            node, wanted = pending.pop()
            if node in found:
                if found[node] != wanted:
                    return None
                continue
            found[node] = wanted
            if node in self.body.next_states:
                pending.append((self.body.next_states[node], wanted))
            elif wanted is None or not node.inputs:
                pending += ((x, None) for x in node.inputs)
            elif (how := self.body.sharding(node, RESULT, wanted)) and how.result == wanted:
                pending += zip(node.inputs, how.operands, strict=True)
            else:
                return None
        return found

    def shard_from(self, argument: Tensor, shard: Shard) -> Shard | None:
        """How the value is cut if this argument is. That may take several steps to show."""
        found, next_states = {argument: shard}, self.body.next_states
        for _ in range(len(next_states) + 1):
            for node in (x for x in self.nodes if x not in found):
                if node in next_states and next_states[node] in found:
                    found[node] = found[next_states[node]]
                elif cut := [(at, found[x]) for at, x in enumerate(node.inputs) if x in found]:
                    if not (how := self.body.sharding(node, *cut[0])) or not how.result:
                        return None
                    found[node] = how.result
            if self.value in found:
                return found[self.value]
        return None


def with_bodies(nodes: Sequence[Tensor]) -> list[Tensor]:
    """The nodes, and those of the loops among them."""
    outputs = (x.attrs["output"] for x in nodes if x.primitive is output_p)
    return [*nodes, *dict.fromkeys(x for output in outputs for x in output.nodes)]


def is_element(argument: Tensor) -> bool:
    return bool(argument.attrs["role"] == "element")


def _shard_output(node: Tensor, position: int, shard: Shard) -> Sharding | None:
    """Each rank runs the whole loop on its own rows. Time cannot be cut."""
    output: Output = node.attrs["output"]
    arguments = output.arguments
    has_time = output.all_steps if position == RESULT else is_element(arguments[position])
    if shard.cyclic or (has_time and shard.axis == 0):
        return None
    of_value: Shard | None = replace(shard, axis=shard.axis - has_time)
    if position != RESULT and of_value:
        of_value = output.shard_from(arguments[position], of_value)
    if of_value is None or (shards := output.shards_for(of_value)) is None:
        return None

    def outside(inside: Shard | None, has_time: bool) -> Shard | None:
        return inside and replace(inside, axis=inside.axis + has_time)

    operands = tuple(outside(shards[x], is_element(x)) for x in arguments)
    return Sharding(operands, outside(of_value, output.all_steps), local_attrs={"shard": of_value})


# Partitioning adds the attribute `shard`: the part of the body's value that this rank computes.
output_p = Primitive(
    "loop_output",
    shape=lambda *_, shape, **__: shape,
    dtype=lambda *_, output, **__: output.value.dtype,
    sharding=_shard_output,
)
