"""Examples whose target is a field. It stays in its file, as the inputs do."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from kelpdist.data import ArrayDataset, DataLoader
from kelpdist.data.datasets import fingerprint, spread_over
from kelpdist.data.stored import LazyRows
from kelpdist.graph.dtypes import FLOAT32, Array
from kelpdist.intake.arrays.field import StoredField
from kelpdist.intake.examples import Examples

_MOST_BYTES_TO_HASH = 2**24


@dataclass(frozen=True, eq=False, kw_only=True)
class FieldExamples(Examples):
    stored: StoredField

    @staticmethod
    def of(examples: Examples, stored: StoredField | None) -> Examples:
        return examples if stored is None else FieldExamples(**vars(examples), stored=stored)

    def fields(self, positions: Array) -> Array:
        """Flat, and in their own units."""
        return self.stored.read(self.rows[positions])

    def loader(self, batch_size: int, shuffle: bool = False, flat: bool = False) -> DataLoader:
        (field,), shape = self.preparation.targets, self.preparation.input_shape

        def standardized(positions: Array) -> Array:
            return ((self.fields(positions) - field.mean) / field.scale).astype(np.float32)

        shape = (math.prod(shape),) if flat else shape
        x = LazyRows((len(self), *shape), FLOAT32, functools.partial(self.inputs, flat=flat))
        y = LazyRows((len(self), field.width), FLOAT32, standardized)
        return DataLoader(ArrayDataset(x, y), batch_size, shuffle)

    def labelled(self) -> Examples:
        return self

    @functools.cached_property
    def fingerprint(self) -> str:
        array = self.stored.array
        sampled = spread_over(len(array), max(2, len(array) * _MOST_BYTES_TO_HASH // array.nbytes))
        return f"{self.source.fingerprint}:{fingerprint([self.rows, array[sampled]])}"
