"""What TensorFlow keeps in a graph beside its ops: collections, and shared variables."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from kelpdist.compat.v1._arguments import unsupported
from kelpdist.graph.graph import Graph, get_default_graph
from kelpdist.graph.tensor import Tensor
from kelpdist.ops import Variable


class GraphKeys:
    """The names of the standard collections."""

    ACTIVATIONS = "activations"
    BIASES = "biases"
    GLOBAL_STEP = "global_step"
    GLOBAL_VARIABLES = VARIABLES = "variables"
    LOCAL_VARIABLES = "local_variables"
    LOSSES = "losses"
    METRIC_VARIABLES = "metric_variables"
    MODEL_VARIABLES = "model_variables"
    MOVING_AVERAGE_VARIABLES = "moving_average_variables"
    REGULARIZATION_LOSSES = "regularization_losses"
    SUMMARIES = "summaries"
    TRAINABLE_VARIABLES = "trainable_variables"
    TRAIN_OP = "train_op"
    UPDATE_OPS = "update_ops"
    WEIGHTS = "weights"


def as_tensorflow1() -> None:
    """Give Python's operators TensorFlow 1's meaning in the default graph: ``==`` is ``is``."""
    get_default_graph().is_tensorflow1 = True


def trainable_in(graph: Graph) -> list[Variable]:
    """No list of them is kept, so that the weights of kelpdist's own layers count too."""
    return [each for each in graph.collections[GraphKeys.GLOBAL_VARIABLES] if each.trainable]


def get_collection(key: str, scope: str | None = None) -> list[Any]:
    """A copy of a collection, or those of its items whose names start with a match of ``scope``."""
    graph = get_default_graph()
    trainable = key == GraphKeys.TRAINABLE_VARIABLES
    items = trainable_in(graph) if trainable else list(graph.collections.get(key, ()))
    if scope is None:
        return items
    return [item for item in items if hasattr(item, "name") and re.match(scope, _name_of(item))]


def _name_of(item: Any) -> str:
    return f"{item.name}:0" if isinstance(item, Tensor) else item.name


def get_collection_ref(key: str) -> list[Any]:
    if key == GraphKeys.TRAINABLE_VARIABLES:
        raise unsupported(
            "changing the collection of trainable variables", "Set variable.trainable instead."
        )
    return get_default_graph().collections[key]


def add_to_collection(name: str, value: Any) -> None:
    get_collection_ref(name).append(value)


def add_to_collections(names: str | Iterable[str], value: Any) -> None:
    for name in [names] if isinstance(names, str) else dict.fromkeys(names):
        add_to_collection(name, value)


@dataclass
class GraphState:
    variables: dict[str, Variable] = field(default_factory=dict)
    # The variable scopes that are open, innermost last, and how often each name was entered.
    scopes: list[Any] = field(default_factory=list)
    scope_uses: Counter[str] = field(default_factory=Counter)
    # For each gradient that was clipped by a norm, the one it was made from.
    unclipped: dict[Tensor, Tensor] = field(default_factory=dict)


def state_of(graph: Graph) -> GraphState:
    held = graph.collections["compat.v1 state"]
    if not held:
        held.append(GraphState())
    return held[0]
