"""The workloads' models in JAX, as functions from the weights and a batch to the loss."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
from jax import Array

from benchmarks.workloads import BLOCKS, HEADS, NORM_EPSILON

Weights = list[Array]


def tiny(weights: Weights, x: Array, y: Array) -> Array:
    a, b = weights
    return jnp.mean(jnp.square(a @ x + b - y))


def autoencoder(weights: Weights, x: Array) -> Array:
    w1, b1, w2, b2 = weights
    return 0.5 * jnp.sum(jnp.square(jax.nn.softplus(x @ w1 + b1) @ w2 + b2 - x))


def mlp(weights: Weights, x: Array, y: Array) -> Array:
    w1, b1, w2, b2, w3, b3 = weights
    logits = jax.nn.relu(jax.nn.relu(x @ w1 + b1) @ w2 + b2) @ w3 + b3
    return -jnp.mean(jnp.take_along_axis(jax.nn.log_softmax(logits), y[:, None], axis=1))


def cnn(weights: Weights, x: Array, y: Array, drop: Callable[[Array], Array]) -> Array:
    for kernel, bias in (weights[:2], weights[2:4]):
        layouts = "NHWC", "HWIO", "NHWC"
        x = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layouts)
        window = 1, 2, 2, 1
        x = jax.lax.reduce_window(jax.nn.relu(x + bias), -jnp.inf, jax.lax.max, window, window)
    w1, b1, w2, b2 = weights[4:]
    logits = drop(jax.nn.relu(x.reshape(len(x), -1) @ w1 + b1)) @ w2 + b2
    return -jnp.mean(jnp.take_along_axis(jax.nn.log_softmax(logits), y[:, None], axis=1))


def lstm(weights: Weights, x: Array, y: Array) -> Array:
    table, *inner, kernel, bias = weights
    hidden = _lstm_layer(_lstm_layer(table[x.T], *inner[:3]), *inner[3:])
    scores = jax.nn.log_softmax(hidden.reshape(y.size, -1) @ kernel + bias)
    return -jnp.mean(jnp.take_along_axis(scores, y.T.reshape(-1, 1), axis=1))


def _lstm_layer(x: Array, kernel: Array, recurrent_kernel: Array, bias: Array) -> Array:
    """Time comes first, and the inputs of all steps go through one product."""

    def step(state: tuple[Array, Array], projected: Array) -> tuple[tuple[Array, Array], Array]:
        i, f, g, o = jnp.split(projected + state[0] @ recurrent_kernel, 4, axis=1)
        c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    zeros = jnp.zeros((x.shape[1], len(recurrent_kernel)), x.dtype)
    return jax.lax.scan(step, (zeros, zeros), x @ kernel + bias)[1]


def embedding(weights: Weights, y: Array) -> Array:
    """Its first weight is the rows that were looked up, so that no gradient is table-sized."""
    rows, kernel, bias = weights
    scores = jax.nn.log_softmax(rows.mean(axis=1) @ kernel + bias)
    return -jnp.mean(jnp.take_along_axis(scores, y[:, None], axis=1))


def gpt(weights: Weights, tokens: Array, y: Array) -> Array:
    table, positions, *others = weights
    x, rest = table[tokens] + positions, iter(others)
    for _ in range(BLOCKS):
        thirds = jnp.split(_dense(_normalize(x, rest, (2,)), rest), 3, axis=2)
        q, k, v = (third.reshape(*tokens.shape, HEADS, -1) for third in thirds)
        x += _dense(jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape), rest)
        x += _dense(jax.nn.gelu(_dense(_normalize(x, rest, (2,)), rest), approximate=False), rest)
    scores = jax.nn.log_softmax(_dense(_normalize(x, rest, (2,)), rest))
    return -jnp.mean(jnp.take_along_axis(scores, y[..., None], axis=2))


def resnet(weights: Weights, x: Array, y: Array, strides: Sequence[int]) -> Array:
    """It keeps no moving averages, which spares it a few operations on short vectors."""
    rest, layouts = iter(weights), ("NHWC", "HWIO", "NHWC")

    def convolve(x: Array, stride: int = 1) -> Array:
        kernel = next(rest)
        margins = [(len(kernel) // 2, len(kernel) // 2)] * 2
        x = jax.lax.conv_general_dilated(
            x, kernel, (stride, stride), margins, dimension_numbers=layouts
        )
        return _normalize(x, rest, (0, 1, 2))

    x = jax.nn.relu(convolve(x))
    for stride in strides:
        residual = convolve(jax.nn.relu(convolve(x, stride)))
        x = jax.nn.relu(residual + (convolve(x, stride) if stride > 1 else x))
    scores = jax.nn.log_softmax(_dense(x.mean(axis=(1, 2)), rest))
    return -jnp.mean(jnp.take_along_axis(scores, y[:, None], axis=1))


def _dense(x: Array, weights: Iterator[Array]) -> Array:
    kernel, bias = itertools.islice(weights, 2)
    return x @ kernel + bias


def _normalize(x: Array, weights: Iterator[Array], axes: tuple[int, ...]) -> Array:
    gamma, beta = itertools.islice(weights, 2)
    return jax.nn.standardize(x, axes, epsilon=NORM_EPSILON) * gamma + beta


MODELS: dict[str, Callable[..., Array]] = {
    "tiny": tiny,
    "autoencoder": autoencoder,
    "mlp": mlp,
    "cnn": cnn,
    "lstm": lstm,
    "embedding": embedding,
    "gpt": gpt,
    "resnet": resnet,
    "resnet18": resnet,
}
