"""One process of a contender. Between its turns it sleeps on the harness's socket."""

import importlib
import itertools
import json
import math
import os
import select
import socket
import sys
import threading
import time
from collections.abc import Iterator

from benchmarks.channel import Channel, Message
from benchmarks.errors import RaceError
from benchmarks.frameworks import Seat, Trainer
from benchmarks.workloads import Batch, workload_of

_NAP_SECONDS = 0.02
_MOST_NAPS = 250


def serve(address: str, order: Message) -> None:
    channel = Channel(socket.socket(socket.AF_UNIX))
    channel.connection.connect(address)
    channel.send({"pid": os.getpid()})
    threading.Thread(target=_die_with_harness, args=[channel.connection], daemon=True).start()

    if order["seat"]["variant"] == "one core" and hasattr(os, "sched_setaffinity"):
        # kelpdist sizes its threads by the allowed cores.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    workload = workload_of(order["workload"], order["scale"], order["batch_size"])
    module = importlib.import_module(order["module"])
    trainer: Trainer = module.build(workload, Seat(**order["seat"]))
    batches = itertools.cycle(workload.batches(order["batches"]))
    while (request := channel.receive())["do"] != "stop":
        act = {"check": _check, "burst": _burst}[request["do"]]
        reply = act(trainer, batches, request["steps"])
        _wait_until_idle()
        channel.send(reply)


def _check(trainer: Trainer, batches: Iterator[Batch], steps: int) -> Message:
    step = trainer.checked_step or trainer.step
    losses = [step(batch) for batch in itertools.islice(batches, steps)]
    return {"losses": losses, "versions": trainer.versions, "time_factor": trainer.time_factor}


def _burst(trainer: Trainer, batches: Iterator[Batch], steps: int) -> Message:
    step = trainer.step
    loss = step(next(batches))  # Untimed: it wakes the threads and lines up the ranks.
    start = time.perf_counter()
    for batch in itertools.islice(batches, steps):
        loss = step(batch)
    seconds = time.perf_counter() - start
    if not math.isfinite(loss):
        raise RaceError(f"The loss has become {loss}.")
    return {"seconds": seconds}


def _wait_until_idle() -> None:
    """Thread pools spin for a while after their work, which would slow the next contender."""
    for _ in range(_MOST_NAPS):
        before = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - before < 0.05 * _NAP_SECONDS:
            return
    raise RaceError("Its threads keep spinning between turns. Is OMP_WAIT_POLICY=active set?")


def _die_with_harness(connection: socket.socket) -> None:
    """Even if the harness is killed while this process waits for another rank."""
    hang_up = select.poll()
    hang_up.register(connection, select.POLLHUP)
    hang_up.poll()
    os._exit(1)


if __name__ == "__main__":
    serve(sys.argv[1], json.loads(sys.argv[2]))
