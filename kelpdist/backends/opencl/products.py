"""Launches matrix products, and convolutions as products. kernels/product.h explains both."""

from dataclasses import replace

from kelpdist.backends.codegen import c_type, ceiling
from kelpdist.backends.opencl.epilogues import Epilogue
from kelpdist.backends.opencl.launch import SCRATCH, Launch, Style, template
from kelpdist.backends.opencl.product_shapes import Product, product_of, readings_of, words_of
from kelpdist.backends.opencl.tiles import (
    MOST_LEVELS,
    Tile,
    Tuning,
    possible_levels,
    tile_and_levels,
)
from kelpdist.backends.precision import Precision, rounds_operands
from kelpdist.compiler.plan import Call, View
from kelpdist.memory.storage import padded

# Fewer columns than this would leave most of a tile empty.
_THIN = 4
_MOST_BLOCK_ROWS = 256


def launch_product(
    step: Call, style: Style, tuning: Tuning, precision: Precision, epilogue: Epilogue | None = None
) -> list[Launch]:
    """The last two are the product and the addition of its parts, which lie in scratch memory.

    That addition has no items if there is only one part.
    """
    rounding: list[Launch] = []
    if rounds_operands(step, precision):
        step, rounding = _on_rounded_copies(step, style)
    (result,), dtype, product = step.outputs, step.node.dtype, product_of(step)
    if has_tiles(step, style):
        tile, levels = tile_and_levels(product, dtype, style.compute_units, tuning)
        launch = _in_groups(step, product, style, tile, levels)
    else:
        for levels in possible_levels(product, dtype):
            launch = _without_groups(step, product, style, tuning.tile, levels)
            if launch.items >= style.enough_items:
                break

    start = padded(rounding[-1].operands[1].extent.stop if rounding else 0) // dtype.itemsize
    parts = View.dense(SCRATCH, dtype, (product.size << levels if levels else 0,), start)
    last = epilogue or Epilogue.storing(result)
    first = Epilogue.storing(parts) if levels else last
    source = first.around(launch.source) if launch.group else launch.source
    adding = Launch(
        last.around(template("add_parts.cl", T=c_type(dtype), STACK=MOST_LEVELS)),
        [parts, *last.operands],
        [product.size, 1 << levels, result.shape[-1]],
        style.items(1, product.size) if levels else 0,
    )
    launch = launch._replace(source=source, operands=[*step.inputs, *first.operands])
    return [*rounding, launch, adding]


def _on_rounded_copies(step: Call, style: Style) -> tuple[Call, list[Launch]]:
    """The step on copies in scratch memory, and the launches that round them to bfloat16."""
    size, start, rounding, copies = step.node.dtype.itemsize, 0, [], []
    for view in step.inputs:
        first, count = view.extent.start // size, len(view.extent) // size
        whole = View(view.buffer, view.dtype, (count,), (1,), first)
        copy = replace(whole, buffer=SCRATCH, offset=start // size)
        source = template("round_to_bfloat16.cl")
        rounding.append(Launch(source, [whole, copy], [count], style.items(1, count)))
        copies.append(replace(view, buffer=SCRATCH, offset=copy.offset + view.offset - first))
        start += padded(count * size)
    return replace(step, inputs=copies), rounding


def has_tiles(step: Call, style: Style) -> bool:
    """Whether work-groups compute it. Only those take an epilogue."""
    return not style.in_loops and not _is_thin(step, product_of(step))


def _is_thin(step: Call, product: Product) -> bool:
    return step.node.dtype.kind != "f" or product.n < _THIN


def _stack(product: Product, levels: int, unit: int) -> int:
    """Room for a part's unfinished sums, rounded up so that most sizes share a kernel."""
    return unit * max(ceiling(product.depth - levels, unit), 1)


def _in_groups(step: Call, product: Product, style: Style, tile: Tile, levels: int) -> Launch:
    dtype, views = step.node.dtype, (*step.inputs, *step.outputs)
    slab, is_huge = tile.slab(dtype.itemsize), any(len(x.extent) >= 2**32 for x in views)
    macros: dict[str, object] = {name.upper(): size for name, size in tile._asdict().items()}
    for name, reading in zip("AB", readings_of(product, *step.inputs), strict=True):
        macros[f"{name}_DEEP"] = int(reading.deep)
        macros[f"{name}_RUN"] = reading.run if style.keeps_alignment else 1
    source = template(
        "product.h",
        "product_in_groups.cl",
        T=c_type(dtype),
        FORM=product.form,
        INDEX="word" if is_huge else "int",
        DEPTH=tile.depth(dtype.itemsize),
        SLAB=slab,
        STACK=_stack(product, levels, 4),
        **macros,
    )
    down, across = ceiling(product.m, tile.height), ceiling(product.n, tile.width)
    groups = len(product.phases) * product.planes * down * across << levels
    sizes = words_of(product, levels, [tile.height, down, across])
    return Launch(source, [], sizes, groups * tile.items, tile.items, 2 * slab * dtype.itemsize)


def _without_groups(step: Call, product: Product, style: Style, tile: Tile, levels: int) -> Launch:
    dtype, copies = step.node.dtype, len(product.phases) << levels
    macros = {"T": c_type(dtype), "FORM": product.form, "STACK": _stack(product, levels, 12)}
    if _is_thin(step, product):
        add = "MULTIPLY_ADD" if dtype.kind == "f" else "MULTIPLY_THEN_ADD"
        source = template("product.h", "product_thin.cl", ADD_PRODUCT=add, **macros)
        lines, width = copies * product.m, product.planes * product.n
        sizes = words_of(product, levels, [product.m, lines, width])
        return Launch(source, [], sizes, style.items(lines, width))

    width, columns = (n * 4 // dtype.itemsize for n in (style.vector_floats, tile.columns))
    macros |= {"ROWS": tile.rows, "COLUMNS": columns, "WIDTH": width}
    macros["BLOCK"] = ceiling(_MOST_BLOCK_ROWS, tile.rows) * tile.rows
    implicit = int(product.form != "MATRIX")
    source = template("product.h", "product_in_loops.cl", IMPLICIT=implicit, **macros)
    rows = ceiling(ceiling(product.m, ceiling(product.m, _MOST_BLOCK_ROWS)), tile.rows) * tile.rows
    down, across = ceiling(product.m, rows), ceiling(product.n, columns)
    sizes = words_of(product, levels, [rows, down, across])
    return Launch(source, [], sizes, copies * product.planes * down * across)
