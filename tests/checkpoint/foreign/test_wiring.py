"""Weights whose shapes fit in more than one way, where only the graph tells which is right."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import layers
from tests.support.ranks import assert_close, assert_identical

torch = pytest.importorskip("torch")
RNG = np.random.default_rng(0)


def test_keras_weights_without_names_are_refused_for_like_branches(tmp_path):
    x = kd.Input([2])
    short, long = layers.Dense(2, name="a")(x), layers.Dense(2, name="b")(x)
    model = kd.Model(x, short + layers.Dense(2, name="c")(long))
    arrays = {weight.name: RNG.random(weight.shape, "float32") for weight in model.weights}
    np.savez(tmp_path / "listed", *arrays.values())
    with pytest.raises(kd.errors.CheckpointError, match=r"mixed up.*\n  'a' and 'b'$"):
        model.load_weights(tmp_path / "listed.npz", layout="keras")
    np.savez(tmp_path / "named", **arrays)
    model.load_weights(tmp_path / "named.npz", layout="keras")
    assert_identical(model.get_weights(), list(arrays.values()))


def test_keras_weights_without_names_fit_like_layers_in_a_row(tmp_path):
    kinds = layers.Dense, layers.LSTM, lambda _: layers.BatchNormalization()
    options = [{}, {"return_sequences": True}, {}]
    parts = [kind(2, **more) for _ in "ab" for kind, more in zip(kinds, options, strict=True)]
    model = kd.Sequential([kd.Input([3, 2]), *parts])
    arrays = [RNG.random(weight.shape, "float32") for weight in model.weights]
    np.savez(tmp_path / "listed", *arrays)
    model.load_weights(tmp_path / "listed.npz", layout="keras")
    assert_identical(model.get_weights(), arrays)


def test_an_image_of_open_sizes_is_flattened_as_in_pytorch(tmp_path):
    images = kd.Input([None, None, 3])
    model = kd.Model(images, layers.Dense(2, name="1")(kd.reshape(images, [-1, 18])))
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(18, 2)).requires_grad_(False)
    np.savez(tmp_path / "weights", **module.state_dict())
    model.load_weights(tmp_path / "weights.npz", layout="pytorch")
    x = torch.rand(4, 3, 2, 3)
    assert_close(model.predict(x.movedim(1, -1).numpy()), module(x).numpy())


@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("shape", [(3, 3, 3, 3), (3, 3, 1, 2)])
def test_an_imported_convolution_takes_pytorchs_kernel(kind, shape, tmp_path):
    graphs = pytest.importorskip("tests.onnx.importing.graphs")
    text = f"(float[batch, 3, 4, 4] x) => (float[batch, 3, h, v] y) {{ y = {kind}(x, w) }}"
    model = kd.onnx.load(graphs.model_of(text, w=np.zeros(shape)))
    x, w = graphs.normal(2, 3, 4, 4), graphs.normal(*shape)
    np.savez(tmp_path / "weights", w=w)
    model.load_weights(tmp_path / "weights.npz", layout="pytorch")
    assert_close(model.predict(x), graphs.reference(graphs.model_of(text, w=w), {"x": x}))
