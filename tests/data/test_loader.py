from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kelpdist.data import ArrayDataset, DataLoader
from kelpdist.errors import ArgumentError, DataError

NUMBERS = [10, 11, 12, 13, 14]


def listed(loader):
    return [batch.tolist() for batch in loader]


@pytest.mark.parametrize("wrap", [ArrayDataset, lambda *arrays: list(zip(*arrays, strict=True))])
def test_fields_stay_paired_while_epochs_reshuffle(wrap):
    x, y = np.arange(206, dtype=np.float32).reshape(103, 2), np.arange(103)
    loader = DataLoader(wrap(x, y), 16, shuffle=True)
    orders = []
    for _ in range(2):
        xs, ys = map(np.concatenate, zip(*loader, strict=True))
        assert_array_equal(xs, x[ys], strict=True)
        assert sorted(ys) == list(y)
        orders.append(ys.tolist())
    assert orders[0] != orders[1] and len(loader) == 7


def test_the_last_batch_is_short_unless_dropped():
    assert listed(DataLoader(NUMBERS, 2)) == [[10, 11], [12, 13], [14]]
    assert listed(DataLoader(NUMBERS, 2, drop_last=True)) == [[10, 11], [12, 13]]
    assert listed(DataLoader(NUMBERS[:2])) == [[10], [11]]
    assert listed(DataLoader([], 2)) == []


def test_rows_added_to_the_data_set_join_the_next_epoch():
    numbers = [1, 2]
    loader = DataLoader(numbers, 2)
    assert listed(loader) == [[1, 2]]
    numbers.append(3)
    assert listed(loader) == [[1, 2], [3]]


def test_a_batch_sampler_is_any_iterable_of_index_lists():
    batches = [[4, 0, 0], (1,), [], np.uint8([2, 3]), range(2), {3}, iter([-1])]
    expected = [[14, 10, 10], [11], [12, 13], [10, 11], [13], [14]]
    assert listed(DataLoader(NUMBERS, batch_sampler=batches)) == expected


def test_a_sampler_may_reuse_its_list():
    def refill():
        batch = [0]
        for batch[0] in range(3):
            yield batch

    assert listed(list(DataLoader(NUMBERS, batch_sampler=refill()))) == [[10], [11], [12]]


def test_a_used_up_generator_is_no_silent_empty_epoch():
    loader = DataLoader(NUMBERS, batch_sampler=([at] for at in range(2)))
    assert listed(loader) == [[10], [11]]
    with pytest.raises(DataError, match="used it up"):
        list(loader)


def test_a_batch_is_nested_as_an_example_is():
    pair = namedtuple("Pair", "left right")
    examples = [{"z": pair(at, [at, -at]), "a": f"{at}"} for at in range(3)]
    (batch,) = DataLoader(examples, 3)
    assert list(batch) == ["z", "a"]
    assert batch["a"].tolist() == ["0", "1", "2"]
    assert batch["z"].left.tolist() == [0, 1, 2]
    assert batch["z"].right.tolist() == [[0, 0], [1, -1], [2, -2]]


def test_a_subclass_keeps_its_getitem():
    class Doubled(ArrayDataset):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)[0]

    assert listed(DataLoader(Doubled([1, 2]), 2)) == [[2, 4]]


def test_pytorch_data_sets_and_samplers_give_pytorchs_batches():
    torch = pytest.importorskip("torch")
    data = torch.utils.data
    dataset = data.TensorDataset(torch.arange(20.0).reshape(10, 2), torch.arange(10))
    sampler = data.BatchSampler([7, 3, 9, 1, 0], 2, drop_last=False)
    ours, theirs = (kind(dataset, batch_sampler=sampler) for kind in (DataLoader, data.DataLoader))
    for got, expected in zip(ours, theirs, strict=True):
        for field, tensor in zip(got, expected, strict=True):
            assert_array_equal(np.asarray(field), tensor.numpy(), strict=True)


@pytest.mark.parametrize("batch", [3, None, [0.5], [True], [[0]], [0, [1]], "ab", np.array(1)])
def test_what_is_no_index_list_is_refused(batch):
    with pytest.raises(DataError, match="lists of whole numbers"):
        list(DataLoader(NUMBERS, batch_sampler=[batch]))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: DataLoader(5), ArgumentError, "needs __getitem__ and __len__"),
        (lambda: DataLoader(NUMBERS, 2, batch_sampler=[]), ArgumentError, "Leave out batch_size"),
        (lambda: DataLoader(NUMBERS, batch_sampler=4), ArgumentError, "iterable of index lists"),
        (lambda: DataLoader(NUMBERS, batch_sampler=[[5]]), DataError, "index 5, but .* has 5"),
        (lambda: DataLoader(NUMBERS, batch_sampler=[[-6]]), DataError, "index -6"),
        (lambda: ArrayDataset([1, 2], [1]), DataError, "same number of rows"),
        (lambda: DataLoader([np.ones(2), np.ones(3)], 2), DataError, r"\(2,\) and \(3,\)"),
        (lambda: DataLoader([(1,), (1, 2)], 2), DataError, "Example 1 has 2 fields"),
    ],
)
def test_bad_input(make, error, message):
    with pytest.raises(error, match=message):
        [np.asarray(batch) for batch in make()]
