"""The session: ordinary feed dicts go in and global values come out, on any number of ranks."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from kelpdist import comm, console, nesting
from kelpdist.backends import open_device
from kelpdist.errors import ArgumentError, FeedError, GraphError
from kelpdist.graph.graph import Graph, get_default_graph
from kelpdist.graph.randomness import derive_key
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, default_session
from kelpdist.runtime import feeds, lockstep, replicas
from kelpdist.runtime.cache import RecentlyUsed
from kelpdist.runtime.feeds import Value
from kelpdist.runtime.lockstep import Header, Kind
from kelpdist.runtime.planner import MAX_PLANS, Planner, Specialization
from kelpdist.runtime.request import Request, not_a_tensor

_NO_FEEDS: Mapping[Any, Any] = {}


class Session:
    """Runs parts of a graph. Under mpirun it shares out each batch among the ranks by itself.

    ``device`` is ``"cpu"``, ``"numpy"`` (the slow, plain reference) or ``"auto"``, whose meaning
    ``KELPDIST_DEVICE`` can set. With ``strict``, an op that cannot be split among the ranks is an
    error instead of a warning.
    """

    def __init__(
        self, graph: Graph | None = None, *, device: str = "auto", strict: bool = False
    ) -> None:
        if graph is not None and not isinstance(graph, Graph):
            raise ArgumentError(f"Expected a Graph, got {graph!r}. Name a device with device=.")
        self.graph = graph or get_default_graph()
        self._comm = comm.world()
        self._backend = open_device(device)
        self._planner = Planner(self._backend, self._comm, strict)
        self._requests: RecentlyUsed[Request] = RecentlyUsed(MAX_PLANS)
        self._lock = threading.RLock()
        self._defaults = ExitStack()
        self._closed = False
        self._warned_of_feeds = False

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
        values: list[Value] = []
        for key, target, static in request.slots:
            value = feed_dict[key]
            if type(value) is not np.ndarray or value.dtype is not target.dtype:
                value = feeds.convert(target, value, self._comm, static)
            values.append(value)
        bound = self._planner.specialize(request, values)
        key = self.graph.random.peek(bound.stream) if bound.stream else 0

        headers = self._meet(bound, values, key) if self._comm.size > 1 else None
        if headers is None:
            arrays = (bound.alone or self._planner.alone(bound)).run(values, key)
        else:
            bound = self._align(bound, feed_dict, values, headers)
            executable = self._planner.together(bound, self._ranks_are_alike(headers))
            arrays = executable.run(values, headers[0].key)

        if bound.stream:
            self.graph.random.counters[bound.stream] += 1
        if request.resets:
            for variable in request.resets:
                variable.reset()
            if headers is not None:
                replicas.align_after_reset(self._comm, request.resets)
        return arrays if request.only_arrays else request.deliver(arrays)

    def _meet(self, bound: Specialization, values: list[Value], key: int) -> list[Header] | None:
        """All ranks' headers, or ``None`` if this rank is to make the run alone."""
        request = bound.request
        header = Header(
            Kind.UPDATE if bound.computation.updates else Kind.READ,
            request.structure,
            lockstep.call_stack(),
            feeds.digest(values),
            request.constants_digest,
            replicas.variables_digest(request.variables),
            self._arithmetic,
            key,
        )
        headers = lockstep.meet(
            self._comm, header, lambda: f"{request.describe()} at {user_site()}"
        )
        if headers is None:
            pairs = zip(request.slots, values, strict=True)
            values[:] = [feeds.whole(slot.target, value) for slot, value in pairs]
        return headers

    def _align(
        self,
        bound: Specialization,
        feed_dict: Mapping[Any, Any],
        values: list[Value],
        headers: list[Header],
    ) -> Specialization:
        """Take over rank 0's variables, constants and feeds, where they differ."""
        request, first = bound.request, headers[0]
        if first.variables == replicas.OUT_OF_DATE or _differ(headers, "variables"):
            replicas.align_variables(self._comm, request.variables)
        if len(headers) == 1:
            return bound
        if _differ(headers, "constants"):
            replicas.align_constants(self._comm, request)
            self._planner.plans.clear()
        if _differ(headers, "feeds"):
            given = [feed_dict[slot.key] for slot in request.slots]
            replaced = replicas.align_feeds(self._comm, request.slots, given, values)
            if replaced and not self._warned_of_feeds:
                self._warned_of_feeds = True
                console.warn(
                    f"The ranks were fed different values for {replaced[0].target.label}, so rank "
                    "0's are sent to all. The result is right; to save the sending, seed "
                    "whatever makes or shuffles the data.",
                    user_site(),
                )
        return self._planner.specialize(request, values)

    @functools.cached_property
    def _arithmetic(self) -> int:
        return derive_key(self._backend.arithmetic())

    def _ranks_are_alike(self, headers: list[Header]) -> bool:
        if len(headers) == 1 or not _differ(headers, "arithmetic"):
            return True
        console.notice_once(
            "The ranks differ in device, processor or thread count, and so in rounding. Each "
            "slice of an update is computed by one rank and shared, to keep them identical."
        )
        return False

    @contextmanager
    def as_default(self) -> Iterator[Session]:
        """Within this context, ``tensor.eval()`` and ``op.run()`` use this session."""
        token = default_session.set(self)
        try:
            yield self
        finally:
            default_session.reset(token)

    def close(self) -> None:
        """Free the session's plans and memory. Variables keep their values."""
        with self._lock:
            self._closed = True
            self._requests.clear()
            self._planner.plans.clear()
            self._backend.release()

    def __enter__(self) -> Session:
        self._defaults.enter_context(self.as_default())
        self._defaults.enter_context(self.graph.as_default())
        return self

    def __exit__(self, *exception: object) -> None:
        self._defaults.close()
        self.close()


def _differ(headers: list[Header], field: str) -> bool:
    return len({getattr(header, field) for header in headers}) > 1
