"""Layers around a function or another layer."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kelpdist import nesting, ops
from kelpdist.errors import ArgumentError
from kelpdist.graph import shapes
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor
from kelpdist.layers import calls
from kelpdist.layers.layer import Layer


class Lambda(Layer):
    """Applies a function of tensors.

    A saved model holds the ops that the function made, so it loads without the function.

    Args:
        function: Takes the layer's input, and builds its output from ops.
        output_shape: The shape of one example's output, or a function from the input's whole shape
            to the output's. It is inferred anyway; if you give it, it is checked.
        arguments: More arguments for ``function``, by name.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        output_shape: Sequence[int | None] | Callable[[Any], Any] | None = None,
        *,
        arguments: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if not callable(function):
            raise ArgumentError(f"At {user_site()}: Lambda takes a function, got {function!r}.")
        self.function, self.arguments = function, dict(arguments or {})
        self._declared_shape = output_shape

    def call(self, inputs: Any) -> Any:
        outputs = self.function(inputs, **self.arguments)
        if not all(isinstance(each, Tensor) for each in nesting.leaves(outputs)):
            raise self.error(f"needs a function that returns tensors, but it gave {outputs!r}.")
        if (declared := self._declared_shape) is None:
            return outputs
        if not isinstance(outputs, Tensor):
            raise self.error("takes an output_shape for one output only. Leave it out.")
        shape = shapes.as_shape(
            declared(calls.shapes_of(inputs))
            if callable(declared)
            else (None, *shapes.as_shape(declared))
        )
        if not shapes.compatible(outputs.shape, shape):
            raise self.error(f"was told of the output shape {shape}, but made {outputs.shape}.")
        return ops.ensure_shape(outputs, shape)


class TimeDistributed(Layer):
    """Applies one layer to every step of ``(batch, time, ...)``, with the same weights.

    The layer is called once, on ``batch * time`` examples. So the statistics of a
    ``BatchNormalization`` cover all steps.

    Args:
        layer: A layer or a model, which may take and return several tensors.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    def __init__(self, layer: Layer, **options: Any) -> None:
        super().__init__(**options)
        if not isinstance(layer, Layer):
            raise ArgumentError(f"At {user_site()}: TimeDistributed takes a layer, got {layer!r}.")
        self.layer = layer

    def call(self, inputs: Any) -> Any:
        first, *_ = sequences = nesting.leaves(inputs)
        for x in sequences:
            self.check_axes(x, at_least=2)
            self.check_input(x, (*first.sizes[:2], *x.sizes[2:]))
        if not self.layer.built:
            self.layer.dtype = self.layer.dtype or self.dtype
        outputs = self.layer(nesting.rebuild(inputs, (ops.merge_axes(x, 0, 2) for x in sequences)))

        def by_step(y: Tensor) -> Tensor:
            example = [ops.shape(y)[axis] for axis in range(1, y.ndim)]
            return ops.reshape(y, [ops.shape(first)[0], ops.shape(first)[1], *example])

        return nesting.rebuild(outputs, map(by_step, nesting.leaves(outputs)))
