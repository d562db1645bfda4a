"""What ``compile`` was told about the loss and the metrics, as part of a saved model.

Ours are stored by their names and arguments. The user's own are stored as graphs.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kelpdist import metrics, nesting, ops
from kelpdist.errors import DataError, UnsupportedError
from kelpdist.graph import shapes
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import rewrite, topological
from kelpdist.metrics import Metric
from kelpdist.metrics.standalone import trace
from kelpdist.nn import losses
from kelpdist.nn.losses.classes import FunctionLoss, like_predictions
from kelpdist.ops import Variable
from kelpdist.ops.program_order import copy_with
from kelpdist.training.network import Network
from kelpdist.training.objective import Objective, Output, called

VERSION = 1
_LOSSES = {name: x for name in losses.__all__ if isinstance(x := getattr(losses, name), type)}
_METRICS = {name: x for name in metrics.__all__ if isinstance(x := getattr(metrics, name), type)}
del _LOSSES["Loss"], _METRICS["Metric"]


def describe(objective: Objective, network: Network) -> tuple[list[Any] | None, list[Tensor]]:
    """An entry for each output, or ``None`` if it cannot be stored; and the entries' inputs."""
    inputs: list[Tensor] = []
    try:
        with network.graph.as_default():
            outputs = objective.outputs(network.output_names, network.output_list)
            given = objective.given_metrics(network.output_names)
            entries = [
                _Describer(output, *objective.fed.get(at, (None, None)), inputs).entry(given[at])
                for at, output in enumerate(outputs)
            ]
    except Exception:
        # The user's code may not take the targets that we guess. The weights must still be saved.
        return None, []
    tensors = (x for x in nesting.leaves(entries) if isinstance(x, Tensor))
    read = topological(tensors, {*inputs, *network.input_list})
    if {x for x in read if isinstance(x, Variable)}.difference(inputs, network.variables):
        return None, []  # Such as a perceptual loss's network, which may dwarf the model.
    return entries, inputs


class _Describer:
    def __init__(
        self, output: Output, target: Tensor | None, weight: Tensor | None, inputs: list[Tensor]
    ) -> None:
        self._output, self._inputs, y = output, inputs, output.prediction
        shape, dtype = y.sizes, y.dtype
        if target is not None:
            shape, dtype = like_predictions(target, y)[0].sizes, target.dtype
        elif isinstance(output.loss, losses.SparseCategoricalCrossentropy):
            shape, dtype = shape[:-1], np.dtype("int64")
        self._target = ops.placeholder(dtype, shape, "y")
        self._weight = ops.placeholder(
            y.dtype, [None] if weight is None else weight.sizes, "weight"
        )
        inputs += [self._target, self._weight]

    def entry(self, given_metrics: Sequence[Any]) -> dict[str, Any]:
        loss = self._output.loss
        # What a name means depends on the class of the loss.
        keeps_names = loss is None or type(loss) in (*_LOSSES.values(), FunctionLoss)
        pairs = zip(given_metrics, self._output.metrics, strict=True)
        return {
            "target": self._target,
            "weight": self._weight,
            "loss": None if loss is None else self._loss(loss),
            "loss_weight": self._output.loss_weight,
            "metrics": [
                x if isinstance(x, str) and keeps_names else self._metric(m) for x, m in pairs
            ],
        }

    def _loss(self, loss: losses.Loss) -> dict[str, Any]:
        if type(loss) in _LOSSES.values():
            return {"class": type(loss).__name__, "arguments": dict(vars(loss))}
        if any(getattr(type(loss), x) is not getattr(losses.Loss, x) for x in ("totals", "reduce")):
            raise UnsupportedError("A file holds only a loss's call.")
        values = called(loss.call, self._target, self._output.prediction)
        return {"values": values, "arguments": {"name": loss.name, "reduction": loss.reduction}}

    def _metric(self, metric: Metric) -> dict[str, Any]:
        if type(metric) in _METRICS.values():
            return {"class": type(metric).__name__, "arguments": _arguments_of(metric)}
        if metric._has_own_state:
            return {"name": metric.name, "state": self._state(metric._clone())}
        assert metric.function is not None
        values = called(metric.function, self._target, self._output.prediction)
        return {"name": metric.name, "values": values}

    def _state(self, metric: Metric) -> dict[str, Any]:
        graph, pair = self._target.graph, (self._target, self._output.prediction)
        programs = {"update": trace(graph, lambda: metric.update_state(*pair))}
        if len(inspect.signature(metric.update_state).parameters) > 2:
            weighted = trace(graph, lambda: metric.update_state(*pair, sample_weight=self._weight))
            programs["weighted update"] = weighted
        programs["reset"], variables = trace(graph, metric.reset_state), metric.variables
        self._inputs += variables
        return {
            "variables": variables,
            "initial": [np.array(variable._initial()) for variable in variables],
            "result": trace(graph, metric.result, returns=True).results,
            **{name: [x.updates.get(v, v) for v in variables] for name, x in programs.items()},
        }


def _arguments_of(metric: Metric) -> dict[str, Any]:
    args, kwargs = metric._arguments
    given = inspect.signature(metric.__init__).bind(*args, **kwargs).arguments  # type: ignore[misc]
    plain = {name: np.asarray(x).tolist() for name, x in given.items() if name != "dtype"}
    return plain | {"name": metric.name} | ({"dtype": metric.dtype} if "dtype" in given else {})


def rebuild(entries: Sequence[Mapping[str, Any]], network: Network) -> Objective:
    stored = [_Stored(entry, y) for entry, y in zip(entries, network.output_list, strict=True)]
    objective = Objective(
        [each.loss() for each in stored],
        [entry["loss_weight"] for entry in entries],
        [each.metrics() for each in stored],
    )
    objective.fed = {at: (entry["target"], entry["weight"]) for at, entry in enumerate(entries)}
    return objective


class _Stored:
    """One output's entry."""

    def __init__(self, entry: Mapping[str, Any], prediction: Tensor) -> None:
        self.entry, self._prediction = entry, prediction

    def loss(self) -> losses.Loss | None:
        if (loss := self.entry["loss"]) is None:
            return None
        if "class" in loss:
            return _LOSSES[loss["class"]](**loss["arguments"])
        return FunctionLoss(self._function(loss["values"]), **loss["arguments"])

    def metrics(self) -> list[Any]:
        return [x if isinstance(x, str) else self._metric(x) for x in self.entry["metrics"]]

    def _metric(self, entry: Mapping[str, Any]) -> Any:
        if "class" in entry:
            return _METRICS[entry["class"]](**entry["arguments"])
        if "state" in entry:
            return _StoredMetric(self, entry["state"], entry["name"])
        return Metric(self._function(entry["values"]), entry["name"])

    def _function(self, values: Tensor) -> Any:
        return lambda y_true, y_pred: _applied([values], self.inputs(y_true, y_pred))[0]

    def inputs(self, y_true: Any, y_pred: Any, weight: Any = None) -> dict[Tensor, Tensor]:
        inputs = {self._prediction: ops.convert_to_tensor(y_pred)}
        for name, given in ("target", y_true), ("weight", weight):
            if given is None:
                continue
            known, given = self.entry[name], ops.convert_to_tensor(given)
            loses_digits = given.dtype.kind == "f" and known.dtype.kind != "f"
            if loses_digits or not shapes.compatible(known.shape, given.shape):
                raise DataError(
                    f"The model's own loss or metric was saved for a {name} of {known.dtype} and "
                    f"the shape {known.shape}, but this one has {given.dtype} and {given.shape}. "
                    "Call compile, or evaluate on such data before you save."
                )
            inputs[known] = ops.cast(given, known.dtype)
        return inputs


class _StoredMetric(Metric):
    def __init__(self, output: _Stored, state: Mapping[str, Any], name: str) -> None:
        super().__init__(name=name)
        self._output, self._programs = output, state
        for value in state["initial"]:
            self.add_variable(value.shape, lambda *_, value=value, **__: value, value.dtype)

    def _computed(self, tensors: Sequence[Tensor], inputs: Mapping[Tensor, Tensor]) -> list[Tensor]:
        state = zip(self._programs["variables"], self._made, strict=True)
        return _applied(tensors, {**dict(state), **inputs})

    def _run(self, program: str, inputs: Mapping[Tensor, Tensor]) -> None:
        values = self._computed(self._programs[program], inputs)
        for variable, value in zip(self._made, values, strict=True):
            ops.assign(variable, value)

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        program = "update" if sample_weight is None else "weighted update"
        if program not in self._programs:
            raise DataError(f"The metric '{self.name}' takes no sample weights.")
        self._run(program, self._output.inputs(y_true, y_pred, sample_weight))

    def result(self) -> Any:
        result = self._programs["result"]
        return nesting.rebuild(result, iter(self._computed(nesting.leaves(result), {})))

    def reset_state(self) -> None:
        self._run("reset", {})


def _applied(outputs: Sequence[Tensor], inputs: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """All that follows from the inputs is made anew, as a read counts from when it was made."""
    fresh = set(inputs.values())

    def again(node: Tensor, operands: list[Tensor]) -> Tensor:
        if fresh.isdisjoint(operands):
            return node
        fresh.add(copy := copy_with(node, operands))
        return copy

    return rewrite(outputs, again, dict(inputs))
