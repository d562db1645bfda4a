"""What the importers of ONNX and PyTorch models share: both have their channels first."""
