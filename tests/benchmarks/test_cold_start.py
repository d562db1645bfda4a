import pytest

from benchmarks import cold_start


@pytest.mark.very_slow
def test_it_prints_a_row_for_each_rank_count(capsys):
    cold_start.main(["tiny", "--ranks", "2"])
    rows = [line.split("|")[1:3] for line in capsys.readouterr().out.splitlines()[2:]]
    assert [[cell.strip() for cell in row] for row in rows] == [["tiny", "1"], ["tiny", "2"]]
