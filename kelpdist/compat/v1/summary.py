"""``tf.summary``, for TensorBoard. Rank 0 alone writes the events."""

import os
from collections.abc import Callable, Iterable
from typing import Any

from kelpdist import ops, summary
from kelpdist.compat.v1._arguments import missing_names, refuse
from kelpdist.compat.v1._state import GraphKeys, add_to_collections, get_collection
from kelpdist.graph.graph import Graph, name_scope
from kelpdist.graph.tensor import Tensor, TensorLike

__all__ = ["FileWriter", "histogram", "image", "merge", "merge_all", "scalar"]
__getattr__ = missing_names(__name__)


def scalar(
    name: str, tensor: TensorLike, collections: Any = None, family: str | None = None
) -> Tensor:
    return _filed(lambda tag: summary.scalar(tag, tensor), name, collections, family)


def histogram(name: str, values: Any, collections: Any = None, family: str | None = None) -> Tensor:
    return _filed(lambda tag: summary.histogram(tag, values), name, collections, family)


def image(
    name: str,
    tensor: TensorLike,
    max_outputs: int = 3,
    collections: Any = None,
    family: str | None = None,
) -> Tensor:
    return _filed(lambda tag: summary.image(tag, tensor, max_outputs), name, collections, family)


def _filed(
    make: Callable[[str], Tensor], name: str, collections: Any, family: str | None
) -> Tensor:
    if family is None:
        node = made = make(name)
    else:
        # The tag has the family both before the name scope and after it, the op only after it.
        with name_scope(f"{family}/{name}") as scope:
            with name_scope(""):
                made = make(f"{family}/{scope}")
            node = _renamed(made, "summary")
    made.graph.collections[GraphKeys.SUMMARIES].remove(made)
    add_to_collections([GraphKeys.SUMMARIES] if collections is None else collections, node)
    return node


def _renamed(node: Tensor, name: str) -> Tensor:
    return ops.report(node.attrs["finish"], *node.inputs, name=name)


def merge(inputs: Iterable[Tensor], collections: Any = None, name: str | None = None) -> Tensor:
    node = summary.merge(inputs)
    if name is not None:
        node = _renamed(node, name)
    add_to_collections(collections or (), node)
    return node


def merge_all(
    key: str = GraphKeys.SUMMARIES, scope: str | None = None, name: str | None = None
) -> Tensor | None:
    summaries = get_collection(key, scope)
    return merge(summaries, name=name) if summaries else None


class FileWriter(summary.FileWriter):
    """Writes each event at once, so ``max_queue`` and ``flush_secs`` have nothing to limit."""

    def __init__(
        self,
        logdir: str | os.PathLike[str],
        graph: Graph | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        graph_def: Any = None,
        filename_suffix: str | None = None,
        session: Any = None,
    ) -> None:
        refuse("FileWriter", graph_def=graph_def, filename_suffix=filename_suffix or None)
        super().__init__(logdir, graph)

    def add_run_metadata(self, run_metadata: Any, tag: str, global_step: Any = None) -> None:
        """Has no effect, as a ``RunMetadata`` holds nothing."""
