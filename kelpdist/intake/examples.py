"""Prepared rows, and the loader of their batches."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from kelpdist.data import ArrayDataset, DataLoader
from kelpdist.errors import DataError
from kelpdist.graph.dtypes import Array


@dataclass(frozen=True)
class Examples:
    _x: Array
    targets: Array | None
    _reconstructs: bool
    names: list[str] | None = None
    notices: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self._x)

    def inputs(self, positions: Sequence[int] | Array, flat: bool = False) -> Array:
        return self._x[np.asarray(positions)]

    def loader(self, batch_size: int, shuffle: bool = False, flat: bool = False) -> DataLoader:
        y = self._x if self._reconstructs else self.targets
        return DataLoader(ArrayDataset(self._x, *([] if y is None else [y])), batch_size, shuffle)

    def labelled(self) -> "Examples":
        if self._reconstructs:
            return self
        if self.targets is None:
            raise DataError("The data has no targets.")
        y = self.targets.reshape(len(self), -1)
        known = (y >= 0 if y.dtype.kind == "i" else ~np.isnan(y)).all(1)
        return replace(self, _x=self._x[known], targets=self.targets[known])
