"""The workloads in JAX: one jitted step, to which the whole state is donated."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from benchmarks.frameworks import Seat, Trainer
from benchmarks.workloads import BETA_1, BETA_2, EPSILON, Batch, Workload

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


MODELS: dict[str, Callable[..., Array]] = {
    "tiny": tiny,
    "autoencoder": autoencoder,
    "mlp": mlp,
    "cnn": cnn,
    "lstm": lstm,
    "embedding": embedding,
}


class Moments(NamedTuple):
    steps: Array
    m: Weights
    v: Weights


State = tuple[Weights, Moments | None]


def _adam(weights: Weights, gradients: Weights, old: Moments, rate: float) -> State:
    steps = old.steps + 1
    m = jax.tree.map(lambda m, g: m + (g - m) * (1 - BETA_1), old.m, gradients)
    v = jax.tree.map(lambda v, g: v + (g * g - v) * (1 - BETA_2), old.v, gradients)
    corrected = rate * jnp.sqrt(1 - BETA_2**steps) / (1 - BETA_1**steps)
    new = jax.tree.map(lambda w, m, v: w - corrected * m / (jnp.sqrt(v) + EPSILON), weights, m, v)
    return new, Moments(steps, m, v)


def build(workload: Workload, seat: Seat) -> Trainer:
    jax.config.update("jax_platforms", "cpu")  # type: ignore[no-untyped-call]
    loss_and_gradients, rate = jax.value_and_grad(MODELS[workload.name]), workload.learning_rate

    def update(state: State, batch: Batch, training: bool) -> tuple[State, Array]:
        weights, moments = state

        def drop(x: Array) -> Array:
            assert moments is not None
            key, keep = jax.random.fold_in(jax.random.key(0), moments.steps), 1 - workload.dropout
            return (
                jnp.where(jax.random.bernoulli(key, keep, x.shape), x / keep, 0) if training else x
            )

        loss, gradients = loss_and_gradients(weights, *batch, *([drop] if workload.dropout else []))
        if moments is not None:
            return _adam(weights, gradients, moments, rate), loss
        return (jax.tree.map(lambda w, g: w - rate * g, weights, gradients), None), loss

    def update_rows(state: State, batch: Batch, training: bool) -> tuple[State, Array]:
        (table, *dense), (ids, y) = state[0], batch
        loss, (of_rows, *of_dense) = loss_and_gradients([table[ids], *dense], y)
        dense = jax.tree.map(lambda w, g: w - rate * g, dense, of_dense)
        return ([table.at[ids].add(-rate * of_rows), *dense], None), loss

    jitted = jax.jit(
        update_rows if workload.name == "embedding" else update, donate_argnums=0, static_argnums=2
    )
    weights = [jnp.array(array) for array in workload.weights()]
    state: State = weights, None
    if workload.optimizer == "adam":
        m, v = ([jnp.zeros_like(weight) for weight in weights] for _ in range(2))
        state = weights, Moments(jnp.zeros((), jnp.float32), m, v)

    def step(batch: Batch, training: bool = True) -> float:
        nonlocal state
        state, loss = jitted(state, batch, training and workload.dropout > 0)
        return float(loss)

    return Trainer(step, {"jax": jax.__version__}, checked_step=lambda batch: step(batch, False))
