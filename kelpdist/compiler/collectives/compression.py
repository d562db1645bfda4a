"""Marks the gradients that travel as bfloat16. ``comm/compression.py`` sends them."""

from dataclasses import replace

from kelpdist.compiler.plan import Collective, Phase, Plan
from kelpdist.graph.dtypes import FLOAT32

# Smaller values, such as the loss, metrics and most biases, would save little and stay exact.
SMALLEST_COMPRESSED = 4096


def compress_gradients(plan: Plan) -> Plan:
    phases = [Phase(phase.steps, list(map(_marked, phase.collectives))) for phase in plan.phases]
    return replace(plan, phases=phases)


def _marked(collective: Collective) -> Collective:
    if collective.kind != "all_reduce" or collective.message.dtype != FLOAT32:
        return collective
    large = [part for part in collective.parts if part.size >= SMALLEST_COMPRESSED]
    return replace(collective, compressed=large)
