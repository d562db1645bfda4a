"""What one combination of fetches and fed tensors asks for, whatever the values fed."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import xxhash

from kelpdist.comm.communicator import Communicator
from kelpdist.compiler import pipeline
from kelpdist.compiler.computation import Computation, static_feeds
from kelpdist.errors import FeedError, GraphError
from kelpdist.graph.dtypes import Array
from kelpdist.graph.graph import Graph, refuse_outside_trial
from kelpdist.graph.primitive import is_constant
from kelpdist.graph.regions import forward_pass
from kelpdist.graph.shapes import Dims
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import topological
from kelpdist.ops.averages import in_call_order, is_learning_p, learning_now
from kelpdist.ops.caching import CacheVariable
from kelpdist.ops.control import with_controls
from kelpdist.ops.effects import NO_ARRAY, report_p
from kelpdist.ops.scanning import is_stand_in
from kelpdist.ops.sources import placeholder_p
from kelpdist.ops.variables import Variable, assign_p, initialize_p
from kelpdist.runtime import feeds, remarks


class Slot(NamedTuple):
    """A feed that the run needs. A ``static`` one's value is part of the plan."""

    key: Any
    target: Tensor
    static: bool


class Request:
    def __init__(self, graph: Graph, fetches: Sequence[Any], feed_keys: Sequence[Any]) -> None:
        self.fetches = [_resolve(graph, fetch, "fetch") for fetch in fetches]
        fed = {_resolve(graph, key, "feed"): key for key in feed_keys}
        if len(fed) < len(feed_keys):
            raise FeedError("The feed dict holds one tensor twice, by name and as itself.")

        # Which variables an initializer covers is no part of the structure: one rank may have more.
        roots = with_controls(graph, self.fetches, fed)
        initializers = [n for n in topological(roots, fed) if n.primitive is initialize_p]
        self._nodes = topological(roots, leaves={*fed, *initializers})
        self.resets = [x for node in initializers for x in node.inputs if isinstance(x, Variable)]

        used = [node for node in self._nodes if node in fed]
        static = static_feeds(self._nodes, set(used))
        self.slots = [Slot(fed[node], node, node in static) for node in used]
        self.static = [at for at, slot in enumerate(self.slots) if slot.static]
        inner = [node for node in self._nodes if node not in fed]
        _refuse_missing_feeds([node for node in inner if node.primitive is placeholder_p])
        if any(map(is_stand_in, inner)):
            raise GraphError(
                f"{self.describe()} needs a tensor that was made within a step of a loop, and has "
                "no value outside it. Return it from the step, and use the loop's result."
            )

        self.variables = [node for node in inner if isinstance(node, Variable)]
        # Replaced by rank 0's where the ranks' constants differ.
        self.constants: dict[Tensor, Array] = {n: n.attrs["value"] for n in inner if is_constant(n)}
        self.constants |= {n: learning_now(n.inputs) for n in inner if n.primitive is is_learning_p}
        self._tracked = in_call_order(inner)
        results = [array for fetch in self.fetches for array in _arrays_of(fetch)]
        # The usual training step: its ops give None, and the rest is what the step returns.
        self._has_reports = any(fetch.primitive is report_p for fetch in self.fetches)
        self._ops = [at for at, fetch in enumerate(self.fetches) if fetch.dtype == NO_ARRAY]
        # The ranks that divided the batch among them in its last run on several hosts.
        self.last_group: Communicator | None = None
        self.first_sizes: Sequence[int] | None = None  # Of those planned for all ranks.
        self.prints, updates = remarks.Prints(inner), _updates(inner, fed)
        forward = forward_pass(graph, set(inner), fed)
        self._computation = Computation([*results, *self.prints.tensors], updates, forward=forward)
        for variable in self.variables:
            refuse_outside_trial(variable.graph)
        remarks.warn_before_run(graph, self._nodes, updates)

    def step_for(
        self, values: Sequence[feeds.Value], observe: pipeline.Observer = pipeline.ignore
    ) -> Computation:
        """The step on the whole batch, for feeds of these shapes."""
        for slot, value in zip(self.slots, values, strict=True):
            feeds.check_shape(slot.target, value.shape)
        statics = [feeds.whole(self.slots[at].target, values[at]).copy() for at in self.static]
        return self.specialized([value.shape for value in values], statics, observe)

    def specialized(
        self,
        shapes: Sequence[Dims],
        statics: Sequence[Array],
        observe: pipeline.Observer = pipeline.ignore,
    ) -> Computation:
        """The same, from the shape of each feed and the value of each static one."""
        fed = dict(zip((slot.target for slot in self.slots), shapes, strict=True))
        static = zip((self.slots[at].target for at in self.static), statics, strict=True)
        known = self.constants | dict(static)
        return pipeline.specialize_step(self._computation, fed, known, self._tracked, observe)

    def deliver(self, arrays: list[Any]) -> list[Any]:
        """The value of each fetch, from the arrays that the step returned."""
        if self.prints.tensors:
            count = len(self.prints.tensors)
            self.prints.show(arrays[-count:])
            del arrays[-count:]
        if not self._has_reports:
            for at in self._ops:
                arrays.insert(at, None)
            return arrays
        remaining = iter(arrays)
        return [_value_of(fetch, remaining) for fetch in self.fetches]

    @functools.cached_property
    def structure(self) -> int:
        """A hash that is equal on ranks that ask for the same thing.

        It leaves out the values of constants, and names, whose numbering shifts when one rank
        builds ops of its own.
        """
        number = {node: at for at, node in enumerate(self._nodes)}
        fed = {slot.target for slot in self.slots}
        hasher = xxhash.xxh3_64(repr([number[fetch] for fetch in self.fetches]).encode())
        hasher.update(repr([number[call] for call in self._tracked]).encode())
        for node in self._nodes:
            is_leaf = node in fed or node.primitive is initialize_p
            operands = None if is_leaf else [number[operand] for operand in node.inputs]
            attrs = (
                [] if is_constant(node) else [a for a in node.attrs.items() if not callable(a[1])]
            )
            described = node.primitive.name, operands, attrs, node.shape, node.dtype.char
            hasher.update(repr(described).encode())
        return hasher.intdigest()

    @functools.cached_property
    def constants_digest(self) -> int:
        return feeds.digest(list(self.constants.values()))

    def adopt_constants(self, constants: Mapping[Tensor, Array]) -> None:
        self.constants.update(constants)
        self.constants_digest = feeds.digest(list(self.constants.values()))

    def describe(self) -> str:
        names = [fetch.name for fetch in self.fetches]
        return f"run([{', '.join(names[:4])}{', ...' * (len(names) > 4)}])"


def _resolve(graph: Graph, given: Any, use: str) -> Tensor:
    tensor = graph.get_tensor_by_name(given) if isinstance(given, str) else given
    if not isinstance(tensor, Tensor):
        raise not_a_tensor(given, use)
    if use == "feed" and tensor.dtype == NO_ARRAY:
        raise FeedError(f"Cannot feed {tensor.label}: it is an op, not a value.")
    return tensor


def not_a_tensor(given: Any, use: str) -> GraphError:
    if given is None:
        hint = "A gradient without a path is None, and so is merge_all() without summaries."
    else:
        hint = "Was the tensor's Python name reused for a value, as in `loss = sess.run(loss)`?"
    what = "None" if given is None else f"a value of type {type(given).__name__}"
    return GraphError(f"Cannot {use} {what}: only tensors, ops and their names will do. {hint}")


def _refuse_missing_feeds(missing: Sequence[Tensor]) -> None:
    if missing:
        listed = "; ".join(f"{x.label}, {x.dtype} of shape {x.shape}" for x in missing)
        raise FeedError(
            f"This run needs a value for the placeholder{'s' * (len(missing) > 1)} {listed}. "
            f"Add {'them' if len(missing) > 1 else 'it'} to the feed dict."
        )


def _updates(nodes: Sequence[Tensor], fed: Mapping[Tensor, Any]) -> dict[Variable, Tensor]:
    updates: dict[Variable, Tensor] = {}
    for node in nodes:
        if node.primitive is assign_p and isinstance(variable := node.inputs[0], Variable):
            if variable in fed:
                raise FeedError(f"Cannot feed {variable.label} in a run that assigns to it.")
            if (other := updates.setdefault(variable, node)) is not node:
                if isinstance(variable, CacheVariable):
                    raise GraphError(
                        f"One run calls a layer twice with the same key-value cache, in "
                        f"{other.label} and in {node.label}. Make a cache for each of the calls."
                    )
                raise GraphError(
                    f"One run assigns to {variable.label} twice, in {other.label} and in "
                    f"{node.label}. Run them one after the other, or combine them into one."
                )
    return updates


def _arrays_of(fetch: Tensor) -> list[Tensor]:
    if fetch.primitive is report_p:
        return [array for part in fetch.inputs for array in _arrays_of(part)]
    return [] if fetch.dtype == NO_ARRAY else [fetch]


def _value_of(fetch: Tensor, arrays: Iterator[Any]) -> Any:
    if fetch.primitive is report_p:
        return fetch.attrs["finish"](*(_value_of(part, arrays) for part in fetch.inputs))
    return None if fetch.dtype == NO_ARRAY else next(arrays)
