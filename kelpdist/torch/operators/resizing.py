"""``interpolate``, by the nearest pixel or linearly. The bicubic one is decomposed."""

from collections.abc import Iterator, Sequence
from typing import Any

from kelpdist import ops
from kelpdist.graph.dtypes import FLOAT32, FLOAT64, INT64
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import known
from kelpdist.importing.channels import beneath, transposed
from kelpdist.importing.resizing import origins_of, resampled
from kelpdist.torch.rules import Call, translates
from kelpdist.torch.values import as_tensor, expression

Factors = Sequence[float] | None


def _resized_axes(call: Call, factors: Factors) -> Iterator[tuple[int, Any, Any, Any]]:
    """Each axis whose size changes, its old and new fake size, and the factor if one was given."""
    sizes = zip(call.arguments[0].shape[2:], call.result.shape[2:], strict=True)
    for axis, (old, new) in enumerate(sizes, 2):
        if expression(old) != expression(new):
            yield axis, old, new, factors[axis - 2] if factors else None


def _repeated(x: Tensor, axis: int, times: int) -> Tensor:
    sizes = known.sizes(x)
    sizes.insert(axis + 1, times)
    return ops.merge_axes(ops.broadcast_to(ops.expand_dims(x, axis + 1), sizes), axis, axis + 2)


def _nearest(names: str, offset: float) -> None:
    @translates(" ".join(names.format(rank) for rank in (1, 2, 3)))
    def rule(call: Call, x: Tensor, size: Any, factors: Factors) -> Tensor:
        y, order = beneath(x)
        for axis, old, new, factor in _resized_axes(call, factors):
            ratio = expression(new) / expression(old)
            if factor is None and not getattr(ratio, "free_symbols", ()) and ratio % 1 == 0:
                factor = float(ratio)
            if isinstance(factor, float) and factor % 1 == 0:
                y = _repeated(y, order[axis], int(factor))
                continue
            # In float32, since PyTorch's rounding decides between two pixels.
            old, new = (as_tensor(call.symbols.value(n), INT64) for n in (old, new))
            step = (
                ops.cast(old, FLOAT32) / ops.cast(new, FLOAT32)
                if factor is None
                else as_tensor(1 / factor, FLOAT32)
            )
            y = resampled(
                y, order[axis], (ops.cast(ops.range(new), FLOAT32) + offset) * step, "floor"
            )
        return transposed(y, order)


_nearest("upsample_nearest{}d.vec", 0.0)
_nearest("_upsample_nearest_exact{}d.vec", 0.5)


@translates("upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec")
def linear(call: Call, x: Tensor, size: Any, align_corners: bool, factors: Factors) -> Tensor:
    y, order = beneath(x)
    for axis, old, new, factor in _resized_axes(call, factors):
        old, new = (
            as_tensor(call.symbols.value(old), FLOAT64),
            as_tensor(call.symbols.value(new), INT64),
        )
        scale = ops.cast(new, FLOAT64) / old if factor is None else as_tensor(factor, FLOAT64)
        origins = origins_of(new, old, scale, "align_corners" if align_corners else "half_pixel")
        y = resampled(y, order[axis], origins, None)
    return transposed(y, order)
