import numpy as np
import pytest

import kelpdist as kd
from kelpdist.zoo import MODELS
from tests.support.ranks import assert_ranks_agree


@pytest.mark.parametrize(
    ("name", "shape", "trainable"),
    [
        ("cnn", (28, 28, 1), 26 * 32 + 801 * 64 + 3137 * 1024 + 1025 * 10),
        ("resnet", (32, 32, 3), 272_474),  # The 0.27 million of He et al.
        ("resnet", (1, 9, 3), 272_474),
    ],
)
def test_sizes(name, shape, trainable):
    model = MODELS[name].build(shape, 10)
    assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == trainable
    assert model.outputs[0].shape == (None, 10)


@pytest.mark.parametrize("name", ["cnn", "resnet"])
def test_each_trains_the_same_on_two_ranks(name):
    pictures = np.random.default_rng(0).random((9, 7, 6, 3), "float32")

    def program():
        model = MODELS[name].build((7, 6, 3), 3)
        model.compile(kd.optimizers.SGD(0.003), MODELS[name].loss(), device="numpy", strict=True)
        history = model.fit(pictures, np.arange(9) % 3, 9, epochs=3, verbose=0).history
        return np.float32(history["loss"])

    losses = assert_ranks_agree(program, [2])
    assert name == "cnn" or losses[2] < losses[1] < losses[0]
