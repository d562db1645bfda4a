"""A step length that meets the strong Wolfe conditions.

It follows algorithms 3.5 and 3.6 of Nocedal and Wright's Numerical Optimization: lengthen the step
until a minimum is bracketed, and then narrow the bracket by cubic interpolation.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from kelpdist.graph.dtypes import Array

_SUFFICIENT_DECREASE, _CURVATURE = 1e-4, 0.9
_MARGIN = 0.1  # The share of a bracket, at each end, in which no trial falls.


class Trial(NamedTuple):
    """A point on the line. Its loss is infinite if anything there is not finite."""

    length: float
    loss: float
    slope: float
    position: Array
    gradient: Array


def search(evaluate: Callable[[float], Trial], start: Trial, length: float, limit: int) -> Trial:
    """After ``limit`` evaluations, the best point with sufficient decrease, or else ``start``."""
    best, beyond = start, None  # Once `beyond` is known, a minimum lies between the two.
    for _ in range(limit):
        before, trial = best, evaluate(length)
        bound = start.loss + _SUFFICIENT_DECREASE * length * start.slope
        if trial.loss > bound or trial.loss >= best.loss:
            beyond = trial
        elif abs(trial.slope) <= -_CURVATURE * start.slope:
            return trial
        else:
            onwards = 1.0 if beyond is None else beyond.length - best.length
            best, beyond = trial, before if trial.slope * onwards >= 0 else beyond
        length = _farther(before, best) if beyond is None else _between(best, beyond)
        if length == best.length:
            break
    return best


def _farther(before: Trial, last: Trial) -> float:
    nearest, farthest = (last.length + n * (last.length - before.length) for n in (1.1, 8.0))
    guess = _cubic_minimum(before, last)
    return min(max(guess, nearest), farthest) if guess > last.length else farthest


def _between(best: Trial, beyond: Trial) -> float:
    width = beyond.length - best.length
    if math.isinf(beyond.loss):
        return best.length + _MARGIN * width
    share = (_cubic_minimum(best, beyond) - best.length) / width if width else 0.0
    return best.length + width * (min(max(share, _MARGIN), 1 - _MARGIN) if 0 < share < 1 else 0.5)


def _cubic_minimum(a: Trial, b: Trial) -> float:
    """Of the cubic with the losses and slopes of both points. It is NaN if that has none."""
    try:
        d1 = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length)
        d2 = math.copysign(math.sqrt(d1 * d1 - a.slope * b.slope), b.length - a.length)
        return b.length - (b.length - a.length) * (b.slope + d2 - d1) / (b.slope - a.slope + 2 * d2)
    except (ValueError, ZeroDivisionError):
        return math.nan
