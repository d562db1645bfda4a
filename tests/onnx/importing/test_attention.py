"""Attention in a file becomes the fused op, whether it is one operator or spelled out."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.graph.traversal import topological
from kelpdist.onnx.importing.operators import linalg
from tests.onnx.importing.graphs import model_of, normal, reference
from tests.support.ranks import assert_close

INPUTS = "float[a, b, t, 4] q, float[c, d, 4, s] k, float[e, f, s, 3] v, bool[g, 1, h, s] m"
PRODUCT, MIX = "p = MatMul(q, k)", "w = Softmax(x) y = MatMul(w, v)"
SPELLINGS = {
    "bare": f"x = MatMul(q, k) {MIX}",
    "scaled operands": f"r = Mul(q, half) l = Mul(k, half) x = MatMul(r, l) {MIX}",
    "filled, then divided": f"{PRODUCT} z = Where(m, p, low) x = Div(z, half) {MIX}",
    "two biases": f"{PRODUCT} n = Where(m, zero, low) z = Add(n, p) x = Add(z, slopes) {MIX}",
    "biased, then filled": f"{PRODUCT} z = Add(p, slopes) n = Not(m) x = Where(n, low, z) {MIX}",
    "a computed scale": f"{PRODUCT} z = ReduceMax(q) x = Mul(z, p) {MIX}",
    "zeros for NaN": f"""{PRODUCT} x = Where(m, p, never) w = Softmax(x) n = IsNaN(w)
        z = Where(n, zero, w) y = MatMul(z, v)""",
    "dropout": f"{PRODUCT} w = Softmax(p) z = Dropout<seed=3>(w, half, on) y = MatMul(z, v)",
}
NO_ATTENTION = {
    "another axis": f"{PRODUCT} w = Softmax<axis=2>(p) y = MatMul(w, v)",
    "a mild fill": f"{PRODUCT} x = Where(m, p, half) {MIX}",
    "a factor for each key": f"{PRODUCT} x = Mul(p, slopes) {MIX}",
    "a reciprocal": f"{PRODUCT} x = Div(half, p) {MIX}",
    "masked weights": f"{PRODUCT} w = Softmax(p) z = Where(m, zero, w) y = MatMul(z, v)",
}


def spelled(body):
    stored = {"half": 0.5, "low": -1e9, "zero": 0.0, "never": -np.inf, "on": True}
    return model_of(f"({INPUTS}) => (float[i, j, u, 3] y) {{{body}}}", slopes=normal(6), **stored)


def feeds_of(query=(2, 3, 5), key=(2, 3), value=(2, 3)):
    mask = normal(2, 1, 5, 6) > 0
    mask[1, :, 2] = False
    return {"q": normal(*query, 4), "k": normal(*key, 4, 6), "v": normal(*value, 6, 3), "m": mask}


def fused_ops(model):
    return [node for node in topological(model.outputs) if node.primitive.name == "attention"]


@pytest.mark.parametrize("name", SPELLINGS)
def test_spelled_out(name, monkeypatch):
    proto = spelled(SPELLINGS[name])
    model = kd.onnx.load(proto, trainable=[])
    assert len(fused_ops(model)) == 1
    assert "softmax" not in {node.primitive.name for node in topological(model.outputs)}
    monkeypatch.setattr(linalg, "fused_attention", lambda *_: None)
    plain = kd.onnx.load(proto, trainable=[])
    # In the second, each size that can broadcast does.
    for feeds in feeds_of(), feeds_of((1, 1, 1), (1, 3), (2, 1)):
        got = []
        for each in model, plain:
            inputs = {x: feeds[name] for x, name in zip(each.inputs, feeds, strict=True)}
            (y,) = each.outputs
            got.append(kd.Session().run([y, *kd.gradients(kd.sin(y), each.inputs[:3])], inputs))
        assert all(np.isfinite(x).all() for x in got[0])
        if name == "zeros for NaN":  # Taken literally, the file has NaN in these gradients.
            got = [each[:1] for each in got]
        assert_close(*got)
        if name != "dropout":
            assert_close(got[0][0], reference(proto, feeds))


def test_dropout_follows_the_training_flag(monkeypatch):
    def outputs():
        with kd.Graph().as_default():
            model = kd.onnx.load(spelled(SPELLINGS["dropout"]), trainable=[])
            inputs = [kd.constant(x) for x in feeds_of().values()]
            return kd.Session().run([model(inputs, training=flag) for flag in (True, False)])

    fused = outputs()
    monkeypatch.setattr(linalg, "fused_attention", lambda *_: None)
    assert_close(fused, outputs())
    assert np.abs(fused[0] - fused[1]).max() > 0.1


@pytest.mark.parametrize("name", NO_ATTENTION)
def test_what_only_looks_like_attention(name):
    model = kd.onnx.load(proto := spelled(NO_ATTENTION[name]))
    assert not fused_ops(model)
    (y,), feeds = model.outputs, feeds_of()
    got = kd.Session().run(y, dict(zip(model.inputs, feeds.values(), strict=True)))
    assert_close(got, reference(proto, feeds))


def test_the_operator():
    text = """(float[n, t, 8] q, float[n, t, 4] k) => (float[n, t, 8] y) {
        y = Attention<is_causal=1, q_num_heads=4, kv_num_heads=2>(q, k, k)}"""
    model, feeds = (
        kd.onnx.load(proto := model_of(text, 23)),
        {"q": normal(2, 5, 8), "k": normal(2, 5, 4)},
    )
    assert len(fused_ops(model)) == 1
    assert_close(model.predict(feeds), reference(proto, feeds))


def test_an_exported_layer_comes_back_fused(tmp_path):
    x, padding = kd.Input([None, 6]), kd.Input([None], dtype="bool")
    layer = kd.layers.MultiHeadAttention(2, 3, dropout=0.5)
    model = kd.Model([x, padding], layer(x, x, value_mask=padding, use_causal_mask=True))
    kd.onnx.export(model, tmp_path / "model.onnx")
    loaded, feeds = kd.onnx.load(tmp_path / "model.onnx"), [normal(3, 5, 6), normal(3, 5) > 0]
    assert len(fused_ops(loaded)) == 1
    assert_close(loaded.predict(feeds), model.predict(feeds))


@pytest.mark.slow
@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.very_slow)])
def test_pytorchs_exports(dynamo):
    from tests.onnx.importing import networks

    feeds = {"x": normal(3, 5, 16), "padding": np.arange(5) < [[5], [2], [4]]}
    module = networks.Attentions().eval()
    if dynamo:
        pytest.importorskip("onnxscript")
        tensors, axes = tuple(map(networks.torch.from_numpy, feeds.values())), {0: "batch"}
        program = networks.torch.onnx.export(module, tensors, dynamic_shapes=(axes, axes))
        proto = program.model_proto
    else:
        proto = networks.exported(module, feeds)
    model = kd.onnx.load(proto)
    assert len(fused_ops(model)) == 5
    assert_close(model.predict(feeds), reference(proto, feeds))
