"""From an ONNX model to a ``Model``."""
