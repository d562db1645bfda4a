import re

import pytest

from benchmarks import recompute


@pytest.mark.very_slow
def test_it_prints_both_ratios(capsys):
    recompute.main(["--blocks", "4", "--width", "16", "--tokens", "32", "--rounds", "1"])
    memory, time = re.findall(r"([\d.]+) \|\n", capsys.readouterr().out)
    assert float(memory) < 1 and float(time) > 0
