"""What becomes of a model that the program has let go of.

Its session goes, with the plans and buffers. Its variables and layers stay in the graph, since
what ``Saver`` stores and what another ``Model`` finds must not depend on garbage collection.
"""

from __future__ import annotations

import weakref
from contextlib import suppress
from typing import TYPE_CHECKING

from kelpdist import console
from kelpdist.graph.graph import Graph
from kelpdist.memory import limits
from kelpdist.ops import Variable

if TYPE_CHECKING:
    from kelpdist.training.model import Model

_LEFT_BEHIND = "variables of deleted models"
_WORTH_A_NOTICE_BYTES = 2**28

_living: weakref.WeakValueDictionary[int, Model] = weakref.WeakValueDictionary()


def note_creation(model: Model) -> None:
    _living[id(model)] = model


def note_deletion(model: Model) -> None:
    """A new container that outlived this call would save a dead graph from this collection."""
    model._in_graph.keep(model)
    with suppress(AttributeError):  # It has never run.
        del model._runner.session
        model._runner.graph.collections[_LEFT_BEHIND].extend(_variables_of(model))


def free_deleted_models(graph: Graph) -> None:
    """Call this before another session takes memory."""
    limits.collect_garbage_if_worthwhile()
    if left := set(graph.collections[_LEFT_BEHIND]):
        left.difference_update(*map(_variables_of, list(_living.values())))
    held = sum(variable.storage.array.nbytes for variable in left if variable._is_allocated)
    if held >= _WORTH_A_NOTICE_BYTES:
        console.notice_once(
            f"Models that you have deleted hold over {limits.amount(_WORTH_A_NOTICE_BYTES)}, as "
            "their variables stay in the graph. To free them, call kd.reset_default_graph() before "
            "you build the next model."
        )


def _variables_of(model: Model) -> list[Variable]:
    network, optimizer = model._runner.network, model.optimizer
    return [*(network.variables if network else ()), *(optimizer.variables if optimizer else ())]
