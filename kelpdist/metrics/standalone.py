"""Runs a metric's methods outside a model's step.

Here as in ``fit``, the state is fed and its new value fetched. Such a run assigns to nothing, so
one rank may make it alone.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kelpdist import checks, nesting, ops
from kelpdist.errors import DataError
from kelpdist.graph import dtypes
from kelpdist.graph.dtypes import Array
from kelpdist.graph.graph import Graph
from kelpdist.graph.tensor import Tensor
from kelpdist.ops import Variable, program_order
from kelpdist.ops.sources import holds_tensor
from kelpdist.runtime.session import Session

if TYPE_CHECKING:
    from kelpdist.metrics.base import Metric

Method = Callable[..., Any]


class Traced(NamedTuple):
    results: Any
    updates: dict[Variable, Tensor]


def trace(graph: Graph, call: Callable[[], Any], returns: bool = False) -> Traced:
    with program_order.recording(graph) as program:
        given = call()
        given = given if returns else []
        results, updates = program.resolve(list(map(ops.convert_to_tensor, nesting.leaves(given))))
    return Traced(nesting.rebuild(given, iter(results)), updates)


class Standalone:
    def __init__(self, metric: Metric, graph: Graph) -> None:
        self._metric, self.graph = metric, graph
        self._updates: dict[Hashable, tuple[dict[Any, Tensor], Traced]] = {}
        self._results: dict[Hashable, Traced] = {}

    @functools.cached_property
    def _session(self) -> Session:
        return Session(self.graph)

    def update_state(self, method: Method, *args: Any, **kwargs: Any) -> Tensor | None:
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}

        def traced(arguments: Mapping[Any, Any]) -> Traced:
            positional = [arguments[at] for at in range(len(args))]
            named = {name: arguments[name] for name in kwargs}
            return self._trace(functools.partial(method, **named), *positional)

        if holds_tensor(list(given.values())):
            with self.graph.as_default():
                return ops.group([ops.assign(*pair) for pair in traced(given).updates.items()])
        arrays = {key: self._as_array(x) for key, x in given.items() if x is not None}
        forms = ((key, x.dtype, x.ndim, x.shape[1:]) for key, x in arrays.items())
        if (form := (method, *given, *forms)) not in self._updates:
            with self.graph.as_default():
                slots = {key: _placeholder_for(x) for key, x in arrays.items()}
            self._updates[form] = slots, traced(given | slots)
        slots, program = self._updates[form]
        self._run(program, {slots[key]: x for key, x in arrays.items()})
        return None

    def result(self, method: Method) -> Any:
        # Some variables are made only by the first update.
        if (key := (method, len(self._metric.variables))) not in self._results:
            self._results[key] = self._trace(method, returns=True)
        return self._run(self._results[key], {})

    def reset_state(self, method: Method) -> None:
        self._run(self._trace(method), {})

    def _trace(self, method: Method, *args: Any, returns: bool = False) -> Traced:
        def call() -> Any:
            self._metric._join_program()
            with program_order.keeping_state_of(self._metric):
                return method(self._metric, *args)

        return trace(self.graph, call, returns)

    def _run(self, program: Traced, feeds: Mapping[Tensor, Array]) -> Any:
        state = {variable: variable.numpy() for variable in self._metric.variables}
        fetches = [program.results, list(program.updates.values())]
        results, values = self._session.run(fetches, {**feeds, **state})
        for variable, value in zip(program.updates, values, strict=True):
            variable.set_value(value)
        self._metric._check()
        return results

    def _as_array(self, value: Any) -> Array:
        array = np.asarray(checks.unmasked(value))
        if array.dtype.kind not in dtypes.ANYTHING:
            raise DataError(f"'{self._metric.name}' takes arrays of numbers, got {value!r:.60}.")
        return array


def _placeholder_for(array: Array) -> Tensor:
    is_single = array.dtype == dtypes.FLOAT32
    dtype = "int64" if array.dtype.kind != "f" else "float32" if is_single else "float64"
    return ops.placeholder(dtype, (None, *array.shape[1:])[: array.ndim], "metric_input")
