"""``collate_fn``, iterable data sets, padding, buckets and windows, against plain numpy."""

import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kelpdist as kd
from kelpdist.comm.threads import run_on_threads
from kelpdist.data import BucketBatchSampler, DataLoader, timeseries_dataset_from_array
from kelpdist.errors import ArgumentError, DataError, DTypeError, FeedError
from tests.data.test_workers import Made

LENGTHS = np.random.default_rng(0).integers(1, 30, 50)
SEQUENCES = [(np.arange(1, length + 1), at) for at, length in enumerate(LENGTHS)]


class Counting:
    def __init__(self, count):
        self.count = count

    def __iter__(self):
        return ({"n": n, "noise": random.random()} for n in range(self.count))


def test_an_iterable_is_batched_in_its_order_and_draws_anew_each_epoch():
    loader = DataLoader(Counting(5), 2)
    first, second = list(loader), list(loader)
    assert [batch["n"].tolist() for batch in first] == [[0, 1], [2, 3], [4]]
    assert len({x for batch in first + second for x in batch["noise"]}) == 10
    assert len(list(DataLoader(Counting(5), 2, drop_last=True, num_workers=1))) == 2
    with pytest.raises(TypeError, match="no length"):
        len(loader)


def test_a_used_up_iterator_is_no_silent_empty_epoch():
    loader = DataLoader(iter(range(3)), 2)
    assert [batch.tolist() for batch in loader] == [[0, 1], [2]]
    with pytest.raises(DataError, match="used it up"):
        list(loader)


def test_pytorchs_iterables_and_collate_functions_give_pytorchs_batches():
    torch = pytest.importorskip("torch")

    class Ramps(torch.utils.data.IterableDataset):
        def __iter__(self):
            return (torch.arange(1, length) for length in (3, 6, 2, 4, 5))

        def __len__(self):
            return 5

    def collate(examples):
        return torch.nn.utils.rnn.pad_sequence(examples, batch_first=True, padding_value=-1)

    expected = list(torch.utils.data.DataLoader(Ramps(), 2, collate_fn=collate))
    for options in {"collate_fn": collate, "num_workers": 2}, {"padding_value": -1}:
        loader = DataLoader(Ramps(), 2, **options)
        assert len(loader) == 3
        for got, tensor in zip(loader, expected, strict=True):
            assert_array_equal(np.asarray(got), tensor.numpy(), strict=True)


@pytest.mark.parametrize("wrap", [list, iter])
def test_fields_are_padded_to_the_longest_in_the_batch(wrap):
    examples = [{"ids": [1, 2], "tags": [7], "pair": [0, 1]}, {"ids": [], "tags": [8, 9, 9]}]
    examples[1]["pair"] = [2, 3]
    (batch,) = DataLoader(wrap(examples), 2, padding_value={"ids": 0, "tags": -100})
    assert_array_equal(np.asarray(batch["ids"]), np.array([[1, 2], [0, 0]]), strict=True)
    assert batch["tags"].tolist() == [[7, -100, -100], [8, 9, 9]]
    assert batch["pair"].tolist() == [[0, 1], [2, 3]]
    (tokens,) = DataLoader(wrap([[5], [6, 7]]), 2, padding_value=0)
    assert tokens.tolist() == [[5, 0], [6, 7]]


@pytest.mark.parametrize("boundaries", [None, [10, 20], [0, 5, 99]])
def test_buckets_cover_every_example_once_in_few_shapes(boundaries):
    sampler = BucketBatchSampler(LENGTHS, 4, bucket_boundaries=boundaries)
    loader, orders = DataLoader(SEQUENCES, batch_sampler=sampler, padding_value=0), []
    for epoch in range(2):
        batches = list(loader)
        assert len(batches) == len(loader)
        orders.append(np.concatenate([ids for _, ids in batches]).tolist())
        assert orders[-1] == sampler.order(epoch).tolist()
        assert len({xs.shape[1] for xs, _ in batches}) <= (len(boundaries or range(7)) + 1)
        for xs, ids in batches:
            steps = np.arange(1, xs.shape[1] + 1)
            assert_array_equal(xs, steps * (steps <= LENGTHS[ids, None]))
            buckets = np.digitize([*LENGTHS[ids], xs.shape[1]], boundaries or [])
            assert len(set(buckets)) == 1 and len(ids) <= 4
    assert sorted(orders[0]) == list(range(50)) and orders[0] != orders[1]


def test_buckets_in_order_and_without_short_batches():
    options = {"bucket_boundaries": [3], "shuffle": False}
    assert list(BucketBatchSampler([3, 1, 9, 2, 2], 2, **options)) == [[1, 3], [4], [0, 2]]
    assert len(BucketBatchSampler([3, 1, 9, 2, 2], 2, drop_last=True, **options)) == 2
    assert list(BucketBatchSampler([], 2)) == []


def test_a_rank_loads_only_its_own_rows_of_a_bucket():
    def program():
        reads, x = [], kd.placeholder("int64", [None, None])
        dataset = Made(lambda at: reads.append(at) or SEQUENCES[at], 50)
        sampler = BucketBatchSampler(LENGTHS, 8, bucket_boundaries=[15], drop_last=True)
        session, total, counts = kd.Session(device="numpy"), kd.reduce_sum(x), []
        for xs, _ in DataLoader(dataset, batch_sampler=sampler, padding_value=0):
            session.run(total, {x: xs})
            counts.append(len(reads))
        return set(np.diff(counts))

    assert run_on_threads(program, 2) == [{4}, {4}]


@pytest.mark.parametrize(
    ("length", "stride", "rate", "start", "end"),
    [(3, 1, 1, None, None), (4, 3, 2, 2, 19), (1, 5, 1, 0, 21), (11, 1, 2, None, None)],
)
def test_windows(length, stride, rate, start, end):
    series = np.arange(42.0).reshape(21, 2)
    for targets in -series[:, 0], -series[4:, 0], None:
        loader = timeseries_dataset_from_array(
            series, targets, length, stride, rate, 4, start_index=start, end_index=end
        )
        expected = [
            (series[at : at + length * rate : rate], *([] if targets is None else [targets[at]]))
            for at in range(start or 0, (end or 21) - (length - 1) * rate, stride)
            if targets is None or at < len(targets)
        ]
        for got, rows in zip(zip(*loader, strict=True), zip(*expected, strict=True), strict=True):
            assert_array_equal(np.concatenate(got), np.stack(rows), strict=True)


def padded(examples, value, lengths=None):
    sampler = lengths and BucketBatchSampler(lengths, 2)
    return DataLoader(examples, batch_sampler=sampler, padding_value=value)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: DataLoader(Counting(3), shuffle=True), ArgumentError, "keeps its own order"),
        (lambda: DataLoader(iter([1]), num_workers=1), ArgumentError, "leave out num_workers"),
        (lambda: DataLoader([1], collate_fn="pad"), ArgumentError, "must be a function"),
        (lambda: DataLoader([1], collate_fn=sum, padding_value=0), ArgumentError, "Leave out"),
        (lambda: padded([[1]], "0"), ArgumentError, "must hold numbers"),
        (lambda: padded([([1], 2)], (0, 0)), ArgumentError, "None for each other field"),
        (lambda: padded([{"ids": [1]}], {"id": 0}), ArgumentError, "ids"),
        (lambda: padded([np.uint8([1])], -100), ArgumentError, "uint8.*cannot hold"),
        (lambda: padded([[1, 2]], 0, [1]), DataError, "Correct the sampler's lengths"),
        (lambda: padded([[1]], 0, [1, 1]), ArgumentError, "2 lengths, but .* 1 examples"),
        (lambda: BucketBatchSampler([[1], [1, 2]], 2), ArgumentError, "whole numbers"),
        (lambda: BucketBatchSampler([1], 2, bucket_boundaries=[4, 4]), ArgumentError, "must rise"),
        (lambda: timeseries_dataset_from_array([1, 2], None, 3), DataError, "no window"),
        (lambda: timeseries_dataset_from_array([1], None, 1, end_index=2), ArgumentError, "has 1"),
    ],
)
def test_bad_input(make, error, message):
    with pytest.raises(error, match=message):
        [np.asarray(batch) for batch in make()]


MASKED = np.ma.masked_equal([[1.0, 2.0], [3.0, -999.0]], -999)


class Converts:
    def __array__(self, dtype=None, copy=None):
        return MASKED


def feed(value):
    x = kd.placeholder("float32", [None, 2])
    return kd.Session(device="numpy").run(x + 1, {x: value})


def fit(x, **options):
    model = kd.Sequential([kd.layers.Dense(1)])
    model.compile("sgd", "mse", device="numpy")
    model.fit(x, verbose=0, **options)


def through(dataset, **options):
    return [feed(batch) for batch in DataLoader(dataset, 2, **options)]


@pytest.mark.parametrize(
    "way",
    [
        lambda: through(MASKED),
        lambda: through([MASKED[0], MASKED[1]]),
        lambda: through(Made(MASKED.__getitem__, 2), num_workers=1),
        lambda: through(Made(lambda at: {"x": list(MASKED[at])}, 2)),
        lambda: through(Made(MASKED.__getitem__, 2), collate_fn=np.stack),
        lambda: through(Made(MASKED.__getitem__, 2), padding_value=0),
        lambda: through([0, 1], collate_fn=lambda _: MASKED),
        lambda: through([[{"x": MASKED}]], collate_fn=lambda _: np.ones((1, 2))),
        lambda: through(iter(MASKED)),
        lambda: through(iter(MASKED), collate_fn=np.array),
        lambda: kd.data.ArrayDataset(list(MASKED)),
        lambda: kd.data.ArrayDataset(Converts()),
        lambda: timeseries_dataset_from_array(MASKED, None, 1),
        lambda: kd.data.WeightedBatchSampler(MASKED[1], 1),
        lambda: feed(list(MASKED)),
        lambda: feed(Converts()),
        lambda: kd.local(list(MASKED)),
        lambda: kd.constant([MASKED, MASKED]),
        lambda: kd.initializers.Constant(MASKED),
        lambda: fit(Converts(), y=np.ones(2)),
        lambda: fit([(np.ones((2, 2)), MASKED[1])], class_weight={0: 2}),
    ],
)
def test_masked_entries_are_refused_on_every_way_in(way):
    with pytest.raises((DTypeError, FeedError), match="masked entries"):
        way()


def test_a_masked_array_without_masked_entries_is_data():
    assert through(Made(lambda _: MASKED[0], 2))[0].tolist() == [[2, 3], [2, 3]]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stray_stop_iteration_does_not_cut_the_epoch_short(workers):
    dataset = Made(lambda at: next(iter(range(at, 5))), 8)
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(DataLoader(dataset, 2, collate_fn=np.array, num_workers=workers))


@pytest.mark.parametrize("other", [({"a": 1, "c": 2}, 3), (1, 2, 3)])
def test_fields_with_other_keys_do_not_share_a_column(other):
    with pytest.raises(DataError, match=r"Example 1 has the keys .* \['a', 'b'\] were expected"):
        list(DataLoader(iter([({"a": 1, "b": 2}, 3), other]), 2))


def test_an_empty_first_sequence_leaves_tokens_whole_numbers():
    batches = list(DataLoader([[], [], [], [4, 5]], 2, padding_value=0))
    assert [np.asarray(batch).dtype for batch in batches] == [np.int64] * 2
    assert batches[1].tolist() == [[0, 0], [4, 5]]


def test_class_weights_in_a_list():
    with pytest.raises(ArgumentError, match="For a list of weights"):
        fit(np.ones((2, 2)), y=np.ones(2), class_weight=[1, 2])
