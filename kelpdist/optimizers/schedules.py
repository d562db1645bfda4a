"""Learning rates that follow the step count, with Keras's names and arguments where it has them.

Pass a schedule as an optimizer's ``learning_rate``. In the formulas, ``step`` is the number of
steps taken so far, which starts at 0, and ``initial`` is ``initial_learning_rate``.
"""

import itertools
import math
from collections.abc import Callable, Sequence

from kelpdist import checks, ops
from kelpdist.errors import ArgumentError
from kelpdist.graph import dtypes
from kelpdist.graph.tensor import Tensor, TensorLike

# fmt: off
__all__ = [
    "CosineDecay", "ExponentialDecay", "LearningRateSchedule", "LinearDecay",
    "PiecewiseConstantDecay", "PolynomialDecay", "StepDecay", "WarmUp",
]
# fmt: on


class LearningRateSchedule:
    """The base of all schedules. A subclass writes ``rate``, or ``__call__`` as in Keras.

    Args:
        name: The schedule's name; by default that of the class.
    """

    def __init__(self, name: str | None = None) -> None:
        self.name = name or type(self).__name__

    def __call__(self, step: TensorLike) -> Tensor:
        """The rate of the next step, as a float64 tensor.

        Args:
            step: The number of steps taken so far.
        """
        return self.rate(ops.cast(step, dtypes.FLOAT64))

    def rate(self, step: Tensor) -> Tensor:
        """The schedule's formula, which returns a float64 tensor.

        Args:
            step: The number of steps taken so far, as a float64 tensor.
        """
        raise NotImplementedError(f"{type(self).__name__} must define rate(self, step).")


class _Decay(LearningRateSchedule):
    def __init__(self, initial_learning_rate: float, decay_steps: float, name: str | None) -> None:
        super().__init__(name)
        self.initial_learning_rate = checks.non_negative(
            "initial_learning_rate", initial_learning_rate
        )
        self.decay_steps = checks.positive("decay_steps", decay_steps)


class ExponentialDecay(_Decay):
    """``initial * decay_rate ** (step / decay_steps)``.

    Args:
        initial_learning_rate: The rate at step 0.
        decay_steps: The number of steps in one period.
        decay_rate: The factor by which the rate changes in one period.
        staircase: Round the exponent down, so that the rate changes only after whole periods.
        name: The schedule's name.
    """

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
    """``initial * decay_rate ** floor(step / decay_steps)``.

    Args:
        initial_learning_rate: The rate at step 0.
        decay_steps: The number of steps in one period.
        decay_rate: The factor that is applied after each period.
        name: The schedule's name.
    """

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        decay_rate: float = 0.1,
        name: str | None = None,
    ) -> None:
        super().__init__(initial_learning_rate, decay_steps, decay_rate, True, name)


class PiecewiseConstantDecay(LearningRateSchedule):
    """``values[i]`` up to and including step ``boundaries[i]``, and the last value after that.

    Args:
        boundaries: Increasing step numbers.
        values: The rates, one more than there are boundaries.
        name: The schedule's name.
    """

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
    """``end + (initial - end) * (1 - min(step / decay_steps, 1)) ** power``.

    Args:
        initial_learning_rate: The rate at step 0.
        decay_steps: The step at which the rate reaches ``end``.
        end_learning_rate: The final rate, ``end``.
        power: The exponent. 1 gives a straight line.
        cycle: Instead of staying at ``end``, the rate jumps up and decays again: ``decay_steps``
            grows to its first multiple that ``step`` has not passed.
        name: The schedule's name.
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
    """A straight line, and then level: ``end + (initial - end) * max(1 - step / decay_steps, 0)``.

    Args:
        initial_learning_rate: The rate at step 0.
        decay_steps: The step at which the rate reaches ``end``.
        end_learning_rate: The final rate, ``end``.
        name: The schedule's name.
    """

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        end_learning_rate: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__(initial_learning_rate, decay_steps, end_learning_rate, name=name)


class CosineDecay(_Decay):
    """Half a cosine wave, from a peak down to ``alpha`` times as much, after an optional warm-up.

    ```text
    done = min((step - warmup_steps) / decay_steps, 1)
    rate = peak * (alpha + (1 - alpha) * (1 + cos(π * done)) / 2)
    ```

    Args:
        initial_learning_rate: Where the warm-up starts; without a ``warmup_target``, the peak.
        decay_steps: The length of the decay, not counting the warm-up.
        alpha: The final rate, as a fraction of the peak.
        name: The schedule's name.
        warmup_target: The peak, to which the rate first climbs in a straight line.
        warmup_steps: The length of that climb. It needs a ``warmup_target``.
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
    """A straight line up to the first rate of another schedule, which then starts at its step 0.

    ```text
    initial + (schedule(0) - initial) * step / warmup_steps    if step < warmup_steps
    schedule(step - warmup_steps)                              after that
    ```

    Args:
        schedule: A schedule, any function from a step to a rate, or a constant rate.
        warmup_steps: The length of the warm-up.
        initial_learning_rate: The rate at step 0.
        name: The schedule's name.
    """

    def __init__(
        self,
        schedule: float | Callable[[Tensor], TensorLike],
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
