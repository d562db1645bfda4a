"""Tiles the body of each loop, so that threads share the large steps of an iteration."""

from dataclasses import replace

from kelpdist.compiler.plan import Loop, Phase, Plan, Step, View
from kelpdist.compiler.target import Tiling
from kelpdist.compiler.tiling.row_blocks import tile
from kelpdist.graph.dtypes import BYTE


def tile_loop_bodies(plan: Plan, tiling: Tiling) -> Plan:
    def tiled(step: Step) -> Step:
        if not isinstance(step, Loop):
            return step
        # As the results of a plan, the parameters are neither overwritten nor kept in blocks.
        kept = [View.dense(buffer, BYTE, (0,)) for buffer in step.parameters]
        return replace(step, body=tile(Plan([], [Phase(step.body, [])], kept), tiling).steps)

    return replace(plan, phases=[replace(x, steps=[*map(tiled, x.steps)]) for x in plan.phases])
