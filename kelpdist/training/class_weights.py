"""``class_weight``: each row's weight, from its label, a batch at a time."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kelpdist import checks
from kelpdist.data.batches import LazyArray
from kelpdist.errors import ArgumentError
from kelpdist.graph.dtypes import Array
from kelpdist.runtime.feeds import LocalRows


class ClassWeights:
    def __init__(self, by_class: Mapping[int, float]) -> None:
        if not hasattr(by_class, "keys"):
            raise ArgumentError(
                "class_weight maps each class to its weight, as in {0: 1.0, 1: 5.0}. For a list "
                "of weights, pass dict(enumerate(weights))."
            )
        classes = sorted(checks.whole_number("A key of class_weight", k, 0) for k in by_class)
        # The last entry stands for every other class.
        self._classes = np.array([*classes, np.iinfo(np.int64).max])
        self._weights = np.array([*(by_class[each] for each in classes), 1.0], np.float64)

    def __repr__(self) -> str:
        return f"{self._classes.tolist()}: {self._weights.tolist()}"

    def __call__(self, y: Array) -> Array:
        if y.ndim > 1:
            y = y.argmax(-1) if y.shape[-1] > 1 else y[..., 0]
        places = np.searchsorted(self._classes, labels := y.astype(np.int64))
        return self._weights[np.where(self._classes[places] == labels, places, -1)]

    def of(self, y: Any) -> Any:
        """A rank computes the weights of those rows whose labels it holds."""
        if isinstance(y, LazyArray):
            return y._mapped(self)
        if isinstance(y, LocalRows):
            return LocalRows(self(y.rows))
        return self(np.asarray(checks.unmasked(y)))
