import re

import pytest

from benchmarks import balance

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("threads", [1, 4])
def test_only_several_threads_have_barriers_and_shared_work(capsys, threads):
    balance.main(["threads", "mlp", "--scale", "0.1", "-n", str(threads)])
    kind, barriers, _, shared, *_ = capsys.readouterr().out.splitlines()[-1].split()
    assert kind == "all"
    assert (int(barriers) > 0) == (float(shared) > 0) == (threads > 1)


def test_ranks_gain_at_most_their_number(capsys):
    balance.main(["ranks", "mlp", "--scale", "0.1", "-n", "4"])
    assert 2 < float(re.search(r"([\d.]+) times", capsys.readouterr().out)[1]) <= 4
