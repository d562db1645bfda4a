"""All that training needs to go on: variables, random counters, and any other state.

None of it depends on the rank count or the device, and only rank 0 need be able to read it.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from kelpdist import comm
from kelpdist.checkpoint import archive
from kelpdist.checkpoint.archive import Archive, PathLike
from kelpdist.checkpoint.values import Decoder, Encoder
from kelpdist.comm.communicator import Communicator
from kelpdist.errors import CheckpointError
from kelpdist.graph.dtypes import Array
from kelpdist.graph.graph import Graph
from kelpdist.memory import limits
from kelpdist.ops import Variable
from kelpdist.runtime.distributed import rendezvous, replicas
from kelpdist.runtime.faults.common_errors import together

T = TypeVar("T")

# The other streams are drawn from while a graph is built, which a resumed program does anew.
_RUNNING_STREAMS = ("training", "sampling")


def take(graph: Graph, variables: Mapping[str, Variable], state: Any, **details: Any) -> Archive:
    encoder = Encoder("state")
    details["state"] = encoder.encode(state)
    counters = {stream: graph.random.counters[stream] for stream in _RUNNING_STREAMS}
    details["random"] = {"seed": graph.random.seed, "counters": counters}
    values = {name: variable._streamed() for name, variable in variables.items()}
    return Archive({**values, **encoder.arrays}, details)


def state_of(snapshot: Archive) -> Any:
    return Decoder(snapshot.arrays).decode(snapshot.details.get("state"))


def restore_random_counters(graph: Graph, snapshot: Archive) -> None:
    if (stored := snapshot.details.get("random")) is not None:
        graph.random.seed = stored["seed"]
        for stream, count in stored["counters"].items():
            graph.random.counters[stream] = count


def check_fit(source: object, snapshot: Archive, pairs: Sequence[tuple[str, Variable]]) -> None:
    """Each variable can take the array of that name. Floats may change their precision."""
    for name, variable in pairs:
        array = snapshot.arrays[name]
        if array.shape != variable.shape:
            mine, theirs = f"the shape {variable.shape}", f"the shape {array.shape}"
        elif array.dtype != variable.dtype and {array.dtype.kind, variable.dtype.kind} != {"f"}:
            mine, theirs = f"the type {variable.dtype}", f"the type {array.dtype}"
        else:
            continue
        raise CheckpointError(
            f"{variable.label} has {mine}, but '{name}' in {source} has {theirs}. Build the model "
            "as it was when it was saved. Nothing was changed."
        )


def on_rank_zero(ranks: Communicator, work: Callable[[], T]) -> T | None:
    """Do the work on rank 0 alone. If it fails, every rank raises."""
    return together(ranks, lambda: work() if ranks.rank == 0 else None)


def read_for_all(path: PathLike) -> Archive:
    """Rank 0 reads, after whatever it was saving. A rank that makes this call alone reads too."""
    with rendezvous.call(comm.world(), f"loading {os.fspath(path)}", rendezvous.Kind.READ) as ranks:
        stored = from_rank_zero(ranks, on_rank_zero(ranks, lambda: archive.verify(path)))
    assert stored is not None
    return stored


def outline(ranks: Communicator, snapshot: Archive | None) -> Archive | None:
    """Rank 0's, but the others get only the variables' shapes. ``assign`` sends their values."""
    return from_rank_zero(ranks, snapshot, only="state:")


@limits.explaining()
def assign(ranks: Communicator, snapshot: Archive, pairs: Sequence[tuple[str, Variable]]) -> None:
    """Each variable takes rank 0's array of that name; a partitioned one, only its own rows."""
    replicas.assign(ranks, {variable: snapshot.arrays[name] for name, variable in pairs})


@limits.explaining()
def from_rank_zero(ranks: Communicator, snapshot: Archive | None, only: str = "") -> Archive | None:
    """Arrays whose names do not start with ``only`` arrive as zeros that take no memory."""
    described = None
    if snapshot is not None:
        layout = [[name, x.dtype.name, x.shape] for name, x in snapshot.arrays.items()]
        described = layout, snapshot.details
    if (described := ranks.all_gather_object(described)[0]) is None:
        return None
    layout, details = described
    if snapshot is None:
        zeros = {name: np.broadcast_to(np.zeros((), t), shape) for name, t, shape in layout}
        snapshot = Archive(zeros, details)

    def allocate() -> dict[str, Array]:
        chosen = ((name, x) for name, x in snapshot.arrays.items() if name.startswith(only))
        return {
            name: np.empty(x.shape, x.dtype) if ranks.rank else np.asarray(x) for name, x in chosen
        }

    sent = together(ranks, allocate)
    for array in sent.values():
        ranks.broadcast(array)
    return Archive({**snapshot.arrays, **sent}, snapshot.details)
