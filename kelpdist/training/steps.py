"""A model's graph for batches of one form: the placeholders, the loss and the update."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from kelpdist import ops
from kelpdist.errors import ArgumentError, DataError
from kelpdist.graph import dtypes, shapes
from kelpdist.graph.dtypes import DType
from kelpdist.graph.shapes import Shape
from kelpdist.graph.tensor import Tensor
from kelpdist.nn import losses
from kelpdist.optimizers import Optimizer
from kelpdist.training.batches import Batch, arrays_of, is_one_array
from kelpdist.training.network import Network
from kelpdist.training.objective import Objective, Output, build_loss, for_each, micro_batch_weights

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


class Steps:
    """Runs ``training_fetches`` to train, and ``totals`` alone to evaluate."""

    def __init__(
        self, network: Network, objective: Objective, penalties: Sequence[Tensor], batch: Batch
    ) -> None:
        self.network = network
        self._names = network.output_names
        outputs = objective.outputs(self._names, network.output_list)
        self._needs_target = [bool(output.loss or output.metrics) for output in outputs]
        targets, weights = self._targets_and_weights(batch)
        self._targets = [
            y if y is None else _target_for(output, y)
            for output, y in zip(outputs, targets, strict=True)
        ]
        self._weights = [
            w if w is None else ops.placeholder(out.prediction.dtype, [None] * np.ndim(w), "weight")
            for out, w in zip(outputs, weights, strict=True)
        ]
        rows = ops.shape(network.input_list[0])[0]
        self.loss, self.terms, self._parts = build_loss(
            outputs, self._targets, self._weights, penalties, rows
        )
        self.totals = [rows, *(total for term in self.terms for total in term.totals)]
        self.update: Tensor | None = None
        self.guard: Tensor | None = None
        self.checked: list[Tensor] = []  # What the guard reads.
        self._form = _form_of(targets + weights)

    @property
    def training_fetches(self) -> list[Tensor | None]:
        return [self.update, self.guard, *self.totals]

    def gradients(self, optimizer: Optimizer, variables: Sequence[ops.Variable]) -> list[Any]:
        """The (gradient, variable) pairs for ``apply_gradients``."""
        if not optimizer.gradient_accumulation_steps:
            return optimizer.compute_gradients(self.loss, variables)
        weight = micro_batch_weights(self.loss, self._parts, rows=self.totals[0])
        return optimizer.compute_gradients(self.loss, variables, weight=weight)

    def _targets_and_weights(self, batch: Batch) -> tuple[list[Any], list[Any]]:
        wanted = [
            name for name, needs in zip(self._names, self._needs_target, strict=True) if needs
        ]
        if wanted and batch.y is None:
            raise ArgumentError(
                "The loss needs targets. Pass y, or let the loader yield (x, y); for an "
                "autoencoder, y is x."
            )
        complete = len(arrays_of(batch.y)) == len(self._names)
        names = self._names if complete else wanted
        given = dict(zip(names, in_order("y", batch.y, names), strict=True)) if wanted else {}
        targets = [given[name] if name in wanted else None for name in self._names]
        return targets, in_order("sample_weight", batch.sample_weight, self._names, partial=True)

    def feeds(self, batch: Batch, training: bool) -> dict[Tensor, Any] | None:
        """``None`` if the batch has another form than the one that this graph was built for."""
        feeds = input_feeds(self.network, batch.x, training)
        targets, weights = self._targets_and_weights(batch)
        if _form_of(targets + weights) != self._form:
            return None
        pairs = zip(self._targets + self._weights, targets + weights, strict=True)
        return feeds | {tensor: array for tensor, array in pairs if tensor is not None}

    def route(self, feeds: Mapping[Tensor, Any]) -> Callable[[Batch], dict[Tensor, Any]]:
        """Quickly the feeds of further batches of the same ``Batch.form`` as gave ``feeds``."""
        fields: list[Sequence[Tensor | None]]
        fields = [self.network.input_list, self._targets, self._weights]
        places = [(x, at) for at, tensors in enumerate(fields) for x in tensors if x is not None]
        template = {**feeds, **dict.fromkeys(x for x, _ in places)}  # It keeps no batch alive.
        return lambda batch: template | {tensor: batch[at] for tensor, at in places}


def _form_of(arrays: Sequence[Any]) -> list[tuple[int, bool] | None]:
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
    if isinstance(output.loss, _CLASS_LOSSES):
        return ops.placeholder(dtypes.INT64, shape, "y")
    floats = output.prediction.dtype if output.prediction.dtype.kind == "f" else dtypes.FLOAT32
    if len(given) == len(predicted) and shapes.compatible(shape, predicted):
        return ops.placeholder(floats, shape, "y")
    return placeholder_for(array, floats, "y", shape)


class Tally:
    """Adds up batches' totals, so that a logged mean does not depend on how rows were batched."""

    def __init__(self) -> None:
        self.rows = 0
        self.terms: list[tuple[str, float]] = []
        self.sums: list[float] = []

    def add(self, steps: Steps, fetched: Sequence[Any]) -> None:
        if not self.sums:
            self.terms = [(term.name, term.factor) for term in steps.terms]
            self.sums = [0.0] * (len(fetched) - 1)
        self.rows += int(fetched[0])
        self.sums = [total + float(new) for total, new in zip(self.sums, fetched[1:], strict=True)]

    def logs(self, prefix: str = "") -> dict[str, float]:
        logs: dict[str, float] = {}
        for (name, factor), value, weight in zip(
            self.terms, self.sums[::2], self.sums[1::2], strict=True
        ):
            logs[prefix + name] = logs.get(prefix + name, 0.0) + factor * value / (weight or 1)
        return logs
