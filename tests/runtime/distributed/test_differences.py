"""A setting that differs among the ranks is named once, with the way to have several."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import layers
from kelpdist.comm.threads import run_on_threads
from kelpdist.optimizers import SGD, Adam

X = np.random.default_rng(0).normal(size=(8, 2))


def mine(*values):
    return values[kd.rank()]


def trained(optimizer="sgd", rate=0.5, between=lambda model: None, **options):
    model = kd.Sequential([layers.Dense(2, **options), layers.Dropout(rate), layers.Dense(2)])
    model.compile(optimizer, "mse", device="numpy")
    for _ in range(3):
        model.fit(X, X, batch_size=4, verbose=0)
        between(model)


def seed_by_rank(_=None):
    kd.get_default_graph().random.reseed(kd.rank())  # Threads share what `set_seed` also sets.


def set_rate(*rates):
    def between(model):
        if mine(*rates) is not None:
            model.optimizer.learning_rate = mine(*rates)

    return between


def own_loop():
    scale = kd.Variable(mine(1.0, 2.0, 3.0), trainable=False, name="scale")
    kd.Session(device="numpy").run(scale.initializer)


PROGRAMS = {
    "'SGD/learning_rate': 0.0001, 0.01, 0.1.": lambda: trained(SGD(mine(1e-4, 1e-2, 0.1))),
    "learning_rate': 0.1, 0.2, 0.3.": lambda: trained(between=set_rate(0.1, 0.2, 0.3)),
    "learning_rate': 0.01, unchanged, 0.3.": lambda: trained(between=set_rate(None, None, 0.3)),
    "the seed: 0, 1, 2.": lambda: (seed_by_rank(), trained()),
    "the seed: 0, 1, 2": lambda: trained(between=seed_by_rank),
    "the constant 'sequential/dropout/": lambda: trained(rate=mine(0.1, 0.2, 0.3)),
    "the constant 'Adam/": lambda: trained(Adam(beta_1=mine(0.5, 0.6, 0.7))),
    "0.1, 0.2, 0.3": lambda: trained(kernel_regularizer=kd.regularizers.L2(mine(0.1, 0.2, 0.3))),
    "the initializer of 'sequential/dense/kernel': RandomNormal(seed=0": lambda: trained(
        kernel_initializer=kd.initializers.RandomNormal(seed=kd.rank())
    ),
    "'scale': 1.0, 2.0, 3.0.": own_loop,
}


@pytest.mark.parametrize("named", PROGRAMS)
def test_the_value_is_named_once(named):
    with pytest.warns(kd.errors.KelpWarning, match="use kd.sweep") as seen:
        run_on_threads(PROGRAMS[named], 3)
    assert [each.filename for each in seen] == [__file__]
    assert named in str(seen[0].message)


def test_what_rank_zero_alone_sets_or_draws_is_no_difference():
    def between(model):
        if kd.rank() == 0:
            model.set_weights([weight + 1 for weight in model.get_weights()])
            model.optimizer.learning_rate = 0.001

    def program():
        trained(between=between)
        step, session = kd.Variable(0, trainable=False), kd.Session(device="numpy")
        w, noise = kd.Variable(np.random.default_rng().normal()), kd.random_uniform([])
        if kd.rank() == 0:
            step.set_value(5)
            session.run(noise)
        return session.run([step, w, noise])

    first, second = run_on_threads(program, 2)
    assert (first, first[0]) == (second, 5)
