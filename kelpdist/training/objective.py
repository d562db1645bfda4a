"""What ``compile`` was told, matched to a model's outputs and built into tensors."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from kelpdist import checks, console, metrics, ops
from kelpdist.errors import ArgumentError
from kelpdist.graph.graph import name_scope
from kelpdist.graph.tensor import Tensor
from kelpdist.metrics import Mean, Metric, MetricLike
from kelpdist.nn import losses
from kelpdist.nn.losses import LossLike, weighting
from kelpdist.nn.losses.classes import like_predictions
from kelpdist.nn.losses.weighting import Totals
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
    metrics: list[Metric]
    prefix: str  # Of the names of its logs.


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


class Objective:
    def __init__(
        self,
        loss: Losses | None = None,
        loss_weights: LossWeights | None = None,
        metrics: Metrics | None = None,
    ) -> None:
        self.loss, self.loss_weights, self.metrics = loss, loss_weights, metrics
        # By output, the placeholders of the latest step's target and weight.
        self.fed: dict[int, tuple[Tensor | None, Tensor | None]] = {}
        self._resolved: list[list[Metric]] = []
        self._trackers: dict[str, Mean] = {}

    def outputs(self, names: Sequence[str], predictions: Sequence[Tensor]) -> list[Output]:
        factors = for_each("loss_weights", self.loss_weights, names, 1.0)
        parts = names, predictions, self._losses(names), factors, self._metrics(names)
        return [
            Output(name, y, loss, float(factor), own, f"{name}_" if len(names) > 1 else "")
            for name, y, loss, factor, own in zip(*parts, strict=True)
        ]

    def _losses(self, names: Sequence[str]) -> list[losses.Loss | None]:
        return [x if x is None else losses.get(x) for x in for_each("loss", self.loss, names)]

    def given_metrics(self, names: Sequence[str]) -> list[list[MetricLike]]:
        wanted = self.metrics
        if isinstance(wanted, (list, tuple)) and not any(isinstance(m, list) for m in wanted):
            wanted = [list(wanted)] * len(names)
        return [m if isinstance(m, list) else [m] for m in for_each("metrics", wanted, names, [])]

    def _metrics(self, names: Sequence[str]) -> list[list[Metric]]:
        """All steps share them, as they hold state. One for several outputs is copied."""
        if len(self._resolved) != len(names):
            resolved: list[list[Metric]] = []
            for given, loss in zip(self.given_metrics(names), self._losses(names), strict=True):
                taken = [metric for earlier in resolved for metric in earlier]
                found = (metrics.get(each, loss) for each in given)
                resolved.append(
                    [_another(metric) if metric in taken else metric for metric in found]
                )
            self._resolved = resolved
        return self._resolved

    def tracker(self, name: str) -> Mean:
        """For a loss, in a model's own step."""
        if name not in self._trackers:
            self._trackers[name] = Mean(name)
        return self._trackers[name]

    def known_metrics(self, names: Sequence[str] | None) -> list[Metric]:
        """Until the outputs' ``names`` are known, a flat list is taken to be for one output."""
        given = self.loss, *(self.metrics if isinstance(self.metrics, list) else [self.metrics])
        if names is not None:
            self._metrics(names)
        elif not self._resolved and not any(isinstance(x, (Mapping, list, tuple)) for x in given):
            self._metrics(["output"])
        if self.loss is not None:
            self.tracker("loss")
        trackers = sorted(self._trackers.values(), key=lambda each: each.name != "loss")
        return [*trackers, *(metric for own in self._resolved for metric in own)]


def _another(metric: Metric) -> Metric:
    if metric._has_own_state:
        return metric._clone()
    return Metric(metric.function, metric.name)


def build_loss(
    outputs: Sequence[Output],
    targets: Sequence[Tensor | None],
    sample_weights: Sequence[Tensor | None],
    penalties: Sequence[Tensor],
    rows: Tensor,
) -> tuple[Tensor, list[Term], Parts]:
    """The value to minimize, the terms of the logs that are means, and the value's parts."""
    parts: Parts = []
    terms: list[Term] = []
    for output, target, weight in zip(outputs, targets, sample_weights, strict=True):
        prefix = output.prefix
        target = None if target is None else _prepared(target, output, weight)
        if output.loss is not None:
            with name_scope("loss"):
                values = called(output.loss.call, target, output.prediction)
                totals = output.loss.totals(values, weight)
                part = output.loss_weight * output.loss.reduce(totals)
                share: Weight = "sum" if output.loss.reduction in ("sum", "none") else totals.weight
                parts.append((part, None if values.shape == () else share))
                totals = _over_rows(totals, values, rows)
            terms.append(Term("loss", output.loss_weight, totals))
            terms += [Term(f"{prefix}loss", 1.0, totals)] if prefix else []
        for metric in output.metrics:
            if metric._has_own_state:
                continue
            assert metric.function is not None
            with name_scope("metrics"):
                values = called(metric.function, target, output.prediction)
                totals = _over_rows(weighting.totals(values, weight), values, rows)
            terms.append(Term(prefix + metric.name, 1.0, totals))
            if target is not None and depends_on_batching(values, [target, output.prediction]):
                _warn_of_batching(metric, values)
    for penalty in penalties:
        parts.append((penalty, None))
        terms.append(Term("loss", 1.0, _over_rows(weighting.totals(penalty), penalty, rows)))
    if not parts:
        raise ArgumentError(
            "The model has no loss. Pass one to compile, such as loss='mse'; or write both "
            "train_step and test_step."
        )
    terms.sort(key=lambda term: term.name != "loss")
    dtype = parts[0][0].dtype
    return ops.add_n([ops.cast(part, dtype) for part, _ in parts], name="loss"), terms, parts


def log_names(outputs: Sequence[Output]) -> list[tuple[str, Metric | None]]:
    """All logs, in their order."""
    logs: list[tuple[str, Metric | None]] = [("loss", None)]
    for output in outputs:
        logs += [(f"{output.prefix}loss", None)] if output.prefix and output.loss else []
        for metric in output.metrics:
            if (name := output.prefix + metric.name) in dict(logs):
                raise ArgumentError(
                    f"Two logs are called {name!r}. Give one metric another name=, and wrap a "
                    "function in kd.metrics.Metric(function, name)."
                )
            logs.append((name, metric))
    return logs


def update_metric(metric: Metric, output: Output, target: Tensor, weight: Tensor | None) -> None:
    if type(metric).update_state is Mean.update_state:
        raise ArgumentError(
            f"'{metric.name}' averages the values that it is given, and compile would give it "
            "targets. Update it in train_step, or pass a function of (y_true, y_pred)."
        )
    weighted = {} if weight is None else {"sample_weight": weight}
    with name_scope("metrics"):
        metric.update_state(_prepared(target, output, weight), output.prediction, **weighted)


def called(function: Callable[..., Any], target: Tensor | None, prediction: Tensor) -> Tensor:
    prints = len(loose_prints(prediction.graph))
    values = ops.convert_to_tensor(function(target, prediction))
    return with_prints(values, prediction.graph, since=prints)


def _warn_of_batching(metric: Metric, values: Tensor) -> None:
    console.warn_once(
        f"The metric '{metric.name}' is not a mean over rows, so its log changes with the batch "
        "size: it is the mean of the batches' values. For the value on all the data, write it as "
        "a subclass of kd.metrics.Metric, with update_state and result.",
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
