"""A model's graph for batches of one form: the placeholders, the logs and the update."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from kelpdist import ops
from kelpdist.errors import ArgumentError, DataError, GraphError
from kelpdist.graph import dtypes, shapes
from kelpdist.graph.dtypes import DType
from kelpdist.graph.shapes import Shape
from kelpdist.graph.tensor import Tensor
from kelpdist.metrics import Metric
from kelpdist.nn import losses
from kelpdist.ops import Variable, program_order
from kelpdist.ops.averages import tracked_statistics
from kelpdist.ops.guards import require_finite
from kelpdist.optimizers import LBFGS, Optimizer
from kelpdist.training.batches import Batch, arrays_of, is_one_array
from kelpdist.training.network import Network
from kelpdist.training.objective import (
    Objective,
    Output,
    Term,
    build_loss,
    for_each,
    log_names,
    micro_batch_weights,
    update_metric,
)

_CLASS_LOSSES = (losses.SparseCategoricalCrossentropy,)


def in_order(what: str, given: Any, names: Sequence[str], partial: bool = False) -> list[Any]:
    """One array for each name, from a dict by name or from a list."""
    if isinstance(given, Mapping):
        if len(names) == 1 and len(given) == 1:
            return list(given.values())
        arrays = for_each(what, given, names)
    else:
        one = not isinstance(given, (list, tuple)) or is_one_array(given)
        arrays = [given] * (len(names) if partial else 1) if one else list(given)
    if len(arrays) != len(names) or (not partial and any(each is None for each in arrays)):
        raise DataError(
            f"{what} must hold one array for each of {list(names)}, as a list or a dict by name; "
            f"it holds {len(arrays_of(given))}."
        )
    return arrays


def input_feeds(network: Network, x: Any, training: bool) -> dict[Tensor, Any]:
    names = network.input_names
    nested = len(arrays_of(x)) == len(names) and not isinstance(x, Mapping)
    arrays = arrays_of(x) if nested else in_order("x", x, names)
    feeds = dict(zip(network.input_list, arrays, strict=True))
    return feeds | dict.fromkeys(network.flags, np.array(training))


def placeholder_for(array: Any, floats: DType, name: str, shape: Shape | None = None) -> Tensor:
    """Floats take the model's type; integers stay integers, for labels and look-ups."""
    array = array if isinstance(getattr(array, "dtype", None), np.dtype) else np.asarray(array)
    if array.dtype.kind not in dtypes.ANYTHING:
        raise DataError(f"{name} must hold numbers, but its type is {array.dtype}. Convert it.")
    dtype = floats if array.dtype.kind == "f" else dtypes.INT64
    return ops.placeholder(dtype, shape or (None, *array.shape[1:]), name)


def flat_logs(given: Mapping[Any, Any], prefix: str = "") -> dict[str, Tensor]:
    """A metric's result may be a dict, whose entries are then logged under their own names."""
    logs: dict[str, Tensor] = {}
    for name, value in given.items():
        if isinstance(value, Mapping):
            logs |= flat_logs(value, prefix)
        else:
            logs[f"{prefix}{name}"] = ops.convert_to_tensor(value)
    return logs


class Step:
    """Runs ``training_fetches`` to train, and ``test_fetches`` to evaluate."""

    def __init__(self, rows: Tensor, fields: Sequence[Sequence[Tensor | None]]) -> None:
        """``fields`` are the placeholders for each field of a ``Batch``."""
        self.rows, self._fields = rows, fields
        self.order: list[str] = []  # The names of all logs.
        self.terms: list[Term] = []  # Of those that are means over the rows.
        self.results: dict[str, Tensor] = {}  # The others, which follow from the metrics' state.
        self.means: dict[str, Metric] = {}  # The metrics that stand for terms, by their logs.
        self.metrics: dict[str, Metric] = {}
        self.state: dict[Variable, Tensor] = {}  # The metrics' variables, and their new values.
        self.update: Tensor | None = None
        self.guard: Tensor | None = None
        self.checked: list[Tensor] = []  # What the guard reads.
        # Each takes the session and the feeds before the run, and tells if it has converged.
        self.descents: list[Callable[[Any, Mapping[Tensor, Any]], bool]] = []

    @functools.cached_property
    def totals(self) -> list[Tensor]:
        sums = (total for term in self.terms for total in term.totals)
        return [self.rows, *sums, *self.results.values(), *self.state.values()]

    @property
    def training_fetches(self) -> list[Tensor | None]:
        return [self.update, self.guard, *self.totals]

    @property
    def test_fetches(self) -> list[Tensor]:
        """They end with ``totals``."""
        return self.totals

    def take_state(self, metrics: Sequence[Metric], updates: Mapping[Variable, Tensor]) -> None:
        self.metrics = {f"{at} {metric.name}": metric for at, metric in enumerate(metrics)}
        self.state = {v: updates.get(v, v) for metric in metrics for v in metric.variables}

    def set_guard(self, loss: Tensor, gradients: Sequence[Tensor]) -> None:
        statistics = tracked_statistics([loss, *self.totals, *gradients])
        self.checked = [loss, *gradients, *statistics]
        self.guard = require_finite(loss, gradients, statistics)

    def feeds(self, batch: Batch, training: bool) -> dict[Tensor, Any] | None:
        """``None`` if the batch has another form than the one that this graph was built for."""
        raise NotImplementedError

    def route(self, feeds: Mapping[Tensor, Any]) -> Callable[[Batch], dict[Tensor, Any]]:
        """Quickly the feeds of further batches of the same ``Batch.form`` as gave ``feeds``."""
        places = [(x, at) for at, field in enumerate(self._fields) for x in field if x is not None]
        template = {**feeds, **dict.fromkeys(x for x, _ in places)}  # It keeps no batch alive.
        return lambda batch: template | {tensor: batch[at] for tensor, at in places}


class CompiledStep(Step):
    """The step that ``compile`` describes. One graph serves training and evaluation."""

    def __init__(
        self, network: Network, objective: Objective, penalties: Sequence[Tensor], batch: Batch
    ) -> None:
        self.network = network
        self._outputs = outputs = objective.outputs(network.output_names, network.output_list)
        targets, weights = targets_and_weights(outputs, batch)
        self._form = form_of(targets + weights)
        self._targets = [
            y if y is None else _target_for(output, y)
            for output, y in zip(outputs, targets, strict=True)
        ]
        self._weights = [
            w if w is None else ops.placeholder(out.prediction.dtype, [None] * np.ndim(w), "weight")
            for out, w in zip(outputs, weights, strict=True)
        ]
        rows = ops.shape(network.input_list[0])[0]
        super().__init__(rows, [network.input_list, self._targets, self._weights])
        logs = log_names(outputs)
        self.loss, self.terms, self._parts = build_loss(
            outputs, self._targets, self._weights, penalties, rows
        )
        self._add_metrics_with_state(logs)
        self.means = {name: x for name, x in logs if x is not None and not x._has_own_state}
        if objective.loss is not None:
            self.means["loss"] = objective.tracker("loss")
        objective.fed = dict(enumerate(zip(self._targets, self._weights, strict=True)))

    def _add_metrics_with_state(self, logs: Sequence[tuple[str, Metric | None]]) -> None:
        found: dict[Metric | None, dict[str, Tensor]] = {}
        with program_order.recording(self.rows.graph) as program:
            for output, y, weight in zip(self._outputs, self._targets, self._weights, strict=True):
                for metric in (each for each in output.metrics if each._has_own_state):
                    assert y is not None
                    update_metric(metric, output, y, weight)
                    found[metric] = flat_logs({metric.name: metric.result()}, output.prefix)
            results = {name: x for each in found.values() for name, x in each.items()}
            values, updates = program.resolve(list(results.values()))
        self.order = [each for name, metric in logs for each in found.get(metric, [name])]
        self.results = dict(zip(results, values, strict=True))
        self.take_state(program.metrics, updates)
        for variable in updates.keys() - self.state.keys():
            raise GraphError(
                f"A metric assigns to {variable.label}, which would never be reset. Make it with "
                "the metric's add_variable."
            )

    def build_update(self, optimizer: Optimizer, variables: Sequence[Variable]) -> None:
        if isinstance(optimizer, LBFGS):
            with program_order.recording(self.rows.graph) as program:
                self.update = optimizer.minimize(self.loss, variables)
            self.descents = program.descents
            return self.set_guard(self.loss, [])
        if optimizer.gradient_accumulation_steps:
            weight = micro_batch_weights(self.loss, self._parts, self.rows)
            pairs = optimizer.compute_gradients(self.loss, variables, weight=weight)
        else:
            pairs = optimizer.compute_gradients(self.loss, variables)
        self.update = optimizer.apply_gradients(pairs)
        self.set_guard(self.loss, [g for g, _ in pairs if g is not None])

    def feeds(self, batch: Batch, training: bool) -> dict[Tensor, Any] | None:
        feeds = input_feeds(self.network, batch.x, training)
        targets, weights = targets_and_weights(self._outputs, batch)
        if form_of(targets + weights) != self._form:
            return None
        pairs = zip(self._targets + self._weights, targets + weights, strict=True)
        return feeds | {tensor: array for tensor, array in pairs if tensor is not None}


def targets_and_weights(outputs: Sequence[Output], batch: Batch) -> tuple[list[Any], list[Any]]:
    """For each output, or ``None``."""
    every = [output.name for output in outputs]
    wanted = [output.name for output in outputs if output.loss or output.metrics]
    if wanted and batch.y is None:
        raise ArgumentError(
            "The loss needs targets. Pass y, or let the loader yield (x, y); for an "
            "autoencoder, y is x."
        )
    names = every if len(arrays_of(batch.y)) == len(every) else wanted
    given = dict(zip(names, in_order("y", batch.y, names), strict=True)) if wanted else {}
    targets = [given[name] if name in wanted else None for name in every]
    return targets, in_order("sample_weight", batch.sample_weight, every, partial=True)


def form_of(arrays: Sequence[Any]) -> list[tuple[int, bool] | None]:
    return [None if array is None else (np.ndim(array), _holds_floats(array)) for array in arrays]


def _holds_floats(array: Any) -> bool:
    dtype = getattr(array, "dtype", None)
    return (dtype if isinstance(dtype, np.dtype) else np.asarray(array).dtype).kind == "f"


def takes_kind(placeholder: Tensor, array: Any) -> bool:
    return placeholder.dtype.kind == "f" or not _holds_floats(array)


def _target_for(output: Output, array: Any) -> Tensor:
    """Sizes that the prediction leaves open, such as a sequence's length, stay open."""
    given, predicted = np.shape(array), output.prediction.sizes
    is_open = [axis == 0 or predicted[axis : axis + 1] == (None,) for axis in range(len(given))]
    shape = shapes.as_shape(None if o else n for o, n in zip(is_open, given, strict=True))
    if (dtype := _target_type(output, shape)) is not None:
        return ops.placeholder(dtype, shape, "y")
    return placeholder_for(array, _floats_of(output), "y", shape)


def as_target(output: Output, given: Any) -> Tensor | None:
    """A tensor in the type that ``_target_for`` would have fed it in."""
    if given is None:
        return None
    given = ops.convert_to_tensor(given)
    dtype = _target_type(output, given.sizes)
    return given if dtype is None else ops.cast(given, dtype)


def _target_type(output: Output, shape: Shape) -> DType | None:
    """``None`` if the data decides."""
    if isinstance(output.loss, _CLASS_LOSSES):
        return dtypes.INT64
    predicted = output.prediction.sizes
    is_alike = len(shape) == len(predicted) and shapes.compatible(shape, predicted)
    return _floats_of(output) if is_alike else None


def _floats_of(output: Output) -> DType:
    return output.prediction.dtype if output.prediction.dtype.kind == "f" else dtypes.FLOAT32
