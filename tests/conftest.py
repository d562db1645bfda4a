import os
from pathlib import Path

import pytest
from hypothesis import settings

import kelpdist as kd

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")
pytest.register_assert_rewrite("tests.support")


@pytest.fixture(autouse=True)
def fresh_graph():
    kd.reset_default_graph()
    kd.set_seed(0)


@pytest.fixture(params=["numpy", "cpu"])
def device(request):
    return request.param


@pytest.fixture
def public_data():
    """Finds a file or folder of the public data sets, or skips the test."""

    def find(name):
        path = Path(os.environ.get("KELPDIST_DATA", "/nonexistent")) / name
        if not path.exists():
            pytest.skip(f"KELPDIST_DATA holds no {name}")
        return path

    return find
