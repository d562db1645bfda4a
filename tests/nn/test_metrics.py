import numpy as np
import pytest

import kelpdist as kd
from kelpdist import losses, metrics
from kelpdist.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError
from tests.support.ranks import assert_close, assert_ranks_agree

rng = np.random.default_rng(0)
SCORES, LABELS, WEIGHTS = rng.normal(size=(23, 2, 6)), rng.integers(0, 6, (23, 2)), rng.random(23)


def run(fetches):
    return kd.Session(device="numpy").run(fetches)


def test_they_match_numpy_on_any_number_of_ranks(device):
    def program():
        scores, labels = kd.Input([2, 6], "float64"), kd.Input([2], "int64")
        weights, guesses = kd.Input([], "float64"), kd.argmax(scores, -1)
        fetches = [
            [
                metrics.accuracy(y, scores),
                *(metrics.top_k_accuracy(y, scores, k) for k in (1, 3, 9)),
            ]
            for y in (labels, labels[..., None], kd.one_hot(labels, 6))
        ]
        fetches += [metrics.confusion_matrix(labels, guesses, 6, w) for w in (None, weights)]
        feeds = {scores: SCORES, labels: LABELS, weights: WEIGHTS}
        return kd.Session(device=device, strict=True).run(fetches, feeds)

    ranking = np.argsort(-SCORES) == LABELS[..., None]
    hits = [ranking[..., :k].any(-1).astype(float) for k in (1, 1, 3, 9)]
    counts, sums = np.zeros((6, 6), "int64"), np.zeros((6, 6))
    np.add.at(counts, (LABELS, SCORES.argmax(-1)), 1)
    np.add.at(sums, (LABELS, SCORES.argmax(-1)), WEIGHTS[:, None])
    got = assert_ranks_agree(program, (2, 3, 4) if device == "numpy" else ())
    assert_close(got, [*hits * 3, counts, sums])


def test_one_score_a_row_is_a_yes_or_no():
    labels, scores = np.array([1, 1, 0, 0]), np.array([0.9, 0.4, 0.5, 0.6])
    for y in labels, labels[:, None], labels == 1, kd.constant(labels == 1):
        for p in scores, scores[:, None]:
            assert run(metrics.accuracy(y, p)).tolist() == [1, 0, 1, 0]
    on_logits = metrics.get("accuracy", losses.BinaryCrossentropy(from_logits=True))
    assert run(on_logits.function(labels, kd.constant(scores))).tolist() == [1, 1, 0, 0]


def test_a_row_with_a_nan_is_never_right():
    scores = [[np.nan, np.nan], [np.nan, 1], [1, np.nan]]
    assert not run(metrics.accuracy([0, 0, 0], scores)).any()
    assert not run(metrics.top_k_accuracy([0, 0, 0], scores, 1)).any()
    assert not run(metrics.accuracy([0, 1], [np.nan, np.nan])).any()


def test_ties_count_as_in_keras():
    labels, scores = [0, 1, 2, 3], np.zeros((4, 4))
    assert run(metrics.accuracy(labels, scores)).tolist() == [1, 0, 0, 0]
    assert run(metrics.top_k_accuracy(labels, scores, 2)).tolist() == [1, 1, 1, 1]


def test_bad_input():
    for label in -1, 3:
        with pytest.raises(OutOfRangeError):
            run(metrics.confusion_matrix([0, label], [0, 1], 3))
        for metric in metrics.accuracy, metrics.top_k_accuracy:
            with pytest.raises(OutOfRangeError):
                run(metric([0, label], np.zeros((2, 3))))
    with pytest.raises(ShapeError):
        metrics.confusion_matrix([[0], [1]], [0, 1], 3)
    with pytest.raises(ShapeError):
        metrics.accuracy([0], np.zeros((2, 3)))
    with pytest.raises(DTypeError, match=r"kd\.equal"):
        metrics.accuracy([0, 1, 2], [0, 2, 1])
    with pytest.raises(ArgumentError, match="Did you mean 'accuracy'"):
        metrics.get("acuracy")


def test_names_classes_and_losses_serve_as_metrics():
    given = metrics.TopKAccuracy, metrics.TopKAccuracy(2), losses.MeanAbsoluteError, "mae", kd.add
    names = ["top_5_accuracy", "top_2_accuracy", "MeanAbsoluteError", "mae", "add"]
    assert [metrics.get(each).name for each in given] == names
    entropy = metrics.get("binary_crossentropy", losses.BinaryCrossentropy(from_logits=True))
    assert run(entropy.function([1.0], kd.zeros([1]))) == pytest.approx([np.log(2)])
