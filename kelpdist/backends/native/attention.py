"""Launches the kernels of fused attention."""

import struct
from typing import NamedTuple

from kelpdist.backends.codegen import c_type, ceiling
from kelpdist.backends.native.launch import Launch, template
from kelpdist.backends.native.workspace import Workspace
from kelpdist.compiler.attention import Sizes, backward_p, backward_parts, forward_parts
from kelpdist.compiler.plan import Call, View

# As in tiles.h. A thread packs a panel of queries up to six times, in whole vectors.
_PANEL, _PACKED, _MOST_LANES = 128, 6, 16
# The members of `Attention` in tiles.h. The matrices of the first group have the steps before the
# heads.
_BY_STEP = "query", "key", "value", "output", "d_output", "d_query", "d_key", "d_value"
_MEMBERS = (
    *("query", "key", "value", "bias", "offset", "rate", "random_key", "rows"),
    *("output", "tops", "shares", "d_output", "d_logits", "d_query", "d_key", "d_value"),
)


class _Operand(NamedTuple):
    address: int = 0
    row: int = 0
    head: int = 0
    down: int = 0
    across: int = 0


def launch(step: Call, addresses: list[int], workspace: Workspace) -> Launch:
    node, is_backward = step.node, step.node.primitive is backward_p
    names = ["d_output", "kept"] * is_backward + ["query", "key", "value", *node.attrs["roles"]]
    inputs = list(zip(names, step.inputs, addresses, strict=False))
    given = {name: (view, start) for name, view, start in inputs}
    sizes = Sizes.of(*(given[name][0].shape for name in ("query", "key", "value")))

    result = step.outputs[0], addresses[-1]
    packed = [(forward_parts(sizes), *given.get("kept", result))]
    if is_backward:
        packed.append((backward_parts(sizes, node.attrs["with_logits"]), *result))
    for parts, whole, start in packed:
        for name, part in parts.items():
            view = View.dense(whole.buffer, whole.dtype, part.shape)
            given[name] = view, start + part.start * whole.dtype.itemsize

    widest = ceiling(max(sizes.width, sizes.value_width), _MOST_LANES) * _MOST_LANES
    room = _PACKED * _PANEL * widest
    (scratch,) = workspace.reserve(workspace.pool.threads * room * node.dtype.itemsize)
    scale = sizes.width**-0.5 if node.attrs["scale"] is None else node.attrs["scale"]
    arguments = [
        *workspace.pool,
        scratch,
        room,
        *sizes,
        *struct.unpack("q", struct.pack("d", scale)),
    ]
    for name in _MEMBERS:
        arguments += _operand(name, *given[name]) if name in given else _Operand()
    masks = [_operand(*each) for each in inputs if each[0] == "mask"]
    arguments += [len(masks), *(word for mask in masks for word in mask)]
    kernel = "attention/backward" if is_backward else "attention/forward"
    return Launch(template(kernel, T=c_type(node.dtype)), arguments)


def _operand(name: str, view: View, address: int) -> _Operand:
    """An axis of size 1 broadcasts."""
    strides = [0 if n == 1 else stride for n, stride in zip(view.shape, view.strides, strict=True)]
    if name in _BY_STEP:
        strides[1], strides[2] = strides[2], strides[1]
    return _Operand(address, *strides)
