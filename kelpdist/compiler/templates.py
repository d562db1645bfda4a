"""Compiles a step once for symbolic sizes, and then binds its plans to the sizes of each batch.

``graph/symbolic`` has the mechanism. A bound plan has the very arithmetic that the passes would
have given it, so no bit depends on which shapes came before.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

import numpy as np

from kelpdist.compiler import pipeline
from kelpdist.compiler.computation import Computation
from kelpdist.compiler.pipeline import Compiled
from kelpdist.compiler.plan import Call, Plan, SplitReduction
from kelpdist.compiler.target import Target
from kelpdist.graph.primitive import with_operands
from kelpdist.graph.symbolic import symbol_for
from kelpdist.graph.symbolic.template import Parts, Template
from kelpdist.graph.symbolic.trace import Trace
from kelpdist.graph.symbolic.values import SymNumber
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import topological

T = TypeVar("T")

# Of what is derived from one template. Sizes that fit none of them get the plain function.
_MOST_VARIANTS = 4


class StepTemplate:
    """What ``specialize`` makes of these ``sizes``, and of others that differ where ``varying``."""

    def __init__(
        self,
        specialize: Callable[[Sequence[int]], Computation],
        sizes: Sequence[int],
        varying: Collection[int],
    ) -> None:
        self.sizes, self._trace = sizes, Trace(sizes)
        symbols = [SymNumber(self._trace, at) for at in range(len(sizes))]
        with self._trace.recording():
            given: list[Any] = [x if at in varying else x.pinned() for at, x in enumerate(symbols)]
            self.step = specialize(given)
        self._step_length = len(self._trace.entries)
        self._plans: list[tuple[Target, Compiled, _PlanTemplate[Plan]]] = []

    def __del__(self) -> None:
        self._trace.finish()

    def fits(self, sizes: Sequence[int]) -> bool:
        """Whether ``step`` is the step for these sizes too."""
        return self._trace.replay(sizes, self._step_length) is not None

    def compiled(self, target: Target, sizes: Sequence[int]) -> Compiled | None:
        """``None`` if these sizes call for another plan. Only the plan is bound to them."""
        for known, compiled, template in self._plans:
            if known == target:
                if (values := template.values_for(sizes)) is None:
                    return None
                return compiled._replace(plan=BoundPlan(template, values))
        if self._trace.replay(sizes, len(self._trace.entries)) is None:
            return None
        with self._trace.recording():
            compiled = pipeline.compile_step(self.step, target)
        self._plans.append((target, compiled, _PlanTemplate(self._trace, compiled.plan)))
        return self.compiled(target, sizes)


class BoundPlan(Plan):
    """A template with the values for one set of sizes. Its steps are built only if they are read.

    So loading it need not read them, but should ``derive`` what it needs.
    """

    def __init__(self, template: "_PlanTemplate[Plan]", values: Sequence[Any]) -> None:
        vars(self).update(_template=template, _values=values)

    _template: "_PlanTemplate[Plan]"
    _values: Sequence[Any]

    @functools.cached_property
    def whole(self) -> Plan:
        return self._template.filled(self._values)

    feeds = property(lambda self: self.whole.feeds)
    phases = property(lambda self: self.whole.phases)
    results = property(lambda self: self.whole.results)
    arena_bytes = property(lambda self: self.summary.edges.arena_bytes)
    shared_bytes = property(lambda self: self.summary.edges.shared_bytes)

    def derive(self, function: Callable[..., T], *numbers: int) -> T:
        """The function gets a trace of its own, so its guards narrow nothing else."""
        inputs, known = [*self._values, *numbers], self._template.derived[function]
        for template in filter(None, known):
            if (values := template.values_for(inputs)) is not None:
                return cast(T, template.filled(values))
        if len(known) < _MOST_VARIANTS:
            known.insert(0, new := self._traced(function, inputs))
            if new and (values := new.values_for(inputs)) is not None:
                return new.filled(values)
        return function(self.whole, *numbers)

    def _traced(self, function: Callable[..., T], inputs: list[Any]) -> "_PlanTemplate[T] | None":
        trace, count = Trace(inputs), len(self._values)
        try:
            with trace.recording():
                symbols = [
                    symbol_for(trace, at) if isinstance(x, np.ndarray) else SymNumber(trace, at)
                    for at, x in enumerate(inputs)
                ]
                result = function(self._template.filled(symbols[:count]), *symbols[count:])
            return _PlanTemplate(trace, result)
        except Exception:  # If the plan is to blame, the plain call says so.
            return None
        finally:
            trace.finish()


class _PlanTemplate(Template[T]):
    """Of a plan, or of anything made of its parts."""

    def __init__(self, trace: Trace, thing: T) -> None:
        self._detached: dict[Tensor, Tensor] = {}
        # By function, the templates of its result. `None` stands for a trace that failed.
        self.derived: defaultdict[object, list[_PlanTemplate[Any] | None]] = defaultdict(list)
        super().__init__(trace, thing)

    def parts_of(self, thing: Any) -> Parts | None:
        if isinstance(thing, Tensor):
            return self._parts_of_tensor(thing)
        if isinstance(thing, (Call, SplitReduction)):
            thing = replace(thing, node=self._without_graph(thing.node))
        return super().parts_of(thing)

    def _without_graph(self, node: Tensor) -> Tensor:
        """A back end looks at a call's operands, but not at how they were computed."""
        if node not in self._detached:
            operands = (with_operands(x, ()) if x.inputs else x for x in node.inputs)
            self._detached[node] = with_operands(node, tuple(operands))
        return self._detached[node]

    def _parts_of_tensor(self, x: Tensor) -> Parts | None:
        # The user's graph is older than the trace, and so are the attributes that come from it.
        if (original := x.graph.tensors.get(x.name)) is x or type(x) is not Tensor:
            return None
        for value in (x.graph, *(original.attrs.values() if original is not None else ())):
            self.share(value)
        for ancestor in topological(x.inputs):  # So that no recursion gets deep.
            self.lifted(ancestor)
        return Tensor, (x.primitive, x.inputs, x.attrs, x.shape, x.dtype, x.graph, x.name, x.site)
