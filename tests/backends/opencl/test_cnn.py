"""The train command's CNN against `cpu`, by a measure that tells a fault from rounding.

Training magnifies rounding, so all gradients are taken at the same weights. Even then, rounding
now and then flips a ReLU or a pool's choice, which changes a gradient by far more than it does
itself. But a fault shows in every batch, so the median over several batches is what counts.
"""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import zoo
from kelpdist.backends.opencl import product_shapes, products

pytestmark = [pytest.mark.usefixtures("opencl"), pytest.mark.slow]
_LIMIT = 2e-5  # On PoCL, rounding gives 4e-7, and the planted faults 0.04 to 0.3.


def worst_error(**options):
    """The median error of the weight whose gradient is furthest off, relative to its norm."""
    model, rng = zoo.MODELS["cnn"].build((28, 28, 1), 10), np.random.default_rng(0)
    x, y = kd.placeholder("float32", [None, 28, 28, 1]), kd.placeholder("int64", [None])
    loss = kd.reduce_mean(kd.losses.softmax_cross_entropy(y, model(x, training=False)))
    gradients = kd.gradients(loss, model.trainable_weights)
    sessions, errors = (kd.Session(device="opencl", **options), kd.Session(device="cpu")), []
    for _ in range(7):
        feeds = {x: rng.random((4, 28, 28, 1)), y: rng.integers(10, size=4)}
        pairs = zip(*(session.run(gradients, feeds) for session in sessions), strict=True)
        errors.append([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs])
    return np.median(errors, axis=0).max()


def test_its_gradients_match_the_cpus():
    assert worst_error() < _LIMIT


@pytest.mark.parametrize("form", ["MATRIX", "FEATURES", "IMAGES"])
def test_products_that_lose_a_few_terms_do_not(form, monkeypatch):
    def faulty(step):
        product = product_shapes.product_of(step)
        (phase,) = product.phases
        if product.form != form or phase.k < 800:
            return product
        return product._replace(phases=(phase._replace(k=phase.k - 4),))

    monkeypatch.setattr(products, "product_of", faulty)
    assert worst_error() > 100 * _LIMIT


def test_nor_do_operands_of_less_precision():
    assert worst_error(precision="bfloat16") > 100 * _LIMIT
