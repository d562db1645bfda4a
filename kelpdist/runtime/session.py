"""The session: ordinary feed dicts go in and global values come out, on any number of ranks."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from kelpdist import checks, nesting
from kelpdist.backends import open_device
from kelpdist.comm import adopt, chosen_world, world
from kelpdist.errors import ArgumentError, FeedError, GraphError
from kelpdist.graph.graph import Graph, get_default_graph
from kelpdist.graph.tensor import Tensor, default_session
from kelpdist.runtime import feeds
from kelpdist.runtime.distributed.runner import DistributedRunner
from kelpdist.runtime.lru import RecentlyUsed
from kelpdist.runtime.plan_cache import MAX_PLANS, Planner
from kelpdist.runtime.request import Request, not_a_tensor

TRANSPORTS = ("exact", "bfloat16")
_NO_FEEDS: Mapping[Any, Any] = {}


class Session:
    """Runs parts of a graph. Under mpirun it shares out each batch among the ranks by itself.

    ``device`` is ``"cpu"``, ``"opencl"``, ``"opencl:K"``, ``"numpy"`` (the slow, plain reference)
    or ``"auto"``, whose meaning ``KELPDIST_DEVICE`` can set. With ``strict``, an op that cannot be
    split among the ranks is an error instead of a warning. ``comm`` is an mpi4py communicator to
    use in place of all ranks. ``transport="bfloat16"`` halves the bytes that large float32
    gradients take between ranks; the result then depends a little on their number.
    """

    def __init__(
        self,
        graph: Graph | None = None,
        *,
        device: str = "auto",
        strict: bool = False,
        comm: Any = None,
        transport: str = "exact",
    ) -> None:
        if graph is not None and not isinstance(graph, Graph):
            raise ArgumentError(f"Expected a Graph, got {graph!r}. Name a device with device=.")
        self.graph = graph or get_default_graph()
        halved = checks.among("transport", transport, TRANSPORTS) == "bfloat16"
        self._comm = world() if comm is None else adopt(comm)
        self._backend = open_device(device)
        self._planner = Planner(self._backend, self._comm, strict, halved)
        self._requests: RecentlyUsed[Request] = RecentlyUsed(MAX_PLANS)
        self._joint: DistributedRunner | None = None
        self._lock: AbstractContextManager[Any] = threading.RLock()
        if self._comm.size > 1:
            self._joint = DistributedRunner(
                self._comm, self._planner, self._backend.arithmetic(), transport
            )
            self._lock = self._comm.one_thread
        self._defaults = ExitStack()
        self._closed = False

    @property
    def device(self) -> str:
        """The device in use; never ``"auto"``."""
        return self._backend.name

    def run(self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None) -> Any:
        """Compute ``fetches``: a tensor, an op, or any nesting of lists, tuples and dicts of them.

        Feed the whole batch. Every rank gets the values for the whole batch, in arrays of its
        own; an op gives ``None``. Reads see the variables as they were before the run, and
        assignments take effect at its end, all or none.
        """
        if feed_dict is None:
            feed_dict = _NO_FEEDS
        with self._lock:
            # The first try serves the usual cases, a tensor or a flat list that was seen before.
            flat = type(fetches) is list
            try:
                request = self._requests.get(
                    (*fetches, ..., *feed_dict) if flat else (fetches, ..., *feed_dict)
                )
            except TypeError:
                request = None
            if request is not None:
                results = self._run(request, feed_dict)
                return results if flat else results[0]
            results = self._run(self._request(nesting.leaves(fetches), feed_dict), feed_dict)
            return nesting.rebuild(fetches, iter(results))

    def _request(self, fetches: Sequence[Any], feed_dict: Mapping[Any, Any]) -> Request:
        if self._closed:
            raise GraphError("This session is closed. Make a new one: variables keep their values.")
        if not isinstance(feed_dict, Mapping):
            raise FeedError(f"feed_dict maps tensors to values; got a {type(feed_dict).__name__}.")
        for fetch in fetches:
            if not isinstance(fetch, (Tensor, str)):
                raise not_a_tensor(fetch, "fetch")
        key = (*fetches, ..., *feed_dict)
        return self._requests.get(key) or self._requests.put(
            key, Request(self.graph, fetches, list(feed_dict))
        )

    def _run(self, request: Request, feed_dict: Mapping[Any, Any]) -> list[Any]:
        random = self.graph.random
        if self._joint is not None:
            arrays = self._joint.run(request, feed_dict, random)
        else:
            values = feeds.convert_all(request.slots, feed_dict, self._comm)
            bound = self._planner.specialize(request, values)
            key = random.peek(bound.stream) if bound.stream else 0
            arrays = (bound.alone or self._planner.alone(bound)).run(values, key)
            if bound.stream:
                random.counters[bound.stream] += 1
            for variable in request.resets:
                variable.reset()
        return request.deliver(arrays)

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
            self._requests.clear()
            self._planner.release()
            self._backend.release()

    def __enter__(self) -> Session:
        self._defaults.enter_context(self.as_default())
        self._defaults.enter_context(self.graph.as_default())
        return self

    def __exit__(self, *exception: object) -> None:
        self._defaults.close()
        self.close()
