import numpy as np
import pytest

import kelpdist as kd
from kelpdist import layers
from kelpdist.errors import ShapeError
from tests.support.ranks import assert_close, assert_ranks_agree

RANDOM = np.random.default_rng(0)
QUERY, VALUE = RANDOM.normal(size=(4, 3, 2)), RANDOM.normal(size=(4, 5, 6))


def run(fetches):
    return kd.Session(device="numpy").run(fetches)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_row_that_is_masked_throughout_attends_to_nothing(dtype):
    layer, visible = layers.MultiHeadAttention(2, 3, dtype=dtype), np.ones((4, 3, 5), bool)
    visible[1, 2] = False
    y, scores = layer(1e4 * QUERY, VALUE, attention_mask=visible, return_attention_scores=True)
    y, scores, *gradients = run([y, scores, *kd.gradients(y, layer.weights)])
    assert_close(scores.sum(3), visible.any(2)[:, None].repeat(2, 1).astype(dtype))
    assert not y[1, 2].any() and all(np.isfinite(g).all() for g in gradients)


def test_masks_combine():
    layer = layers.MultiHeadAttention(2, 3)
    queries, values, keys = (RANDOM.random((4, n)) < 0.8 for n in (3, 5, 5))
    masks = {"query_mask": queries, "value_mask": values, "key_mask": keys}
    y, scores = run(
        layer(QUERY, VALUE, use_causal_mask=True, return_attention_scores=True, **masks)
    )
    visible = queries[:, :, None] & (values & keys)[:, None] & np.tri(3, 5, dtype=bool)
    assert ((scores > 0) == visible[:, None]).all()
    assert_close(run(layer(query=QUERY, value=VALUE, attention_mask=visible)), y)


def test_adam_gives_the_same_weights_on_any_rank_count():
    def program():
        x, layer = kd.placeholder("float64", [None, None, 6]), layers.MultiHeadAttention(2, 3)
        loss = kd.reduce_sum(kd.sin(layer(x, x, use_causal_mask=True)))
        kd.Session(device="numpy", strict=True).run(kd.optimizers.Adam().minimize(loss), {x: VALUE})
        return layer.get_weights()

    key_bias = assert_ranks_agree(program, sizes=[3])[3]
    assert not key_bias.any()


def test_kernels_are_scaled_as_the_matrices_that_they_are():
    (layer := layers.MultiHeadAttention(50, 10))(QUERY, VALUE)
    limits = [np.abs(kernel).max() for kernel in layer.get_weights()[::2]]
    assert limits == pytest.approx(np.sqrt(6 / np.array([502, 506, 506, 502])), rel=0.02)


@pytest.mark.parametrize(
    "arguments, shapes",
    [
        ({"value": VALUE[:3]}, r"\(4, None, 6\).*\(3, 5, 6\)"),
        ({"value": VALUE, "key": QUERY}, r"\(4, 5, 2\).*\(4, 3, 2\)"),
        ({"value": VALUE, "attention_mask": np.ones((4, 5))}, r"\(3, 5\).*\(4, 5\)"),
        ({"value": VALUE, "value_mask": np.ones((4, 3))}, r"\(4, 5\).*\(4, 3\)"),
    ],
)
def test_a_shape_error_names_the_layer_the_line_and_both_shapes(arguments, shapes):
    with pytest.raises(ShapeError, match=rf"'heads' \(test_attention.py:\d+\).*{shapes}"):
        layers.MultiHeadAttention(2, 3, name="heads")(QUERY, **arguments)
