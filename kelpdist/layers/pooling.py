"""Pooling layers: the maximum or the mean of each window, or of a whole channel."""

from collections.abc import Callable
from typing import Any, ClassVar

from kelpdist import checks, ops
from kelpdist.graph.tensor import Tensor
from kelpdist.layers.spatial import Spatial, pair


class _Pooling(Spatial):
    pool: ClassVar[Callable[..., Tensor]]

    def __init__(
        self,
        pool_size: Any = 2,
        strides: Any = None,
        padding: str = "valid",
        data_format: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(data_format, **options)
        self.pool_size = self.per_axis("pool_size", pool_size)
        self.strides = self.pool_size if strides is None else self.per_axis("strides", strides)
        self.padding = checks.among("padding", str(padding).lower(), ("valid", "same"))

    def call(self, x: Tensor) -> Tensor:
        x = self.floats(self.checked(x))
        if self.padding == "valid":
            self.check_fit(x, self.pool_size)
        window, strides = pair(self.pool_size), pair(self.strides)
        return self.from_2d(type(self).pool(self.to_2d(x), window, strides, self.padding))


class MaxPooling1D(_Pooling):
    """Each window's maximum along (batch, steps, channels). Strides default to the pool's size."""

    rank, pool = 1, ops.max_pool


class MaxPooling2D(_Pooling):
    """Each window's maximum in (batch, height, width, channels)."""

    rank, pool = 2, ops.max_pool


class AveragePooling1D(_Pooling):
    """Each window's mean along (batch, steps, channels). Padding does not count."""

    rank, pool = 1, ops.avg_pool


class AveragePooling2D(_Pooling):
    """Each window's mean in (batch, height, width, channels). Padding does not count."""

    rank, pool = 2, ops.avg_pool


class _GlobalPooling(Spatial):
    reduce: ClassVar[Callable[..., Tensor]]

    def __init__(
        self, data_format: str | None = None, keepdims: bool = False, **options: Any
    ) -> None:
        super().__init__(data_format, **options)
        self.keepdims = keepdims

    def call(self, x: Tensor) -> Tensor:
        axes = range(1, self.rank + 1)
        return type(self).reduce(self.floats(self.checked(x)), axes, self.keepdims)


class GlobalMaxPooling1D(_GlobalPooling):
    """The maximum over the steps: from (batch, steps, channels) to (batch, channels)."""

    rank, reduce = 1, ops.reduce_max


class GlobalMaxPooling2D(_GlobalPooling):
    """The maximum over the pixels: from (batch, height, width, channels) to (batch, channels)."""

    rank, reduce = 2, ops.reduce_max


class GlobalAveragePooling1D(_GlobalPooling):
    """The mean over the steps: from (batch, steps, channels) to (batch, channels)."""

    rank, reduce = 1, ops.reduce_mean


class GlobalAveragePooling2D(_GlobalPooling):
    """The mean over the pixels: from (batch, height, width, channels) to (batch, channels)."""

    rank, reduce = 2, ops.reduce_mean
