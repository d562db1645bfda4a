"""Pooling layers: the maximum or the mean of each window, or of a whole channel."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

from kelpdist import checks, ops
from kelpdist.graph.tensor import Tensor
from kelpdist.layers.spatial import Spatial


class _Pooling(Spatial):
    pool: ClassVar[Callable[..., Tensor]]

    def __init__(
        self,
        pool_size: int | Sequence[int] = 2,
        strides: int | Sequence[int] | None = None,
        padding: str = "valid",
        data_format: Literal["channels_last"] | None = None,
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
        window, strides = map(self.lifted_sizes, (self.pool_size, self.strides))
        return self.unlifted(type(self).pool(self.lifted(x), window, strides, self.padding))


class MaxPooling1D(_Pooling):
    """The maximum of each window of a sequence, channel by channel.

    It maps ``(batch, steps, channels)`` to ``(batch, new_steps, channels)``. Padding is ignored,
    and a window with a NaN gives NaN. Of equal maxima, the first gets the whole gradient.

    Args:
        pool_size: The number of steps in a window.
        strides: The distance between windows; by default ``pool_size``.
        padding: ``"valid"`` takes whole windows only. With ``"same"``, an axis of size ``n`` gives
            ``ceil(n / stride)`` outputs.
        data_format: Only channels-last data is supported. Transpose other data first.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    rank, pool = 1, ops.max_pool


class MaxPooling2D(_Pooling):
    """The maximum of each window of an image, channel by channel.

    It maps ``(batch, height, width, channels)`` to ``(batch, new_height, new_width, channels)``.
    Padding is ignored, and a window with a NaN gives NaN. Of equal maxima, the first in reading
    order gets the whole gradient.

    Args:
        pool_size: The size of a window, as one number or ``(height, width)``.
        strides: The distance between windows; by default ``pool_size``.
        padding: ``"valid"`` takes whole windows only. With ``"same"``, an axis of size ``n`` gives
            ``ceil(n / stride)`` outputs.
        data_format: Only channels-last data is supported. Transpose other data first.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    rank, pool = 2, ops.max_pool


class MaxPooling3D(_Pooling):
    """The maximum of each window of a volume, channel by channel.

    It maps ``(batch, depth, height, width, channels)`` to a shape with the same channels.
    Padding is ignored, and a window with a NaN gives NaN. Of equal maxima, the first in reading
    order gets the whole gradient.

    Args:
        pool_size: The size of a window, as one number or ``(depth, height, width)``.
        strides: The distance between windows; by default ``pool_size``.
        padding: ``"valid"`` takes whole windows only. With ``"same"``, an axis of size ``n`` gives
            ``ceil(n / stride)`` outputs.
        data_format: Only channels-last data is supported. Transpose other data first.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    rank, pool = 3, ops.max_pool3d


class AveragePooling1D(_Pooling):
    """The mean of each window of a sequence, channel by channel.

    It maps ``(batch, steps, channels)`` to ``(batch, new_steps, channels)``. Padding is ignored, so
    a mean at the border is over fewer values.

    Args:
        pool_size: The number of steps in a window.
        strides: The distance between windows; by default ``pool_size``.
        padding: ``"valid"`` takes whole windows only. With ``"same"``, an axis of size ``n`` gives
            ``ceil(n / stride)`` outputs.
        data_format: Only channels-last data is supported. Transpose other data first.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    rank, pool = 1, ops.avg_pool


class AveragePooling2D(_Pooling):
    """The mean of each window of an image, channel by channel.

    It maps ``(batch, height, width, channels)`` to ``(batch, new_height, new_width, channels)``.
    Padding is ignored, so a mean at the border is over fewer values.

    Args:
        pool_size: The size of a window, as one number or ``(height, width)``.
        strides: The distance between windows; by default ``pool_size``.
        padding: ``"valid"`` takes whole windows only. With ``"same"``, an axis of size ``n`` gives
            ``ceil(n / stride)`` outputs.
        data_format: Only channels-last data is supported. Transpose other data first.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    rank, pool = 2, ops.avg_pool


class AveragePooling3D(_Pooling):
    """The mean of each window of a volume, channel by channel.

    It maps ``(batch, depth, height, width, channels)`` to a shape with the same channels.
    Padding is ignored, so a mean at the border is over fewer values.

    Args:
        pool_size: The size of a window, as one number or ``(depth, height, width)``.
        strides: The distance between windows; by default ``pool_size``.
        padding: ``"valid"`` takes whole windows only. With ``"same"``, an axis of size ``n`` gives
            ``ceil(n / stride)`` outputs.
        data_format: Only channels-last data is supported. Transpose other data first.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    rank, pool = 3, ops.avg_pool3d


class _GlobalPooling(Spatial):
    reduce: ClassVar[Callable[..., Tensor]]

    def __init__(
        self,
        data_format: Literal["channels_last"] | None = None,
        keepdims: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(data_format, **options)
        self.keepdims = keepdims

    def call(self, x: Tensor) -> Tensor:
        axes = range(1, self.rank + 1)
        return type(self).reduce(self.floats(self.checked(x)), axes, self.keepdims)


class GlobalMaxPooling1D(_GlobalPooling):
    """The maximum of each channel over all steps.

    It maps ``(batch, steps, channels)`` to ``(batch, channels)``. Equal maxima share the gradient.

    Args:
        data_format: Only channels-last data is supported. Transpose other data first.
        keepdims: Whether to keep the pooled axis, with size 1.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    rank, reduce = 1, ops.reduce_max


class GlobalMaxPooling2D(_GlobalPooling):
    """The maximum of each channel over all pixels.

    It maps ``(batch, height, width, channels)`` to ``(batch, channels)``. Equal maxima share the
    gradient.

    Args:
        data_format: Only channels-last data is supported. Transpose other data first.
        keepdims: Whether to keep the pooled axes, with size 1.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    rank, reduce = 2, ops.reduce_max


class GlobalMaxPooling3D(_GlobalPooling):
    """The maximum of each channel over all voxels.

    It maps ``(batch, depth, height, width, channels)`` to ``(batch, channels)``. Equal maxima
    share the gradient.

    Args:
        data_format: Only channels-last data is supported. Transpose other data first.
        keepdims: Whether to keep the pooled axes, with size 1.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    rank, reduce = 3, ops.reduce_max


class GlobalAveragePooling1D(_GlobalPooling):
    """The mean of each channel over all steps.

    It maps ``(batch, steps, channels)`` to ``(batch, channels)``.

    Args:
        data_format: Only channels-last data is supported. Transpose other data first.
        keepdims: Whether to keep the pooled axis, with size 1.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    rank, reduce = 1, ops.reduce_mean


class GlobalAveragePooling2D(_GlobalPooling):
    """The mean of each channel over all pixels.

    It maps ``(batch, height, width, channels)`` to ``(batch, channels)``.

    Args:
        data_format: Only channels-last data is supported. Transpose other data first.
        keepdims: Whether to keep the pooled axes, with size 1.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    rank, reduce = 2, ops.reduce_mean


class GlobalAveragePooling3D(_GlobalPooling):
    """The mean of each channel over all voxels.

    It maps ``(batch, depth, height, width, channels)`` to ``(batch, channels)``.

    Args:
        data_format: Only channels-last data is supported. Transpose other data first.
        keepdims: Whether to keep the pooled axes, with size 1.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    rank, reduce = 3, ops.reduce_mean
