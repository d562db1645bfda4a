"""The session: ordinary feed dicts go in and global values come out, on any number of ranks."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

from kelpdist import checks, console, forks, nesting
from kelpdist.backends import open_device
from kelpdist.backends.opencl import devices
from kelpdist.backends.precision import PRECISIONS, Precision
from kelpdist.comm import adopt, chosen_world, world
from kelpdist.comm.communicator import Communicator
from kelpdist.errors import ArgumentError, FeedError, GraphError
from kelpdist.graph.graph import Graph, get_default_graph, refuse_outside_trial
from kelpdist.graph.tensor import Tensor, default_session
from kelpdist.memory import limits
from kelpdist.runtime import explaining, feeds
from kelpdist.runtime.distributed.runner import DistributedRunner
from kelpdist.runtime.lru import RecentlyUsed
from kelpdist.runtime.plan_cache import MOST_REQUESTS, FallBack, PlanCache
from kelpdist.runtime.request import Request, not_a_tensor
from kelpdist.runtime.rerun import Rerun, rerun_of

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

Transport: TypeAlias = Literal["exact", "bfloat16"]
TRANSPORTS: tuple[str, ...] = get_args(Transport)
_NO_FEEDS: Mapping[Any, Any] = {}


class Session:
    """Runs parts of a graph. Under mpirun it shares out each batch among the ranks by itself.

    Args:
        graph: The graph to run; by default, the default graph.
        device: ``"cpu"``, ``"opencl"``, ``"opencl:K"``, ``"numpy"`` (the slow, plain reference) or
            ``"auto"``, which takes a GPU if there is one, or what ``KELPDIST_DEVICE`` names. It
            moves on to ``"cpu"`` if that GPU cannot run a step.
        strict: Make an op that cannot be split among the ranks an error instead of a warning.
        comm: An mpi4py communicator to use in place of all ranks.
        transport: ``"bfloat16"`` halves the bytes that large float32 gradients take between
            ranks. The result then depends a little on their number.
        precision: With ``"bfloat16"``, float32 matrix products and convolutions round their
            operands to that format, and sum in float32. Weights and all other ops stay float32.
    """

    def __init__(
        self,
        graph: Graph | None = None,
        *,
        device: str = "auto",
        strict: bool = False,
        comm: Intracomm | None = None,
        transport: Transport = "exact",
        precision: Precision = "float32",
    ) -> None:
        if graph is not None and not isinstance(graph, Graph):
            raise ArgumentError(f"Expected a Graph, got {graph!r}. Name a device with device=.")
        self.graph = graph or get_default_graph()
        refuse_outside_trial(self.graph)
        compress = checks.among("transport", transport, TRANSPORTS) == "bfloat16"
        checks.among("precision", precision, PRECISIONS)
        self._comm = world() if comm is None else adopt(comm)
        self._backend = open_device(device, precision)
        self._plans = PlanCache(self._backend, self._comm, strict, compress)
        self._requests: RecentlyUsed[Request] = RecentlyUsed(MOST_REQUESTS)
        self._latest: Hashable = None  # The key of the plan that ran last in this process alone.
        self._rerun: dict[Hashable, Rerun] = {}  # For that plan, once it has run twice in a row.
        self._transport = transport
        self._distributed = self._runner()
        self._lock: AbstractContextManager[Any] = threading.RLock()
        if self._comm.size > 1:
            self._lock = self._comm.one_thread
        self._defaults = ExitStack()
        self._closed = False
        forks.in_child(self._work_alone)

    def _runner(self) -> DistributedRunner | None:
        if self._comm.size == 1:
            return None
        arithmetic = self._backend.arithmetic()
        return DistributedRunner(
            self._comm, self._plans, arithmetic, self._transport, self.precision
        )

    def _fall_back(self, problem: str) -> None:
        """Variables follow by themselves, when a plan first needs them."""
        console.notice_once(f"{problem}, so the device is cpu from here on.")
        self._latest, self._rerun = None, {}
        self._plans.release()
        if self.device.startswith("opencl"):
            self._backend.release()
            self._backend = open_device("cpu", self.precision)
        self._plans = self._plans.emptied_for(self._comm, self._backend)
        self._distributed = self._runner()

    def _work_alone(self) -> None:
        """In a forked child, which is a job of its own."""
        self._lock = threading.RLock()
        if self._distributed is not None:
            self._comm, self._distributed = world(), None
            self._plans = self._plans.emptied_for(self._comm)
        if self.device.startswith("opencl"):
            self._requests.clear()  # So that the next run is refused.
            self._rerun.clear()

    @property
    def device(self) -> str:
        """The device in use; never ``"auto"``."""
        return self._backend.name

    @property
    def precision(self) -> Precision:
        """That of the operands of matrix products and convolutions."""
        return self._backend.precision

    def run(self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None) -> Any:
        """Compute ``fetches``: a tensor, an op, or any nesting of lists, tuples and dicts of them.

        Feed the whole batch. Every rank gets the values for the whole batch, in arrays of its
        own; an op gives ``None``. Reads see the variables as they were before the run, and
        assignments take effect at its end, all or none.

        Args:
            fetches: What to compute. A tensor may also be given by its name.
            feed_dict: A value for each placeholder that the fetches need, or for any other tensor.
        """
        refuse_outside_trial(self.graph)
        if feed_dict is None:
            feed_dict = _NO_FEEDS
        with self._lock:
            # The first try serves the usual cases, a tensor or a flat list that was seen before.
            flat = type(fetches) is list
            key: Hashable
            try:
                key = (*fetches, ..., *feed_dict) if flat else (fetches, ..., *feed_dict)
                rerun = self._rerun.get(key)
            except TypeError:
                key = rerun = None
            try:
                if rerun is not None and (results := rerun(feed_dict)) is not None:
                    return results if flat else results[0]
                if (request := self._requests.get(key)) is not None:
                    results = self._run(request, feed_dict, key)
                    return results if flat else results[0]
                results = self._run(self._request(nesting.leaves(fetches), feed_dict), feed_dict)
            except MemoryError as error:
                raise limits.explained(error) from None
            except FallBack as reason:
                self._fall_back(str(reason))
            else:
                return nesting.rebuild(fetches, iter(results))
        return self.run(fetches, feed_dict)

    def explain(
        self,
        fetches: Any,
        feed_dict: Mapping[Any, Any] | None = None,
        ranks: int | None = None,
        *,
        hosts: int | None = None,
        link: float | None = None,
        rank: int = 0,
        passes: bool = False,
    ) -> str:
        """Describe the step that ``run`` would make, without running it and without MPI.

        The text lists the ops with their shapes, placements and lines; the fused kernels; the
        collectives with their bytes; the peak memory; and what cannot be split, with the reason.
        For several hosts or a ``link``, it adds each gradient's way, and estimates the step's time
        from a brief measurement of this machine. It assumes that all ranks have this session's
        device and room for shared memory, and that those of a host divide this machine's cores.

        Args:
            fetches: As for ``run``.
            feed_dict: As for ``run``, with the whole batch. Only the shapes matter, apart from
                flags and integers that decide a shape.
            ranks: How many ranks to plan for; by default, those of this session, or one a host.
            hosts: Over how many machines they are spread evenly; by default, one if ``ranks`` is
                given.
            link: The Mbit/s between the hosts; by default, as this job measured it, or else 10,000.
            rank: Whose plan to show.
            passes: Instead of that report, show the program after each stage of the compiler.
        """
        machines = explaining.machines_for(ranks, hosts, self._comm)
        feed_dict = _NO_FEEDS if feed_dict is None else feed_dict
        with self._lock:
            request = self._request(nesting.leaves(fetches), feed_dict, keep=False)
            target = self._plans.target(explaining.checked_rank(rank, machines), machines)
            return explaining.explain(
                request, feed_dict, target, self.device, self.precision, self._comm, link, passes
            )

    def _request(
        self, fetches: Sequence[Any], feed_dict: Mapping[Any, Any], keep: bool = True
    ) -> Request:
        if self._closed:
            raise GraphError("This session is closed. Make a new one: variables keep their values.")
        if self.device.startswith("opencl"):
            devices.refuse_in_forked_child()
        if not isinstance(feed_dict, Mapping):
            raise FeedError(f"feed_dict maps tensors to values; got a {type(feed_dict).__name__}.")
        for fetch in fetches:
            if not isinstance(fetch, (Tensor, str)):
                raise not_a_tensor(fetch, "fetch")
        key = (*fetches, ..., *feed_dict)
        request = self._requests.get(key) or Request(self.graph, fetches, list(feed_dict))
        return self._requests.put(key, request) if keep else request

    def _run(
        self, request: Request, feed_dict: Mapping[Any, Any], key: Hashable = None
    ) -> list[Any]:
        """``key`` is what ``run`` found the request by."""
        random = self.graph.random
        if self._distributed is not None:
            return request.deliver(self._distributed.run(request, feed_dict, random))
        values = feeds.convert_all(request.slots, feed_dict, self._comm)
        entry = self._plans.look_up(request, values)
        executable = entry.alone or self._plans.alone(entry)
        if entry.key is not self._latest:
            self._latest, self._rerun = entry.key, {}
        elif key and not (self._rerun or entry.stream or request.static or request.resets):
            self._rerun[key] = rerun_of(request, executable, [value.shape for value in values])
        arrays = executable.run(values, random.peek(entry.stream) if entry.stream else 0)
        if entry.stream:
            random.counters[entry.stream] += 1
        for variable in request.resets:
            variable.reset()
        return request.deliver(arrays)

    def _run_alone(self, fetches: Sequence[Tensor], feed_dict: Mapping[Any, Any]) -> list[Any]:
        """One run that changes nothing, by this rank on the whole batch. Its plan is not kept."""
        with self._lock:
            request = self._request(fetches, feed_dict, keep=False)
            plans = self._plans.emptied_for(alone := Communicator())
            values = feeds.convert_all(request.slots, feed_dict, alone)
            return request.deliver(plans.alone(plans.look_up(request, values)).run(values, 0))

    def _forget_addresses(self) -> None:
        """A variable has new memory, so the plans that are loaded must be loaded again."""
        with self._lock:
            self._latest, self._rerun = None, {}
            self._plans.entries.clear()

    @contextmanager
    def as_default(self) -> Iterator[Session]:
        """Make this the session of ``tensor.eval()``, and its ranks those of ``kd.rank()``."""
        token, world_token = default_session.set(self), chosen_world.set(self._comm)
        try:
            yield self
        finally:
            chosen_world.reset(world_token)
            default_session.reset(token)

    def close(self) -> None:
        """Free the session's plans and memory. Variables keep their values."""
        with self._lock:
            self._closed = True
            self._latest, self._rerun = None, {}
            self._requests.clear()
            self._plans.release()
            self._backend.release()

    def __enter__(self) -> Session:
        self._defaults.enter_context(self.as_default())
        self._defaults.enter_context(self.graph.as_default())
        return self

    def __exit__(self, *exception: object) -> None:
        self._defaults.close()
        self.close()
