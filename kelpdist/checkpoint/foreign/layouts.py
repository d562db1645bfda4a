"""How PyTorch, Chainer and Keras name and lay out the weights of each kind of layer.

A rule yields the values of the weights that it knows. A weight that no rule yields, such as one of
a user's own layer, is taken as it is.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from kelpdist import layers
from kelpdist.checkpoint.foreign import recurrent
from kelpdist.checkpoint.foreign.source import Scope
from kelpdist.graph.dtypes import Array
from kelpdist.graph.shapes import Dims
from kelpdist.layers.convolution import Convolution
from kelpdist.layers.rnn import Recurrent
from kelpdist.ops import Variable

Values: TypeAlias = Iterator[tuple[Variable, Array]]
Rule: TypeAlias = Callable[[Any, Scope], Values]


def _linear(kernel: str, bias: str, layer: Any, scope: Scope) -> Values:
    inputs, outputs = layer.kernel.dims
    yield layer.kernel, scope.take(kernel, outputs, inputs).T
    if layer.use_bias:
        yield layer.bias, scope.take(bias, outputs)


def take_kernel(scope: Scope, name: str, dims: Dims) -> Array:
    """Both sides swap the last two sizes for a transposed convolution, so this serves it too."""
    *window, depth, filters = dims
    return np.moveaxis(scope.take(name, filters, depth, *window), (0, 1), (-1, -2))


def _convolution(kernel: str, bias: str, layer: Any, scope: Scope) -> Values:
    yield layer.kernel, take_kernel(scope, kernel, layer.kernel.dims)
    if layer.use_bias:
        yield layer.bias, scope.take(bias, layer.filters)


def _depthwise_kernel(scope: Scope, name: str, dims: Dims) -> Array:
    """The source has a convolution with as many groups as channels."""
    return take_kernel(scope, name, (*dims[:2], 1, dims[2] * dims[3])).reshape(dims)


def _depthwise(kernel: str, bias: str, layer: Any, scope: Scope) -> Values:
    yield layer.kernel, _depthwise_kernel(scope, kernel, layer.kernel.dims)
    if layer.use_bias:
        yield layer.bias, scope.take(bias, layer.filters)


def _separable(kernel: str, bias: str, layer: Any, scope: Scope) -> Values:
    """The source has two convolutions, of which only the second may have a bias."""
    first, second = layer.depthwise_kernel, layer.pointwise_kernel
    yield first, _depthwise_kernel(scope.within("depthwise"), kernel, first.dims)
    yield second, take_kernel(scope.within("pointwise"), kernel, second.dims)
    if layer.use_bias:
        yield layer.bias, scope.within("pointwise").take(bias, layer.filters)


def _renamed(counter: str = "", **names: str) -> Rule:
    def rule(layer: Any, scope: Scope) -> Values:
        if counter:
            scope.pass_over(counter)
        for ours, theirs in names.items():
            if (weight := getattr(layer, ours, None)) is None:
                continue
            if weight.ndim == 3:  # A normalization over a whole image.
                image = scope.take(theirs, weight.dims[2], *weight.dims[:2])
                yield weight, np.moveaxis(image, 0, -1)
            else:
                yield weight, scope.take(theirs, *weight.dims)

    return rule


def _attention(kernel: str, bias: str, layer: layers.MultiHeadAttention, scope: Scope) -> Values:
    """Four linear layers, under the names of our own parts."""
    for part in (layer.query_dense, layer.key_dense, layer.value_dense, layer.output_dense):
        yield from _projection(kernel, bias, part, scope.within(part.name))


def _projection(kernel: str, bias: str, part: Any, scope: Scope) -> Values:
    inputs, outputs = map(math.prod, part._axes)
    yield part.kernel, scope.take(kernel, outputs, inputs).T.reshape(part.kernel.dims)
    if part.use_bias:
        yield part.bias, scope.take(bias, outputs).reshape(part.bias.dims)


def _pytorch_attention(layer: layers.MultiHeadAttention, scope: Scope) -> Values:
    if scope.has("query.weight"):
        yield from _attention("weight", "bias", layer, scope)
        return
    parts = layer.query_dense, layer.key_dense, layer.value_dense
    widths = [part.kernel.dims[0] for part in parts]
    sizes = [math.prod(part.kernel.dims[1:]) for part in parts]
    cuts = np.cumsum(sizes)[:-1]
    if len(set(widths)) == 1:
        kernels = np.split(scope.take("in_proj_weight", sum(sizes), widths[0]), cuts)
    else:
        names = (f"{letter}_proj_weight" for letter in "qkv")
        kernels = list(map(scope.take, names, sizes, widths))
    for part, kernel in zip(parts, kernels, strict=True):
        yield part.kernel, kernel.T.reshape(part.kernel.dims)
    if layer.use_bias:
        for part, bias in zip(parts, np.split(scope.take("in_proj_bias", sum(sizes)), cuts)):  # noqa: B905
            yield part.bias, bias.reshape(part.bias.dims)
    yield from _projection("weight", "bias", layer.output_dense, scope.within("out_proj"))


def _common(kernel: str, bias: str) -> dict[type, Rule]:
    return {
        layers.Dense: functools.partial(_linear, kernel, bias),
        Convolution: functools.partial(_convolution, kernel, bias),
        layers.DepthwiseConv2D: functools.partial(_depthwise, kernel, bias),
        layers.SeparableConv2D: functools.partial(_separable, kernel, bias),
        layers.Embedding: _renamed(embeddings=kernel),
    }


LAYOUTS: dict[str, Mapping[type, Rule]] = {
    "pytorch": {
        **_common("weight", "bias"),
        layers.BatchNormalization: _renamed(
            gamma="weight",
            beta="bias",
            moving_mean="running_mean",
            moving_variance="running_var",
            counter="num_batches_tracked",
        ),
        layers.LayerNormalization: _renamed(gamma="weight", beta="bias"),
        layers.GroupNormalization: _renamed(gamma="weight", beta="bias"),
        layers.RMSNormalization: _renamed(scale="weight"),
        layers.MultiHeadAttention: _pytorch_attention,
        Recurrent: recurrent.from_pytorch,
        layers.Bidirectional: recurrent.both_from_pytorch,
    },
    "chainer": {
        **_common("W", "b"),
        layers.BatchNormalization: _renamed(
            moving_mean="avg_mean", moving_variance="avg_var", counter="N"
        ),
        layers.MultiHeadAttention: functools.partial(_attention, "W", "b"),
        Recurrent: recurrent.from_chainer,
        layers.Bidirectional: recurrent.both_from_chainer,
    },
    "keras": {Recurrent: recurrent.from_keras},
}
