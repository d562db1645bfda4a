"""``fit`` on every kind of loader: the same bits on any ranks and workers, and after a crash."""

import itertools
import random

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.comm.threads import run_on_threads
from kelpdist.data import ArrayDataset, BucketBatchSampler, DataLoader
from kelpdist.errors import ArgumentError, KelpWarning
from tests.data.test_workers import Made
from tests.support.ranks import assert_identical
from tests.training.test_resuming import Crash

X, Y = np.random.default_rng(0).normal(size=(22, 5, 2)), np.arange(22) % 3
LENGTHS = np.where(np.arange(22) % 4, 3, 5) - np.arange(22) % 2


def crop(index):
    return np.roll(X[index], np.random.randint(5), 0)[:3], Y[index]


def sequence(index):
    return X[index, : LENGTHS[index]] + random.random(), Y[index]


def mix(examples):
    xs, ys = map(np.stack, zip(*examples, strict=True))
    return xs + np.random.rand() * xs[::-1], ys


class Shuffling:
    def __iter__(self):
        return map(crop, random.sample(range(22), 22))


def buckets(**options):
    sampler = BucketBatchSampler(LENGTHS, 8, bucket_boundaries=[4])
    return DataLoader(Made(sequence, 22), batch_sampler=sampler, padding_value=0, **options)


LOADERS = {
    "crops": lambda **options: DataLoader(Made(crop, 22), 8, True, **options),
    "collated": lambda **options: DataLoader(Made(crop, 22), 8, True, collate_fn=mix, **options),
    "stream": lambda **options: DataLoader(Shuffling(), 8, **options),
    "padded": lambda **options: DataLoader(Made(sequence, 22), 8, padding_value=0, **options),
    "buckets": buckets,
    "windows": lambda **options: kd.data.timeseries_dataset_from_array(
        X[:, 0], Y, 3, batch_size=8, shuffle=True, **options
    ),
}
QUICK = [("crops", None), ("stream", 4)]


def new_model(device="numpy"):
    kd.set_seed(0)
    chain = [kd.Input((None, 2)), kd.layers.GlobalAveragePooling1D(), kd.layers.Dense(3)]
    model = kd.Sequential(chain)
    model.compile("sgd", kd.losses.SparseCategoricalCrossentropy(from_logits=True), device=device)
    return model


def trained(make, folder=None, crash=-1, device="numpy", **options):
    model = new_model(device)
    callbacks = [kd.callbacks.Checkpoint(folder, every=1), Crash(crash)] if folder else []
    logs = model.fit(make(), verbose=0, callbacks=callbacks, **{"epochs": 2} | options).history
    return logs, model.get_weights()


def stage(kind, steps):
    if (kind, steps) in QUICK:
        return []
    return [pytest.mark.slow, pytest.mark.very_slow] if steps else [pytest.mark.slow]


@pytest.mark.parametrize(
    ("kind", "steps"),
    [pytest.param(*case, marks=stage(*case)) for case in itertools.product(LOADERS, [None, 4])],
)
def test_ranks_workers_and_a_crash_change_no_bit(kind, steps, tmp_path):
    def run(ranks, workers, *arguments):
        def make():
            return LOADERS[kind](num_workers=workers)

        options = {"device": "cpu", "class_weight": {1: 2.5}, "steps_per_epoch": steps}
        return run_on_threads(lambda: trained(make, *arguments, **options), ranks)[-1]

    expected = run(1, 0)
    with pytest.raises(RuntimeError, match="crash"):
        run(1, 2, tmp_path, 2)
    assert_identical(run(3, 1, tmp_path), expected)


def test_class_weights_of_a_loader_are_those_of_its_rows():
    def weighted():
        return DataLoader(ArrayDataset(X, Y, np.array([0.5, 1, 4])[Y]), 8)

    expected, by_class = trained(weighted), {0: 0.5, 2: 4, 7: 9}
    for make in (
        lambda: DataLoader(ArrayDataset(X, Y), 8),
        lambda: [(X[at : at + 8], Y[at : at + 8].tolist()) for at in (0, 8, 16)],
    ):
        assert_identical(trained(make, class_weight=by_class), expected)
    with pytest.raises(ArgumentError, match="no sample_weight"):
        trained(weighted, class_weight=by_class)


def test_class_weights_keep_a_batch_lazy():
    def program():
        reads = []
        dataset = Made(lambda at: reads.append(at) or (X[at % 22], Y[at % 22]), 400)
        trained(lambda: DataLoader(dataset, 200), class_weight={1: 2}, epochs=1)
        return len(reads)

    assert run_on_threads(program, 2) == [200 + 30] * 2  # The rest is for the fingerprint.


def shuffled():
    return DataLoader(ArrayDataset(X, Y), 8, shuffle=True)


def endless():
    return DataLoader(map(crop, itertools.cycle(range(22))), 8)


def test_epochs_of_so_many_steps_are_cut_from_pass_after_pass():
    _, weights = trained(shuffled, epochs=4)
    for steps, epochs in (2, 6), (4, 3), (12, 1):
        logs, again = trained(shuffled, epochs=epochs, steps_per_epoch=steps)
        assert len(logs["loss"]) == epochs
        assert_identical(again, weights)
    model, loader = new_model(), shuffled()
    for epoch in range(3):
        model.fit(loader, epochs=epoch + 1, initial_epoch=epoch, steps_per_epoch=4, verbose=0)
    assert_identical(model.get_weights(), weights)


@pytest.mark.parametrize("make", [shuffled, endless, lambda: itertools.cycle(list(shuffled()))])
def test_such_epochs_resume_after_any_step(make, tmp_path):
    options = {"epochs": 4, "steps_per_epoch": 2}
    for _ in range(7):
        with pytest.raises(RuntimeError, match="crash"):
            trained(make, tmp_path, 1, **options)
    assert_identical(trained(make, tmp_path, **options), trained(make, **options))


def test_data_that_runs_out_within_an_epoch_is_reported():
    with pytest.warns(KelpWarning, match="used up after 1 of the epoch's 2 steps"):
        trained(lambda: iter(shuffled()), steps_per_epoch=2)


def test_validation_steps_end_an_endless_validation():
    model, batches = new_model(), itertools.cycle([(X[:5], Y[:5]), (X[5:9], Y[5:9])])
    logs = model.fit(X, Y, verbose=0, validation_data=batches, validation_steps=2).history
    assert logs["val_loss"] == [pytest.approx(model.evaluate(X[:9], Y[:9]))]
