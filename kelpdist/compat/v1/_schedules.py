"""The learning-rate schedules of ``tf.train``. They give a rate in the type of the one given."""

from collections.abc import Sequence
from typing import Any

from kelpdist import ops
from kelpdist.compat.v1._arguments import known
from kelpdist.errors import ArgumentError
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.optimizers import schedules


def _given(global_step: Any) -> Any:
    if global_step is None:
        raise ArgumentError(f"At {user_site()}: a learning-rate schedule needs a global_step.")
    return global_step


def exponential_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    decay_rate: Any,
    staircase: bool = False,
    name: str | None = None,
) -> Tensor:
    """``learning_rate * decay_rate ** (global_step / decay_steps)``, in whole periods if asked."""
    rate = ops.convert_to_tensor(learning_rate)
    periods = ops.cast(_given(global_step), rate.dtype) / ops.cast(decay_steps, rate.dtype)
    factor = ops.cast(decay_rate, rate.dtype) ** (ops.floor(periods) if staircase else periods)
    return ops.multiply(rate, factor, name or "ExponentialDecay")


def piecewise_constant(
    x: TensorLike, boundaries: Sequence[Any], values: Sequence[Any], name: str | None = None
) -> Tensor:
    """``values[i]`` while ``x`` is at most ``boundaries[i]``, and the last value after that."""
    if len(values) != len(boundaries) + 1:
        raise ArgumentError(
            f"At {user_site()}: {len(boundaries)} boundaries need {len(boundaries) + 1} values, "
            f"got {len(values)}."
        )
    step = ops.cast(_given(x), "float64")
    rate, *later = ops.convert_together(*values)
    for boundary, value in zip(boundaries, later, strict=True):
        rate = ops.where(step > ops.cast(boundary, step.dtype), value, rate)
    return ops.identity(rate, name or "PiecewiseConstant")


piecewise_constant_decay = piecewise_constant


def polynomial_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    end_learning_rate: Any = 0.0001,
    power: Any = 1.0,
    cycle: bool = False,
    name: str | None = None,
) -> Tensor:
    rate = ops.convert_to_tensor(learning_rate)
    end, steps = ops.cast(end_learning_rate, rate.dtype), known("decay_steps", decay_steps)
    left = schedules.PolynomialDecay(1, steps, 0, known("power", power), cycle)(_given(global_step))
    return ops.add(end, (rate - end) * ops.cast(left, rate.dtype), name or "PolynomialDecay")


def cosine_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    alpha: Any = 0.0,
    name: str | None = None,
) -> Tensor:
    rate = ops.convert_to_tensor(learning_rate)
    wave = schedules.CosineDecay(1, known("decay_steps", decay_steps), known("alpha", alpha))
    return ops.multiply(
        rate, ops.cast(wave(_given(global_step)), rate.dtype), name or "CosineDecay"
    )
