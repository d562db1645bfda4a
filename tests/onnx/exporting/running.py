"""Exports a model, has the file checked, and runs it in onnxruntime."""

import pytest

import kelpdist as kd

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def opened(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options)


def exported(model, folder):
    """A function from arrays to the list of outputs."""
    kd.onnx.export(model, folder / "model.onnx")
    session = opened(folder / "model.onnx")
    names = [x.name for x in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))
