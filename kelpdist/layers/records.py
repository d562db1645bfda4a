"""What is kept of a layer's calls, so that models can be cut out of the graph later."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Set
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from kelpdist.graph.tensor import Tensor
from kelpdist.layers.calls import Reference

if TYPE_CHECKING:
    from kelpdist.layers.layer import Layer


class LayerCall(NamedTuple):
    """One use of a layer. A ``Model`` finds its layers through these."""

    reference: Reference[Layer]
    outputs: list[Tensor]
    losses: list[Tensor]
    inner: list[LayerCall]

    @property
    def layer(self) -> Layer:
        return self.reference.get()


def calls_within(
    calls: Iterable[LayerCall], nodes: Set[Tensor], inputs: Set[Tensor]
) -> Iterator[LayerCall]:
    """The calls that made these nodes. One that they cover only in part gives its inner calls."""
    for call in calls:
        starts_inside = any(not inputs.isdisjoint(inner.outputs) for inner in call.inner)
        if starts_inside or nodes.isdisjoint(call.outputs):
            yield from calls_within(call.inner, nodes, inputs)
        else:
            yield call


class Frame(NamedTuple):
    """A call that is under way."""

    layer: Layer
    losses: list[Tensor]
    inner: list[LayerCall]
    outermost: Layer


calling: ContextVar[Frame | None] = ContextVar("layer", default=None)


class Terminals:
    """The inputs and outputs of a layer's first call."""

    def __init__(self) -> None:
        self.tensors: tuple[Any, Any] | None = None
        self._noted_within: list[Terminals] = []

    def note(self, inputs: Any, outputs: Any, within: Terminals) -> None:
        if self.tensors is None:
            self.tensors = inputs, outputs
            within._noted_within.append(self)

    def forget(self) -> None:
        """A model that builds its graph anew wants its layers to name the new tensors."""
        while self._noted_within:
            self._noted_within.pop().tensors = None

    def of(self, layer: str, wanted: str) -> tuple[Any, Any]:
        if self.tensors is None:
            raise AttributeError(
                f"The layer '{layer}' has no {wanted} yet, as it has never been called. Call it on "
                "a tensor, or start its model with kd.Input.",
                name=None,
            )
        return self.tensors


class shadowable_property(functools.cached_property[Any]):
    """A property whose name a subclass may still assign, as in ``self.output = Dense(1)``."""

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else self.func(instance)
