"""Small ONNX models, written as text."""

import numpy as np
import onnx
import onnxruntime


def model_of(text, opset=18, **stored):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "acme": 1]> net '
    model = onnx.parser.parse_model(header + text)
    for name, value in stored.items():
        value = np.asarray(value)
        value = value.astype("float32") if value.dtype == "float64" else value
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    return model


def reference(model, feeds):
    """The first output, by onnxruntime."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)[0]


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")
