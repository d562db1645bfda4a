"""Lets a tile group write a result over an operand that dies in it, which is still in the cache.

Writing anywhere else would first fetch the old contents from memory.
"""

from collections import Counter

from kelpdist.compiler.plan import Buffer, Map, SimpleStep, View
from kelpdist.compiler.read_write_sets import accesses, may_fail
from kelpdist.compiler.tiling.tile_groups import TileGroup, keep_to_their_rows
from kelpdist.graph import symbolic


class InPlace:
    """It must see all of a plan's steps in order. ``uses`` counts the views of each buffer."""

    def __init__(self, uses: Counter[Buffer]) -> None:
        self._uses, self._seen = uses, Counter[Buffer]()

    def visit(self, work: SimpleStep | TileGroup) -> None:
        steps = [member.step for member in work.members] if isinstance(work, TileGroup) else [work]
        new = {view.buffer for step in steps for view in step.outputs}.difference(self._seen)
        self._seen.update(view.buffer for step in steps for view, _ in accesses(step))
        for buffer in new:
            buffer.overwrites = None
        # After a failure numpy runs the group again, and must come upon the same bad index.
        if not isinstance(work, TileGroup) or _computes_own_indices(steps):
            return
        ending = {x: None for x in work.uses if self._seen[x] == self._uses[x]}
        dying = [x for x in ending if not any(use.writes for use in work.uses[x])]
        for result in [x for x in work.uses if x in new and x not in ending]:
            if operand := next((x for x in dying if _may_replace(result, x, work, steps)), None):
                result.overwrites = operand
                dying.remove(operand)


def _may_replace(
    result: Buffer, operand: Buffer, group: TileGroup, steps: list[SimpleStep]
) -> bool:
    uses = [*group.uses[result], *group.uses[operand]]
    if (
        not symbolic.surely_equal(result.nbytes, operand.nbytes)
        or any(each.owner is not None or each.shared for each in (result, operand))
        or any(use.view.dtype.kind != "f" for use in uses)
        or not all(use.view.nbytes == result.nbytes for use in uses)
        or not keep_to_their_rows(uses, group.rows)
    ):
        return False
    first_write = min(at for at, step in enumerate(steps) if _views(result, step))
    last_read = max(at for at, step in enumerate(steps) if _views(operand, step))
    if first_write != last_read:
        return last_read < first_write
    step = steps[last_read]
    forms = [
        (x.dtype, x.offset, x.strides) for each in (result, operand) for x in _views(each, step)
    ]
    return isinstance(step, Map) and forms.count(forms[0]) == len(forms)


def _computes_own_indices(steps: list[SimpleStep]) -> bool:
    """Whether integers that a step checks follow from floats within the group."""
    from_floats = set[Buffer]()
    for step in steps:
        reached = [x for x in step.inputs if x.dtype.kind == "f" or x.buffer in from_floats]
        if may_fail(step) and any(view.dtype.kind == "i" for view in reached):
            return True
        from_floats.update(view.buffer for view in step.outputs if reached)
    return False


def _views(buffer: Buffer, step: SimpleStep) -> list[View]:
    return [view for view, _ in accesses(step) if view.buffer is buffer]
