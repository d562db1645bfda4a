"""Learning rates that follow the step count, with Keras's names and arguments where it has them."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from kelpdist import checks, ops
from kelpdist.errors import ArgumentError
from kelpdist.graph import dtypes
from kelpdist.graph.tensor import Tensor

# fmt: off
__all__ = [
    "CosineDecay", "ExponentialDecay", "LearningRateSchedule", "LinearDecay",
    "PiecewiseConstantDecay", "PolynomialDecay", "StepDecay", "WarmUp",
]
# fmt: on


class LearningRateSchedule:
    """Calling it with the number of steps taken so far gives the next step's rate, as a tensor.

    A subclass writes ``rate``, or ``__call__`` as in Keras.
    """

    def __init__(self, name: str | None = None) -> None:
        self.name = name or type(self).__name__

    def __call__(self, step: Any) -> Tensor:
        return self.rate(ops.cast(step, dtypes.FLOAT64))

    def rate(self, step: Tensor) -> Tensor:
        """``step`` is a float64 tensor, and so is the result."""
        raise NotImplementedError(f"{type(self).__name__} must define rate(self, step).")


class _Decay(LearningRateSchedule):
    def __init__(self, initial_learning_rate: float, decay_steps: float, name: str | None) -> None:
        super().__init__(name)
        self.initial_learning_rate = checks.non_negative(
            "initial_learning_rate", initial_learning_rate
        )
        self.decay_steps = checks.positive("decay_steps", decay_steps)


class ExponentialDecay(_Decay):
    """``initial * decay_rate ** (step / decay_steps)``, in whole periods if ``staircase``."""

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        decay_rate: float,
        staircase: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(initial_learning_rate, decay_steps, name)
        self.decay_rate, self.staircase = checks.non_negative("decay_rate", decay_rate), staircase

    def rate(self, step: Tensor) -> Tensor:
        periods = step / self.decay_steps
        periods = ops.floor(periods) if self.staircase else periods
        return self.initial_learning_rate * self.decay_rate**periods


class StepDecay(ExponentialDecay):
    """The rate is multiplied by ``decay_rate`` after every ``decay_steps`` steps."""

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        decay_rate: float = 0.1,
        name: str | None = None,
    ) -> None:
        super().__init__(initial_learning_rate, decay_steps, decay_rate, True, name)


class PiecewiseConstantDecay(LearningRateSchedule):
    """``values[i]`` up to and including step ``boundaries[i]``, and the last value after that."""

    def __init__(
        self, boundaries: Sequence[float], values: Sequence[float], name: str | None = None
    ) -> None:
        super().__init__(name)
        self.boundaries = [checks.non_negative("A boundary", each) for each in boundaries]
        self.values = [checks.non_negative("A learning rate", each) for each in values]
        if len(self.values) != len(self.boundaries) + 1:
            raise ArgumentError(
                f"{len(self.boundaries)} boundaries need {len(self.boundaries) + 1} values, "
                f"got {len(self.values)}."
            )
        if any(a >= b for a, b in itertools.pairwise(self.boundaries)):
            raise ArgumentError(f"The boundaries must increase, got {list(boundaries)}.")

    def rate(self, step: Tensor) -> Tensor:
        rate = ops.constant(self.values[0], step.dtype)
        for boundary, value in zip(self.boundaries, self.values[1:], strict=True):
            rate = ops.where(step > boundary, value, rate)
        return rate


class PolynomialDecay(_Decay):
    """``end + (initial - end) * (1 - step / decay_steps) ** power``, and ``end`` after that.

    With ``cycle``, ``decay_steps`` grows to its first multiple that ``step`` has not passed.
    """

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        end_learning_rate: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(initial_learning_rate, decay_steps, name)
        self.end_learning_rate = checks.non_negative("end_learning_rate", end_learning_rate)
        self.power, self.cycle = checks.non_negative("power", power), cycle

    def rate(self, step: Tensor) -> Tensor:
        periods = step / self.decay_steps
        done = periods / ops.maximum(ops.ceil(periods) if self.cycle else periods, 1)
        drop = self.initial_learning_rate - self.end_learning_rate
        return self.end_learning_rate + drop * (1 - done) ** self.power


class LinearDecay(PolynomialDecay):
    """A straight line to ``end_learning_rate``, which is reached after ``decay_steps`` steps."""

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        end_learning_rate: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__(initial_learning_rate, decay_steps, end_learning_rate, name=name)


class CosineDecay(_Decay):
    """Half a cosine wave, from the initial rate down to ``alpha`` times as much.

    With a ``warmup_target``, the rate first climbs there in ``warmup_steps``, and decays from it.
    """

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        alpha: float = 0.0,
        name: str | None = None,
        warmup_target: float | None = None,
        warmup_steps: int = 0,
    ) -> None:
        super().__init__(initial_learning_rate, decay_steps, name)
        self.alpha = checks.non_negative("alpha", alpha)
        self.warmup_steps = checks.whole_number("warmup_steps", warmup_steps, minimum=0)
        self.warmup_target = warmup_target
        if warmup_target is not None:
            self.warmup_target = checks.non_negative("warmup_target", warmup_target)
        elif warmup_steps:
            raise ArgumentError("warmup_steps needs a warmup_target, the rate to climb to.")

    def rate(self, step: Tensor) -> Tensor:
        return WarmUp(self._decayed, self.warmup_steps, self.initial_learning_rate).rate(step)

    def _decayed(self, step: Tensor) -> Tensor:
        peak = self.initial_learning_rate if self.warmup_target is None else self.warmup_target
        wave = 0.5 + 0.5 * ops.cos(math.pi * ops.minimum(step / self.decay_steps, 1))
        return peak * (self.alpha + (1 - self.alpha) * wave)


class WarmUp(LearningRateSchedule):
    """A straight line up to the first rate of ``schedule``, which starts after ``warmup_steps``.

    ``schedule`` is any schedule, or a number.
    """

    def __init__(
        self,
        schedule: float | Callable[[Tensor], Any],
        warmup_steps: int,
        initial_learning_rate: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.schedule = (
            schedule if callable(schedule) else checks.non_negative("schedule", schedule)
        )
        self.warmup_steps = checks.whole_number("warmup_steps", warmup_steps, minimum=0)
        self.initial_learning_rate = checks.non_negative(
            "initial_learning_rate", initial_learning_rate
        )

    def rate(self, step: Tensor) -> Tensor:
        since = ops.maximum(step - self.warmup_steps, 0)
        given = self.schedule(since) if callable(self.schedule) else self.schedule
        rate, start = ops.cast(given, step.dtype), self.initial_learning_rate
        if not self.warmup_steps:
            return rate
        climbing = start + (rate - start) * step / self.warmup_steps
        return ops.where(step < self.warmup_steps, climbing, rate)
