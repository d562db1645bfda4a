"""Layers that scale a model's input by fixed numbers, so that a saved model takes raw data."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kelpdist import checks, ops
from kelpdist.errors import ArgumentError, DataError
from kelpdist.graph import dtypes, shapes
from kelpdist.graph.dtypes import Array
from kelpdist.graph.shapes import Shape
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor
from kelpdist.layers.layer import Layer
from kelpdist.layers.normalization import own_and_other_axes, sizes_along
from kelpdist.layers.unsupported import ADAPT_ADVICE
from kelpdist.nn.unsupported import refuse_arguments

_SMALLEST_DEVIATION = 1e-7
_ELEMENTS_AT_A_TIME = 2**20


class Rescaling(Layer):
    """``x * scale + offset``, in floats. ``Rescaling(1 / 255)`` takes pixels as bytes.

    Args:
        scale: A number, or an array that broadcasts against an example, such as one a channel.
        offset: Likewise.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    def __init__(self, scale: ArrayLike, offset: ArrayLike = 0.0, **options: Any) -> None:
        super().__init__(**options)
        self.scale, self.offset = (dtypes.as_array(x, dtypes.FLOAT64) for x in (scale, offset))

    def call(self, x: Tensor) -> Tensor:
        if axes := max(self.scale.ndim, self.offset.ndim):
            self.check_axes(x, at_least=axes + 1)
        self.check_tensor(x)
        return self.floats(x) * self.scale + self.offset


class Normalization(Layer):
    """``(x - mean) / sqrt(variance)``, by statistics that are given or that ``adapt`` finds.

    Unless they are given, ``mean``, ``variance`` and the ``count`` of values behind each are
    weights that training leaves alone. Until ``adapt`` or loading sets them, they change nothing.
    The divisor is at least 1e-7.

    Args:
        axis: The axis or axes along which each position has statistics of its own. With ``None``,
            all elements share them.
        mean: Fixed means, which broadcast to the input's sizes along ``axis``.
        variance: Fixed variances. Give both or neither.
        invert: Whether to undo the normalization: ``x * sqrt(variance) + mean``.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    def __init__(
        self,
        axis: int | Sequence[int] | None = -1,
        mean: ArrayLike | None = None,
        variance: ArrayLike | None = None,
        invert: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if (mean is None) != (variance is None):
            raise ArgumentError(f"At {user_site()}: give both mean and variance, or neither.")
        self.axis, self.invert = shapes.as_axes(axis) or (), invert
        self._given = [
            dtypes.as_array(x, dtypes.FLOAT64) for x in (mean, variance) if x is not None
        ]
        if self._given and not (self._given[1] >= 0).all():
            raise ArgumentError(f"At {user_site()}: a variance is at least 0, got {variance!r}.")

    def build(self, input_shape: Shape) -> None:
        if 0 in self.axes_of(input_shape, self.axis):
            raise self.error(
                f"would keep statistics for each example of {input_shape}. For one number an "
                "example, pass axis=None."
            )
        self._dims = dims = sizes_along(self, input_shape, self.axis)
        for name, given in zip(("mean", "variance"), self._given, strict=False):
            checks.broadcasts(name, given.shape, dims)
        if not self._given:
            self.mean = self.add_weight(dims, "zeros", trainable=False, name="mean")
            self.variance = self.add_weight(dims, "ones", trainable=False, name="variance")
            self.count = self.add_weight((), "zeros", "int64", trainable=False, name="count")

    def adapt(self, data: ArrayLike | Iterable[Any], **unsupported: Any) -> None:
        """Set the mean and the biased variance to those of the data, also in existing models.

        Under mpirun, pass the whole data on every rank.

        Args:
            data: An array of examples, or a loader or other iterator of batches. Of a batch that
                is a tuple, such as ``(x, y)``, the first part counts.
            **unsupported: Keras 2's other arguments, which raise an ``UnsupportedError``.
        """
        refuse_arguments(Normalization.adapt, unsupported, ADAPT_ADVICE)
        if self._given:
            raise ArgumentError(f"The layer '{self.name}' was given its mean and variance.")
        count, mean, squares = 0, np.zeros(()), np.zeros(())
        for batch in _batches(data):
            if not self.built:
                self.build((None, *batch.shape[1:]))
            own = self.axes_of(batch.shape, self.axis)
            if 0 in own or tuple(batch.shape[axis] for axis in own) != self._dims:
                raise self.error(f"has statistics of shape {self._dims}, but got {batch.shape}.")
            if not np.isfinite(batch).all():
                raise DataError(f"The data for '{self.name}' holds NaN or infinity. Fill those in.")
            if added := batch.size // math.prod(self._dims):
                # Chan, Golub and LeVeque's update, which loses no digits around a large mean.
                others = tuple(axis for axis in range(batch.ndim) if axis not in own)
                shift, count = batch.mean(others) - mean, count + added
                squares = squares + added * (batch.var(others) + shift**2 * (1 - added / count))
                mean = mean + shift * (added / count)
        if not count:
            raise DataError(f"'{self.name}' cannot adapt: the data has no rows, or was used up.")
        self.set_weights([mean, squares / count, count])

    def call(self, x: Tensor) -> Tensor:
        _, others = own_and_other_axes(self, x, self.axis, self._dims)
        x = self.floats(x)
        fixed = [ops.constant(np.broadcast_to(each, self._dims), x.dtype) for each in self._given]
        statistics = fixed or [self.mean, self.variance]
        mean, variance = (ops.expand_dims(ops.cast(each, x.dtype), others) for each in statistics)
        deviation = ops.maximum(ops.sqrt(variance), _SMALLEST_DEVIATION)
        return x * deviation + mean if self.invert else (x - mean) / deviation


def _batches(data: Any) -> Iterator[Array]:
    """In float64. An array comes a piece at a time, as it may be mapped from a large file."""
    if isinstance(data, (list, tuple)) or hasattr(data, "to_numpy"):
        data = np.asarray(data)
    has_rows = getattr(data, "shape", ()) or isinstance(data, Iterable)
    if not has_rows or isinstance(data, Tensor | Mapping):
        raise ArgumentError(f"At {user_site()}: adapt takes an array or batches, got {data!r}.")
    batches = data
    if shape := getattr(data, "shape", ()):
        rows = max(1, _ELEMENTS_AT_A_TIME // max(1, math.prod(shape[1:])))
        batches = (data[start : start + rows] for start in range(0, shape[0], rows))
    for batch in batches:
        x = batch[0] if isinstance(batch, tuple) else batch
        yield dtypes.as_array(np.asanyarray(x), dtypes.FLOAT64)
