"""What the table cannot show of the layers and helpers that prepare data."""

import itertools

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import errors, layers
from tests.support.ranks import assert_close, assert_ranks_agree

ROWS = np.random.default_rng(0).normal([1e4, 0, 5], [1, 3, 0], (50, 3))


def run(y):
    return kd.Session(device="numpy").run(y)


def test_adapt_takes_arrays_and_loaders_and_reaches_a_model_that_exists(tmp_path):
    layer = layers.Normalization(dtype="float64")
    model = kd.Sequential([kd.Input([3], "float64"), layer])
    loader = kd.data.DataLoader(kd.data.ArrayDataset(ROWS, np.arange(50)), 16)
    for data in (ROWS, ROWS.tolist(), loader, iter(np.split(ROWS, [1, 1, 30]))):
        layer.set_weights([np.zeros(3), np.ones(3), 0])
        layer.adapt(data)
        assert_close(layer.get_weights(), [ROWS.mean(0), ROWS.var(0), np.int64(50)])
    assert not model.trainable_weights
    model.save(tmp_path / "model")
    expected = (ROWS - ROWS.mean(0)) / [*ROWS.std(0)[:2], 1]
    assert_close(kd.load_model(tmp_path / "model").predict(ROWS), expected)


def test_adapt_reads_a_loaders_whole_batches_on_every_rank():
    def statistics():
        layer = layers.Normalization(None)
        layer.adapt(kd.data.DataLoader(kd.data.ArrayDataset(ROWS), 16))
        return layer.get_weights()

    expected = [np.float32(ROWS.mean()), np.float32(ROWS.var()), np.int64(150)]
    assert_close(assert_ranks_agree(statistics, [3]), expected)


def test_each_window_of_a_crop_is_equally_likely():
    image = np.arange(42, dtype="uint8").reshape(7, 6, 1)
    crops = run(layers.RandomCrop(2, 3)(np.tile(image, (2400, 1, 1, 1)), training=True))
    places = itertools.product(range(6), range(4))
    counts = [(crops == image[a : a + 2, b : b + 3]).all((1, 2, 3)).sum() for a, b in places]
    assert sum(counts) == 2400 and min(counts) > 60 and max(counts) < 140


@pytest.mark.parametrize(
    ("mode", "axes"),
    [("horizontal", [1]), ("vertical", [0]), ("horizontal_and_vertical", [0, 1, (0, 1)])],
)
def test_each_flip_is_equally_likely(mode, axes):
    image, layer = np.arange(6).reshape(2, 3, 1), layers.RandomFlip(mode)
    images = np.tile(image, (1000, 1, 1, 1))
    flipped = run(layer(images, training=True))
    counts = [(flipped == np.flip(image, each)).all((1, 2, 3)).sum() for each in [(), *axes]]
    assert sum(counts) == 1000 and np.ptp(counts) < 100
    assert (run(layer(images)) == images).all()


def test_to_categorical():
    rows = kd.utils.to_categorical([[2], [0.0]])
    assert rows.tolist() == [[0, 0, 1], [1, 0, 0]] and rows.dtype == "float32"
    assert kd.utils.to_categorical(np.uint8([[1, 0]]), 3).tolist() == [[[0, 1, 0], [1, 0, 0]]]


def test_pad_sequences():
    given, pad = [[1, 2, 3], [4], []], kd.utils.pad_sequences
    assert pad(given).tolist() == [[1, 2, 3], [0, 0, 4], [0, 0, 0]]
    assert pad(given, 2).tolist() == [[2, 3], [0, 4], [0, 0]]
    assert pad(given, 2, "int64", "post", "post", -1).tolist() == [[1, 2], [4, -1], [-1, -1]]
    assert pad([[[0.5, 1]], []], dtype="float32").tolist() == [[[0.5, 1]], [[0, 0]]]


def adapted_twice():
    layer = layers.Normalization()
    layer.adapt(ROWS)
    layer.adapt(ROWS[:, :1])


MISTAKES = {
    "pass axis=None": lambda: layers.Normalization().adapt(ROWS[:, 0]),
    "NaN or infinity": lambda: layers.Normalization().adapt(ROWS * np.nan),
    "no rows": lambda: layers.Normalization().adapt(ROWS[:0]),
    "an array or batches": lambda: layers.Normalization().adapt(kd.constant(ROWS)),
    "statistics of shape": adapted_twice,
    "was given its mean": lambda: layers.Normalization(mean=0, variance=1).adapt(ROWS),
    "both mean and variance": lambda: layers.Normalization(mean=0),
    "a variance is at least 0": lambda: layers.Normalization(mean=0, variance=-1),
    "does not broadcast": lambda: layers.Normalization(mean=[0, 1], variance=1)(ROWS),
    "3 or more axes": lambda: layers.Rescaling([[1], [2]])(kd.Input([3])),
    "at least 3 × 3 pixels": lambda: layers.RandomCrop(3, 3)(kd.Input([2, 4, 1])),
    "Did you mean 'horizontal'": lambda: layers.RandomFlip("horizonal"),
    "label 3 is out of range": lambda: kd.utils.to_categorical([3], 3),
    "label -1 is out of range": lambda: kd.utils.to_categorical([-1, 1]),
    "cannot hold 0.5": lambda: kd.utils.pad_sequences([[0.5]]),
    "a list of sequences": lambda: kd.utils.pad_sequences([1, 2]),
    "must have one shape": lambda: kd.utils.pad_sequences([[1], [[1, 2]]]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(errors.KelpError, match=message):
        MISTAKES[message]()
