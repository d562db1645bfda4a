"""Runs a graph node by node with numpy, with none of the compiler's passes."""

import numpy as np

import kelpdist as kd
from kelpdist.graph.primitive import constant_p, derived_from, evaluate
from kelpdist.graph.traversal import topological
from kelpdist.ops.effects import group_p
from kelpdist.ops.loops import unroll
from kelpdist.ops.random import random_key_p, stream_offset
from kelpdist.ops.scanning import scan_p
from kelpdist.ops.variables import assign_p


class PlainSession:
    """Enough of ``Session`` for training steps, with a flat list of fetches."""

    def __init__(self, device=None):
        self.graph = kd.get_default_graph()

    def run(self, fetches, feeds):
        values = {x: np.asarray(value, x.dtype) for x, value in feeds.items()}
        assignments = [node for node in topological(fetches) if node.primitive is assign_p]
        nodes = topological([*assignments, *fetches])
        keys = [node for node in nodes if node.primitive is random_key_p]
        run_key = self.graph.random.draw("training")
        for ordinal, key in enumerate(keys):
            values[key] = np.array(run_key + stream_offset(key, ordinal))
        loops = {}
        for node in nodes:
            if isinstance(node, kd.Variable):
                values[node] = node.numpy()
            elif node not in values and node.primitive is not group_p:
                with derived_from(node):
                    operands = [
                        loops[x] if x in loops else constant_p(value=values[x]) for x in node.inputs
                    ]
                    bound = node.primitive(*operands, **node.attrs)
                if node.primitive is scan_p:
                    loops[node] = bound
                else:
                    values[node] = evaluate(*unroll([bound]))
        for node in assignments:
            node.inputs[0].set_value(values[node])
        return [values.get(fetch) for fetch in fetches]
