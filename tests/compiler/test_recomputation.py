"""What recomputation does to a plan: the same bits, from less memory and a known amount of work."""

import random
import re

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import layers
from kelpdist.comm.threads import run_on_threads
from tests.support.awkward_graphs import AwkwardBuilder
from tests.support.plans import calls_of, collectives_of, plan_of
from tests.support.random_graphs import Builder, program
from tests.support.ranks import assert_identical
from tests.support.same_bits import assert_same_bits, one_layout

pytestmark = pytest.mark.filterwarnings("ignore::kelpdist.errors.KelpWarning")
slow, very_slow = pytest.mark.slow, pytest.mark.very_slow


def seeds(numbers, mark):
    return [pytest.param(seed, marks=mark) for seed in numbers]


def recomputing(kind):
    """The same random graphs, with most of their ops recomputed, some within a larger region."""

    def builder(seed, dtype):
        built, choose = kind(seed, dtype), random.Random(seed)
        for name in dir(built):
            if name.startswith(("op_", "term", "build")) and choose.random() < 0.7:
                setattr(built, name, kd.recompute(getattr(built, name)))
        return built

    return builder


@pytest.mark.parametrize(
    "seed", [*range(6), *seeds(range(6, 24), slow), *seeds(range(24, 400), very_slow)]
)
def test_no_bit_of_a_random_graph_changes(seed):
    kind, ranks = [Builder, AwkwardBuilder][seed % 2], 1 + seed % 3
    got, expected = (
        run_on_threads(lambda each=each: program(seed, kind=each), ranks)
        for each in (recomputing(kind), kind)
    )
    assert_identical(got, expected)


@pytest.mark.parametrize("seed", seeds([2], slow) + seeds(range(8, 60), very_slow))
def test_nor_does_one_in_blocks_and_shared_memory(seed, tiny_blocks):
    kind = recomputing(Builder)
    got = assert_same_bits(lambda: program(seed, device="cpu", kind=kind), [one_layout(seed)])
    assert_identical(got, program(seed, device="cpu"))


def transformer(x):
    normal = layers.LayerNormalization()(x)
    x += layers.MultiHeadAttention(2, 8)(normal, normal, use_causal_mask=True)
    return x + layers.Dense(16)(layers.Dense(64, "gelu")(layers.LayerNormalization()(x)))


def residual(x):
    y = x
    for _ in range(2):
        y = layers.BatchNormalization()(layers.Conv1D(16, 3, padding="same")(y), training=True)
        y = kd.activations.relu(y)
    return x + y


def feed_forward(x):
    return x + layers.Dense(16)(layers.Dropout(0.1)(layers.Dense(64, "tanh")(x), training=True))


def recurrent(x):
    return layers.LSTM(16, return_sequences=True)(x[:, :4])


def times(count, block):
    def chain(x):
        for _ in range(count):
            x = block(x)
        return x

    return chain


def step_of(network):
    kd.reset_default_graph()
    x = kd.placeholder("float32", [None, 32, 16])
    loss = kd.reduce_mean(kd.square(network(x)))
    return [kd.optimizers.SGD().minimize(loss), loss], {x: np.zeros((256, 32, 16))}


def peak_memory(network, **job):
    fetches, feeds = step_of(network)
    text = kd.Session(device="cpu").explain(fetches, feeds, **job)
    sizes = re.findall(r"([\d,]+) bytes  (?:feeds, activations|gradients and their)", text)
    return sum(int(size.replace(",", "")) for size in sizes)


@pytest.mark.parametrize(
    ("block", "count", "ranks", "share"),
    [
        (transformer, 8, 1, 1 / 3),
        (feed_forward, 8, 2, 1 / 3),
        pytest.param(recurrent, 6, 1, 2 / 3, marks=slow),
        pytest.param(transformer, 24, 2, 1 / 4, marks=very_slow),
    ],
)
def test_explain_shows_the_gain(block, count, ranks, share):
    kept, dropped = (
        peak_memory(times(count, f), ranks=ranks) for f in (block, kd.recompute(block))
    )
    assert dropped < share * kept


@slow
def test_a_further_block_costs_only_its_input_though_collectives_cut_the_backward_pass():
    fewer, more = (peak_memory(times(n, kd.recompute(residual)), ranks=2) for n in (2, 6))
    assert (more - fewer) / 4 < 1.25 * (128 * 32 * 16 * 4)


def test_each_level_of_nesting_repeats_the_products_once_and_saves_more():
    def block(x):
        return x * layers.Dense(16, "tanh")(x)

    inner = times(5, kd.recompute(block))
    networks = times(25, block), times(5, inner), times(5, kd.recompute(inner))
    plain, flat, nested = (plan_of(*step_of(network)) for network in networks)
    products = [len(calls_of(plan, "matmul")) for plan in (plain, flat, nested)]
    # The last block of five leads only to the output of all five, which is kept.
    assert np.diff(products).tolist() == [25, 20]
    assert plain.arena_bytes > 1.5 * flat.arena_bytes > 2.25 * nested.arena_bytes


def test_batch_statistics_are_not_sent_twice():
    plain, dropped = (
        plan_of(*step_of(times(2, block)), size=2) for block in (residual, kd.recompute(residual))
    )
    assert collectives_of(dropped) == collectives_of(plain)
    assert len(calls_of(dropped, "batch_sum")) == len(calls_of(plain, "batch_sum"))


def test_a_run_without_gradients_repeats_nothing():
    (_, loss), feeds = step_of(times(3, kd.recompute(feed_forward)))
    assert len(calls_of(plan_of([loss], feeds), "matmul")) == 6
