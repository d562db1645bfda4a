"""A step in JAX: one jitted function, to which the whole state is donated."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from benchmarks.frameworks import Seat, Trainer
from benchmarks.frameworks.jax_models import MODELS, Weights
from benchmarks.workloads import BETA_1, BETA_2, EPSILON, Batch, Workload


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
    model, rate = MODELS[workload.name], workload.learning_rate
    if workload.strides:
        model = partial(model, strides=workload.strides)
    loss_and_gradients = jax.value_and_grad(model)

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
