"""Launches the kernels that find and add up a table's repeated ids, by sorting them."""

import itertools
from typing import NamedTuple

from kelpdist.backends.codegen import c_type, ceiling, lookup_sizes, scatter_macros
from kelpdist.backends.opencl.launch import (
    COALESCED,
    SCRATCH,
    SECTOR,
    Launch,
    Style,
    power_of_two,
    template,
)
from kelpdist.compiler.plan import Call, View
from kelpdist.graph.dtypes import INT64
from kelpdist.ops.rows import distinct_lengths


class _Sorted(NamedTuple):
    """Keys in scratch memory, as much room beside them, and the launches that put them there."""

    keys: View
    spare: View
    launches: list[Launch]


def _bits(ids: View) -> int:
    """How many a key has for a position."""
    return ids.size.bit_length()


def _sorted_ids(ids: View, limit: int, per_list: int, style: Style) -> _Sorted:
    keys, spare = (View.dense(SCRATCH, INT64, (ids.size,), at * ids.size) for at in range(2))
    sizes, items = [ids.size, _bits(ids), limit, per_list], style.items(1, ids.size)
    making = Launch(template("keys.h", "make_keys.cl"), [ids, keys], sizes, items)
    return _sorted(keys, spare, [making], style)


def _sorted(keys: View, spare: View, launches: list[Launch], style: Style) -> _Sorted:
    """A GPU merges many runs at a time, as it has more work-items to spare than launches."""
    spans = (2**n for n in (itertools.count(1) if style.in_loops else itertools.count(5, 3)))
    source, items, run = template("keys.h", "merge_keys.cl"), style.items(1, keys.size), 1
    while run < max(keys.size, 2):
        span = next(spans)
        launches = [*launches, Launch(source, [keys, spare], [keys.size, run, span], items)]
        keys, spare, run = spare, keys, span
    return _Sorted(keys, spare, launches)


def distinct(step: Call, style: Style) -> list[Launch]:
    """The ids have been checked."""
    (given,), (limit, ranks, _, cuts, share) = step.inputs, step.node.attrs.values()
    assert share == (0, 1)  # Only ranks that share memory take shares.
    count, bits, (result,) = given.size, _bits(given), step.outputs
    ends = itertools.accumulate(distinct_lengths(count, limit, ranks, cuts), initial=0)
    counts, ids, firsts, places, nexts, _ = (result[a:b,] for a, b in itertools.pairwise(ends))

    keys, spare, launches = _sorted_ids(given, limit, count, style)
    source, sizes = template("keys.h", "link_ids.cl"), [count, bits, limit, ranks, 0, *cuts, count]
    linking = Launch(source, [keys, spare, places, nexts], sizes, style.items(1, count))
    keys, _, launches = _sorted(spare, keys, [*launches, linking], style)
    operands, items = [given, keys, counts, ids, firsts, places], max(count, ids.size, ranks)
    source, sizes = template("keys.h", "list_ids.cl"), [count, bits, ids.size, ranks]
    return [*launches, Launch(source, operands, sizes, style.items(1, items))]


def sum_rows(step: Call, style: Style) -> list[Launch]:
    (rows, firsts, nexts, paths), (sums,) = step.inputs, step.outputs
    sizes = [firsts.size, sums.size // firsts.size, step.node.attrs["repeats"]]
    items, kind = style.items(*sizes[:2]), c_type(sums.dtype)
    if style.in_loops:
        return [Launch(template("sum_rows.cl", T=kind), [rows, firsts, nexts, sums], sizes, items)]
    source = template("tree_sum.h", "sum_rows_in_groups.cl", T=kind, COMBINE="SUM")
    return [Launch(source, [*step.inputs, sums], [*sizes, nexts.size // max(paths.size, 1)], items)]


def scatter(step: Call, style: Style) -> list[Launch]:
    """The indices have been checked."""
    (rows, indices), (table,), macros = step.inputs, step.outputs, scatter_macros(step)
    outer, length, inner, count, pitch = sizes = lookup_sizes(step)
    if style.in_loops:
        wanted = min(ceiling(style.enough_items, style.items(outer, inner)), length)
        shards = 2 ** (wanted.bit_length() - 1)
        source, items = template("scatter.cl", **macros), style.items(outer * shards, inner)
        return [Launch(source, [rows, indices, table], [*sizes, shards], items)]

    batch = step.node.attrs["tree"].rows if "tree" in step.node.attrs else 1
    # A small table has long sums, for which it needs all the lanes that it can get.
    wanted = power_of_two(min(batch, ceiling(8 * style.enough_items, table.size)))
    lanes = min(wanted, max(style.group // min(power_of_two(inner), SECTOR), 1))
    columns = min(power_of_two(inner), COALESCED, style.group // lanes)
    keys, _, launches = _sorted_ids(indices, length, pitch or count, style)
    source = template("keys.h", "lanes.h", "tree_sum.h", "scatter_in_groups.cl", **macros)
    sizes += [_bits(indices), count // batch, batch, columns, lanes]
    items, room = outer * length * ceiling(inner, columns) * columns * lanes, 8 * style.group
    return [*launches, Launch(source, [rows, keys, table], sizes, items, shared_bytes=room)]
