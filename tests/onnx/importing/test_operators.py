"""What ONNX's node tests leave out, against onnxruntime, with every size of ``x`` open."""

import numpy as np
import pytest

import kelpdist as kd
from tests.onnx.importing.graphs import model_of, normal, reference
from tests.support.ranks import assert_close, assert_ranks_agree

ROWS = "size = Shape <end = 1> (x)  n = Squeeze(size)"
LOOPS = {"lengths": np.array([5, 1, 3, 2], "int32")}

# The shape of x, the nodes, the stored tensors, and whether the first axis can be split.
CASES = {
    "sequences": (
        (4, 6),
        "s = SplitToSequence <axis = 1> (x, n)  y = SequenceAt(s, at)",
        {"n": [4, 2], "at": -1},
        1,
    ),
    "rows in order": ((4, 3), ROWS + " i = Range(a, n, b)  y = Gather(x, i)", {"a": 0, "b": 1}, 1),
    "some rows": ((4, 3), ROWS + " i = Range(a, n, b)  y = Gather(x, i)", {"a": 0, "b": 2}, 0),
    "rows rotated": (
        (4, 3),
        ROWS + " i = Range(a, n, b)  j = Sub(i, b)  y = Gather(x, j)",
        {"a": 0, "b": 1},
        0,
    ),
    "backwards from before the start": (
        (4, 3),
        "y = Slice(x, a, b, c, d)",
        {"a": [-9], "b": [-99], "c": [1], "d": [-1]},
        1,
    ),
    "resize that names the batch's size": (
        (4, 2, 3, 3),
        """a = Shape <end = 2> (x)  b = Concat <axis = 0> (a, c)
        y = Resize <mode = "linear"> (x, "", "", b)""",
        {"c": [5, 7]},
        1,
    ),
    "grouped convolution of volumes": (
        (4, 4, 5, 3, 4),
        "y = Conv <group = 2, pads = [1, 0, 1, 0, 1, 1], strides = [2, 1, 2]> (x, w, b)",
        {"w": normal(6, 2, 3, 2, 2), "b": normal(6)},
        1,
    ),
    "a signal padded for its spectrum": (
        (4, 6),
        "s = Unsqueeze(x, a)  y = DFT <onesided = 1> (s, n)",
        {"a": [2], "n": 8},
        1,
    ),
    "grouped convolution along one axis": (
        (4, 4, 9),
        "y = Conv <group = 2, dilations = [2], pads = [1, 3], strides = [2]> (x, w, b)",
        {"w": normal(6, 2, 3), "b": normal(6)},
        1,
    ),
    "grouped transposed convolution": (
        (4, 4, 3, 3),
        """y = ConvTranspose <group = 2, pads = [1, 0, 0, 1], strides = [2, 3],
        output_padding = [1, 2]> (x, w, b)""",
        {"w": normal(4, 3, 3, 2), "b": normal(6)},
        1,
    ),
    "lstm with lengths": (
        (5, 4, 3),
        """y = LSTM <hidden_size = 2, direction = "bidirectional", clip = 0.8> (
        x, w, r, b, lengths, "", "", p)""",
        {"w": normal(2, 8, 3), "r": normal(2, 8, 2), "b": normal(2, 16), "p": normal(2, 6)} | LOOPS,
        0,
    ),
    "coupled gates": (
        (5, 4, 3),
        'a, b, y = LSTM <hidden_size = 2, input_forget = 1> (x, w, r, "", lengths)',
        {"w": normal(1, 8, 3), "r": normal(1, 8, 2)} | LOOPS,
        0,
    ),
    "gru backwards with lengths": (
        (5, 4, 3),
        """a, y = GRU <hidden_size = 2, direction = "reverse", activations = ["Sigmoid", "Relu"]> (
        x, w, r, b, lengths)""",
        {"w": normal(1, 6, 3), "r": normal(1, 6, 2), "b": normal(1, 12)} | LOOPS,
        0,
    ),
    "three operands": (
        (4, 3, 2),
        'y = Einsum <equation = "bij,jk,lki->bl"> (x, v, w)',
        {"v": normal(2, 5), "w": normal(2, 5, 3)},
        1,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_matches_onnxruntime(name):
    shape, nodes, stored, splits = CASES[name]
    sizes = ", ".join("abcde"[: len(shape)])
    proto = model_of(f"(float[{sizes}] x) => (float[] y) {{ {nodes} }}", **stored)
    x = normal(*shape)

    def predict():
        with kd.Graph().as_default():
            model = kd.onnx.load(proto)
            model.compile(strict=True)
            return model.predict(x)

    assert_close(assert_ranks_agree(predict, sizes=(2,) * splits), reference(proto, {"x": x}))


def test_an_index_is_checked_against_its_own_axis():
    text = (
        "(float[2, 3] x, int64[2, 2] i) => (float[2, 2] y) { y = GatherElements <axis = 1> (x, i) }"
    )
    with pytest.raises(kd.errors.OutOfRangeError, match="index 3 is out of range"):
        kd.onnx.load(model_of(text)).predict([normal(2, 3), np.array([[0, 3], [0, 0]])])


def test_functions_of_the_model_are_inlined():
    proto = model_of(
        """(float[n, 3] x) => (float[n, 3] y) { y = acme.Twice(x) }
        <domain: "acme", opset_import: ["": 18]> Twice (a) => (b) { b = Add(a, a) }"""
    )
    assert_close(kd.onnx.load(proto).predict(normal(2, 3)), 2 * normal(2, 3))
