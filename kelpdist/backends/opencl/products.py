"""Launches matrix products, and convolutions as products. kernels/product.h explains both."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from kelpdist.backends.codegen import CONVOLUTION_ROLES, c_type, ceiling
from kelpdist.backends.opencl.devices import DeviceInfo
from kelpdist.backends.opencl.launch import SCRATCH, Launch, Style, scratch, template
from kelpdist.compiler.plan import Call, View
from kelpdist.graph.dtypes import FLOAT64, DType
from kelpdist.memory.storage import padded

SPAN = 256
_DEPTH = 16
# Fewer columns than this would leave most of a tile empty.
_THIN = 4
_MOST_BLOCK_ROWS = 256
_MOST_SCRATCH_BYTES = 2**26


class Tile(NamedTuple):
    """A work-item keeps ``rows × columns`` float32 sums, and ``down × across`` form a group."""

    rows: int
    columns: int
    down: int = 1
    across: int = 1

    def shared_bytes(self, dtype: DType) -> int:
        return _DEPTH * (self.rows * self.down + self.columns * self.across + 8) * dtype.itemsize


class Tuning(NamedTuple):
    tile: Tile
    clblast: bool = False


def tiles_for(info: DeviceInfo) -> list[Tile]:
    """Those worth trying on this device, the likeliest first."""
    style = Style.of(info)
    if style.in_loops:
        # Processors with 16 floats a vector have 32 registers, and the others mostly 16.
        shapes = [(8, 2), (6, 4)] if style.vector_floats == 16 else [(6, 2), (4, 3)]
        return [Tile(rows, vectors * style.vector_floats) for rows, vectors in shapes]
    tiles = [Tile(4, 4, 16, 16), Tile(8, 4, 16, 16), Tile(8, 8, 8, 8), Tile(4, 4, 8, 8)]
    return [
        tile
        for tile in tiles
        if tile.down * tile.across <= info.largest_group
        and tile.shared_bytes(FLOAT64) <= info.local_memory
    ] or [Tile(4, 4)]


class _Product(NamedTuple):
    form: str
    m: int
    n: int
    k: int
    # For each axis of planes, innermost first: its size, and A's, B's and C's stride.
    planes: Sequence[Sequence[int]]
    strides: Sequence[int]  # Down and across A, down and across B, and down C.
    patches: Sequence[int] = (0,) * 13


def _of_matrices(step: Call) -> _Product:
    (a, b), (c,) = step.inputs, step.outputs
    planes = list(zip(c.shape, a.strides, b.strides, c.strides, strict=True))[-3::-1]
    strides = [*a.strides[-2:], *b.strides[-2:], c.strides[-2]]
    return _Product("MATRIX", c.shape[-2], c.shape[-1], a.shape[-1], planes, strides)


def _of_convolution(step: Call) -> _Product:
    name, attrs, views = step.node.primitive.name, step.node.attrs, [*step.inputs, *step.outputs]
    images, kernel, features = (views[at].shape for at in CONVOLUTION_ROLES[name])
    depth, filters, groups = kernel[2], kernel[3], images[3] // kernel[2]
    own, window = filters // groups, math.prod(kernel[:2])
    steps = [kernel[1], *attrs["strides"], *attrs["dilations"]]
    steps += [before for before, _ in attrs["padding"]]
    if name == "convolve_to_images":
        return _Product(
            "IMAGES",
            *(math.prod(images[:3]), depth, window * own),
            planes=[(groups, own, own, depth)],
            strides=[0, 0, depth * filters, filters, images[3]],
            patches=[*features[1:], own, *images[1:3], *steps],
        )
    form, m, k = "FEATURES", math.prod(features[:3]), window * depth
    if name == "convolve_to_kernel":
        form, m, k = "WEIGHTS", k, m
    planes, strides = [(groups, depth, own, own)], [0, 0, filters, 1, filters]
    return _Product(form, m, own, k, planes, strides, [*images[1:], depth, *features[1:3], *steps])


def launch_product(step: Call, style: Style, tile: Tile) -> list[Launch]:
    (result,), dtype = step.outputs, step.node.dtype
    p = _of_matrices(step) if step.node.primitive.name == "matmul" else _of_convolution(step)
    planes = math.prod(axis[0] for axis in p.planes)

    count, (launch, block_rows) = 1, _kernel(p, planes, 1, dtype, style, tile)
    spans = ceiling(p.k, SPAN)
    # Where C is small and k long, as in a kernel's gradient, only the spans can fill the device.
    fits = spans * result.size * dtype.itemsize <= _MOST_SCRATCH_BYTES
    if launch.items < style.enough_items and spans > 1 and fits:
        count, (launch, block_rows) = spans, _kernel(p, planes, spans, dtype, style, tile)

    sizes = [p.m, p.n, p.k, planes, count, result.size, block_rows, *p.strides, *p.patches]
    sizes += [len(p.planes), *(word for axis in p.planes for word in axis)]
    target = scratch(dtype, count * result.size) if count > 1 else result
    adding, items = template("add_parts.cl", T=c_type(dtype)), style.items(1, result.size)
    return [
        launch._replace(operands=[*step.inputs, target], sizes=sizes),
        Launch(adding, [target, result], [result.size, count], items if count > 1 else 0),
    ]


def launch_rounded_product(step: Call, style: Style, tile: Tile) -> list[Launch]:
    """The product of copies that are rounded to bfloat16. They follow its own scratch memory."""
    product, adding = launch_product(step, style, tile)
    target, size = product.operands[-1], step.node.dtype.itemsize
    start, rounding, copies = target.extent.stop if target.buffer is SCRATCH else 0, [], []
    for view in step.inputs:
        first, count = view.extent.start // size, len(view.extent) // size
        whole = View(view.buffer, view.dtype, (count,), (1,), first)
        copy = replace(whole, buffer=SCRATCH, offset=padded(start) // size)
        source = template("round_to_bfloat16.cl")
        rounding.append(Launch(source, [whole, copy], [count], style.items(1, count)))
        copies.append(replace(view, buffer=SCRATCH, offset=copy.offset + view.offset - first))
        start = max(start, copy.extent.stop)
    return [*rounding, product._replace(operands=[*copies, target]), adding]


def _kernel(
    p: _Product, planes: int, count: int, dtype: DType, style: Style, tile: Tile
) -> tuple[Launch, int]:
    """A launch for ``count`` parts, as yet without arguments, and its ``block_rows``."""
    macros = {"T": c_type(dtype), "FORM": p.form, "SPAN": SPAN}
    if dtype.kind != "f" or p.n < _THIN:
        add = "MULTIPLY_ADD" if dtype.kind == "f" else "MULTIPLY_THEN_ADD"
        source = template("product.h", "product_thin.cl", ADD_PRODUCT=add, **macros)
        return Launch(source, [], [], style.items(count * p.m, planes * p.n)), 0

    if style.in_loops:
        width, columns = (n * 4 // dtype.itemsize for n in (style.vector_floats, tile.columns))
        macros |= {"ROWS": tile.rows, "COLUMNS": columns, "WIDTH": width}
        source = template(
            "product.h", "product_in_loops.cl", IMPLICIT=int(p.form != "MATRIX"), **macros
        )
        rows = ceiling(ceiling(p.m, ceiling(p.m, _MOST_BLOCK_ROWS)), tile.rows) * tile.rows
        items = count * planes * ceiling(p.m, rows) * ceiling(p.n, columns)
        return Launch(source, [], [], items), rows

    macros |= {name.upper(): size for name, size in tile._asdict().items()}
    source = template("product.h", "product_in_groups.cl", DEPTH=_DEPTH, **macros)
    tiles = ceiling(p.m, tile.rows * tile.down) * ceiling(p.n, tile.columns * tile.across)
    group = tile.down * tile.across
    return Launch(
        source, [], [], count * planes * tiles * group, group, tile.shared_bytes(dtype)
    ), 0
