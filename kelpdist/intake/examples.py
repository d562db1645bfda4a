"""Prepared rows: some or all of a file's."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from kelpdist.data import DataLoader
from kelpdist.data.datasets import fingerprint
from kelpdist.errors import DataError
from kelpdist.graph.dtypes import Array
from kelpdist.intake.augmenting import Augmentation
from kelpdist.intake.loading import Loader
from kelpdist.intake.options import RECONSTRUCTION
from kelpdist.intake.preparation import Preparation
from kelpdist.intake.protocols import Inputs
from kelpdist.intake.wording import some


@dataclass(frozen=True, eq=False)
class Examples:
    path: Path
    preparation: Preparation
    source: Inputs
    rows: Array  # Which of the file's examples these are, from 0.
    targets: Array | None
    names: list[str] | None = None
    notices: list[str] = field(default_factory=list)
    augmentation: Augmentation | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def inputs(self, positions: Sequence[int] | Array | slice, flat: bool = False) -> Array:
        chosen = positions if isinstance(positions, slice) else np.asarray(positions, np.int64)
        return View(self, flat, None).read(chosen, 0)

    def loader(self, batch_size: int, shuffle: bool = False, flat: bool = False) -> DataLoader:
        return Loader(View(self, flat, self.augmentation if shuffle else None), batch_size, shuffle)

    def subset(self, positions: Array) -> "Examples":
        return replace(
            self,
            rows=self.rows[positions],
            targets=None if self.targets is None else self.targets[positions],
            names=self.names and [self.names[at] for at in positions],
        )

    def labelled(self) -> "Examples":
        if self.preparation.task == RECONSTRUCTION:
            return self
        if self.targets is not None:
            y = self.targets.reshape(len(self), -1)
            is_known = (~np.isnan(y) if y.dtype.kind == "f" else y >= 0).all(axis=1)
            if is_known.any():
                return self.subset(np.flatnonzero(is_known))
        where = {
            "table": "Add that column, with values as in training.",
            "array": "Store it as in training: in the same archive or column, or in a file "
            "beside this one that is named in the same way.",
            "images": "Put the pictures into subfolders that are named as in training.",
        }
        raise DataError(
            f"{self.path} has no row with a known {some(t.name for t in self.preparation.targets)}"
            f" to compare with. {where[self.preparation.kind]}"
        )

    @functools.cached_property
    def fingerprint(self) -> str:
        arrays = [self.rows] if self.targets is None else [self.rows, self.targets]
        return f"{self.source.fingerprint}:{fingerprint(arrays)}"


class View:
    """Examples as one loader gives them. It is a data set in its own right."""

    def __init__(self, examples: Examples, flat: bool, augmentation: Augmentation | None) -> None:
        self._examples, self._augmentation = examples, augmentation
        shape = examples.preparation.input_shape
        self.shape = (math.prod(shape),) if flat else shape
        self.targets, self.is_slow = examples.targets, examples.source.is_slow
        has_y = self.targets is not None or examples.preparation.task == RECONSTRUCTION
        self.fields = 1 + has_y

    @property
    def fingerprint(self) -> str:
        return f"{self._examples.fingerprint}:{self.shape}:{self._augmentation}"

    def read(self, positions: Array | slice, epoch: int) -> Array:
        rows = self._examples.rows[positions]
        x = self._examples.source.read(rows)
        if self._augmentation is not None:
            x = self._augmentation.apply(x, rows, epoch)
        return x.reshape(len(rows), *self.shape)

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: int) -> tuple[Array, ...]:
        x = self.read(np.array([index]), 0)[0]
        return (x, x if self.targets is None else self.targets[index])[: self.fields]
