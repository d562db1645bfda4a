"""Functions with custom gradients. These are the true ones, so that differences can check them."""

import numpy as np

import kelpdist as kd
from tests.support.op_table import Row, batch, whole


@kd.custom_gradient
def log1p_exp(x):
    e = kd.exp(x)
    return kd.log(1 + e), lambda g: g * (1 - 1 / (1 + e))


@kd.custom_gradient
def product_and_sine(x, w):
    def gradient(g, h):
        return kd.matmul(g, w.T) + h * kd.cos(x), kd.matmul(x.T, g)

    return [x @ w, kd.sin(x)], gradient


ROWS = [
    Row("custom gradient", log1p_exp, lambda x: np.log1p(np.exp(x)), batch(3)),
    Row(
        "custom gradient of two outputs",
        product_and_sine,
        lambda x, w: [x @ w, np.sin(x)],
        batch(3),
        whole(3, 2),
    ),
]
