"""Losses with Keras's names and arguments, for ``Model.compile``."""

from collections.abc import Callable
from typing import Any, TypeAlias

from kelpdist import checks, ops
from kelpdist.errors import ShapeError
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor
from kelpdist.nn.activations import softmax_p
from kelpdist.nn.losses import functions, weighting
from kelpdist.ops.identity import identity_p

_REDUCTIONS = ("mean_with_sample_weight", "sum_over_batch_size", "mean", "sum", "none")
# Probabilities are kept this far from 0 and 1, as in Keras.
_EPSILON = 1e-7


class Loss:
    """``call`` gives a value for each example, and calling the loss reduces them.

    By default that is the mean, weighted by ``sample_weight`` and divided by the weights' sum.
    ``"sum_over_batch_size"`` (or ``"mean"``) divides by the number of values instead.
    """

    def __init__(
        self, *, reduction: str | None = "mean_with_sample_weight", name: str | None = None
    ) -> None:
        self.reduction = checks.among("reduction", reduction or "none", _REDUCTIONS)
        self.name = name or type(self).__name__

    def call(self, y_true: Any, y_pred: Tensor) -> Tensor:
        raise NotImplementedError

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Tensor:
        values = self.call(y_true, ops.convert_to_tensor(y_pred))
        if self.reduction != "none":
            return self.reduce(self.totals(values, sample_weight))
        if sample_weight is None:
            return values
        return weighting.weighted(values, weighting.spread(sample_weight, values))

    def totals(self, values: Tensor, sample_weight: Any) -> weighting.Totals:
        totals = weighting.totals(values, sample_weight)
        if self.reduction == "mean_with_sample_weight":
            return totals
        return totals._replace(weight=ops.count(values, None, totals.value.dtype))

    def reduce(self, totals: weighting.Totals) -> Tensor:
        return totals.value if self.reduction in ("sum", "none") else totals.mean()


# A name, a loss or its class, or a function of (y_true, y_pred).
LossLike: TypeAlias = str | Loss | type[Loss] | Callable[[Tensor, Tensor], Tensor]


class FunctionLoss(Loss):
    def __init__(self, function: Callable[[Any, Tensor], Tensor], **options: Any) -> None:
        super().__init__(**{"name": getattr(function, "__name__", "loss"), **options})
        self.function = function

    def call(self, y_true: Any, y_pred: Tensor) -> Tensor:
        return self.function(y_true, y_pred)


def like_predictions(y_true: Any, y_pred: Tensor) -> tuple[Tensor, Tensor]:
    """Targets of shape (N,) go with predictions of shape (N, 1), and the other way round."""
    y_true = y_true if isinstance(y_true, Tensor) else ops.constant(y_true, y_pred.dtype)
    if y_true.ndim == y_pred.ndim - 1 and y_pred.sizes[-1] == 1:
        return ops.expand_dims(y_true, -1), y_pred
    if y_pred.ndim == y_true.ndim - 1 and y_true.sizes[-1] == 1:
        return ops.squeeze(y_true, -1), y_pred
    return y_true, y_pred


def _per_example(values: Tensor) -> Tensor:
    return ops.reduce_mean(values, -1) if values.ndim > 1 else values


class MeanSquaredError(Loss):
    def call(self, y_true: Any, y_pred: Tensor) -> Tensor:
        return _per_example(functions.squared_error(*like_predictions(y_true, y_pred)))


class MeanAbsoluteError(Loss):
    def call(self, y_true: Any, y_pred: Tensor) -> Tensor:
        return _per_example(functions.absolute_error(*like_predictions(y_true, y_pred)))


class Huber(Loss):
    def __init__(self, delta: float = 1.0, **options: Any) -> None:
        super().__init__(**options)
        self.delta = checks.positive("delta", delta)

    def call(self, y_true: Any, y_pred: Tensor) -> Tensor:
        return _per_example(functions.huber_error(*like_predictions(y_true, y_pred), self.delta))


def _unnamed(x: Tensor) -> Tensor:
    while x.primitive is identity_p:
        x = x.inputs[0]
    return x


class BinaryCrossentropy(Loss):
    """Predictions are probabilities, unless ``from_logits``. A last sigmoid is seen through."""

    def __init__(self, from_logits: bool = False, label_smoothing: float = 0.0, **options: Any):
        super().__init__(**options)
        self.from_logits = from_logits
        self.label_smoothing = checks.fraction("label_smoothing", label_smoothing)

    def call(self, y_true: Any, y_pred: Tensor) -> Tensor:
        labels, _ = functions.matched(*like_predictions(y_true, y_pred))
        labels = labels * (1 - self.label_smoothing) + 0.5 * self.label_smoothing
        return _per_example(functions.sigmoid_cross_entropy(labels, self._logits(y_pred)))

    def _logits(self, y_pred: Tensor) -> Tensor:
        if self.from_logits:
            return y_pred
        if (source := _unnamed(y_pred)).primitive.name == "sigmoid":
            return source.inputs[0]
        probability = ops.clip_by_value(y_pred, _EPSILON, 1 - _EPSILON)
        return ops.log(probability) - ops.log1p(-probability)


def _class_logits(y_pred: Tensor, from_logits: bool) -> Tensor:
    if from_logits:
        return y_pred
    source = _unnamed(y_pred)
    if source.primitive is softmax_p and source.attrs["axis"] in (-1, source.ndim - 1):
        return source.inputs[1]
    return ops.log(ops.clip_by_value(y_pred, _EPSILON, 1 - _EPSILON))


class CategoricalCrossentropy(Loss):
    """For one-hot labels. Predictions are probabilities, unless ``from_logits``."""

    def __init__(self, from_logits: bool = False, label_smoothing: float = 0.0, **options: Any):
        super().__init__(**options)
        self.from_logits = from_logits
        self.label_smoothing = checks.fraction("label_smoothing", label_smoothing)

    def call(self, y_true: Any, y_pred: Tensor) -> Tensor:
        if y_pred.shape is not None and y_pred.shape[-1:] == (1,):
            raise ShapeError(
                f"At {user_site()}: with one output there is one class, so this loss is always 0. "
                "For yes or no, use a sigmoid and binary_crossentropy."
            )
        if (
            isinstance(y_true, Tensor)
            and y_true.shape
            and functions.are_class_numbers(y_true, y_pred)
        ):
            raise ShapeError(
                f"At {user_site()}: the labels have the shape {y_true.shape} and the predictions "
                f"{y_pred.shape}. For class numbers use sparse_categorical_crossentropy."
            )
        labels, _ = functions.matched(y_true, y_pred)
        evenly = self.label_smoothing / ops.count(y_pred, -1, y_pred.dtype)
        labels = labels * (1 - self.label_smoothing) + evenly
        return functions.softmax_cross_entropy(labels, _class_logits(y_pred, self.from_logits))


class SparseCategoricalCrossentropy(Loss):
    """For labels that are class numbers. Predictions are probabilities, unless ``from_logits``."""

    def __init__(self, from_logits: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.from_logits = from_logits

    def call(self, y_true: Any, y_pred: Tensor) -> Tensor:
        labels = ops.convert_to_tensor(y_true)
        if not functions.are_class_numbers(labels, y_pred):
            raise functions.not_class_numbers(labels, y_pred)
        return functions.softmax_cross_entropy(labels, _class_logits(y_pred, self.from_logits))


BY_NAME: dict[str, Callable[[], Loss]] = {
    "mse": MeanSquaredError,
    "mean_squared_error": MeanSquaredError,
    "mae": MeanAbsoluteError,
    "mean_absolute_error": MeanAbsoluteError,
    "huber": Huber,
    "binary_crossentropy": BinaryCrossentropy,
    "categorical_crossentropy": CategoricalCrossentropy,
    "sparse_categorical_crossentropy": SparseCategoricalCrossentropy,
}


def get(identifier: LossLike) -> Loss:
    """A loss as it is, from its name, or from a function of ``(y_true, y_pred)``."""
    if isinstance(identifier, type):
        identifier = identifier()
    if isinstance(identifier, Loss):
        return identifier
    if callable(identifier):
        return FunctionLoss(identifier)
    return checks.one_of("loss", identifier, BY_NAME)()
