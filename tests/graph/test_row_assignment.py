"""Which rows each rank gets."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kelpdist.graph.row_assignment import assign_rows
from kelpdist.graph.sum_tree import subtree_count

any_machines = st.lists(st.integers(0, 4), min_size=1, max_size=16)


def rows_of_hosts(rows, machines):
    hosts = {}
    for machine, mine in zip(machines, assign_rows(rows, machines), strict=True):
        hosts.setdefault(machine, []).extend(mine)
    return list(hosts.values())


@pytest.mark.parametrize(
    ("rows", "machines", "shares"),
    [
        (5, [0], [(0, 5)]),
        (3, [0, 0, 0], [(0, 1), (1, 2), (2, 3)]),
        (64, [0, 0, 0, 0], [(0, 16), (16, 32), (32, 48), (48, 64)]),
        (64, [0, 1, 2], [(0, 24), (24, 48), (48, 64)]),
        (64, [0, 1, 0, 1], [(0, 16), (32, 48), (16, 32), (48, 64)]),
        (64, [0, 1, 1, 1], [(0, 16), (16, 32), (32, 48), (48, 64)]),
    ],
    ids=str,
)
def test_examples(rows, machines, shares):
    assert assign_rows(rows, machines) == tuple(itertools.starmap(range, shares))


@settings(max_examples=150)
@given(any_machines, st.integers(0, 20) | st.integers(0, 5000))
def test_each_row_has_one_rank_and_the_rows_of_a_host_lie_together(machines, spare):
    rows = len(machines) + spare
    assert all(len(mine) >= 1 and mine.step == 1 for mine in assign_rows(rows, machines))
    assert list(itertools.chain(*rows_of_hosts(rows, machines))) == list(range(rows))


@given(any_machines, st.integers(0, 500))
def test_only_which_ranks_share_a_machine_matters(machines, spare):
    rows = len(machines) + spare
    assert assign_rows(rows, [9 - each for each in machines]) == assign_rows(rows, machines)


@settings(max_examples=150)
@given(st.integers(2, 12), st.integers(1, 4), st.integers(16, 1000))
def test_equal_hosts_send_two_partials_at_most(hosts, ranks_a_host, rows_a_rank):
    rows = hosts * ranks_a_host * rows_a_rank + rows_a_rank % 7
    for own in rows_of_hosts(rows, list(range(hosts)) * ranks_a_host):
        assert subtree_count(range(own[0], own[-1] + 1), range(rows)) <= 2


@pytest.mark.parametrize("size", [2, 4, 8, 16])
def test_a_power_of_two_of_ranks_get_one_subtree_each(size):
    for rows in *range(size, 5 * size), 1000, 1023, 4097:
        shares = assign_rows(rows, [0] * size)
        assert {subtree_count(mine, range(rows)) for mine in shares} == {1}
        assert max(map(len, shares)) - min(map(len, shares)) <= 1


@settings(max_examples=150)
@given(any_machines, st.integers(16, 1000))
def test_no_rank_has_much_more_than_its_share(machines, rows_a_rank):
    rows = len(machines) * rows_a_rank + rows_a_rank % 5
    assert max(map(len, assign_rows(rows, machines))) <= 1.75 * rows / len(machines)


@pytest.mark.parametrize("sizes", [(11, 1, 2, 1), (10, 1, 2, 1), (3, 9, 1), (9, 1, 1, 2)], ids=str)
@pytest.mark.parametrize("rows", [337, 1064, 2989])
def test_a_small_host_is_not_overloaded_to_save_a_large_one_a_partial(sizes, rows):
    machines = [host for host, size in enumerate(sizes) for _ in range(size)]
    for size, own in zip(sizes, rows_of_hosts(rows, machines), strict=True):
        assert len(own) <= 1.4 * rows * size / len(machines) + 1


@pytest.mark.parametrize("size", [2, 3, 4, 6, 8, 12])
@pytest.mark.parametrize("rows", [128, 256, 1024])
def test_usual_jobs_are_within_an_eighth_of_even(size, rows):
    assert max(map(len, assign_rows(rows, [0] * size))) <= 9 / 8 * rows / size
