"""Lazy batches in a session: who reads which rows, and what if the ranks' loaders disagree."""

import json
import warnings

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.comm.threads import run_on_threads
from kelpdist.data import ArrayDataset, DataLoader
from kelpdist.graph.row_assignment import assign_rows
from tests.support import jobs
from tests.support.ranks import assert_close, assert_identical, assert_ranks_agree

X, IDS = np.random.default_rng(0).normal(size=(103, 3)), np.arange(103)


class Counted:
    def __init__(self, x=X, ids=IDS):
        self.x, self.ids, self.reads = x, ids, []

    def __len__(self):
        return len(self.ids)

    def __getitem__(self, index):
        self.reads.append(index)
        return self.x[index], self.ids[index]


class Unseeded:
    """Batches that halve each epoch, down to one row."""

    def __init__(self, count=21, size=16):
        self.count, self.size, self.given = count, size, []

    def __iter__(self):
        order, size = np.random.default_rng().permutation(self.count).tolist(), self.size
        self.size = max(1, size // 2)
        for start in range(0, self.count, size):
            self.given.append(order[start : start + size])
            yield self.given[-1]


def trainer(device="numpy"):
    """A step whose result depends on each row and on its pairing, and names the rows."""
    x, ids = kd.placeholder("float64", [None, 3]), kd.placeholder("int64", [None])
    w = kd.Variable(np.ones(3))
    errors = kd.reduce_sum(x * w, axis=1) - kd.cast(ids, "float64") / 100
    loss = kd.reduce_sum(kd.square(errors))
    train = kd.optimizers.SGD(0.01).minimize(loss)
    session = kd.Session(device=device, strict=True)
    return lambda xs, ys: session.run([train, loss, w, ids + 0], {x: xs, ids: ys})[1:]


def train(loader, epochs=1, device="numpy"):
    step = trainer(device)
    return [step(xs, ys) for _ in range(epochs) for xs, ys in loader]


def plain(batches, x=X, ids=IDS):
    return train([(x[rows], ids[rows]) for rows in batches])


def on_ranks(program, size=3):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return run_on_threads(program, size), [str(each.message) for each in caught]


SAMPLERS = {
    "sequential": lambda: kd.data.SequentialBatchSampler(103, 16),
    "shuffled": lambda: kd.data.ShuffledBatchSampler(103, 16),
    "weighted": lambda: kd.data.WeightedBatchSampler(IDS, 16, num_samples=35),
    "decaying": lambda: kd.data.DecayingBatchSampler(11, 8, 1.1),
    "lists": lambda: [[5, 5, 5, 7], [102], [3, 1], list(range(9))],
}
datasets = pytest.mark.parametrize("dataset", [ArrayDataset, Counted])


@datasets
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_any_rank_count_trains_on_the_samplers_rows(dataset, sampler):
    def program():
        return train(DataLoader(dataset(X, IDS), batch_sampler=SAMPLERS[sampler]()), epochs=3)

    results, again = assert_ranks_agree(program, sizes=(3, 4)), SAMPLERS[sampler]()
    assert_close(results, plain([rows for _ in range(3) for rows in again]))


def test_lazy_batches_feed_every_back_end(device):
    def program():
        return train(DataLoader(ArrayDataset(X[:11], IDS[:11]), 11), 2, device)

    assert_close(assert_ranks_agree(program, sizes=[2]), plain([range(11)] * 2))


def test_each_rank_reads_its_own_rows_once():
    def program():
        step, dataset, reads = trainer(), Counted(), []
        loader = DataLoader(dataset, 16)
        for xs, ys in (batch for _ in range(2) for batch in loader):
            assert xs.shape == (len(ys), 3)
            step(xs, ys)
            reads.append(sorted(dataset.reads))
            dataset.reads.clear()
        return reads

    for rank, reads in enumerate(run_on_threads(program, 3)):
        batches = [IDS[at : at + 16] for at in range(0, 103, 16)]
        own = [rows[assign_rows(len(rows), [0] * 3)[rank]].tolist() for rows in batches]
        assert reads[1:7] == reads[8:] == own[1:]
        # An epoch's first step also reads a few rows for the fingerprint, at first twice.
        assert (len(reads[0]), len(reads[7])) == (len(own[0]) + 30, len(own[0]) + 2)


@datasets
@pytest.mark.parametrize("size", [2, 4])
def test_an_unseeded_sampler_gives_rank_zeros_batches_and_one_warning(dataset, size):
    def program():
        sampler = Unseeded()
        return train(DataLoader(dataset(X, IDS), batch_sampler=sampler), 5), sampler.given

    ((results, given), *others), caught = on_ranks(program, size)
    assert (len(given[0]), len(given[-1])) == (16, 1)
    assert_close(results, plain(given))
    for their_results, their_batches in others:
        assert their_batches != given
        assert_identical(their_results, results)
    assert len(caught) == 1 and "All use rank 0's" in caught[0]


@datasets
@pytest.mark.parametrize("early", [[], [0], [1], [2], [0, 1]], ids=str)
@pytest.mark.parametrize("lookers", [[0], [1], [0, 1, 2]], ids=str)
def test_a_field_shows_the_rows_that_were_trained_on(dataset, early, lookers):
    """The third field is never fed. The ``early`` ones are loaded whole before the step."""

    class WithNames(dataset):
        def __getitem__(self, index):
            return *super().__getitem__(index), -index

    def program():
        step = trainer()
        data = ArrayDataset(X, IDS, -IDS) if dataset is ArrayDataset else WithNames()
        for batch in DataLoader(data, batch_sampler=Unseeded(34)):
            for field in early if kd.rank() in lookers else []:
                str(batch[field])
            rows = step(*batch[:2])[-1]
            assert_close(batch, (X[rows], rows, -rows))

    assert len(on_ranks(program)[1]) == 1


def test_a_look_on_one_rank_changes_nothing_and_warns_of_nothing():
    def program():
        step = trainer()
        return [
            step(xs, ys)
            for xs, ys in DataLoader(Counted(), 40)
            if kd.rank() != 1 or np.isfinite(xs).all()
        ]

    assert_ranks_agree(program)


@datasets
@pytest.mark.parametrize("ordered", [False, True])
def test_an_unseeded_split_is_noticed(dataset, ordered):
    def program():
        kept = np.random.default_rng().permutation(103)[:80]
        kept = np.sort(kept) if ordered else kept
        return train(DataLoader(dataset(X[kept], kept), 16)), kept

    ((results, kept), *others), caught = on_ranks(program)
    assert_close(results, plain(kept.reshape(5, 16)))
    assert_identical(others[0][0], results)
    assert len(caught) == 1


def test_one_differing_number_in_an_array_data_set_is_noticed():
    def program():
        x = X.copy()
        x[101, 2] += kd.rank()
        return train(DataLoader(ArrayDataset(x, IDS), 103))

    results, caught = on_ranks(program)
    assert_close(results[2], plain([IDS]))
    assert len(caught) == 1


@datasets
def test_shuffling_in_place_between_epochs_is_noticed(dataset):
    def program():
        step, x, ids = trainer(), X.copy(), IDS.copy()
        loader = DataLoader(dataset(x, ids), 103)
        results = [step(*batch) for batch in loader]
        np.random.default_rng(kd.rank()).shuffle(ids)
        x[:] = X[ids]
        return results + [step(*batch) for batch in loader], ids

    ((results, ids), *_), caught = on_ranks(program)
    assert_close(results, plain([IDS, ids]))
    assert len(caught) == 1


def test_under_mpirun(tmp_path):
    script = """
        import json, pathlib
        import kelpdist as kd
        from tests.data.test_on_ranks import Counted, DataLoader, Unseeded, train

        dataset, sampler = Counted(), Unseeded()
        train(DataLoader(dataset, 12))
        reads = len(dataset.reads)
        results = train(DataLoader(dataset, batch_sampler=sampler), 5)
        report = reads, sampler.given, [[each.tolist() for each in step] for step in results]
        pathlib.Path(f"{kd.rank()}.json").write_text(json.dumps(report))
    """
    done = jobs.run_script(script, tmp_path, ranks=3)
    reports = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(3)]
    reads, given, results = zip(*reports, strict=True)
    assert sorted(reads) == [34 + 30, 34 + 30, 35 + 30]
    assert given[0] != given[1] and results[0] == results[1] == results[2]
    assert_close([list(map(np.array, step)) for step in results[0]], plain(given[0]))
    assert done.stderr.count("KelpWarning") == 1
