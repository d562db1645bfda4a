"""Every row of the tables of ops and layers gives the same in onnxruntime."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import errors, nesting
from kelpdist.graph.traversal import topological
from tests.onnx.exporting.running import exported
from tests.support import layer_table, op_table
from tests.support.ranks import assert_close

FLOATS = ["float32", "float64"]
OPS = [row for family in op_table.families().values() for row in family.ROWS]
LAYERS = [row for family in layer_table.families().values() for row in family.ROWS]
# docs/onnx.md lists these.
REFUSED = {"uniform", "log_uniform_classes", "assign", "matrix_inverse", "require_finite"}
REFUSED |= {"matrix_solve", "cholesky"}
REFUSED |= {"unindex", "conv2d_kernel_gradient", "max_unpool", "at_maxima", "avg_unpool"}
REFUSED |= {"conv3d_kernel_gradient"}


def predicted(inputs, outputs, arrays):
    return kd.Session(device="numpy").run(outputs, dict(zip(inputs, arrays, strict=True)))


@pytest.mark.parametrize("float_type", FLOATS)
@pytest.mark.parametrize("row", OPS, ids=repr)
def test_op(row, float_type, tmp_path):
    inputs = [each.placeholder(float_type) for each in row.inputs]
    outputs = nesting.leaves(row.build(*inputs))
    inputs = inputs or [kd.Input([1])]
    used = {node.primitive.name for node in topological(outputs)}
    if used & REFUSED or "random_key" in used:
        with pytest.raises(errors.UnsupportedError, match="|".join(used & REFUSED) or "random"):
            exported(kd.Model(inputs, outputs), tmp_path)
        return
    if float_type == "float64" and "matrix_determinant" in used:
        pytest.skip("onnxruntime has no determinant in float64")
    arrays = row.arrays(float_type) or [np.zeros((1, 1), "float32")]
    if used & {"reduce_max", "reduce_min", "max_pool"}:  # ONNX leaves open what these make of NaN.
        arrays = [np.where(np.isnan(x), 0, x).astype(x.dtype) for x in arrays]
    expected = predicted(inputs, outputs, arrays)
    ranked = [
        kd.ensure_shape(y, [None] * np.ndim(e)) for y, e in zip(outputs, expected, strict=True)
    ]
    assert_close(exported(kd.Model(inputs, ranked), tmp_path)(*arrays), expected)


@pytest.mark.parametrize("float_type", FLOATS)
@pytest.mark.parametrize("row", LAYERS, ids=repr)
def test_layer(row, float_type, tmp_path):
    layer, _, feeds = row.build(float_type)
    for weight in (w for w in layer.non_trainable_weights if w.dtype.kind == "f"):
        weight.set_value(weight.numpy() + np.random.default_rng(0).uniform(0, 1, weight.shape))

    def predicting(*inputs, **options):
        return layer(*inputs, **options | {"training": None})

    outputs = nesting.leaves(row.call(predicting, *feeds))
    run = exported(kd.Model(list(feeds), outputs), tmp_path)
    for rows in (7, 2):
        arrays = [
            array if each.batch_axis is None else array.take(range(rows), each.batch_axis)
            for each, array in zip(row.inputs, feeds.values(), strict=True)
        ]
        assert_close(run(*arrays), predicted(feeds, outputs, arrays))
