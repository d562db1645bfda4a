"""A device that claims to lack float64. Any `double` in its kernels would fail their build."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import layers
from kelpdist.errors import DeviceError
from tests.support.opencl import STYLES, pretend
from tests.support.ranks import assert_close


@pytest.fixture(autouse=True, params=["groups", pytest.param("loops", marks=pytest.mark.slow)])
def without_float64(request, opencl, monkeypatch):
    pretend(monkeypatch, STYLES[request.param] | {"float64": False})


def test_a_float32_model_trains():
    rng = np.random.default_rng(0)
    x = (100 + rng.normal(size=(64, 6))).astype("float32")  # Float32 sums would lose the spread.
    y = rng.integers(4, size=64)

    def trained(device):
        with kd.Graph().as_default():
            kd.set_seed(0)
            model = kd.Sequential([layers.BatchNormalization(), layers.Dense(4, "softmax")])
            optimizer = kd.optimizers.Adam(kd.optimizers.schedules.CosineDecay(0.01, 20))
            model.compile(
                optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"], device=device
            )
            history = model.fit(x, y, batch_size=32, epochs=3, verbose=0).history
            return model.get_weights(), np.float32([history["loss"], history["accuracy"]])

    assert_close(trained("opencl"), trained("numpy"))


def test_pairs_of_floats_stand_in_for_float64():
    a, b = kd.placeholder("float64", []), kd.placeholder("float64", [])
    n = kd.placeholder("int64", [])
    whole = kd.cast(n, "float64")
    fetches = kd.stack(
        [a + b, a * b, a / b, kd.sqrt(abs(a)), kd.maximum(a, b), kd.floor(a), whole, b**7]
    )
    fetches = [fetches, a < b, kd.cast(whole, "int64"), kd.random_uniform([9], 0, 1000, "int32")]
    sessions = kd.Session(device="opencl"), kd.Session(device="numpy")
    values = [(0.1, 0.999), (-123456789.125, 1 / 3), (1 + 1e-11, 1), (np.inf, 2), (np.nan, 1)]
    for first, second in [*values, (0, -1e-3), (1, 0)]:
        results = []
        for session in sessions:
            kd.set_seed(0)
            results.append(session.run(fetches, {a: first, b: second, n: -(2**40) - 1}))
        for got, expected in zip(*results, strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-13, strict=True)


def test_a_float64_model_is_refused():
    x, w = kd.placeholder("float64", [None], name="x"), kd.Variable(np.ones(2), name="w")
    with pytest.raises(DeviceError, match=r"'x'.* is float64, which opencl:0.*Use float32"):
        kd.Session(device="opencl").run(x * 2, {x: [1]})
    with pytest.raises(DeviceError, match=r"'w'.* is float64"):
        kd.Session(device="opencl").run(w * 2)
