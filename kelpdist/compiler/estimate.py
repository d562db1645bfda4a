"""Estimates how long a plan takes on one rank, from the rank's speed and the link between hosts."""

import math
from dataclasses import replace
from typing import NamedTuple

from kelpdist.compiler.attention import attention_multiplications
from kelpdist.compiler.collectives.traffic import bytes_sent
from kelpdist.compiler.convolution import blocks
from kelpdist.compiler.convolution.geometry import geometry_of
from kelpdist.compiler.convolution.methods import best_method
from kelpdist.compiler.costs import Speed, convolution_arrays
from kelpdist.compiler.plan import (
    Barrier,
    BlockLoop,
    Call,
    Collective,
    Loop,
    Map,
    Plan,
    RowMap,
    Step,
    View,
)
from kelpdist.compiler.target import Target
from kelpdist.ops.convolution import convolve_to_kernel_p
from kelpdist.ops.linalg import matmul_p

# What Python and MPI spend on each step, and on sending and receiving a message.
_SECONDS_A_STEP, _SECONDS_A_MESSAGE = 30e-6, 20e-6
_SECONDS_A_KERNEL = 1e-6
# A loop's op on one element takes as long as so many of a product's multiplications.
_MULTIPLICATIONS_AN_OP = 4
# The processor's time for TCP to send a byte and to receive one, which nothing can hide.
_SECONDS_A_BYTE = 0.8e-9
# A whole step reaches so much of the speed of one warm kernel, and waits for its slowest rank.
_SUSTAINED = 0.8


class Estimate(NamedTuple):
    """In seconds."""

    computing: float
    exchanging: float  # What the backward pass does not hide.

    @property
    def total(self) -> float:
        return self.computing + self.exchanging


def estimate(plan: Plan, target: Target) -> Estimate:
    link, speed = target.costs.link, target.costs.speed.times(_SUSTAINED)
    computing = _SECONDS_A_STEP + 2 * sum(feed.view.nbytes for feed in plan.feeds) / speed.bytes
    exchanging = link_is_free = 0.0
    for phase in plan.phases:
        computing += sum(_seconds(step, speed) for step in phase.steps)
        for collective in phase.collectives:
            crossing = _bytes_between_hosts(collective, target)
            link_is_free = max(link_is_free, computing + exchanging) + crossing / link.rate
            copying = bytes_sent(collective, target) * _SECONDS_A_BYTE
            exchanging += _SECONDS_A_MESSAGE * _messages(collective, target) + min(
                copying, crossing / link.rate or copying
            )
        if awaited := [each for each in phase.collectives if not each.early]:
            rounds = 1 if all(each.direct for each in awaited) else 2
            exchanging = max(exchanging, link_is_free - computing)
            exchanging += rounds * link.latency * target.spans_machines
    return Estimate(computing, exchanging)


def _messages(collective: Collective, target: Target) -> int:
    peers = len(target.machine_sizes) if collective.message.buffer.shared else target.size
    is_one_round = collective.direct or collective.kind in ("all_gather", "all_gather_rows")
    return (peers - 1) * (1 if is_one_round else 2)


def _bytes_between_hosts(collective: Collective, target: Target) -> float:
    """What all ranks of this host send to others."""
    hosts, neighbours = len(target.machine_sizes), filter(target.is_neighbour, range(target.size))
    message = collective.message
    if collective.kind == "all_gather_rows":
        rows = sum(len(collective.rows[rank]) for rank in neighbours)
        return rows * message.nbytes / message.shape[0] * (hosts - 1)
    sent = sum(bytes_sent(collective, replace(target, rank=rank)) for rank in neighbours)
    if message.buffer.shared or target.size == 1:
        return sent
    return sent * (target.size - target.local_size) / (target.size - 1)


def _seconds(step: Step, speed: Speed) -> float:
    if isinstance(step, Barrier):
        return _SECONDS_A_KERNEL
    if isinstance(step, Loop):
        return step.count * sum(_seconds(each, speed) for each in step.body)
    if isinstance(step, BlockLoop):
        share = len(step.own_tasks) / step.tasks
        products = step.count * sum(_multiplications(each.step) for each in step.body)
        has_tables = any(isinstance(each.step, RowMap) for each in step.body)
        moved = step.count * sum(_bytes(x.step) for x in step.body) if has_tables else _bytes(step)
    else:
        share, products, moved = 1, _multiplications(step), _bytes(step)
        if isinstance(step, Call) and step.block:
            moved = round(moved * products / blocks.cost(step.node))
    return _SECONDS_A_KERNEL + share * (products / speed.multiplications + moved / speed.bytes)


def _multiplications(step: Step) -> float:
    """Or the work that takes as long."""
    if isinstance(step, Map | RowMap):
        elements = min(view.size for view in step.outputs)
        return _MULTIPLICATIONS_AN_OP * len(step.formula.instructions) * elements
    if isinstance(step, Call) and step.node.primitive is matmul_p:
        return step.outputs[0].size * step.inputs[0].shape[-1]
    if isinstance(step, Call) and (work := attention_multiplications(step.node)):
        return work
    if isinstance(step, Call) and step.node.primitive is convolve_to_kernel_p:
        return blocks.cost(step.node, step.block)
    if isinstance(step, Call) and (arrays := convolution_arrays(step.node)):
        g = geometry_of(arrays.index(step.node), [x.dims for x in arrays], step.node.attrs)
        return method.cost(g) if (method := best_method(g)) else g.products
    return _MULTIPLICATIONS_AN_OP * min(x.size for x in step.inputs)


def _bytes(step: Step) -> int:
    """Of a table, a step touches only about as much as it has of other operands."""
    views = {(x.buffer, x.offset): x for x in (*step.inputs, *step.outputs)}.values()
    sizes = sorted(map(_distinct_bytes, views))
    has_table = isinstance(step, RowMap) or (
        isinstance(step, Call) and any(x.dtype.kind == "i" for x in step.inputs)
    )
    return 2 * sum(sizes[:-1]) if has_table else sum(sizes)


def _distinct_bytes(view: View) -> int:
    lengths = (n for n, stride in zip(view.shape, view.strides, strict=True) if stride)
    return math.prod(lengths) * view.dtype.itemsize
