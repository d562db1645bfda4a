import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kelpdist as kd
from kelpdist.data import (
    DecayingBatchSampler,
    SequentialBatchSampler,
    ShuffledBatchSampler,
    WeightedBatchSampler,
)


def joined(batches):
    return [index for batch in batches for index in batch]


@given(count=st.integers(0, 50), size=st.integers(1, 60), drop_last=st.booleans())
def test_no_row_is_padded_in_or_dropped_unasked(count, size, drop_last):
    sizes = [size] * (count // size) + [count % size] * (count % size > 0 and not drop_last)
    for sampler in (
        SequentialBatchSampler(count, size, drop_last=drop_last),
        ShuffledBatchSampler(range(count), size, drop_last=drop_last),
        DecayingBatchSampler(count, size, 0, drop_last=drop_last),
    ):
        assert len(sampler) == len(sizes)
        batches = list(sampler)
        assert list(map(len, batches)) == sizes
        assert len(set(joined(batches)) & set(range(count))) == sum(sizes)


def test_sequential_keeps_the_order_every_epoch():
    sampler = SequentialBatchSampler(5, 2)
    assert list(sampler) == list(sampler) == [[0, 1], [2, 3], [4]]


def test_each_epoch_reshuffles_and_can_be_replayed():
    sampler = ShuffledBatchSampler(40, 7, seed=3)
    iter(sampler)
    first, second = list(sampler), list(sampler)
    assert first != second
    assert list(ShuffledBatchSampler(40, 7, seed=3)) == first
    sampler.epoch = 1
    assert list(sampler) == second


def test_without_a_seed_the_order_follows_set_seed():
    def two_orders(seed):
        kd.set_seed(seed)
        return list(ShuffledBatchSampler(40, 40)), list(ShuffledBatchSampler(40, 40))

    assert two_orders(1) == two_orders(1) != two_orders(2)
    assert two_orders(1)[0] != two_orders(1)[1]


def test_weighted_draws_in_proportion():
    drawn = joined(WeightedBatchSampler([1, 0, 3, 6], 64, num_samples=20_000))
    shares = np.bincount(drawn) / 20_000
    assert len(drawn) == 20_000 and shares[1] == 0
    np.testing.assert_allclose(shares, [0.1, 0, 0.3, 0.6], atol=0.015)


def test_weighted_without_replacement_repeats_nothing():
    sampler = WeightedBatchSampler([1, 0, 100, 2], 2, num_samples=3, replacement=False)
    assert sorted(joined(sampler)) == [0, 2, 3]


@pytest.mark.parametrize("shuffle", [True, False])
def test_decaying_follows_its_formula_down_to_one_row(shuffle):
    sampler = DecayingBatchSampler(103, 32, 0.7, shuffle=shuffle)
    for epoch, size in enumerate([32, 16, 8, 4, 2, 1, 1]):
        assert size == math.ceil(32 * math.exp(-0.7 * epoch))
        assert len(sampler) == math.ceil(103 / size)
        batches = list(sampler)
        assert len(batches[0]) == size
        assert sorted(joined(batches)) == list(range(103))
        assert (joined(batches) == list(range(103))) != shuffle
    assert sampler.batch_size_at(10**6) == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SequentialBatchSampler(5, 0), "batch_size must be a whole number"),
        (lambda: SequentialBatchSampler(-1, 2), "number of examples"),
        (lambda: ShuffledBatchSampler(5, 2, seed=-1), "seed"),
        (lambda: DecayingBatchSampler(5, 2, -0.1), "rate"),
        (lambda: WeightedBatchSampler([1, -1, 1], 2), "none negative"),
        (lambda: WeightedBatchSampler([0, 0], 2), "not all 0"),
        (lambda: WeightedBatchSampler([1, np.nan], 2), "finite"),
        (lambda: WeightedBatchSampler(["cat"], 2), "finite numbers"),
        (lambda: WeightedBatchSampler([1], 2, num_samples=0), "num_samples"),
        (lambda: WeightedBatchSampler([1, 0], 2, replacement=False), "Lower num_samples"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(kd.errors.ArgumentError, match=message):
        make()
