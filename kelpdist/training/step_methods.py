"""The methods of a ``Model`` that make up a step, for subclasses to override."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

from kelpdist import nesting, ops
from kelpdist.errors import UnsupportedError
from kelpdist.graph.tensor import Tensor
from kelpdist.layers import Layer
from kelpdist.layers.records import shadowable_property
from kelpdist.metrics import Metric
from kelpdist.training.batches import Batch
from kelpdist.training.network import leaf_names
from kelpdist.training.objective import Output, build_loss, update_metric
from kelpdist.training.steps import as_target, targets_and_weights

if TYPE_CHECKING:
    from kelpdist.optimizers import Optimizer
    from kelpdist.training.runner import Runner


class StepsMixin(Layer):
    """Unless one of these is overridden, ``fit`` builds the same step without calling them."""

    optimizer: Optimizer | None
    _runner: Runner

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "predict_step" in vars(cls):
            raise UnsupportedError(
                f"{cls.__name__}.predict_step would never be called. Move its work into call."
            )

    def _has_own_step(self, training: bool) -> bool:
        names = "train_step" if training else "test_step", "compute_loss", "compute_metrics"
        return any(getattr(type(self), name) is not getattr(StepsMixin, name) for name in names)

    def train_step(self, data: Any) -> dict[str, Any]:
        """Build one step of ``fit``. Override it to train in your own way.

        It runs once for each form of batch, on tensors. Every assignment, optimizer step and
        ``update_state`` in it then happens in each step, in the order written: later ops read the
        new values. Layers that are not told otherwise are in training mode.

        Args:
            data: ``x``, ``(x, y)`` or ``(x, y, sample_weight)``, as ``fit`` was given them.

        Returns:
            What to log, by name. A metric's result is logged as it stands after the latest step,
            and any other value as its mean over the epoch's rows.
        """
        batch, y_pred, loss, rows = _forward(self, data, training=True)
        assert self.optimizer is not None
        weights = [weight for weight in self.trainable_weights if weight.dtype.kind == "f"]
        self.optimizer.minimize(loss, weights, weight=rows)
        return self.compute_metrics(batch.x, batch.y, y_pred, batch.sample_weight)

    def test_step(self, data: Any) -> dict[str, Any]:
        """Build one step of ``evaluate`` and of validation, as ``train_step`` does for ``fit``.

        Args:
            data: ``x``, ``(x, y)`` or ``(x, y, sample_weight)``.
        """
        batch, y_pred, *_ = _forward(self, data, training=False)
        return self.compute_metrics(batch.x, batch.y, y_pred, batch.sample_weight)

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        """The loss that ``compile`` was given, with the penalties and ``add_loss`` terms.

        Args:
            x: The inputs, for an override to use.
            y: The targets.
            y_pred: What the model made of ``x``.
            sample_weight: Each row's weight.
            training: Whether this is a step of training, for an override to use.
        """
        outputs = [each._replace(metrics=[]) for each in _matched(self, y_pred)]
        rows = ops.shape(outputs[0].prediction)[0]
        loss, terms, _ = build_loss(
            outputs, *_targets(outputs, y, sample_weight), self.losses, rows
        )
        for name, _factor, totals in terms:
            if name != "loss":
                self._runner.objective.tracker(name).update_state(totals.mean(), totals.weight)
        return loss

    def compute_metrics(
        self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None
    ) -> dict[str, Any]:
        """Update the metrics that ``compile`` was given, and return the results of ``metrics``.

        Args:
            x, y, y_pred, sample_weight: As for ``compute_loss``.
        """
        outputs, names = _matched(self, y_pred), {}
        for output, *given in zip(outputs, *_targets(outputs, y, sample_weight), strict=True):
            for metric in output.metrics:
                update_metric(metric, output, *given)
                names[metric] = output.prefix + metric.name
        return {names.get(each, each.name): each.result() for each in [*self.metrics, *names]}

    @shadowable_property
    def metrics(self) -> list[Metric]:
        """The tracker of the loss, the metrics from ``compile``, and those that are attributes.

        A step's metrics are reset before each epoch and each evaluation, listed here or not.
        """
        held = (each for each in nesting.leaves(self._attributes()) if isinstance(each, Metric))
        return list(dict.fromkeys([*self._runner.compiled_metrics(), *held]))


def _forward(model: StepsMixin, data: Any, training: bool) -> tuple[Batch, Any, Tensor, Tensor]:
    batch = Batch(*data) if isinstance(data, tuple) else Batch(data)
    y_pred = model(batch.x, training=training)
    takes_flag = "training" in inspect.signature(model.compute_loss).parameters
    flag = {"training": training} if takes_flag else {}
    loss = model.compute_loss(batch.x, batch.y, y_pred, batch.sample_weight, **flag)
    rows = ops.shape(nesting.leaves(batch.x)[0])[0]
    model._runner.objective.tracker("loss").update_state(loss, rows)
    return batch, y_pred, loss, rows


def _matched(model: StepsMixin, y_pred: Any) -> list[Output]:
    predictions, network = nesting.leaves(y_pred), model._runner.network
    if network is not None and len(network.output_names) == len(predictions):
        return model._runner.objective.outputs(network.output_names, predictions)
    names = leaf_names(y_pred, [model.name] * len(predictions))
    return model._runner.objective.outputs(names, predictions)


def _targets(outputs: list[Output], y: Any, sample_weight: Any) -> tuple[list[Any], list[Any]]:
    targets, weights = targets_and_weights(outputs, Batch(None, y, sample_weight))
    return list(map(as_target, outputs, targets)), weights
