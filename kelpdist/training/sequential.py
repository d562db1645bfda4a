"""A model that is a chain of layers."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from kelpdist.errors import ArgumentError
from kelpdist.graph.dtypes import DTypeLike
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor
from kelpdist.layers import Embedding, Input, Layer
from kelpdist.training.model import Model

LayerLike: TypeAlias = Layer | Callable[[Any], Any]


class Sequential(Model):
    """A model that applies layers one after another.

    Args:
        layers: Layers, or plain functions of a tensor. If the first is a ``kd.Input``, or a layer
            with ``input_shape``, the weights are made at once; otherwise when the model first
            sees data.
        **options: The options of every ``Layer``, such as ``name``.
    """

    def __init__(self, layers: Iterable[LayerLike | Tensor] = (), **options: Any) -> None:
        super().__init__(**options)
        self._input: Tensor | None = None
        self._chain: list[LayerLike] = []
        for layer in layers:
            self._append(layer)
        self._rebuild()

    def add(self, layer: LayerLike | Tensor) -> None:
        """Append a layer.

        Args:
            layer: A layer or a plain function of a tensor; in first place, also a ``kd.Input``.
        """
        self._append(layer)
        self._rebuild()

    def _append(self, layer: LayerLike | Tensor) -> None:
        if isinstance(layer, Tensor) and self._input is None and not self._chain:
            self._input = layer
        elif callable(layer) and not isinstance(layer, type):
            if self._input is None and not self._chain and isinstance(layer, Layer):
                self._input = _input_declared_by(layer)
            self._chain.append(layer)
        else:
            raise ArgumentError(
                f"At {user_site()}: Sequential takes layers, such as layers.Dense(10), and "
                f"kd.Input in first place; got {layer!r}."
            )

    def _input_dtype(self) -> DTypeLike:
        looks_up = any(isinstance(layer, Embedding) for layer in self._chain[:1])
        return "int64" if looks_up else super()._input_dtype()

    def _rebuild(self) -> None:
        self._runner.forget_network()
        if self._input is not None and self._chain:
            self._runner.declare(self._input)

    def call(self, inputs: Any) -> Any:  # type: ignore[override]
        for layer in self._chain:
            inputs = layer(inputs)
        return inputs


def _input_declared_by(layer: Layer) -> Tensor | None:
    if layer._example_shape is None:
        return None
    floats = "float32" if layer.dtype is None else layer.dtype
    return Input(layer._example_shape, "int64" if isinstance(layer, Embedding) else floats)
