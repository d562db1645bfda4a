"""Losses with Keras's names and arguments, for ``Model.compile``."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, get_args

from kelpdist import checks, ops
from kelpdist.errors import ShapeError
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.nn.activations import softmax_p
from kelpdist.nn.losses import functions, weighting
from kelpdist.nn.unsupported import Advice, Unless, refuse_arguments
from kelpdist.ops.identity import identity_p

if TYPE_CHECKING:
    from typing_extensions import Unpack

Reduction: TypeAlias = Literal[
    "mean_with_sample_weight", "sum_over_batch_size", "mean", "sum", "none"
]
# Probabilities are kept this far from 0 and 1, as in Keras.
_EPSILON = 1e-7
_ADVICE: Advice = {
    "axis": Unless((-1,), "Transpose the classes to the last axis."),
    "ignore_class": "Pass sample_weight=(y != that class), which masks those places.",
    "dtype": "A loss has the type of the predictions. Cast those.",
}


class LossOptions(TypedDict, total=False):
    reduction: Reduction | None
    name: str | None


class Loss:
    """The base of the loss classes. A subclass writes ``call``.

    ``call`` gives unreduced values, and calling the loss weights them and reduces them over the
    batch of all ranks. With values ``v`` and sample weights ``w``, the reductions are:

    - ``"mean_with_sample_weight"``: ``sum(w * v) / sum(w)``, or 0 if ``sum(w)`` is 0.
    - ``"sum_over_batch_size"`` or ``"mean"``: ``sum(w * v)`` divided by the number of values. This
      is Keras's default.
    - ``"sum"``: ``sum(w * v)``.
    - ``"none"`` or ``None``: ``w * v``.

    Args:
        reduction: One of the above.
        name: The name under which it is logged as a metric; by default that of the class.
        **unsupported: Keras's other arguments, which raise an ``UnsupportedError``.
    """

    def __init__(
        self,
        *,
        reduction: Reduction | None = "mean_with_sample_weight",
        name: str | None = None,
        **unsupported: Any,
    ) -> None:
        refuse_arguments(type(self), unsupported, _ADVICE)
        self.reduction = checks.among("reduction", reduction or "none", get_args(Reduction))
        self.name = name or type(self).__name__

    def call(self, y_true: Any, y_pred: Tensor) -> Tensor:
        """The unreduced loss: one value an example, or one a time step or pixel.

        Args:
            y_true: The targets.
            y_pred: The predictions.
        """
        raise NotImplementedError

    def __call__(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None = None
    ) -> Tensor:
        """The weighted and reduced loss.

        Args:
            y_true: The targets.
            y_pred: The predictions.
            sample_weight: Numbers or a boolean mask, one a row or one for each value of ``call``.
        """
        values = self.call(y_true, ops.convert_to_tensor(y_pred))
        if self.reduction != "none":
            return self.reduce(self.totals(values, sample_weight))
        if sample_weight is None:
            return values
        return weighting.weighted(values, weighting.spread(sample_weight, values))

    def totals(self, values: Tensor, sample_weight: TensorLike | None) -> weighting.Totals:
        """The numerator and the denominator of the mean, which add up exactly over batches.

        Args:
            values: What ``call`` returned.
            sample_weight: As for calling the loss.
        """
        totals = weighting.totals(values, sample_weight)
        if self.reduction == "mean_with_sample_weight":
            return totals
        return totals._replace(weight=ops.count(values, None, totals.value.dtype))

    def reduce(self, totals: weighting.Totals) -> Tensor:
        """The loss as a scalar: the numerator for ``"sum"`` and ``"none"``, and else the mean.

        Args:
            totals: What ``totals`` returned.
        """
        return totals.value if self.reduction in ("sum", "none") else totals.mean()


# A name, a loss or its class, or a function of (y_true, y_pred).
LossLike: TypeAlias = str | Loss | type[Loss] | Callable[[Tensor, Tensor], Tensor]


class FunctionLoss(Loss):
    def __init__(self, function: Callable[[Any, Tensor], Tensor], **options: Any) -> None:
        super().__init__(**{"name": getattr(function, "__name__", "loss"), **options})
        self.function = function

    def call(self, y_true: TensorLike, y_pred: Tensor) -> Tensor:
        return self.function(y_true, y_pred)


def like_predictions(y_true: TensorLike, y_pred: Tensor) -> tuple[Tensor, Tensor]:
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
    """The mean of ``(y_pred - y_true)²`` over the last axis. It takes the arguments of ``Loss``."""

    def call(self, y_true: TensorLike, y_pred: Tensor) -> Tensor:
        return _per_example(functions.squared_error(*like_predictions(y_true, y_pred)))


class MeanAbsoluteError(Loss):
    """The mean of ``abs(y_pred - y_true)`` over the last axis.

    It takes the arguments of ``Loss``.
    """

    def call(self, y_true: TensorLike, y_pred: Tensor) -> Tensor:
        return _per_example(functions.absolute_error(*like_predictions(y_true, y_pred)))


class Huber(Loss):
    """The mean of ``huber_error`` over the last axis.

    Args:
        delta: The error at which the loss turns from quadratic to linear.
        **options: ``reduction`` and ``name``, as for ``Loss``.
    """

    def __init__(self, delta: float = 1.0, **options: Unpack[LossOptions]) -> None:
        super().__init__(**options)
        self.delta = checks.positive("delta", delta)

    def call(self, y_true: TensorLike, y_pred: Tensor) -> Tensor:
        return _per_example(functions.huber_error(*like_predictions(y_true, y_pred), self.delta))


def _unnamed(x: Tensor) -> Tensor:
    while x.primitive is identity_p:
        x = x.inputs[0]
    return x


class BinaryCrossentropy(Loss):
    """The mean of ``-y * log(p) - (1 - y) * log(1 - p)`` over the last axis.

    ``y`` are labels from 0 to 1, and ``p`` the predicted probabilities.

    Args:
        from_logits: Whether ``y_pred`` holds logits instead of probabilities.
        label_smoothing: With ``s`` in ``[0, 1)``, the labels become ``y * (1 - s) + s / 2``.
        **options: ``reduction`` and ``name``, as for ``Loss``.
    """

    def __init__(
        self,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
        **options: Unpack[LossOptions],
    ) -> None:
        super().__init__(**options)
        self.from_logits = from_logits
        self.label_smoothing = checks.fraction("label_smoothing", label_smoothing)

    def call(self, y_true: TensorLike, y_pred: Tensor) -> Tensor:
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
    """``-sum(y * log(p))`` over the last axis, for one-hot or soft labels ``y``.

    The labels and the predicted probabilities ``p`` both have the shape ``(..., classes)``.

    Args:
        from_logits: Whether ``y_pred`` holds logits instead of probabilities.
        label_smoothing: With ``s`` in ``[0, 1)``, the labels become ``y * (1 - s) + s / classes``.
        **options: ``reduction`` and ``name``, as for ``Loss``.
    """

    def __init__(
        self,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
        **options: Unpack[LossOptions],
    ) -> None:
        super().__init__(**options)
        self.from_logits = from_logits
        self.label_smoothing = checks.fraction("label_smoothing", label_smoothing)

    def call(self, y_true: TensorLike, y_pred: Tensor) -> Tensor:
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
    """``-log(p[y])``, for labels ``y`` that are class numbers.

    The predicted probabilities ``p`` have the shape ``(..., classes)``, and the labels ``(...)`` or
    ``(..., 1)``.

    Args:
        from_logits: Whether ``y_pred`` holds logits instead of probabilities.
        **options: ``reduction`` and ``name``, as for ``Loss``.
    """

    def __init__(self, from_logits: bool = False, **options: Unpack[LossOptions]) -> None:
        super().__init__(**options)
        self.from_logits = from_logits

    def call(self, y_true: TensorLike, y_pred: Tensor) -> Tensor:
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
    """The loss that the ``loss`` argument of ``Model.compile`` stands for.

    The names are ``"mse"`` (or ``"mean_squared_error"``), ``"mae"`` (or ``"mean_absolute_error"``),
    ``"huber"``, ``"binary_crossentropy"``, ``"categorical_crossentropy"`` and
    ``"sparse_categorical_crossentropy"``.

    Args:
        identifier: A loss, which is returned as it is; a name or a class, for a loss with default
            arguments; or a function of ``(y_true, y_pred)``, which serves as ``Loss.call``.
    """
    if isinstance(identifier, type):
        identifier = identifier()
    if isinstance(identifier, Loss):
        return identifier
    if callable(identifier):
        return FunctionLoss(identifier)
    return checks.one_of("loss", identifier, BY_NAME)()
