"""The graph: a register of names, collections and random state for the tensors built in it."""

from __future__ import annotations

import gc
import math
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from kelpdist import checks
from kelpdist.errors import GraphError
from kelpdist.graph.randomness import RandomState

if TYPE_CHECKING:
    from kelpdist.graph.tensor import Tensor

_WORTH_COLLECTING = 2**22  # Elements of variables.


class Graph:
    """Holds the tensors built while it is the default, with their names and random state.

    A program has one from the start. A graph stays open: add to it at any time, also after a run.
    """

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.collections: defaultdict[str, list[Any]] = defaultdict(list)
        self.random = RandomState(_program.get().seed)
        self.layer_scopes: dict[str, str] = {}  # The layer whose call each name scope holds.
        self._trial = _program.get().token
        # Set by `compat.v1`. Python's operators then mean what they do in TensorFlow 1.
        self.is_tensorflow1 = False
        self._name_uses: dict[str, int] = {}

    @contextmanager
    def as_default(self) -> Iterator[Graph]:
        """Make this the default graph within a ``with`` block."""
        token = _chosen_graph.set(self)
        try:
            yield self
        finally:
            _chosen_graph.reset(token)

    def unique_name(self, wanted: str) -> str:
        """Reserve a name in the current name scope.

        Args:
            wanted: The name. If it is taken, the result ends in ``_1``, ``_2`` and so on.
        """
        name = base = _scope.get() + wanted
        while name in self._name_uses:
            self._name_uses[base] += 1
            name = f"{base}_{self._name_uses[base]}"
        self._name_uses[name] = 0
        return name

    def get_tensor_by_name(self, name: str) -> Tensor:
        """Find a tensor of this graph, or raise ``GraphError``.

        Args:
            name: Its name with all scopes, with or without TensorFlow's ``:0``.
        """
        found = self.tensors.get(name.removesuffix(":0"))
        if found is None:
            hint = checks.suggestion(name, self.tensors)
            raise GraphError(f"The graph has no tensor named {name!r}.{hint}")
        return found


class _Program:
    """The process's own, or a trial of a sweep."""

    graph: Graph

    def __init__(self, seed: int) -> None:
        self.seed, self.token = seed, object()
        self.lent: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()


_process = _Program(seed=0)
_program: ContextVar[_Program] = ContextVar("program", default=_process)
_process.graph = Graph()
_chosen_graph: ContextVar[Graph | None] = ContextVar("graph", default=None)
_scope: ContextVar[str] = ContextVar("name_scope", default="")


def get_default_graph() -> Graph:
    """The graph that new tensors go into.

    That is the graph of the innermost ``with graph.as_default()`` or ``with Session()`` block, or
    else the process's own.
    """
    return _chosen_graph.get() or _program.get().graph


def reset_default_graph() -> None:
    """Start over with an empty default graph. Inside a block that sets one, this is an error."""
    if _chosen_graph.get() is not None:
        raise GraphError(
            "reset_default_graph() cannot be called inside `with graph.as_default()` or "
            "`with Session()`. Leave the block first."
        )
    elements = sum(math.prod(each.shape) for each in get_default_graph().collections["variables"])
    _program.get().graph = Graph()
    if elements >= _WORTH_COLLECTING:
        gc.collect()  # A graph is a cycle, which Python may let lie for long.


def set_seed(seed: int) -> None:
    """Seed initial weights, random ops and shuffling, in the default graph and all later ones.

    Args:
        seed: A whole number of at least 0. A program that sets none has the seed 0.
    """
    get_default_graph().random.reseed(seed)
    _program.get().seed = int(seed)


def lend_to_trials(owner: object) -> None:
    """Using it changes it, so undo what a trial does to it before the rank's next trial."""
    _program.get().lent[id(owner)] = owner


def lent_to_trials() -> list[object]:
    return list(_program.get().lent.values())


@contextmanager
def as_trial(seed: int, lent: list[object]) -> Iterator[None]:
    """Give the current context a default graph and a seed of its own."""
    _program.set(trial := _Program(seed))
    trial.graph = Graph()
    trial.lent.update({id(owner): owner for owner in lent})
    states = [
        {name: dict(x) if type(x) is dict else x for name, x in vars(owner).items()}
        for owner in lent
    ]
    try:
        yield
    finally:
        for owner, state in zip(lent, states, strict=True):
            owner.__dict__ = state


def refuse_outside_trial(graph: Graph) -> None:
    """Trials that shared a model would affect each other, if they happened to share a rank."""
    if (program := _program.get()) is not _process and graph._trial is not program.token:
        raise GraphError(
            "A trial of kd.sweep cannot run a model, layer or session that was made outside it. "
            "Build it in the trial, and hand over weights with get_weights and set_weights."
        )


@contextmanager
def name_scope(name: str) -> Iterator[str]:
    """Prefix the names of the tensors built in a ``with`` block, which groups them in TensorBoard.

    Args:
        name: The scope's name, which is numbered if it is taken. A name that ends in ``/`` enters
            that very scope again, and ``""`` the outermost.

    Yields:
        The whole prefix, such as ``"outer/inner/"``.
    """
    reentered = name.endswith("/") or not name
    prefix = name if reentered else get_default_graph().unique_name(name) + "/"
    token = _scope.set(prefix)
    try:
        yield prefix
    finally:
        _scope.reset(token)
