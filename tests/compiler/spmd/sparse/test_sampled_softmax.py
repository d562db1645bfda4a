"""The figures are TensorFlow 2.22's, from its log-uniform sampler and sampled_softmax_loss."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.errors import ArgumentError, OutOfRangeError, ShapeError
from kelpdist.nn.losses import sampled, sampled_softmax_cross_entropy
from kelpdist.ops.sampling import log_uniform_classes

WEIGHTS, BIASES = np.sin(np.arange(60.0)).reshape(20, 3), np.cos(np.arange(20.0))
INPUTS, LABELS = np.cos(np.arange(12.0) * 2).reshape(4, 3), np.array([0, 3, 7, 19])
# How often each of 20 classes was among 6, in 20,000 runs.
SHARES = [0.85, 0.688, 0.568, 0.462, 0.399, 0.348, 0.311, 0.278, 0.252, 0.233]
SHARES += [0.212, 0.195, 0.185, 0.168, 0.161, 0.15, 0.146, 0.14, 0.131, 0.123]


def loss_of(labels=LABELS, inputs=INPUTS, weights=WEIGHTS, biases=BIASES, **options):
    arrays = (x if x is None else kd.constant(x, "float64") for x in (inputs, weights, biases))
    return sampled_softmax_cross_entropy(labels, *arrays, **{"num_sampled": 6} | options)


def with_sample(monkeypatch, classes, tries):
    fixed = kd.constant(classes, "int64"), kd.constant(tries, "int64")
    monkeypatch.setattr(sampled, "log_uniform_classes", lambda *_: fixed)


@pytest.mark.parametrize(
    ("classes", "tries", "remove_hits", "expected"),
    [
        ([15, 2, 7, 0, 1, 3], 8, True, [3.6862724, 2.8654790, 0.3996343, 1.1224594]),
        ([15, 2, 7, 0, 1, 3], 8, False, [3.7110286, 2.9208720, 0.9127964, 1.1224594]),
        ([2, 9, 11, 13, 1, 7], 7, True, [4.4201136, 3.6097422, 1.1542404, 1.7199122]),
        ([0, 2, 7, 1, 8, 5], 6, True, [4.4017277, 3.1326528, 0.4845746, 1.1046550]),
    ],
)
def test_the_loss_of_one_sample_is_tensorflows(classes, tries, remove_hits, expected, monkeypatch):
    with_sample(monkeypatch, classes, tries)
    got = kd.Session(device="numpy").run(loss_of(remove_accidental_hits=remove_hits))
    np.testing.assert_allclose(got, expected, rtol=2e-6)


def test_classes_are_distinct_and_as_frequent_as_tensorflows():
    session, fetches = kd.Session(device="numpy"), log_uniform_classes(6, 20, None)
    classes, tries = map(np.array, zip(*(session.run(fetches) for _ in range(2000)), strict=True))
    assert all(len(set(each)) == 6 for each in classes)
    # Four standard deviations.
    np.testing.assert_allclose(np.bincount(classes.flat) / 2000, SHARES, atol=0.047)
    # A run's first class is new for sure, and each later one with the chance that is left.
    chances = np.log1p(1 / np.arange(1, 21)) / np.log(21)
    left = 1 - np.cumsum(chances[classes[:, :-1]], axis=1)
    assert tries.mean() == pytest.approx(1 + (1 / left).sum(1).mean(), rel=0.025)


def test_sequences_and_a_column_of_labels_need_no_reshaping(monkeypatch):
    with_sample(monkeypatch, [15, 2, 7, 0, 1, 3], 8)
    forms = [(LABELS, INPUTS), (LABELS[:, None], INPUTS)]
    forms += [(LABELS.reshape(2, 2), INPUTS.reshape(2, 2, 3))]
    flat, *others = kd.Session(device="numpy").run([loss_of(*each, biases=None) for each in forms])
    for other in others:
        np.testing.assert_allclose(other.ravel(), flat, rtol=1e-12)


def test_the_gradient_matches_finite_differences(monkeypatch):
    with_sample(monkeypatch, [15, 2, 7, 0, 1, 3], 8)
    feeds = {kd.placeholder("float64", x.shape): x for x in (INPUTS, WEIGHTS, BIASES)}
    loss = kd.reduce_sum(sampled_softmax_cross_entropy(LABELS, *feeds, num_sampled=6))
    session, rng = kd.Session(device="numpy"), np.random.default_rng(0)
    for gradient, (fed, x) in zip(kd.gradients(loss, list(feeds)), feeds.items(), strict=True):
        way = 1e-6 * rng.normal(size=x.shape)
        above, below = (session.run(loss, feeds | {fed: x + step}) for step in (way, -way))
        change = np.sum(session.run(gradient, feeds) * way)
        assert change == pytest.approx((above - below) / 2, rel=1e-6)


def test_bad_arguments():
    with pytest.raises(ArgumentError, match="21 distinct classes out of 20"):
        loss_of(num_sampled=21)
    with pytest.raises(ShapeError, match=r"weights \(classes, width\).*\(3, 20\)"):
        loss_of(weights=WEIGHTS.T)
    with pytest.raises(OutOfRangeError, match="index 20 is out of range"):
        kd.Session(device="numpy").run(loss_of(LABELS + 1))
