import os
from pathlib import Path

import pytest
from hypothesis import settings

import kelpdist as kd
from kelpdist.backends.opencl import devices
from kelpdist.compiler.scheduling import messages, row_reductions
from kelpdist.compiler.tiling import row_blocks, step_rows, tile_groups
from kelpdist.memory import storage

# So that a GPU changes no test, and no job's output has the notice of what `auto` chose.
os.environ.setdefault("KELPDIST_DEVICE", "cpu")
# So that no measurement decides which code a test of several hosts runs.
os.environ.setdefault("KELPDIST_SPLIT", "always")

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")
pytest.register_assert_rewrite("tests.support")
pytest_plugins = ["tests.support.stages"]


@pytest.fixture(autouse=True)
def fresh_graph():
    kd.reset_default_graph()
    kd.set_seed(0)


@pytest.fixture(params=["numpy", "cpu", "opencl"])
def device(request):
    if request.param == "opencl":
        request.getfixturevalue("opencl")
    return request.param


@pytest.fixture
def tiny_blocks(monkeypatch):
    """Makes `cpu` treat small values as large ones: cut into blocks, and shared by the ranks."""
    monkeypatch.setattr(tile_groups, "SMALLEST_CUT", 4)
    monkeypatch.setattr(tile_groups, "FEWEST_ROWS", 2)
    monkeypatch.setattr(row_blocks, "BLOCK_BYTES", 128)
    monkeypatch.setattr(step_rows, "TERMS_A_TOTAL", 2)
    monkeypatch.setattr(row_reductions, "SHORTEST_ROW", 2)
    monkeypatch.setattr(storage, "SMALLEST_PAGED", 4)
    monkeypatch.setattr(messages, "SMALLEST_BUCKET_BYTES", 64)
    monkeypatch.setattr(messages, "_MOST_DIRECT_BYTES", {"one machine": 256, "between machines": 0})


@pytest.fixture
def threads(monkeypatch):
    """Sets the number of threads of the `cpu` sessions that are opened from then on."""
    return lambda count: monkeypatch.setattr("kelpdist.backends.native.thread_count", lambda: count)


@pytest.fixture
def fake_cgroups(monkeypatch, tmp_path_factory):
    """Takes the text of /proc/self/cgroup, and that of each file below /sys/fs/cgroup."""

    def lay_out(membership, files):
        root = tmp_path_factory.mktemp("cgroup")
        for name, text in {"membership": membership, **files}.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(f"{text}\n")
        monkeypatch.setattr("kelpdist.cgroups.ROOT", root)
        monkeypatch.setattr("kelpdist.cgroups.MEMBERSHIP", root / "membership")

    return lay_out


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("very_slow"):
            item.add_marker(pytest.mark.slow)
        # OpenCL programs are slow to build, so the quick suite has only those that ask for it.
        chosen = item.callspec.params.get("device") if hasattr(item, "callspec") else None
        if chosen == "opencl" and not item.get_closest_marker("on_opencl"):
            item.add_marker(pytest.mark.slow)


@pytest.fixture
def opencl():
    """The best OpenCL device. Without one the test skips."""
    found, problem = devices.survey()
    if problem:
        pytest.skip(problem)
    return found[0]


@pytest.fixture
def public_data():
    """Finds a file or folder of the public data sets, or skips the test."""

    def find(name):
        path = Path(os.environ.get("KELPDIST_DATA", "/nonexistent")) / name
        if not path.exists():
            pytest.skip(f"KELPDIST_DATA holds no {name}")
        return path

    return find
