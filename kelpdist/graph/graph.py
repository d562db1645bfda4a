"""The graph: a register of names, collections and random state for the tensors built in it."""

from __future__ import annotations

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


class Graph:
    """Holds the tensors built while it is the default. It stays open: add to it at any time."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.collections: defaultdict[str, list[Any]] = defaultdict(list)
        self.random = RandomState(_process.seed)
        self._name_uses: dict[str, int] = {}

    @contextmanager
    def as_default(self) -> Iterator[Graph]:
        token = _chosen_graph.set(self)
        try:
            yield self
        finally:
            _chosen_graph.reset(token)

    def unique_name(self, wanted: str) -> str:
        """``wanted`` inside the current name scope, numbered if it is taken."""
        name = base = _scope.get() + wanted
        while name in self._name_uses:
            self._name_uses[base] += 1
            name = f"{base}_{self._name_uses[base]}"
        self._name_uses[name] = 0
        return name

    def get_tensor_by_name(self, name: str) -> Tensor:
        found = self.tensors.get(name.removesuffix(":0"))
        if found is None:
            hint = checks.suggestion(name, self.tensors)
            raise GraphError(f"The graph has no tensor named {name!r}.{hint}")
        return found


class _Process:
    seed = 0
    graph: Graph


_process = _Process()
_process.graph = Graph()
_chosen_graph: ContextVar[Graph | None] = ContextVar("graph", default=None)
_scope: ContextVar[str] = ContextVar("name_scope", default="")


def get_default_graph() -> Graph:
    return _chosen_graph.get() or _process.graph


def reset_default_graph() -> None:
    """Start over with an empty default graph."""
    if _chosen_graph.get() is not None:
        raise GraphError(
            "reset_default_graph() cannot be called inside `with graph.as_default()` or "
            "`with Session()`. Leave the block first."
        )
    _process.graph = Graph()


def set_seed(seed: int) -> None:
    """Seed initial weights, random ops and shuffling, in the default graph and all later ones."""
    get_default_graph().random.reseed(seed)
    _process.seed = int(seed)


@contextmanager
def name_scope(name: str) -> Iterator[str]:
    """Prefix the names of the tensors built inside, which groups them in TensorBoard.

    A name that ends in ``/``, such as the one this yields, enters that very scope again.
    """
    reentered = name.endswith("/") or not name
    prefix = name if reentered else get_default_graph().unique_name(name) + "/"
    token = _scope.set(prefix)
    try:
        yield prefix
    finally:
        _scope.reset(token)
