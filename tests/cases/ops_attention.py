import numpy as np

import kelpdist as kd
from tests.support.op_table import Row, batch, whole


def attend(q, k, v, bias=0, visible=True, scale=None):
    """In numpy, for the axes (batch, steps, heads, features)."""
    k, v = (np.repeat(x, q.shape[2] // x.shape[2], axis=2) for x in (k, v))
    logits = np.einsum("bthf,bshf->bhts", q, k) * (scale or q.shape[3] ** -0.5) + bias
    logits = np.where(visible, logits, -np.inf)
    top = logits.max(-1, keepdims=True)
    powers = np.exp(logits - np.where(np.isneginf(top), 0, top))
    weights = powers / np.maximum(powers.sum(-1, keepdims=True), 1)
    return np.einsum("bhts,bshf->bthf", weights, v)


def up_to(offset, steps, sources):
    return np.arange(sources) <= np.arange(steps)[:, None] + np.reshape(offset, (-1, 1, 1, 1))


ROWS = [
    Row(
        "causal attention with grouped heads",
        lambda q, k, v, n: kd.dot_product_attention(q, k, v, is_causal=True, query_offset=n),
        lambda q, k, v, n: attend(q, k, v, visible=up_to(n, 2, 3)),
        *(batch(2, 4, 2), batch(3, 2, 2), batch(3, 2, 1), batch(dtype="int32", within=(-1, 2))),
    ),
    Row(
        "attention with masks and a bias",
        lambda x, b, m, n: kd.dot_product_attention(x, x, x, b, [m, n], scale=0.3),
        lambda x, b, m, n: attend(x, x, x, b, m & n, 0.3),
        *(batch(5, 2, 2), whole(2, 1, 5), batch(1, 1, 5, dtype="bool"), whole(5, 5, dtype="bool")),
    ),
    Row(
        "attention of one row of queries to all",
        kd.dot_product_attention,
        attend,
        *(whole(1, 2, 1, 3), batch(2, 1, 3), batch(2, 1, 1)),
    ),
    Row(
        "attention with dropout",
        lambda x: kd.dot_product_attention(x, x, x, dropout=0.4, seed=1),
        None,
        batch(5, 2, 2),
    ),
]
