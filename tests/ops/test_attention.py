"""What the rows of tests/cases/ops_attention.py leave out."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.errors import ArgumentError, DTypeError, ShapeError
from kelpdist.ops.attention import attention_weights
from tests.cases.ops_attention import attend
from tests.support.ranks import assert_close, assert_ranks_agree

RANDOM = np.random.default_rng(0)
Q, K, V = (RANDOM.normal(size=shape) for shape in [(3, 4, 2, 5), (3, 6, 2, 5), (3, 6, 2, 1)])


def run(fetches, feeds=None):
    return kd.Session(device="numpy").run(fetches, feeds)


def test_dropout_is_that_of_the_weights_and_has_its_gradient():
    q, k, v = fed = [kd.placeholder("float64", x.shape) for x in (Q, K, V)]
    y = kd.dot_product_attention(q, k, v, dropout=0.4, seed=7)
    dropped = kd.dropout(attention_weights(y), 0.4, seed=7)
    by_hand = kd.transpose(dropped @ kd.transpose(v, (0, 2, 1, 3)), (0, 2, 1, 3))
    both = [[each, *kd.gradients(kd.sin(each), fed)] for each in (y, by_hand)]
    got, expected = run(both, {q: Q, k: K, v: V})
    assert_close(got, expected)
    assert np.abs(got[0] - attend(Q, K, V)).max() > 0.1


def test_a_fed_rate_of_0_drops_nothing():
    rate = kd.placeholder("float32", [])
    assert_close(run(kd.dot_product_attention(Q, K, V, dropout=rate), {rate: 0}), attend(Q, K, V))


def test_it_can_be_a_variables_first_value():
    y = kd.dot_product_attention(q := kd.constant(Q), K, V, is_causal=True)
    values = [y, *kd.gradients(y, q)]
    assert_close([kd.Variable(x).numpy() for x in values], run(values))


def test_masks_may_be_integers_or_lists():
    seen = [1, 0, 1, 1, 0, 0]
    got = run([kd.dot_product_attention(Q, K, V, mask=x) for x in (seen, np.array(seen), [])])
    assert_close(got, [*[attend(Q, K, V, visible=np.array(seen, bool))] * 2, attend(Q, K, V)])


@pytest.mark.parametrize("rows, steps, sources", [(0, 4, 6), (3, 0, 6), (3, 4, 0)])
def test_nothing_to_attend_with_or_to(rows, steps, sources, device):
    fed = [kd.placeholder("float32", [None, None, 2, n]) for n in (5, 5, 1)]
    arrays = Q[:rows, :steps], K[:rows, :sources], V[:rows, :sources]
    y = kd.dot_product_attention(*fed, is_causal=True, dropout=0.1)
    feeds = dict(zip(fed, arrays, strict=True))
    got = kd.Session(device=device).run([y, *kd.gradients(y, fed)], feeds)
    assert [x.shape for x in got] == [(rows, steps, 2, 1), *(x.shape for x in arrays)]
    assert not any(x.any() for x in got)


def test_a_batch_of_steps_is_still_split():
    def program():
        x, memory = kd.placeholder("float64", [None, 2, 5]), kd.Variable(K[:1])
        y = kd.dot_product_attention(x[None], memory, memory)
        fetches = [y, *kd.gradients(kd.sin(y), memory)]
        return kd.Session(device="numpy", strict=True).run(fetches, {x: Q[0]})

    assert_close(assert_ranks_agree(program, sizes=[2])[0], attend(Q[:1], K[:1], K[:1]))


@pytest.mark.parametrize(
    "arguments, error, message",
    [
        ({"query": Q[0]}, ShapeError, "batch, steps, heads, features"),
        ({"key": K[..., :4]}, ShapeError, "same number of features"),
        ({"value": V[:, :5]}, ShapeError, "same steps and heads"),
        ({"query": Q[:2]}, ShapeError, "same number of rows"),
        ({"query": Q[:, :, :1]}, ShapeError, "2 heads must divide the query's 1"),
        ({"mask": np.ones((3, 6), bool)}, ShapeError, r"mask .* \(3, 2, 4, 6\)"),
        ({"bias": np.ones((1, 3, 2, 4, 6))}, ShapeError, "bias .* does not broadcast"),
        ({"mask": np.ones(6)}, DTypeError, "bias="),
        ({"bias": np.ones(6, bool)}, DTypeError, "mask="),
        ({"scale": np.ones(2)}, ArgumentError, "multiply the query"),
        ({"dropout": 1}, ArgumentError, "below 1"),
        ({"query_offset": 2}, ArgumentError, "needs is_causal"),
        ({"query_offset": 0.5, "is_causal": True}, DTypeError, "must be integers"),
        ({"query_offset": [1, 2], "is_causal": True}, ShapeError, "offset"),
    ],
)
def test_errors(arguments, error, message):
    with pytest.raises(error, match=message):
        kd.dot_product_attention(**{"query": Q, "key": K, "value": V} | arguments)
