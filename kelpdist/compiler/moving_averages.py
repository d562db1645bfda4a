"""Turns the statistics that a step computes into updates of their moving averages."""

from collections.abc import Collection, Sequence

from kelpdist import ops
from kelpdist.compiler.computation import Computation
from kelpdist.errors import FeedError, GraphError
from kelpdist.graph.primitive import derived_from, is_constant
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import rewrite
from kelpdist.ops.averages import observed_p


def update_moving_averages(
    step: Computation, calls: Sequence[Tensor], fed: Collection[Tensor]
) -> Computation:
    """Add an update for each of the ``calls`` of ``track_average`` that ``step`` computes.

    ``step`` must be simplified, so that calls in untaken branches are gone. If none is left, it is
    returned as it is.
    """
    left = {n.attrs["call"]: n for n in step.nodes if n.primitive is observed_p}
    if not left:
        return step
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
    return whole.with_outputs(rewrite(whole.outputs, unmarked, {}))
