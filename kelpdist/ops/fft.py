"""Fourier transforms of any length, in n log n time.

There is no complex type: a complex tensor is a pair of its real and imaginary parts.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from kelpdist import checks
from kelpdist.errors import ArgumentError, ShapeError
from kelpdist.graph import shapes
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops import static
from kelpdist.ops.dft import Transform, dft_p, dft_transpose_p
from kelpdist.ops.joining import stack, unstack
from kelpdist.ops.reshaping import transpose
from kelpdist.ops.sources import convert_to_tensor, convert_together
from kelpdist.ops.static import IntsLike

__all__ = ["fftn", "ifftn", "irfftn", "rfftn"]

Norm: TypeAlias = Literal["backward", "ortho", "forward"]

# Of the forward and of the inverse transform.
_SCALES = {"backward": ("1", "1/n"), "ortho": ("1/sqrt(n)", "1/sqrt(n)"), "forward": ("1/n", "1")}


def rfftn(
    x: TensorLike,
    axes: int | Sequence[int],
    *,
    modes: int | Sequence[int] | None = None,
    norm: Norm = "backward",
) -> tuple[Tensor, Tensor]:
    """The Fourier transform of a real signal, as by ``np.fft.rfftn``.

    Args:
        x: Floats.
        axes: The axis or axes to transform. The last of them keeps only the ``n // 2 + 1``
            frequencies that are not negative, since the others follow from those.
        modes: Compute only the lowest frequencies, which is faster. It is one number ``m`` for
            all axes, or one for each. The last axis then holds the frequencies 0 to ``m - 1``. Any
            other holds those, and after them ``-m`` to -1.
        norm: Which direction divides by the number of samples: ``"backward"`` or ``"forward"``.
            With ``"ortho"``, both divide by its root.

    Returns:
        The real and the imaginary part of the spectrum.
    """
    x = convert_to_tensor(x)
    return _forward(x, _transforms(x, axes, modes, norm, real=True, inverse=False))


def irfftn(
    real: TensorLike,
    imag: TensorLike,
    axes: int | Sequence[int],
    sizes: int | IntsLike | None = None,
    *,
    modes: int | Sequence[int] | None = None,
    norm: Norm = "backward",
) -> Tensor:
    """The real signal that has this spectrum: the inverse of ``rfftn``.

    Args:
        real: The real part of the spectrum.
        imag: Its imaginary part, in the same shape.
        axes: The axis or axes to transform, in the order that ``rfftn`` had.
        sizes: The signal's size along each of them, such as ``kd.shape(x)[1:3]``. By default they
            follow from the spectrum, and the last one is even.
        modes: Says that the spectrum holds only the lowest frequencies, as ``rfftn`` gives them.
            The others count as zero. It needs ``sizes``.
        norm: As for ``rfftn``.
    """
    real, imag = convert_together(real, imag)
    transforms = _transforms(real, axes, modes, norm, real=True, inverse=True)
    return _inverse(real, imag, transforms, sizes)


def fftn(
    real: TensorLike,
    imag: TensorLike,
    axes: int | Sequence[int],
    *,
    modes: int | Sequence[int] | None = None,
    norm: Norm = "backward",
) -> tuple[Tensor, Tensor]:
    """The Fourier transform of a complex signal, as by ``np.fft.fftn``.

    Args:
        real: The real part of the signal.
        imag: Its imaginary part, in the same shape.
        axes: The axis or axes to transform.
        modes: Compute only the frequencies 0 to ``m - 1``, and after them ``-m`` to -1. It is one
            number ``m`` for all axes, or one for each.
        norm: As for ``rfftn``.

    Returns:
        The real and the imaginary part of the spectrum.
    """
    real, imag = convert_together(real, imag)
    transforms = _transforms(real, axes, modes, norm, real=False, inverse=False)
    return _forward(stack([real, imag], transforms[-1].axis + 1), transforms)


def ifftn(
    real: TensorLike,
    imag: TensorLike,
    axes: int | Sequence[int],
    sizes: int | IntsLike | None = None,
    *,
    modes: int | Sequence[int] | None = None,
    norm: Norm = "backward",
) -> tuple[Tensor, Tensor]:
    """The complex signal that has this spectrum: the inverse of ``fftn``.

    Args:
        real: The real part of the spectrum.
        imag: Its imaginary part, in the same shape.
        axes: The axis or axes to transform.
        sizes: The signal's size along each of them; by default the spectrum's.
        modes: Says that the spectrum holds only the lowest frequencies, as ``fftn`` gives them.
            The others count as zero. It needs ``sizes``.
        norm: As for ``rfftn``.

    Returns:
        The real and the imaginary part of the signal.
    """
    real, imag = convert_together(real, imag)
    transforms = _transforms(real, axes, modes, norm, real=False, inverse=True)
    return _parts(_inverse(real, imag, transforms, sizes), transforms[-1].axis + 1)


def _transforms(
    x: Tensor, axes: Any, modes: Any, norm: str, *, real: bool, inverse: bool
) -> list[Transform]:
    if x.shape is None:
        raise ShapeError(
            f"At {user_site()}: a Fourier transform must know how many axes '{x.name}' has. "
            "Say so with kd.ensure_shape."
        )
    listed = [shapes.as_axis(axis, x.shape) % x.ndim for axis in shapes.as_axes(axes) or ()]
    if not listed or len(set(listed)) < len(listed):
        raise ArgumentError(
            f"At {user_site()}: axes must name at least one axis, and none twice; got {axes!r}."
        )
    counts = _for_each_axis("modes", modes, len(listed))
    if modes is not None:
        counts = [checks.whole_number("modes", count) for count in counts]
    scale, halved = checks.one_of("norm", norm, _SCALES)[inverse], listed[-1] if real else None
    return [
        Transform(axis, axis == halved, count, scale, doubled=inverse and axis == halved)
        for axis, count in zip(listed, counts, strict=True)
    ]


def _for_each_axis(name: str, value: Any, count: int) -> list[Any]:
    values = list(value) if static.is_several(value) else [value] * count
    if len(values) != count:
        raise ArgumentError(
            f"At {user_site()}: {name} must be one number, or one for each of the {count} axes; "
            f"got {value!r}."
        )
    return values


def _forward(z: Tensor, transforms: list[Transform]) -> tuple[Tensor, Tensor]:
    parts_at = None
    for t in reversed(transforms):
        z = dft_p(z if parts_at is None else _moved(z, parts_at, t.axis + 1), **t._asdict())
        parts_at = t.axis
    return _parts(z, transforms[0].axis)


def _inverse(real: Tensor, imag: Tensor, transforms: list[Transform], sizes: Any) -> Tensor:
    if sizes is None and transforms[0].modes:
        raise ArgumentError(
            f"At {user_site()}: the lowest modes do not tell the signal's size. Pass sizes= too."
        )
    z, parts_at = stack([real, imag], transforms[0].axis), transforms[0].axis
    for t, size in zip(transforms, _for_each_axis("sizes", sizes, len(transforms)), strict=True):
        if sizes is None:
            count = static.size_of(real, t.axis)
            size = 2 * (count - 1) if t.real else count
        length = static.as_shape_tensor([size])
        z = dft_transpose_p(_moved(z, parts_at, t.axis), length, **t._asdict())
        parts_at = t.axis + 1
    return z


def _moved(z: Tensor, source: int, target: int) -> Tensor:
    order = list(range(z.ndim))
    order.insert(target, order.pop(source))
    return z if source == target else transpose(z, order)


def _parts(z: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    real, imag = unstack(z, 2, axis)
    return real, imag
