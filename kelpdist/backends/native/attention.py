"""Launches the kernels of fused attention."""

import math
import struct
from typing import NamedTuple

from kelpdist.backends.codegen import c_type, ceiling
from kelpdist.backends.native.launch import Launch, template
from kelpdist.backends.native.workspace import Workspace
from kelpdist.compiler.attention import (
    Sizes,
    backward_p,
    backward_parts,
    forward_parts,
    matrix_strides,
    operand_names,
)
from kelpdist.compiler.plan import Call, View

# As in tiles.h. A thread's scratch has room for six panels of queries, in whole vectors.
_PANEL, _PANELS, _MOST_LANES = 128, 6, 16
# The operands of `Attention` in tiles.h, in order.
_MEMBERS = (
    *("query", "key", "value", "past_key", "past_value"),
    *("bias", "offset", "rate", "random_key", "rows", "output", "tops", "shares"),
    *("d_output", "d_bias", "d_query", "d_key", "d_value"),
)


class _Operand(NamedTuple):
    address: int = 0
    row: int = 0
    head: int = 0
    down: int = 0
    across: int = 0


def launch(step: Call, addresses: list[int], workspace: Workspace) -> Launch:
    node, names = step.node, operand_names(step.node)
    inputs = list(zip(names, step.inputs, addresses[:-1], strict=True))
    given = {name: (view, start) for name, view, start in inputs}
    sizes = Sizes.of({name: view.shape for name, view, _ in inputs})

    result, is_backward = (step.outputs[0], addresses[-1]), node.primitive is backward_p
    flat = [(forward_parts(sizes), *given.get("forward", result))]
    if is_backward:
        flat.append((backward_parts(sizes, node.attrs["bias_rows"]), *result))
    for parts, whole, start in flat:
        for name, part in parts.items():
            view = View.dense(whole.buffer, whole.dtype, part.shape)
            given[name] = view, start + part.start * whole.dtype.itemsize

    widest = ceiling(max(sizes.width, sizes.value_width), _MOST_LANES) * _MOST_LANES
    room = _PANELS * _PANEL * widest
    (scratch,) = workspace.reserve(workspace.pool.threads * room * node.dtype.itemsize)
    past_keys = given["past_key"][0].shape[1] if "past_key" in given else 0
    scale = 1 / math.sqrt(sizes.width) if node.attrs["scale"] is None else node.attrs["scale"]
    (scale_bits,) = struct.unpack("q", struct.pack("d", scale))
    arguments = [*workspace.pool, scratch, room, *sizes, past_keys, scale_bits]
    for name in _MEMBERS:
        arguments += _operand(name, *given[name]) if name in given else _Operand()
    masks = [_operand(*each) for each in inputs if each[0] == "mask"]
    arguments += [len(masks), *(word for mask in masks for word in mask)]
    kernel = "attention/backward" if is_backward else "attention/forward"
    return Launch(template(kernel, T=c_type(node.dtype)), arguments)


def _operand(name: str, view: View, address: int) -> _Operand:
    return _Operand(address, *matrix_strides(name, view))
