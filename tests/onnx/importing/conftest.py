import importlib.util

import pytest

if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(autouse=True)
def on_numpy(monkeypatch):
    """Spares the C compiler. A test that wants another device names it."""
    monkeypatch.setenv("KELPDIST_DEVICE", "numpy")
