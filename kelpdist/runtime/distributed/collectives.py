"""Carries out a plan's collectives on a communicator. Each also tells whether a rank has failed."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from kelpdist.comm.communicator import Communicator
from kelpdist.comm.compression import CompressedAllReduce
from kelpdist.compiler.plan import Collective, View
from kelpdist.graph.dtypes import Array
from kelpdist.runtime.distributed.all_to_all import AllToAll

# Is told whether this rank has failed, and returns whether any rank has.
Sender: TypeAlias = Callable[[bool], bool]


def senders_for(
    collectives: Sequence[Collective], messages: Sequence[Array], comm: Communicator
) -> list[Sender]:
    """A phase without collectives ends only so that the started all-reduces can be polled."""
    pairs = zip(collectives, messages, strict=True)
    senders = [_sender(collective, message, comm) for collective, message in pairs]
    return senders or [functools.partial(_start, comm, lambda: None)]


def _sender(collective: Collective, message: Array, comm: Communicator) -> Sender:
    if collective.kind == "all_to_all":
        all_to_all = AllToAll(collective, message, comm)
        return lambda failed: all_to_all(failed) or failed
    if collective.kind == "start_all_reduce":
        return functools.partial(_start, comm, lambda: comm.start_all_reduce(message.reshape(-1)))
    if collective.kind == "start_hierarchical":
        return functools.partial(_start, comm, lambda: comm.start_hierarchical_all_reduce(message))
    add_up = _all_reduce_function(collective, comm)

    def all_reduce(failed: bool) -> bool:
        message[-1] = failed
        add_up(message)
        return bool(message[-1])

    def all_gather(failed: bool) -> bool:
        message[comm.rank, -1] = failed
        comm.all_gather(message)
        return bool(message[:, -1].any())

    return all_reduce if collective.kind == "all_reduce" else all_gather


def _start(comm: Communicator, start: Callable[[], None], failed: bool) -> bool:
    """A failure is reported later, with the rest of the all-reduce."""
    start()
    comm.progress_all_reduces()
    return False


def _all_reduce_function(collective: Collective, comm: Communicator) -> Callable[[Array], None]:
    if collective.started or (collective.shared_parts and comm.spans_machines):
        return functools.partial(_reduce_the_rest, comm, collective.started)
    if parts := [slice(part.offset, part.offset + part.size) for part in collective.compressed]:
        return CompressedAllReduce(comm, collective.message.size, parts)
    return comm.all_reduce


def _reduce_the_rest(comm: Communicator, started: Sequence[View], message: Array) -> None:
    edges = sorted(edge for part in started for edge in (part.offset, part.offset + part.size))
    for stretch in np.split(message, edges)[::2]:
        comm.start_all_reduce(stretch)
    comm.finish_all_reduces()
