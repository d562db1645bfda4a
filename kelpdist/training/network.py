"""The part of a graph between some inputs and outputs, which can be applied to other inputs."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from kelpdist import nesting, ops
from kelpdist.errors import ArgumentError, GraphError, UnsupportedError
from kelpdist.graph.regions import copy_regions, regions_among
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import rewrite, topological
from kelpdist.layers import Layer, phase
from kelpdist.layers.records import calls_within
from kelpdist.ops.averages import in_call_order
from kelpdist.ops.caching import CacheVariable
from kelpdist.ops.program_order import copy_with
from kelpdist.ops.random import random_key_p
from kelpdist.ops.sources import placeholder_p

Tensors: TypeAlias = Tensor | Sequence["Tensors"] | Mapping[str, "Tensors"]


class Network:
    """``inputs`` and ``outputs`` are tensors, or lists, tuples or dicts of them."""

    def __init__(self, inputs: Any, outputs: Any, added_losses: Sequence[Tensor] = ()) -> None:
        self.inputs, self.outputs = inputs, outputs
        self.input_list, self.output_list = _tensors("inputs", inputs), _tensors("outputs", outputs)
        # Whether an input's open first axis is known to count examples, and not, say, time steps.
        self.leads_with_batch = True
        self.graph = self.output_list[0].graph
        ends = set(self.input_list)
        within = set(topological(self.output_list, ends)) - ends
        calls = list(calls_within(self.graph.collections["layer calls"], within, ends))
        self.layers: list[Layer] = list(dict.fromkeys(call.layer for call in calls))
        self.added_losses = [*added_losses, *(loss for call in calls for loss in call.losses)]
        makers = {output: call.layer.name for call in calls for output in call.outputs}
        self.input_names = leaf_names(inputs, [x.name for x in self.input_list])
        self.output_names = leaf_names(outputs, [makers.get(y, y.name) for y in self.output_list])

        nodes = topological([*self.output_list, *self.added_losses], ends)
        variables = [node for node in nodes if isinstance(node, ops.Variable)]
        self.variables = [each for each in variables if not isinstance(each, CacheVariable)]
        self.has_cache = len(self.variables) < len(variables)
        # Copied and saved first, so that a shared layer's averages keep the order of its calls.
        self.tracked = in_call_order([node for node in nodes if node not in ends])
        self.regions = regions_among(self.graph, set(nodes) - ends)
        known_flags = set(self.graph.collections["training flags"])
        self.flags = [node for node in nodes if node in known_flags and node not in ends]
        for node in topological(self.output_list, {*ends, *self.flags}):
            if node.primitive is placeholder_p and node not in ends and node not in self.flags:
                raise GraphError(
                    f"At {user_site()}: the outputs depend on the placeholder {node.label}, which "
                    "is not among the inputs. Add it to them."
                )

    def refuse_cache(self, model_name: str) -> None:
        """Before the network is written to a file."""
        if self.has_cache:
            raise UnsupportedError(
                f"'{model_name}' uses a key-value cache, which a file cannot hold. Call "
                "save_weights, or write a model of the same layers without the cache."
            )

    def apply(self, inputs: Sequence[Tensor], training: phase.Flag) -> tuple[Any, list[Tensor]]:
        """The outputs and added losses for other inputs: the same weights, and new random draws."""
        done = dict(zip(self.input_list, inputs, strict=True))
        done.update(dict.fromkeys(self.flags, ops.convert_to_tensor(training)))

        def again(node: Tensor, operands: list[Tensor]) -> Tensor:
            if operands == list(node.inputs) and node.primitive is not random_key_p:
                return node
            return copy_with(node, operands)

        rewrite(self.tracked, again, done)
        results = iter(rewrite([*self.output_list, *self.added_losses], again, done))
        copy_regions(self.graph, self.regions, done)
        return nesting.rebuild(self.outputs, results), list(results)


def leaf_names(structure: Any, fallback: Sequence[str]) -> list[str]:
    """A name for each leaf: a flat dict's keys, or else the fallback, numbered where it repeats."""
    if isinstance(structure, Mapping) and len(structure) == len(fallback):
        return sorted(map(str, structure))
    return [
        name if fallback.count(name) == 1 else f"{name}_{at}" for at, name in enumerate(fallback)
    ]


def _tensors(what: str, structure: Any) -> list[Tensor]:
    leaves = nesting.leaves(structure)
    if not leaves or not all(isinstance(leaf, Tensor) for leaf in leaves):
        raise ArgumentError(
            f"At {user_site()}: a model's {what} are a tensor, or a list or dict of tensors; "
            f"got {structure!r}."
        )
    return leaves
