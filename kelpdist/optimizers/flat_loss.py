"""A loss as a function of one float64 vector, which holds the values of several variables."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from kelpdist.errors import UnsupportedError
from kelpdist.graph.dtypes import Array
from kelpdist.graph.tensor import Runner, Tensor
from kelpdist.ops import Variable
from kelpdist.ops.partitioned import PartitionedVariable
from kelpdist.optimizers.curvature import LANES


class FlatLoss:
    """Trial values are fed in place of the variables, which change only in ``assign``."""

    def __init__(self, loss: Tensor, gradients: Mapping[Variable, Tensor]) -> None:
        for variable in gradients:
            if isinstance(variable, PartitionedVariable):
                raise UnsupportedError(
                    f"L-BFGS keeps many whole copies of its variables, so it cannot train the "
                    f"partitioned {variable.label}. Use another optimizer for it."
                )
        self.variables, self._graph = list(gradients), loss.graph
        self._fetches = [loss, *gradients.values()]
        edges = [0, *itertools.accumulate(math.prod(each.dims) for each in gradients)]
        self._spans = list(itertools.starmap(slice, itertools.pairwise(edges)))
        self.size = -(-edges[-1] // LANES) * LANES

    def flat(self, arrays: Sequence[Array]) -> Array:
        vector = np.zeros(self.size)
        for span, array in zip(self._spans, arrays, strict=True):
            vector[span] = np.ravel(array)
        return vector

    def _values(self, position: Array) -> dict[Variable, Array]:
        pairs = zip(self.variables, self._spans, strict=True)
        return {v: position[span].astype(v.dtype).reshape(v.dims) for v, span in pairs}

    def assign(self, position: Array) -> None:
        for variable, value in self._values(position).items():
            variable.set_value(value)

    def function(
        self, session: Runner, feeds: Mapping[Any, Any], fetches: Sequence[Any]
    ) -> Callable[[Array], tuple[Array, float, Array, list[Any]]]:
        """It gives the position as the variables' types round it, the loss, the gradient and the
        fetches. Random ops draw the same numbers in each call, or the losses would not compare.
        """
        counters, count = self._graph.random.counters, len(self._fetches)
        first, wanted = counters.copy(), [*self._fetches, *fetches]

        def evaluate(position: Array) -> tuple[Array, float, Array, list[Any]]:
            values, reached = self._values(position), counters.copy()
            counters.subtract(reached - first)
            try:
                fetched = session.run(wanted, {**feeds, **values})
            finally:
                counters.update(reached - counters)
            rounded, gradient = self.flat(list(values.values())), self.flat(fetched[1:count])
            return rounded, float(fetched[0]), gradient, fetched[count:]

        return evaluate
