"""What a run has to say beside its results: the user's prints, warnings and notices."""

import gc
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from kelpdist import console
from kelpdist.comm.communicator import Communicator
from kelpdist.comm.watchdog import name_ranks
from kelpdist.graph.graph import Graph
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.debugging import debug_print_p, loose_prints

# Less planning than this is not worth a word.
_PLANS_TO_JUDGE, _SECONDS_TO_JUDGE = 32, 10.0
# These also build the kernels and the templates, which any job must.
_FIRST_PLANS = 8


class Prints:
    """The step returns ``tensors`` after its own results."""

    def __init__(self, nodes: Iterable[Tensor]) -> None:
        found = ((x.attrs["message"], x.inputs[-1]) for x in nodes if x.primitive is debug_print_p)
        wanted = dict.fromkeys(found)
        self._messages = [message for message, _ in wanted]
        self.tensors = [tensor for _, tensor in wanted]

    def show(self, arrays: Sequence[Any]) -> None:
        for message, array in zip(self._messages, arrays, strict=True):
            text = str(np.asarray(array))
            console.print(f"{message}:", text, sep="\n" if "\n" in text else " ")


class PlanningClock:
    """Says once if a job spends most of its time on plans, and what makes it need so many."""

    def __init__(self) -> None:
        self._total = 0
        self._start_anew()

    def _start_anew(self) -> None:
        self._since, self._seconds = time.monotonic(), 0.0
        self._plans: Counter[int] = Counter()  # By request.

    @contextmanager
    def planning(self) -> Iterator[None]:
        """Planning makes many objects and no garbage, so the collector is paused meanwhile."""
        start, was_collecting = time.monotonic(), gc.isenabled()
        if was_collecting:  # Otherwise another thread may be about to turn it on again.
            gc.disable()
        try:
            yield
        finally:
            if was_collecting:
                gc.enable()
            self._seconds += time.monotonic() - start

    def count(self, request: object, varying_feeds: Callable[[], list[str]]) -> None:
        """One more plan. Each stretch of plans is judged by itself."""
        self._total += 1
        if self._total <= _FIRST_PLANS:
            self._start_anew()
        self._plans[id(request)] += 1
        plans, elapsed = self._plans.total(), time.monotonic() - self._since
        if plans < _PLANS_TO_JUDGE or self._seconds < _SECONDS_TO_JUDGE:
            return
        if self._seconds > elapsed / 2:
            if 2 * len(self._plans) > plans:
                remedy = (
                    "They are for ever new fetches. Build the ops once, before the loop, and feed "
                    "what changes."
                )
            else:
                feeds = " and ".join(varying_feeds()) or "a feed that decides a shape"
                remedy = (
                    f"Each is for a new shape or value of {feeds}. Pad to a few sizes, as "
                    "kd.data.BucketBatchSampler and GraphPacker do, or take larger batches."
                )
            console.notice_once(
                f"Making {plans} plans took {self._seconds:.0f} of the last {elapsed:.0f} seconds. "
                f"{remedy}",
                topic="planning dominates",
            )
        self._start_anew()


def warn_before_run(graph: Graph, nodes: Collection[Tensor], updated: Collection[Tensor]) -> None:
    if loose := set(loose_prints(graph)):
        loose_prints(graph).clear()
        used = {*nodes, *(x for node in graph.tensors.values() for x in node.inputs)}
        for site in sorted({node.site for node in loose - used}):
            console.warn(
                "Nothing uses the result of this debug_print, so it prints only in a run that "
                "fetches it. Write x = kd.debug_print(x, ...), and go on with x.",
                site,
            )
    for variables, text in graph.collections.get("warnings on training", ()):
        if any(variable in updated for variable in variables):
            console.warn_once(text, user_site(), about=graph)


def tell_of_shared_gpus(machines: Sequence[int], gpus: Sequence[str | None]) -> None:
    """Each rank has a machine, and perhaps a GPU on it."""
    places = list(zip(machines, gpus, strict=True))
    for place, count in Counter(places).items():
        if place[1] is not None and count > 1:
            ranks = name_ranks([rank for rank, each in enumerate(places) if each == place])
            console.notice_once(
                f"One GPU is shared by {ranks}. They take turns on it, which is slower than one "
                "rank, and often slower than the device 'cpu'. Start one rank for each GPU.",
                topic="shared GPU",
            )


def tell_of_emulating_ranks(comm: Communicator, has_instructions: bool) -> None:
    """A collective call. Rank 0 has told of its own processor when it opened the device."""
    lacking = [rank for rank, has in enumerate(comm.all_gather_object(has_instructions)) if not has]
    if has_instructions and lacking:
        console.notice_once(
            f"There are no fast bfloat16 instructions on {name_ranks(lacking)}. The rounding is "
            "the same there, but the job is no faster than in float32.",
            topic="emulated bfloat16",
        )
