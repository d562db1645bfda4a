"""An epoch's logs so far, and the state of the metrics behind them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kelpdist.graph.dtypes import Array
from kelpdist.graph.tensor import Tensor
from kelpdist.metrics import Metric

if TYPE_CHECKING:
    from kelpdist.training.steps import Step


class Tally:
    """Adds up batches' totals, so that a logged mean does not depend on how rows were batched.

    Checkpoints store its attributes.
    """

    def __init__(self) -> None:
        self.rows = 0
        self.terms: list[tuple[str, float]] = []
        self.sums: list[float] = []
        self.order: list[str] = []  # Of the logs, if some are results.
        self.results: dict[str, Any] = {}  # The latest of the metrics with state.
        self.states: dict[str, list[Array]] = {}

    @property
    def is_empty(self) -> bool:
        return not (self.rows or self.sums)

    def add(self, step: Step, fetched: Sequence[Any]) -> None:
        """``fetched`` are the values of the step's ``totals``."""
        if not self.sums:
            self.terms = [(term.name, term.factor) for term in step.terms]
            self.sums = [0.0] * (2 * len(step.terms))
        self.rows += int(fetched[0])
        totals = fetched[1 : (end := 1 + 2 * len(step.terms))]
        self.sums = [total + float(new) for total, new in zip(self.sums, totals, strict=True)]
        if step.metrics:
            rest = iter(fetched[end:])
            self.order = step.order
            self.results = {name: np.asarray(next(rest), float).tolist() for name in step.results}
            for variable, value in zip(step.state, rest, strict=True):
                variable.set_value(value)
            for key, metric in step.metrics.items():
                metric._check()
                self.states[key] = [variable.numpy() for variable in metric.variables]

    def totals_of(self, name: str) -> tuple[float, float]:
        """The weighted sum and the weight behind a log that is a mean."""
        if (name, 1.0) not in self.terms or name == "loss":  # The loss has several terms.
            return self.logs().get(name, 0.0) * self.rows, self.rows
        at = 2 * self.terms.index((name, 1.0))
        return self.sums[at], self.sums[at + 1]

    def logs(self, prefix: str = "") -> dict[str, float]:
        logs: dict[str, float] = {}
        for (name, factor), value, weight in zip(
            self.terms, self.sums[::2], self.sums[1::2], strict=True
        ):
            logs[prefix + name] = logs.get(prefix + name, 0.0) + factor * value / (weight or 1)
        if not self.results:
            return logs
        logs |= {prefix + name: value for name, value in self.results.items()}
        return dict(x for name in self.order for x in _figures(prefix + name, logs[prefix + name]))


def _figures(name: str, value: Any) -> Iterator[tuple[str, float]]:
    """A log is one number, so each element of an array gets its own."""
    if not isinstance(value, list):
        yield name, value
        return
    for at, element in enumerate(value):
        yield from _figures(f"{name}_{at}", element)


class MetricStates:
    """Sees to it that the metrics' variables hold the state of the tally that is being added to.

    So a new epoch starts afresh, and one goes on after a resume or a callback's ``evaluate``. The
    state is fed, and its new value fetched: an evaluation still assigns to nothing.
    """

    def __init__(self) -> None:
        self._tally: Tally | None = None
        self._loaded: set[Metric] = set()

    def feeds(self, step: Step, tally: Tally) -> dict[Tensor, Array]:
        if tally is not self._tally:
            self._tally, self._loaded = tally, set()
        for key, metric in step.metrics.items():
            if metric not in self._loaded:
                self._loaded.add(metric)
                metric.reset_state()
                for variable, value in zip(
                    metric.variables, tally.states.get(key, ()), strict=False
                ):
                    variable.set_value(value)
        return {variable: variable.numpy() for variable in step.state}
