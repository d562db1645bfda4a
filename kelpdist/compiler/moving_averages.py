"""Turns the statistics that a step computes into updates of their moving averages."""

from collections.abc import Collection, Sequence

from kelpdist import ops
from kelpdist.compiler.simplify import simplify
from kelpdist.compiler.specialize import Computation
from kelpdist.errors import FeedError, GraphError
from kelpdist.graph.primitive import derived_from, is_constant
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import rewrite, topological
from kelpdist.ops.averages import observed_p


def with_averages(
    step: Computation, calls: Sequence[Tensor], fed: Collection[Tensor]
) -> Computation:
    """``step`` is simplified, so what is left of ``calls`` in it is what it really computes."""
    left = {n.attrs["call"]: n for n in topological(step.outputs) if n.primitive is observed_p}
    averages: dict[ops.Variable, Tensor] = {}
    for call in calls:
        if call.name not in left:
            continue
        value, _, when = left[call.name].inputs
        if is_constant(when) and not when.attrs["value"]:
            continue
        variable, momentum = call.inputs[1], call.attrs["momentum"]
        assert isinstance(variable, ops.Variable)
        if variable in fed:
            raise FeedError(f"Cannot feed {variable.label} in a run that trains its layer.")
        if variable in step.updates:
            raise GraphError(
                f"One run assigns to {variable.label}, and trains the layer that keeps a moving "
                "average in it. Run them one after the other."
            )
        with derived_from(call):
            old = averages.get(variable, variable)
            new = old * momentum + ops.cast(value, variable.dtype) * (1 - momentum)
            averages[variable] = ops.where(when, new, old)

    def unmarked(node: Tensor, operands: list[Tensor]) -> Tensor:
        if node.primitive is observed_p:
            return operands[0]
        with derived_from(node):
            return node.primitive(*operands, **node.attrs) if operands else node

    whole = Computation(step.results, {**step.updates, **averages})
    return simplify(whole.with_outputs(rewrite(whole.outputs, unmarked, {}))) if left else step
