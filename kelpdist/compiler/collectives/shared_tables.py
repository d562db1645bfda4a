"""Lets each rank of a machine merge and update only its share of a shared table's ids.

Otherwise every rank would search all ranks' ids for repeats, and only then divide the list.
"""

from collections.abc import Container, Mapping
from dataclasses import replace

from kelpdist.compiler.plan import BlockLoop, Buffer, Call, RowMap, Step
from kelpdist.graph.primitive import derived_from
from kelpdist.ops.rows import distinct_p


def divide_by_id(
    steps: list[Step], divided: Container[int], rank: int, ranks: int
) -> Mapping[int, Step]:
    """What this rank runs in place of some steps. Both they and the ``divided`` go by ``id()``.

    It applies to the lists of ids that nothing but row-wise updates read.
    """
    lists = {
        step.outputs[0].buffer: step
        for step in steps
        if isinstance(step, Call) and step.node.primitive is distinct_p
    }
    loops = [step for step in steps if isinstance(step, BlockLoop) and id(step) in divided]
    while True:
        own: dict[int, Step] = {id(x): x for x in loops if _only_updates_rows(x, lists)}
        needed_whole = {x.buffer for step in steps if id(step) not in own for x in step.inputs}
        if needed_whole.isdisjoint(lists):
            return own | {id(step): _for_share(step, rank, ranks) for step in lists.values()}
        lists = {buffer: step for buffer, step in lists.items() if buffer not in needed_whole}


def _only_updates_rows(loop: BlockLoop, lists: Container[Buffer]) -> bool:
    tables = {
        view.buffer
        for step, *_ in loop.body
        if isinstance(step, RowMap) and step.inputs[-1].buffer in lists
        for view, is_table in zip(step.outputs, step.tables[-len(step.outputs) :], strict=True)
        if is_table
    }
    return all(view.buffer in tables for view in loop.outputs)


def _for_share(step: Call, rank: int, ranks: int) -> Call:
    with derived_from(node := step.node):
        attrs = node.attrs | {"share": (rank, ranks)}
        return replace(step, node=distinct_p(*node.inputs, name=None, **attrs))
