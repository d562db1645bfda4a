"""Runs one of ONNX's own node tests against the importer."""

import numpy as np
import onnx

import kelpdist as kd


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _as_exported(model, feeds):
    """The case as it would stand in an exported network: axes and pads are stored, and its first
    input has open sizes and comes with its channels last, as out of a convolution.
    """
    model = onnx.ModelProto.FromString(model.SerializeToString())
    graph = model.graph
    arrays = [(k, v) for k, v in feeds.items() if isinstance(v, (np.ndarray, np.generic))]
    for name, value in arrays[1:]:
        if value.dtype.kind == "i" and value.ndim < 2:
            graph.initializer.append(onnx.numpy_helper.from_array(np.array(value), name))
            del feeds[name]
    if arrays and arrays[0][0] == graph.input[0].name and (rank := arrays[0][1].ndim) > 1:
        name, value = arrays[0]
        for dim in graph.input[0].type.tensor_type.shape.dim:
            dim.dim_param = "open"
        if rank > 2:
            graph.input[0].name = "last"
            feeds["last"] = np.moveaxis(feeds.pop(name), 1, -1)
            order = [0, rank - 1, *range(1, rank - 1)]
            graph.node.insert(0, onnx.helper.make_node("Transpose", ["last"], [name], perm=order))
    return model


def check(case, as_exported=False):
    """Returns if the case passes, and raises an ``UnsupportedError`` if it is refused."""
    graph = case.model.graph
    for inputs, outputs in case.data_sets:
        kd.reset_default_graph()
        feeds = dict(zip([x.name for x in graph.input], map(_array, inputs), strict=False))
        if case.name.startswith("test_dft_inverse"):
            # Where the result is 0, the stored one holds more of float32's noise than is allowed.
            exact = np.fft.ifft(inputs[0].astype("float64") @ [1, 1j], axis=1)
            outputs = [np.stack([exact.real, exact.imag], -1).astype("float32")]
        is_random = "training_dropout" in case.name and feeds["r"] > 0
        model = kd.onnx.load(_as_exported(case.model, feeds) if as_exported else case.model)
        results = model.predict(feeds)
        for output, expected in zip(graph.output, map(_array, outputs), strict=True):
            got = np.asarray(results[output.name] if len(outputs) > 1 else results)
            assert (got.dtype, got.shape) == (np.asarray(expected).dtype, np.shape(expected))
            if got.dtype.kind != "f" and not is_random:
                np.testing.assert_array_equal(got, expected)
            elif not is_random:
                np.testing.assert_allclose(got, expected, rtol=case.rtol, atol=case.atol)
