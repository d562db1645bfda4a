"""The graph of a model's own ``train_step`` or ``test_step``, for batches of one form."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kelpdist import nesting, ops
from kelpdist.errors import ArgumentError, GraphError
from kelpdist.graph import dtypes, shapes
from kelpdist.graph.shapes import Shape
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import topological
from kelpdist.layers import phase
from kelpdist.nn.losses.weighting import Totals
from kelpdist.ops import Variable, program_order
from kelpdist.ops.debugging import loose_prints, with_prints
from kelpdist.training.batches import Batch, arrays_of, is_one_array
from kelpdist.training.objective import Term
from kelpdist.training.steps import Step, flat_logs, form_of, placeholder_for

if TYPE_CHECKING:
    from kelpdist.training.model import Model


class OwnStep(Step):
    _placeholders: list[list[Tensor]]  # For each field of a batch.

    def __init__(self, model: Model, batch: Batch, training: bool, earlier: Sequence[OwnStep]):
        """Sizes in which the batch differs from an ``earlier`` step's are left open."""
        self._form = _form(batch, training)
        like = next((x._placeholders for x in reversed(earlier) if x._form == self._form), None)
        self._placeholders = _placeholders_for(model, batch, like)
        super().__init__(ops.shape(self._placeholders[0][0])[0], self._placeholders)
        self._method = f"{type(model).__name__}.{'train' if training else 'test'}_step"
        graph = self.rows.graph
        for weight in (each for each in model.weights if each.graph is not graph):
            raise GraphError(
                f"{weight.label} is of another graph than '{model.name}', so {self._method} would "
                "not train it. Make a model and its layers in one graph."
            )
        with program_order.recording(graph) as program, phase.within(training):
            logs = self._call(model, training, _data(batch, self._placeholders))
            values, updates = program.resolve([*logs.values(), *program.gradients])
            self.take_state(program.metrics, updates)
            self._log(dict(zip(logs, values, strict=False)))
            self.descents, self.optimizers = program.descents, program.optimizers
            self.assigned = [variable for variable in updates if variable not in self.state]
            if training and not (self.assigned or self.descents):
                raise GraphError(
                    f"{self._method} changes no variable. Call an optimizer's minimize or "
                    "apply_gradients in it."
                )
            assignments = [ops.assign(variable, updates[variable]) for variable in self.assigned]
            self.update = ops.group(assignments, name="train" if training else "test")
            if training:
                losses = (x for name, x in zip(logs, values, strict=False) if "loss" in name)
                loss = sum((ops.reduce_sum(ops.cast(x, "float64")) for x in losses), start=0.0)
                self.set_guard(ops.convert_to_tensor(loss), values[len(logs) :])

    def _call(self, model: Model, training: bool, data: Any) -> dict[str, Tensor]:
        graph, earlier = self.rows.graph, model._added_losses
        model._added_losses, prints = [], len(loose_prints(graph))  # Those are of other inputs.
        try:
            # A number may stand in for a term that `call` leaves for the step, as `self.kl = 0`.
            with program_order.keeping_state_of(model, numbers_too=False):
                given = (model.train_step if training else model.test_step)(data)
        finally:
            model._added_losses = earlier
        if not isinstance(given, Mapping):
            raise ArgumentError(
                f"{self._method} must return a dict of what to log, such as {{'loss': loss}}, but "
                f"returned {given!r:.60}."
            )
        return dict(with_prints(flat_logs(given), graph, since=prints))

    def _log(self, logs: Mapping[str, Tensor]) -> None:
        """A value that reads no metric's state is of one batch, and is averaged over the rows."""
        self.order, rows = list(logs), ops.cast(self.rows, dtypes.FLOAT64)
        for name, value in logs.items():
            if self.state.keys().isdisjoint(topological([value])):
                mean = ops.reduce_mean(ops.cast(value, dtypes.FLOAT64))
                self.terms.append(Term(name, 1.0, Totals(mean * rows, rows)))
            else:
                self.results[name] = value

    @property
    def test_fetches(self) -> list[Tensor]:
        assert self.update is not None
        return [self.update, *self.totals]

    @property
    def variables(self) -> list[Variable]:
        """Those that it changes, and all state of its optimizers."""
        return [*self.assigned, *(v for each in self.optimizers for v in each.variables)]

    def feeds(self, batch: Batch, training: bool) -> dict[Tensor, Any] | None:
        if _form(batch, training) != self._form:
            return None
        arrays = (array for field in batch for array in arrays_of(field))
        feeds = dict(zip(nesting.leaves(self._placeholders), arrays, strict=True))
        fit = all(shapes.compatible(x.shape, np.shape(array)) for x, array in feeds.items())
        return feeds if fit else None


def _form(batch: Batch, training: bool) -> list[Any]:
    forms = ((x, iter(form_of(arrays_of(x)))) for x in batch)
    return [training, *(x is None or nesting.rebuild(x, form, is_one_array) for x, form in forms)]


def _placeholders_for(
    model: Model, batch: Batch, like: Sequence[Sequence[Tensor]] | None
) -> list[list[Tensor]]:
    types = (model.dtype, *(weight.dtype for weight in model.weights), dtypes.FLOAT32)
    floats = next(each for each in types if each is not None and each.kind == "f")

    def shape_of(array: Any, field: int, at: int) -> Shape:
        shape = (None, *np.shape(array)[1:])
        known = shape if like is None else like[field][at].sizes
        return tuple(a if a == b else None for a, b in zip(known, shape, strict=True))

    return [
        [
            placeholder_for(array, floats, Batch._fields[field], shape_of(array, field, at))
            for at, array in enumerate(arrays_of(given))
        ]
        for field, given in enumerate(batch)
    ]


def _data(batch: Batch, placeholders: Sequence[Sequence[Tensor]]) -> Any:
    """As in Keras: ``x``, ``(x, y)`` or ``(x, y, sample_weight)``."""
    x, y, weight = (
        None if given is None else nesting.rebuild(given, iter(tensors), is_one_array)
        for given, tensors in zip(batch, placeholders, strict=True)
    )
    if weight is not None:
        return x, y, weight
    return (x, y) if y is not None else list(x) if isinstance(x, tuple) else x
