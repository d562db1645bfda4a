"""Sessions, and the settings that TensorFlow has for where and how a graph runs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from typing import Any, cast

from kelpdist.compat.v1._arguments import refuse, unsupported
from kelpdist.errors import ArgumentError, FeedError
from kelpdist.graph.graph import Graph
from kelpdist.graph.tensor import Runner, default_session
from kelpdist.runtime import session


@dataclass(kw_only=True)
class GPUOptions:
    """Accepted and without effect, as part of a ``ConfigProto``."""

    allocator_type: str = ""
    allow_growth: bool = False
    force_gpu_compatible: bool = False
    per_process_gpu_memory_fraction: float = 0.0
    visible_device_list: str = ""


@dataclass(kw_only=True)
class ConfigProto:
    """Accepted and without effect: these settings tune TensorFlow's speed, not its results."""

    allow_soft_placement: bool = False
    device_count: Mapping[str, int] = field(default_factory=lambda: defaultdict(int))
    gpu_options: GPUOptions = field(default_factory=GPUOptions)
    inter_op_parallelism_threads: int = 0
    intra_op_parallelism_threads: int = 0
    log_device_placement: bool = False
    use_per_session_threads: bool = False


@dataclass(kw_only=True)
class RunOptions:
    """Accepted and without effect: no run is traced."""

    NO_TRACE, SOFTWARE_TRACE, HARDWARE_TRACE, FULL_TRACE = 0, 1, 2, 3

    report_tensor_allocations_upon_oom: bool = False
    trace_level: int = 0


class RunMetadata:
    """Accepted, and left empty. ``Session.explain`` describes a step."""


class Session(session.Session):
    """kelpdist's session, with TensorFlow's arguments before its own ``device`` and ``strict``."""

    def __init__(
        self,
        target: str = "",
        graph: Graph | None = None,
        config: ConfigProto | None = None,
        *,
        device: str = "auto",
        strict: bool = False,
    ) -> None:
        if isinstance(target, Graph):
            raise ArgumentError("A session's first argument is its target. Write graph=.")
        if target:
            raise unsupported(f"the target {target!r}", "To use more machines, start with mpirun.")
        if config is not None and not isinstance(config, ConfigProto):
            raise ArgumentError(f"config must be a ConfigProto, got {config!r}.")
        super().__init__(graph, device=device, strict=strict)

    def run(
        self,
        fetches: Any,
        feed_dict: Mapping[Any, Any] | None = None,
        options: Any = None,
        run_metadata: Any = None,
    ) -> Any:
        """A key of ``feed_dict`` may be a tuple of tensors, such as a recurrent cell's state."""
        if options is not None or run_metadata is not None:
            refuse(
                "Session.run",
                options=options is not None and not isinstance(options, RunOptions),
                run_metadata=run_metadata is not None and not isinstance(run_metadata, RunMetadata),
            )
        if isinstance(feed_dict, Mapping) and any(isinstance(key, tuple) for key in feed_dict):
            feed_dict = dict(pair for item in feed_dict.items() for pair in _single_feeds(*item))
        return super().run(fetches, feed_dict)


def _single_feeds(key: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    if not isinstance(key, tuple):
        yield key, value
    elif not isinstance(value, Sized) or len(value) != len(key):
        raise FeedError(f"The tuple {key} needs a value for each of its {len(key)} parts.")
    else:
        for pair in zip(key, cast(Iterable[Any], value), strict=True):
            yield from _single_feeds(*pair)


class InteractiveSession(Session):
    """A session that is the default from now until it is closed, as is a graph given to it."""

    def __init__(
        self,
        target: str = "",
        graph: Graph | None = None,
        config: ConfigProto | None = None,
        *,
        device: str = "auto",
        strict: bool = False,
    ) -> None:
        super().__init__(target, graph, config, device=device, strict=strict)
        self._previous = default_session.get()
        default_session.set(self)
        self._default_graph = ExitStack()
        if graph is not None:
            self._default_graph.enter_context(graph.as_default())

    def close(self) -> None:
        super().close()
        self._default_graph.close()
        if default_session.get() is self:
            previous = self._previous
            while isinstance(previous, InteractiveSession) and previous._closed:
                previous = previous._previous
            default_session.set(previous)


def get_default_session() -> Runner | None:
    return default_session.get()


def device(device_name_or_function: Any) -> AbstractContextManager[None]:
    """Has no effect: a session runs its whole graph on one device."""
    return nullcontext()


def disable_eager_execution() -> None:
    """Has no effect: kelpdist always builds a graph."""


def executing_eagerly() -> bool:
    return False


def disable_v2_behavior() -> None:
    """Has no effect: this layer always behaves as TensorFlow 1."""
