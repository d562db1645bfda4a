"""The rows of the table of ops. Each ``tests/cases/ops_*.py`` lists some in ``ROWS``:

    Row("bias", lambda x, b: x + b, np.add, batch(3), whole(3))

That one line gets the op's value, derivatives, back ends and rank counts checked.
"""

import importlib
import pkgutil
import zlib
from dataclasses import dataclass

import numpy as np

import kelpdist as kd
from tests import cases

BATCH = 7  # No rank count divides it, and four ranks leave one of them a single row.


@dataclass(frozen=True)
class Input:
    """A fed operand. Without a ``dtype`` it takes the float type under test."""

    shape: tuple
    batch_axis: int | None = None
    within: tuple = (-2, 2)
    dtype: str | None = None
    values: object = None

    def draw(self, rng, float_type):
        dtype = np.dtype(self.dtype or float_type)
        if self.values is not None:
            return np.array(self.values, dtype)
        if dtype.kind == "f":
            return np.asarray(rng.uniform(*self.within, self.shape), dtype)
        low, high = (0, 1) if dtype.kind == "b" else self.within
        return np.asarray(rng.integers(low, high, self.shape, endpoint=True), dtype)

    def placeholder(self, float_type):
        shape = [None if axis == self.batch_axis else n for axis, n in enumerate(self.shape)]
        return kd.placeholder(self.dtype or float_type, shape, batch_axis=self.batch_axis)


def batch(*row_shape, axis=0, **options):
    """Random rows of this shape, which the ranks share out."""
    return Input((*row_shape[:axis], BATCH, *row_shape[axis:]), axis, **options)


def whole(*shape, **options):
    """Random values that every rank holds, as it does a weight."""
    return Input(shape, **options)


def given(values, dtype=None):
    """A batch of just these values."""
    return Input(np.shape(values), 0, dtype=dtype, values=values)


class Row:
    """``build`` makes a tensor, or a list of them, from the inputs; ``expected`` is its numpy twin.

    Random ops have ``None`` for a twin. ``derivatives`` is the highest order to check: give 0 for
    inputs at a kink or not finite. ``splits=False`` says that the op needs other ranks' rows.
    """

    def __init__(self, name, build, expected, *inputs, derivatives=2, splits=True):
        self.name, self.build, self.expected, self.inputs = name, build, expected, inputs
        self.derivatives, self.splits = derivatives, splits

    def __repr__(self):
        return self.name

    def arrays(self, float_type):
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        return [each.draw(rng, float_type) for each in self.inputs]

    def twin(self, arrays):
        with np.errstate(all="ignore"):
            return [np.asarray(each) for each in _listed(self.expected(*arrays))]

    def graph(self, float_type):
        """The results, the gradient of their ``weighted_total`` for each input, and the feeds."""
        fed = [each.placeholder(float_type) for each in self.inputs]
        results = _listed(self.build(*fed))
        floats = [y for y in results if y.dtype.kind == "f"]
        gradients = [None] * len(fed)
        if self.derivatives and floats:
            gradients = kd.gradients(floats, fed, [weights_like(y) for y in floats])
        return results, gradients, dict(zip(fed, self.arrays(float_type), strict=True))

    def fetches(self, float_type):
        """The results and gradients in one list, and the feeds."""
        results, gradients, feeds = self.graph(float_type)
        return [*results, *(g for g in gradients if g is not None)], feeds


def weights_like(y):
    """Unequal weights, so that a gradient that lands on the wrong element shows."""
    count = kd.ops.size(y)
    return kd.reshape(kd.cos(kd.cast(kd.range(count), y.dtype)), kd.shape(y))


def weighted_total(arrays):
    floats = (y for y in arrays if y.dtype.kind == "f")
    return sum(np.dot(np.ravel(y), np.cos(np.arange(y.size))) for y in floats)


def _listed(results):
    return list(results) if isinstance(results, (list, tuple)) else [results]


def families():
    """The table modules, by the name of their family."""
    return {
        module.name.removeprefix("ops_"): importlib.import_module(f"tests.cases.{module.name}")
        for module in pkgutil.iter_modules(cases.__path__)
        if module.name.startswith("ops_")
    }
