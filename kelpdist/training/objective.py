"""What ``compile`` was told, matched to a model's outputs and built into tensors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from kelpdist import checks, console, ops
from kelpdist.errors import ArgumentError
from kelpdist.graph.graph import name_scope
from kelpdist.graph.tensor import Tensor
from kelpdist.nn import losses, metrics
from kelpdist.nn.losses import LossLike, weighting
from kelpdist.nn.losses.classes import like_predictions
from kelpdist.nn.losses.weighting import Totals
from kelpdist.nn.metrics import MetricLike
from kelpdist.ops.debugging import loose_prints, with_prints
from kelpdist.optimizers.accumulation import Weight
from kelpdist.optimizers.terms import STEADY, SUMMED, Terms
from kelpdist.training.metric_forms import depends_on_batching

# What a loss adds up, each with its weight among micro-batches, or None if a user's code hides it.
Parts: TypeAlias = list[tuple[Tensor, Weight | None]]

# What ``compile`` takes: one entry for all outputs, or a list or a dict by name with one for each.
Losses: TypeAlias = LossLike | Sequence[LossLike | None] | Mapping[str, LossLike | None]
LossWeights: TypeAlias = float | Sequence[float] | Mapping[str, float]
Metrics: TypeAlias = (
    MetricLike
    | Sequence[MetricLike | list[MetricLike]]
    | Mapping[str, MetricLike | list[MetricLike]]
)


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
    loss: Losses | None = None
    loss_weights: LossWeights | None = None
    metrics: Metrics | None = None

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
) -> tuple[Tensor, list[Term], Parts]:
    """The value to minimize, the terms of the logs, and the value's parts."""
    parts: Parts = []
    terms: list[Term] = []
    for output, target, weight in zip(outputs, targets, sample_weights, strict=True):
        prefix = f"{output.name}_" if len(outputs) > 1 else ""
        target = None if target is None else _prepared(target, output, weight)
        if output.loss is not None:
            with name_scope("loss"):
                values = _called(output.loss.call, target, output.prediction)
                totals = output.loss.totals(values, weight)
                part = output.loss_weight * output.loss.reduce(totals)
                share: Weight = "sum" if output.loss.reduction in ("sum", "none") else totals.weight
                parts.append((part, None if values.shape == () else share))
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
                values = _called(metric.function, target, output.prediction)
                totals = _over_rows(weighting.totals(values, weight), values, rows)
            terms.append(Term(prefix + metric.name, 1.0, totals))
            if target is not None and depends_on_batching(values, [target, output.prediction]):
                _warn_of_batching(metric, values)
    for penalty in penalties:
        parts.append((penalty, None))
        terms.append(Term("loss", 1.0, _over_rows(weighting.totals(penalty), penalty, rows)))
    if not parts:
        raise ArgumentError("The model has no loss. Pass one to compile, such as loss='mse'.")
    terms.sort(key=lambda term: term.name != "loss")
    dtype = parts[0][0].dtype
    return ops.add_n([ops.cast(part, dtype) for part, _ in parts], name="loss"), terms, parts


def _called(function: Callable[..., Any], target: Tensor | None, prediction: Tensor) -> Tensor:
    prints = len(loose_prints(prediction.graph))
    values = ops.convert_to_tensor(function(target, prediction))
    return with_prints(values, prediction.graph, since=prints)


def _warn_of_batching(metric: metrics.Metric, values: Tensor) -> None:
    console.warn_once(
        f"The metric '{metric.name}' is not a mean over rows, so its log changes with the batch "
        "size: it is the mean of the batches' values. For the value on all the data, log its parts "
        "as metrics with a value for each row, or compute it from predict.",
        values.site,
        about=values.graph,
    )


def _prepared(target: Tensor, output: Output, weight: Tensor | None) -> Tensor:
    # In a user's own loss, targets (N,) against predictions (N, 1) would broadcast to (N, N).
    target, _ = like_predictions(target, output.prediction)
    if weight is None or weight.ndim > target.ndim:
        return target
    # Masking the loss is not enough: the gradient would be 0 times NaN, and a label out of range.
    masked = ops.expand_dims(ops.equal(weight, 0), range(weight.ndim, target.ndim))
    if isinstance(output.loss, losses.SparseCategoricalCrossentropy):
        return ops.where(masked, 0, target)
    return (
        ops.where(masked & ~ops.is_finite(target), 0, target)
        if target.dtype.kind == "f"
        else target
    )


def micro_batch_weights(loss: Tensor, parts: Parts, rows: Tensor) -> dict[Tensor, Weight]:
    """An optimizer's ``weight=``. It refuses the terms that are left out here as unclear."""
    graph = Terms(loss)

    def shared(weight: Weight) -> Weight:
        # Terms with one weight share a backward pass.
        return rows if isinstance(weight, Tensor) and graph.counts_rows(weight) else weight

    weights = {part: shared(weight) for part, weight in parts if weight is not None}
    for term in graph.addends(loss, kept=weights):
        if term in weights or not graph.reads_data(term):
            continue
        divisors = set(map(shared, graph.divisors(term)))
        if graph.growth[term] == SUMMED:
            weights[term] = "sum"
        elif graph.growth[term] == STEADY and len(divisors) == 1:
            weights[term] = divisors.pop()
    return weights


def _over_rows(totals: Totals, values: Tensor, rows: Tensor) -> Totals:
    """A value of the whole batch counts as often as the batch has rows."""
    if values.shape is None or None in values.shape:
        return totals
    return Totals(*(total * ops.cast(rows, total.dtype) for total in totals))
