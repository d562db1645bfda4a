"""Gives a stretch of Python the meaning that it has in an eager framework.

In a run, all reads see a variable's old value, and only fetched assignments happen. In a recorded
program every assignment happens, and the ops made after it read the new value. ``resolve`` turns
the second meaning into the first, as JAX and ``torch.func.functionalize`` do.
"""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from kelpdist.errors import GraphError
from kelpdist.graph.graph import Graph
from kelpdist.graph.primitive import derived_from
from kelpdist.graph.regions import copy_regions, note_differentiated, regions_among
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import made_since, topological
from kelpdist.ops.averages import is_learning_p, track_average_p
from kelpdist.ops.effects import group_p
from kelpdist.ops.identity import ensure_shape
from kelpdist.ops.variables import Variable, assign_p

_current: ContextVar[Program | None] = ContextVar("program", default=None)


class Program:
    """What was built within ``recording``. Optimizers and metrics enter themselves here."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self._first_node = graph, len(graph.tensors)
        self._forward_of: dict[Tensor, Tensor] = {}  # For each op of a gradient.
        self.gradients: list[Tensor] = []  # Those that optimizers have applied.
        self.optimizers: list[Any] = []
        self.metrics: list[Any] = []
        self.descents: list[Any] = []  # Work for optimizers whose step is no op.

    def resolve(self, results: Sequence[Tensor]) -> tuple[list[Tensor], dict[Variable, Tensor]]:
        """What ``results`` stand for after the program, and each variable's last value."""
        history: dict[Tensor, list[tuple[int, Tensor]]] = {}
        times: dict[Tensor, int] = {}
        copies: dict[Tensor, Tensor] = {}
        assigned: dict[Tensor, Tensor] = {}

        def read(x: Tensor, time: float) -> Tensor:
            earlier = (value for when, value in reversed(history.get(x, ())) if when < time)
            return next(earlier, assigned.get(x, copies.get(x, x)))

        made = dict.fromkeys(made_since(self.graph, self._first_node))
        # That is the order of their making, except where an op was later given new operands.
        for time, node in enumerate(filter(made.__contains__, topological(made))):
            forward = self._forward_of.get(node)
            times[node] = time if forward is None else times.get(forward, 0)
            operands = [read(x, times[node]) for x in node.inputs]
            if node.primitive is assign_p:
                variable, value = node.inputs[0], operands[1]
                fits = value.shape == variable.shape
                assigned[node] = value if fits else ensure_shape(value, variable.dims)
                history.setdefault(variable, []).append((time, assigned[node]))
            elif node.primitive is track_average_p and history:
                # Copied even if nothing changed, as the order of making is that of the updates.
                copies[node] = copy_with(node, [operands[0], node.inputs[1], operands[2]])
            elif node.primitive not in (group_p, is_learning_p) and _differ(operands, node.inputs):
                copies[node] = copy_with(node, operands)
        self._note_copies(copies)
        last = {v: values[-1][1] for v, values in history.items() if isinstance(v, Variable)}
        return [read(x, float("inf")) for x in results], last

    def _note_copies(self, copies: dict[Tensor, Tensor]) -> None:
        """So that ``kd.recompute`` covers them too."""
        if copies:
            copy_regions(self.graph, regions_among(self.graph, copies), copies)
            for y, seed in list(self.graph.collections["differentiated"]):
                if y in copies:
                    note_differentiated(copies[y], copies.get(seed, seed))


@contextmanager
def recording(graph: Graph) -> Iterator[Program]:
    token = _current.set(program := Program(graph))
    try:
        with graph.as_default():
            yield program
    finally:
        _current.reset(token)


def current() -> Program | None:
    return _current.get()


@contextmanager
def keeping_state_of(owner: object, numbers_too: bool = True) -> Iterator[None]:
    """Refuses ``self.total += x``, which runs once and so would carry nothing between batches."""
    kinds = (Variable, numbers.Real) if numbers_too else Variable
    state = {name: x for name, x in vars(owner).items() if isinstance(x, kinds)}
    yield
    for name, old in state.items():
        if isinstance(new := vars(owner).get(name), Tensor) and not isinstance(new, Variable):
            vars(owner)[name] = old
            raise GraphError(
                f"{type(owner).__name__} replaces its attribute '{name}' with {new.label}, which "
                "holds nothing from one batch to the next. Keep a variable there, and change it "
                "with assign or assign_add."
            )


@contextmanager
def differentiating(forward: Tensor) -> Iterator[None]:
    """An op's gradient reads the values that the op read, whatever was assigned since."""
    known = len(forward.graph.tensors)
    yield
    if (program := _current.get()) is not None:
        program._forward_of.update(dict.fromkeys(made_since(forward.graph, known), forward))


def copy_with(node: Tensor, operands: Sequence[Tensor]) -> Tensor:
    with derived_from(node, specialized=False):
        return node.primitive(*operands, name=node.name, **node.attrs)


def _differ(new: Sequence[Tensor], old: Sequence[Tensor]) -> bool:
    return any(a is not b for a, b in zip(new, old, strict=True))
