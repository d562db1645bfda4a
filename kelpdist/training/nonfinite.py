"""Replays a step that was not finite, and so changed nothing, to say where that began."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kelpdist import comm
from kelpdist.comm.communicator import Communicator
from kelpdist.compiler import pipeline
from kelpdist.compiler.computation import Computation, input_p
from kelpdist.data.batches import LazyArray
from kelpdist.errors import KelpError
from kelpdist.graph.graph import Graph
from kelpdist.graph.placement import Shard
from kelpdist.graph.primitive import is_constant
from kelpdist.graph.tensor import Tensor
from kelpdist.ops import Variable
from kelpdist.ops.loops import unroll
from kelpdist.ops.sources import batch_axis_of
from kelpdist.runtime import feeds
from kelpdist.runtime.distributed import partitions, rendezvous
from kelpdist.runtime.feeds import LocalRows
from kelpdist.runtime.request import Request
from kelpdist.training.replay import Element, Replay

_GRADIENT = re.compile(r"(?:^|/)gradients(?:_\d+)?/(.*)_grad/")


def origin(
    graph: Graph, update: Tensor, checked: Sequence[Tensor], feed_dict: Mapping[Tensor, Any]
) -> str:
    """Sentences on the first of ``checked`` that is not finite. All ranks call it, and get them."""
    # With the update first, the random ops draw what they drew in the step.
    request = Request(graph, [update, *checked], list(feed_dict))
    with rendezvous.call(comm.world(), "replaying a step that was not finite") as ranks:
        fed = {
            slot.target: _whole(ranks, slot.target, feed_dict[slot.key]) for slot in request.slots
        }
        text = ""
        with partitions.gathered(request.variables):
            if ranks.rank:
                ranks.expect_call_alone([0])
            else:
                try:
                    text = _replayed(graph, request, len(checked), fed)
                except (MemoryError, KelpError) as error:
                    text = f"It could not be replayed to find out where ({error})."
                finally:
                    ranks.end_call_alone([0])
        return str(ranks.all_gather_object(text)[0])


def _whole(ranks: Communicator, target: Tensor, value: Any) -> Any:
    """On rank 0, all ranks' ``kd.local`` rows."""
    if not isinstance(value, LocalRows):
        return value
    mine = np.ascontiguousarray(feeds.as_array(target, value.rows))
    shapes = ranks.all_gather_object(mine.shape)
    nothing = np.empty(0, target.dtype)
    parts = [nothing if ranks.rank else np.empty(shape, target.dtype) for shape in shapes]
    ranks.all_to_all([mine, *[nothing] * (ranks.size - 1)], parts)
    filled = [part for part in parts if part.size]
    return np.concatenate(filled, batch_axis_of(target) or 0) if filled else mine


def _replayed(graph: Graph, request: Request, count: int, fed: Mapping[Tensor, Any]) -> str:
    arrays = {target: feeds.as_array(target, value) for target, value in fed.items()}
    stages: dict[str, Any] = {}
    request.step_for(list(arrays.values()), stages.__setitem__)
    step = Computation(unroll(stages["simplify"].results), {})
    replay = Replay(step, arrays, graph.random.peek("training"))
    request.prints.show([replay.value_of(node) for node in step.results[count:]])
    trail = next(filter(None, map(replay.trail_to, step.results[:count])), None)
    if trail is None:
        return (
            "Replayed with numpy's rounding it is finite, so a value is at the edge of its range."
        )

    first, shards = trail[0], pipeline.batch_shards(step)
    # Noise in the shape of the batch gets its rows where it meets the batch.
    in_place = itertools.takewhile(lambda each: each.node.shape == first.node.shape, trail)
    row = next((_row(x, shards[x.node], fed) for x in in_place if x.node in shards), "")
    text = f"It began in {_place(graph, first.node)}{row}: {_event(first, replay)}."
    if not first.is_nan and (turned := next((each for each in trail if each.is_nan), None)):
        text += f" That became NaN in {_place(graph, turned.node)}."
    return text


def _place(graph: Graph, node: Tensor) -> str:
    if node.primitive is input_p:
        return f"the data for '{node.name}'"
    if isinstance(node, Variable):
        return f"the weight {node.label}"
    name, of_gradient = node.name, ""
    while found := _GRADIENT.search(name):
        name, of_gradient = found[1], "the gradient of "
    kind = graph.tensors.get(name, node).primitive.name
    layer = _innermost_layer(graph, name)
    within = f" of the layer '{layer}'" if layer else ""
    return f"{of_gradient}the op {kind}{within} ('{name}', {node.site})"


def _innermost_layer(graph: Graph, name: str) -> str | None:
    """A model that is called as a layer puts its ops' names within its own scope."""
    parts = name.split("/")[:-1]
    spans = (parts[start:end] for end in range(len(parts), 0, -1) for start in range(end))
    return next(
        filter(None, (graph.layer_scopes.get("/".join(each) + "/") for each in spans)), None
    )


def _row(element: Element, shard: Shard, fed: Mapping[Tensor, Any]) -> str:
    row = element.position[shard.axis] // shard.inner % shard.rows
    lazy = (x for x in fed.values() if isinstance(x, LazyArray) and len(x) == shard.rows)
    if (batch := next(lazy, None)) is None:
        return f", in row {row} of the batch"
    return f", in row {row} of the batch, which is row {batch.indices[row]} of the data"


def _event(element: Element, replay: Replay) -> str:
    node, result = element.node, "NaN" if element.is_nan else "infinity"
    if not node.inputs:
        return f"{'a constant' if is_constant(node) else 'it'} holds {result}"
    if not (operands := replay.operands_at(element)):
        return f"it gives {result}"
    return f"{node.primitive.name}({', '.join(f'{x:.6g}' for x in operands)}) gives {result}"
