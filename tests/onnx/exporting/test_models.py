"""Whole models as ONNX files: open sizes, names, refusals and writing."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import errors, files, layers, zoo
from kelpdist.comm.threads import run_on_threads
from tests.onnx.exporting.running import exported, onnx, opened
from tests.support.ranks import assert_close


@pytest.fixture(autouse=True)
def on_numpy(monkeypatch):
    monkeypatch.setenv("KELPDIST_DEVICE", "numpy")


def disturbed(model):
    rng = np.random.default_rng(0)
    model.set_weights(
        [w + rng.uniform(0, 0.1, w.shape) * (w.ndim == 1) for w in model.get_weights()]
    )
    return model


def check(model, folder, *shapes):
    run, rng = exported(model, folder), np.random.default_rng(1)
    for shape in shapes:
        x = rng.random(shape).astype(model.inputs[0].dtype)
        assert_close(run(x), model.predict(x))


@pytest.mark.parametrize("name", zoo.MODELS)
def test_built_in_model(name, tmp_path):
    blueprint = zoo.MODELS[name]
    shape = (16, 16, 3) if blueprint.takes_images else (12,)
    check(disturbed(blueprint.build(shape, 3)), tmp_path, (1, *shape), (5, *shape))


SPATIAL = {
    "conv": lambda: layers.Conv2D(4, (3, 4), (2, 3), "same", groups=2),
    "dilated": lambda: layers.Conv2D(2, 2, padding="same", dilation_rate=3),
    "transposed": lambda: layers.Conv2DTranspose(3, (3, 2), (2, 3), "same"),
    "transposed valid": lambda: layers.Conv2DTranspose(3, 3, 2, output_padding=1),
    "max": lambda: layers.MaxPooling2D((3, 2), (2, 3), "same"),
    "average": lambda: layers.AveragePooling2D((3, 2), (2, 3), "same"),
    "bilinear": lambda: layers.UpSampling2D(2, interpolation="bilinear"),
    "mean": layers.GlobalAveragePooling2D,
    "flat": layers.Flatten,
}


@pytest.mark.parametrize("float_type", ["float32", "float64"])
@pytest.mark.parametrize("name", SPATIAL)
def test_pictures_of_any_size(name, float_type, tmp_path):
    model = kd.Sequential([kd.Input([None, None, 4], float_type), lambda x: x - 1, SPATIAL[name]()])
    check(disturbed(model), tmp_path, (1, 5, 6, 4), (3, 8, 7, 4), (2, 1, 2, 4))


@pytest.mark.parametrize("float_type", ["float32", "float64"])
def test_sequences_of_any_length_also_from_a_saved_model(float_type, tmp_path):
    x = kd.Input([None, 3], float_type)
    y = layers.Conv1D(4, 3, padding="causal")(x)
    both = layers.Bidirectional(layers.LSTM(4, return_sequences=True, recurrent_dropout=0.5))
    y = both(y, mask=x[..., 0] > 0.3)
    y = layers.MultiHeadAttention(2, 3, dropout=0.5)(y, y, use_causal_mask=True)
    y = layers.SimpleRNN(3, return_sequences=True, go_backwards=True)(
        layers.BatchNormalization()(y)
    )
    model = disturbed(kd.Model(x, [y, layers.GRU(2, dropout=0.5)(y)]))
    model.save(tmp_path / "model")
    for each in (model, kd.load_model(tmp_path / "model")):
        check(each, tmp_path, (1, 1, 3), (4, 9, 3))


def test_names_sizes_and_metadata(tmp_path):
    a, b = kd.Input([None, 2]), kd.Input([2])
    y = layers.Dense(3, name="dense")(a) + kd.reduce_sum(b)
    before = list(kd.get_default_graph().tensors)
    kd.onnx.export(
        kd.Model({"b": b, "a": a}, {"y": y, "twin": y, "same": b}),
        tmp_path / "new/model.onnx",
        metadata={"größe": "3"},
    )
    assert list(kd.get_default_graph().tensors) == before
    session = opened(tmp_path / "new/model.onnx")
    shapes = {x.name: x.shape for x in session.get_inputs()}
    assert shapes == {"a": ["batch", "a_1", 2], "b": ["batch", 2]}
    assert [y.name for y in session.get_outputs()] == ["same", "twin", "y"]
    assert session.get_modelmeta().custom_metadata_map == {"größe": "3"}
    stored = onnx.load(tmp_path / "new/model.onnx").graph.initializer
    assert {"dense/kernel", "dense/bias"} <= {each.name for each in stored}


def test_all_that_cannot_be_exported_is_listed_and_nothing_is_written(tmp_path):
    x = kd.Input([2, 2])
    noisy = layers.Dropout(0.5, name="always")(kd.matrix_inverse(x), training=True)
    counted = kd.Variable(0.0).assign_add(1.0)
    (path := tmp_path / "model.onnx").write_text("earlier")
    with pytest.raises(errors.UnsupportedError) as refusal:
        kd.onnx.export(kd.Model(x, [noisy + counted, kd.squeeze(x)]), path)
    for part in (
        "matrix_inverse has no",
        "random numbers",
        "'always/",
        "changes a",
        "ensure_shape",
    ):
        assert part in str(refusal.value)
    assert "test_models.py" in str(refusal.value)
    assert path.read_text() == "earlier"


def test_bad_arguments(tmp_path):
    with pytest.raises(errors.ArgumentError, match=r"kd\.Model"):
        kd.onnx.export(layers.Dense(2), tmp_path / "a")
    with pytest.raises(errors.GraphError, match="not known yet"):
        kd.onnx.export(kd.Sequential([layers.Dense(2)]), tmp_path / "a")
    model = kd.Sequential([kd.Input([2]), layers.Dense(2)])
    with pytest.raises(errors.ArgumentError, match="strings"):
        kd.onnx.export(model, tmp_path / "a", metadata={"classes": 3})
    with pytest.raises(errors.CheckpointError, match="Cannot write"):
        kd.onnx.export(model, tmp_path)


def test_a_full_disk_leaves_the_earlier_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "model.onnx").write_text("earlier")
    monkeypatch.setattr(files.os, "fsync", full)
    with pytest.raises(errors.CheckpointError, match="Free some space"):
        kd.onnx.export(kd.Sequential([kd.Input([2]), layers.Dense(2)]), path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


def test_weights_too_large_for_protobuf_go_beside_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr("kelpdist.onnx.exporting.storing.MOST_BYTES", 1000)
    chain = [kd.Input([3, 3, 8]), layers.Conv2D(30, 3), layers.Dense(50)]
    check(kd.Sequential(chain), tmp_path, (2, 3, 3, 8))
    (data,) = tmp_path.glob("model.onnx.*.data")
    assert data.stat().st_size > 4 * (tmp_path / "model.onnx").stat().st_size


def test_a_large_tied_table_is_stored_once(tmp_path):
    ids, words = kd.Input([2], "int64"), layers.Embedding(2**14 + 1, 64)
    logits = kd.matmul(words(ids), words.embeddings, transpose_b=True)
    check(kd.Model(ids, logits), tmp_path, (1, 2))
    assert (tmp_path / "model.onnx").stat().st_size < 1.1 * words.embeddings.numpy().nbytes


def test_rank_zero_writes(tmp_path):
    def program():
        model = kd.Sequential([kd.Input([2]), layers.Dense(2)])
        kd.onnx.export(model, tmp_path / f"{kd.rank()}.onnx")

    run_on_threads(program, 2)
    assert [path.name for path in tmp_path.iterdir()] == ["0.onnx"]


def test_the_gradient_of_attention(tmp_path):
    x = kd.Input([None, 6])
    y = kd.layers.MultiHeadAttention(2, 3, dropout=0.5)(x, x, use_causal_mask=True)
    model, rows = kd.Model(x, kd.gradients(y * y, x)[0]), np.sin(np.arange(48, dtype="float32"))
    rows = rows.reshape(2, 4, 6)
    assert_close(exported(model, tmp_path)(rows), model.predict(rows))
