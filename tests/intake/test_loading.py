"""Batches are the same on any rank count, after a resume, and with or without prefetching."""

import threading

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import intake
from kelpdist.errors import DataError
from kelpdist.intake.pictures import decoding
from kelpdist.intake.pictures.recipe import PictureInputs
from tests.intake.samples import everything
from tests.support.ranks import assert_ranks_agree, run_on_threads


def augmented(pictures, batch_size=6, **options):
    kd.set_seed(0)
    data = intake.read_training(pictures, split=0, augment=["flip", "crop"], **options)
    return data.train.loader(batch_size, shuffle=True)


def epoch_of(loader):
    """Each example's picture, by its number."""
    return {int(at): x for xs, _ in loader for at, x in zip(xs.indices, xs, strict=True)}


def assert_equal(got, expected):
    assert list(got) == list(expected)
    np.testing.assert_array_equal(list(got.values()), list(expected.values()))


def test_flips_and_crops_are_just_that(pictures):
    plain = everything(intake.read_training(pictures, split=0).train)
    loader, seen = augmented(pictures), []
    for _ in range(5):
        for at, x in epoch_of(loader).items():
            padded = np.pad(plain[at], [(1, 1), (2, 2), (0, 0)], "edge")
            (change,) = (
                (top, left, step)
                for top, left in np.ndindex(3, 5)
                for step in (1, -1)
                if np.array_equal(padded[top : top + 8, left : left + 16][:, ::step], x)
            )
            seen.append(change)
    assert [len(set(each)) for each in zip(*seen, strict=True)] == [3, 5, 2]


def test_they_depend_on_seed_epoch_and_example_alone(pictures, monkeypatch):
    loader = augmented(pictures)
    first, second = epoch_of(loader), epoch_of(loader)
    other_seed = epoch_of(augmented(pictures, seed=1))
    for other in (second, other_seed):
        assert sum(np.array_equal(first[at], other[at]) for at in first) < 5
    assert_equal(epoch_of(augmented(pictures, batch_size=7)), first)

    resumed = augmented(pictures)
    resumed.load_state_dict({"epoch": 1, "batch": 2})
    assert_equal(epoch_of(resumed), dict(list(second.items())[12:]))

    monkeypatch.setattr(PictureInputs, "is_slow", False)  # No prefetching.
    assert_equal(epoch_of(augmented(pictures)), first)


def test_only_training_is_augmented(pictures):
    data = intake.read_training(pictures, task="reconstruction", augment=["crop"])
    for examples, shuffle in [(data.train, False), (data.validation, True)]:
        xs, ys = next(iter(examples.loader(9, shuffle, flat=True)))
        assert xs.shape == ys.shape == (len(xs), 8 * 16 * 3)
        np.testing.assert_array_equal(xs, examples.inputs(xs.indices, flat=True))
        np.testing.assert_array_equal(ys, xs)


def fit(pictures):
    loader = augmented(pictures)
    model = kd.Sequential([kd.Input((8, 16, 3)), kd.layers.Flatten(), kd.layers.Dense(2)])
    loss = kd.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("sgd", loss, device="numpy")
    return model, loader


def test_training_is_the_same_on_any_rank_count(pictures):
    def program():
        model, loader = fit(pictures)
        model.fit(loader, epochs=2, verbose=0)
        return model.get_weights()

    assert_ranks_agree(program, sizes=(2, 3))


def test_each_picture_is_decoded_by_one_rank_and_ahead_of_its_step(pictures, monkeypatch):
    decoded, decode = [], decoding.decode

    def spy(path, shape):
        decoded.append((path, threading.current_thread().name))
        return decode(path, shape)

    def program():
        model, loader = fit(pictures)
        model.fit(loader, verbose=0)

    monkeypatch.setattr(decoding, "decode", spy)
    run_on_threads(program, 2)
    assert sorted(path for path, _ in decoded) == sorted(pictures.glob("*/*"))
    assert sum("prefetch" in thread for _, thread in decoded) == 20 - 6


def test_an_error_ahead_belongs_to_its_own_batch(pictures):
    examples = intake.read_training(pictures, split=0).train
    (pictures / "dog/10.png").write_bytes(b"gone")
    (good, _), (bad, _) = examples.loader(10)
    assert np.asarray(good).shape == (10, 8, 16, 3)
    with pytest.raises(DataError, match=r"dog/10\.png"):
        np.asarray(bad)


def test_reading_ahead_never_touches_the_global_generators(pictures):
    """It runs on a thread beside the program, which draws from them here."""
    np.random.seed(0)
    drawn = [np.random.random(50) for xs, _ in augmented(pictures) if np.asarray(xs).size]
    np.testing.assert_array_equal(drawn, np.random.RandomState(0).random((4, 50)))
