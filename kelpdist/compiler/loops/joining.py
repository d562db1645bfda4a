"""Joins the outputs of each loop into one node, whose body works on this rank's rows."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from kelpdist import ops
from kelpdist.compiler.computation import Computation
from kelpdist.compiler.outlined_loops import Body, Output, argument_p, output_p
from kelpdist.graph.placement import RESULT, Shard
from kelpdist.graph.primitive import Primitive, derived_from, with_operands
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import rewrite
from kelpdist.ops.arithmetic import add_n_p
from kelpdist.ops.effects import effect

# Its attribute `loop` is a `Joined`, and it has an operand for each of the arguments.
run_loop_p = effect("run_loop")
# The loop's result of this `number`.
result_p = Primitive("loop_result", lambda _, shape, **__: shape, lambda _, dtype, **__: dtype)


class Result(NamedTuple):
    value: Tensor
    all_steps: bool
    name: str


@dataclass(eq=False)
class Joined:
    count: int
    reverse: bool
    arguments: list[Tensor] = field(default_factory=list)
    next_states: dict[Tensor, Tensor] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)


def join_loops(local: Computation, lower: Callable[[Computation], Computation]) -> Computation:
    """``lower`` does to each body what later passes do to the rest."""
    if not any(node.primitive is output_p for node in local.nodes):
        return local
    joiners: dict[Body, _Joiner] = {}

    def rule(node: Tensor, operands: list[Tensor]) -> Tensor:
        if node.primitive is not output_p:
            return node if tuple(operands) == node.inputs else with_operands(node, tuple(operands))
        with derived_from(node):
            if (body := node.attrs["output"].body) not in joiners:
                joiners[body] = _Joiner(body)
            return joiners[body].result(node, operands)

    joined = local.with_outputs(rewrite(local.outputs, rule, {}))
    for loop in (each.loop for each in joiners.values()):
        values = [*loop.next_states.values(), *(each.value for each in loop.results)]
        new = dict(zip(values, lower(Computation(values, {})).results, strict=True))
        loop.next_states = {state: new[x] for state, x in loop.next_states.items()}
        loop.results = [each._replace(value=new[each.value]) for each in loop.results]
    return joined


class _Joiner:
    """Its node gains operands as outputs are met. None of those can depend on the loop itself."""

    def __init__(self, body: Body) -> None:
        self._body, self.loop = body, Joined(body.count, body.reverse)
        self._node = run_loop_p(loop=self.loop)
        self._made: dict[tuple[Tensor, Shard | None], Tensor] = {}

    def result(self, node: Tensor, operands: list[Tensor]) -> Tensor:
        output: Output = node.attrs["output"]
        shards = output.shards_for(node.attrs.get("shard"))
        assert shards is not None
        given = dict(zip(output.arguments, operands, strict=True))
        local: dict[Tensor, Tensor] = {}
        for x in output.nodes:
            if (key := (x, shards[x])) not in self._made:
                with derived_from(x):
                    self._made[key] = self._local(*key, tuple(local[y] for y in x.inputs))
                if x in given:
                    self.loop.arguments.append(self._made[key])
                    self._node.inputs += (given[x],)
            local[x] = self._made[key]
        for state in filter(self._body.next_states.__contains__, given):
            self.loop.next_states[local[state]] = local[self._body.next_states[state]]
        number = len(self.loop.results)
        self.loop.results.append(Result(local[output.value], output.all_steps, node.name))
        return result_p(self._node, number=number, shape=node.dims, dtype=node.dtype)

    def _local(self, node: Tensor, shard: Shard | None, operands: tuple[Tensor, ...]) -> Tensor:
        if node.primitive is add_n_p:
            return functools.reduce(ops.add, operands)
        attrs = dict(node.attrs)
        if shard and node.primitive is not argument_p:
            sharding = self._body.sharding(node, RESULT, shard)
            assert sharding is not None
            attrs |= sharding.local_attrs
        if shard and "shape" in attrs:
            attrs["shape"] = shard.local(node.dims)
        return node.primitive(*operands, name=None, **attrs)
