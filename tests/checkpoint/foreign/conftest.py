import pytest


@pytest.fixture(autouse=True)
def on_numpy(monkeypatch):
    monkeypatch.setenv("KELPDIST_DEVICE", "numpy")
