"""What ``compile`` was told, matched to a model's outputs and built into tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kelpdist import checks, ops
from kelpdist.errors import ArgumentError
from kelpdist.graph.graph import name_scope
from kelpdist.graph.tensor import Tensor
from kelpdist.nn import losses, metrics
from kelpdist.nn.losses import weighting
from kelpdist.nn.losses.weighting import Totals


class Term(NamedTuple):
    """``factor * Σ value / Σ weight``, over an epoch's batches, goes into the log ``name``."""

    name: str
    factor: float
    totals: Totals


class Output(NamedTuple):
    name: str
    prediction: Tensor
    loss: losses.Loss | None
    loss_weight: float
    metrics: list[metrics.Metric]


def for_each(what: str, given: Any, names: Sequence[str], default: Any = None) -> list[Any]:
    """One value for all names, a list with one for each, or a dict by name."""
    if isinstance(given, Mapping):
        for key in given:
            checks.among(f"name in {what}", key, names)
        return [given.get(name, default) for name in names]
    if not isinstance(given, (list, tuple)):
        return [default if given is None else given] * len(names)
    if len(given) != len(names):
        raise ArgumentError(
            f"{what} has {len(given)} entries, but there must be one for each of {list(names)}."
        )
    return list(given)


@dataclass(frozen=True)
class Objective:
    loss: Any = None
    loss_weights: Any = None
    metrics: Any = None

    def outputs(self, names: Sequence[str], predictions: Sequence[Tensor]) -> list[Output]:
        chosen = [x if x is None else losses.get(x) for x in for_each("loss", self.loss, names)]
        factors = for_each("loss_weights", self.loss_weights, names, 1.0)
        wanted = self.metrics
        if isinstance(wanted, (list, tuple)) and not any(isinstance(m, list) for m in wanted):
            wanted = [list(wanted)] * len(names)
        listed = [m if isinstance(m, list) else [m] for m in for_each("metrics", wanted, names, [])]
        return [
            Output(name, y, loss, float(factor), [metrics.get(m, loss) for m in own])
            for name, y, loss, factor, own in zip(
                names, predictions, chosen, factors, listed, strict=True
            )
        ]


def build_loss(
    outputs: Sequence[Output],
    targets: Sequence[Tensor | None],
    sample_weights: Sequence[Tensor | None],
    penalties: Sequence[Tensor],
    rows: Tensor,
) -> tuple[Tensor, list[Term]]:
    """The value to minimize, and the terms of the logs."""
    parts: list[Tensor] = []
    terms: list[Term] = []
    for output, target, weight in zip(outputs, targets, sample_weights, strict=True):
        prefix = f"{output.name}_" if len(outputs) > 1 else ""
        if output.loss is not None:
            with name_scope("loss"):
                values = output.loss.call(target, output.prediction)
                totals = output.loss.totals(values, weight)
                parts.append(output.loss_weight * output.loss.reduce(totals))
                totals = _over_rows(totals, values, rows)
            terms.append(Term("loss", output.loss_weight, totals))
            terms += [Term(f"{prefix}loss", 1.0, totals)] if prefix else []
        for metric in output.metrics:
            if any(term.name == prefix + metric.name for term in terms):
                raise ArgumentError(
                    f"Two logs are called {prefix + metric.name!r}. Name one of them with "
                    "kd.metrics.Metric(function, name)."
                )
            with name_scope("metrics"):
                values = metric.function(target, output.prediction)
                totals = _over_rows(weighting.totals(values, weight), values, rows)
            terms.append(Term(prefix + metric.name, 1.0, totals))
    for penalty in penalties:
        parts.append(penalty)
        terms.append(Term("loss", 1.0, _over_rows(weighting.totals(penalty), penalty, rows)))
    if not parts:
        raise ArgumentError("The model has no loss. Pass one to compile, such as loss='mse'.")
    terms.sort(key=lambda term: term.name != "loss")
    return ops.add_n([ops.cast(part, parts[0].dtype) for part in parts], name="loss"), terms


def _over_rows(totals: Totals, values: Tensor, rows: Tensor) -> Totals:
    """A value of the whole batch counts as often as the batch has rows."""
    if values.shape != ():
        return totals
    return Totals(*(total * ops.cast(rows, total.dtype) for total in totals))
