import subprocess
import sys

import pytest

from benchmarks import footprint, memory
from benchmarks.contenders import CONTENDERS
from benchmarks.team import Settings

pytestmark = pytest.mark.skipif(bool(footprint.obstacle()), reason="it needs Linux")

MB = 2**20
# It answers each line once it has run it.
OBEDIENT = "import mmap, sys\nfor line in sys.stdin: exec(line); print(flush=True)"


@pytest.fixture
def pair():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-S", "-c", OBEDIENT]
    with subprocess.Popen(command, **pipes) as one, subprocess.Popen(command, **pipes) as other:
        yield one, other


def tell(process, line):
    print(line, file=process.stdin, flush=True)
    assert process.stdout.readline() == "\n"


def test_a_spike_is_seen_and_shared_memory_counts_once(pair):
    def growth():
        return (footprint.footprint([each.pid for each in pair]) - before) / MB

    for each in pair:
        tell(each, "pass")
    before = footprint.footprint([each.pid for each in pair])
    tell(pair[0], f"len(b'x' * {30 * MB})")
    assert growth() == pytest.approx(30, abs=2)
    assert growth() == pytest.approx(0, abs=2)

    tell(pair[0], f"import os; os.dup2(os.memfd_create(''), 99); os.ftruncate(99, {20 * MB})")
    for each in pair:
        tell(each, f"file = open('/proc/{pair[0].pid}/fd/99', 'r+b')")
        tell(each, "shared = mmap.mmap(file.fileno(), 0); shared[::4096] = bytes(5120)")
    assert growth() == pytest.approx(20, abs=2)


@pytest.mark.slow
def test_a_contender_holds_at_least_its_weights_and_moments(monkeypatch):
    monkeypatch.setenv("KELPDIST_DEVICE", "numpy")
    settings = Settings(ranks=1, batch_size=2, batches=1, timeout=100)
    found = memory.measure(CONTENDERS["kelpdist-local"], "mlp", settings)
    weights = 4 * (784 + 1024) * 1024
    assert 3 * weights < found["training"] <= found["peak"] < 100 * weights


def test_the_tables_give_shares_and_the_cost_of_a_batch():
    ours = {f: {"peak": 150e6, "training": (100 + f * f) * 1e6} for f in memory.FACTORS}
    results = {"mlp": {"kelpdist": ours, "ddp": {"peak": 600e6, "training": 202e6}}}
    assert memory.against_ddp(results).endswith("| mlp | 150 | 600 | 0.25 | 101 | 202 | 0.50 |")
    assert memory.growth(results).endswith("| mlp | 101 | 116 | 200 | 5.0 | 14.0 |")
