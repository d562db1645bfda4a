"""Ops that change how elements are arranged, repeat them or join them."""

from collections.abc import Sequence
from typing import Any

from kelpdist import ops
from kelpdist.graph.tensor import Tensor
from kelpdist.importing.channels import beneath, transposed
from kelpdist.torch import layout
from kelpdist.torch.rules import Call, translates
from kelpdist.torch.values import number, same_sizes


@translates(
    "view view_as _unsafe_view reshape reshape_as _reshape_alias flatten.using_ints unflatten.int "
    "squeeze squeeze.dim squeeze.dims unsqueeze "
    "prims::squeeze prims::split_dim prims::collapse_view",
    linear=(0,),
)
def reshape(call: Call, x: Tensor, *options: Any) -> Tensor:
    before, after = call.arguments[0].shape, call.result.shape
    if same_sizes(before, after):
        return x
    inner, order = beneath(x)
    if inner is x or (new_order := layout.reshaped_order(order, before, after)) is None:
        return ops.reshape(x, call.shape)
    return transposed(ops.reshape(inner, layout.in_order(call.shape, new_order)), new_order)


@translates("permute prims::transpose", linear=(0,))
def permute(call: Call, x: Tensor, dims: Sequence[int]) -> Tensor:
    return transposed(x, [axis % x.ndim for axis in dims])


@translates("transpose.int t", linear=(0,))
def swap(call: Call, x: Tensor, first: int = 0, second: int = -1) -> Tensor:
    axes = list(range(x.ndim))
    if axes:
        axes[first], axes[second] = axes[second], axes[first]
    return transposed(x, axes)


@translates("expand expand_as broadcast_to", linear=(0,))
def expand(call: Call, x: Tensor, *options: Any, implicit: bool = False) -> Tensor:
    is_same = same_sizes(call.arguments[0].shape, call.result.shape)
    return x if is_same else layout.expanded(x, call.shape)


@translates("prims::broadcast_in_dim", linear=(0,))
def broadcast_in_dim(call: Call, x: Tensor, shape: Any, kept: Sequence[int]) -> Tensor:
    added = [axis for axis in range(len(shape)) if axis not in kept]
    return layout.expanded(ops.expand_dims(x, added) if added else x, call.shape)


@translates("repeat", linear=(0,))
def repeat(call: Call, x: Tensor, counts: Sequence[Any]) -> Tensor:
    x = layout.stored(x, range(len(counts)))
    inner, order = beneath(x)
    if all(count == 1 or size == 1 for count, size in zip(counts, x.sizes, strict=True)):
        return layout.expanded(x, call.shape)
    return transposed(ops.tile(inner, layout.in_order(counts, order)), order)


def joined(parts: Sequence[Tensor], axis: int) -> Tensor:
    order = layout.shared_order(parts)
    return transposed(ops.concat([layout.stored(x, order) for x in parts], order[axis]), order)


@translates("cat concat", linear=(0,))
def concatenate(call: Call, parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    pairs = zip(parts, call.arguments[0], strict=True)
    return joined([call.cast(x) for x, fake in pairs if 0 not in map(number, fake.shape)], dim)


@translates("stack", linear=(0,))
def stack(call: Call, parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    return ops.stack([call.cast(x) for x in parts], dim)


@translates("flip prims::rev", linear=(0,))
def flip(call: Call, x: Tensor, dims: Sequence[int]) -> Tensor:
    inner, order = beneath(x)
    return transposed(ops.reverse(inner, [order[axis] for axis in dims]), order) if x.ndim else x


@translates("roll", linear=(0,))
def roll(call: Call, x: Tensor, shifts: Sequence[Any], dims: Sequence[int] = ()) -> Tensor:
    if not dims or not x.ndim:
        return ops.reshape(ops.roll(ops.merge_axes(x, 0), shifts[0], 0), call.shape)
    inner, order = beneath(x)
    for shift, axis in zip(shifts, dims, strict=True):
        inner = ops.roll(inner, shift, order[axis])
    return transposed(inner, order)
