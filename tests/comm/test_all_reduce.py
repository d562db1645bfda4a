"""The all-reduce finishes the very tree that it is given."""

import random

import numpy as np
import pytest

from kelpdist import comm
from kelpdist.comm.all_reduce import AllReduce, HierarchicalAllReduce, add_with_numpy
from kelpdist.comm.threads import run_on_threads
from kelpdist.graph.sum_tree import holder_list, one_each
from tests.support import jobs


def random_tree(choose, ranks, partials):
    """Of any shape. A rank may hold several partials, or none."""
    if partials == 1:
        return choose.randrange(ranks)
    first = choose.randint(1, partials - 1)
    return random_tree(choose, ranks, first), random_tree(choose, ranks, partials - first)


def random_partials(holders, length):
    """So unequal in size that another order of adding gives other bits."""
    rng, shape = np.random.default_rng(length), (len(holder_list(holders)), length)
    return (rng.normal(size=shape) * 10 ** rng.uniform(-3, 3, shape)).astype("float32")


def tree_sum(holders, partials):
    if isinstance(holders, int):
        return partials[0]
    middle = len(holder_list(holders[0]))
    return tree_sum(holders[0], partials[:middle]) + tree_sum(holders[1], partials[middle:])


def start(holders, length, direct, in_place=True):
    """Returns the array that holds the sum once the collective has finished."""
    world = comm.world()
    pairs = zip(holder_list(holders), random_partials(holders, length), strict=True)
    own = [x for rank, x in pairs if rank == world.rank]
    total = own[0] if own and in_place else np.full(length, np.nan, "float32")
    peers = range(world.size)
    world.start(AllReduce(world, holders, own, total, add_with_numpy, peers, direct).rounds)
    return total


def check_several_at_once(seed):
    """Every rank calls this. Some sums have fewer elements than there are ranks."""
    choose, size = random.Random(seed), comm.world().size
    cases = [
        (random_tree(choose, size, choose.randint(1, 12)), length, direct, choose.random() < 0.7)
        for length in (0, 1, 3, 64, 1001)
        for direct in (False, True)
    ]
    totals = [start(*case) for case in cases]
    comm.world().finish()
    for (holders, length, *_), total in zip(cases, totals, strict=True):
        assert total.tobytes() == tree_sum(holders, random_partials(holders, length)).tobytes()


def test_the_order_shows_in_these_partials():
    partials = random_partials(one_each(range(3)), 64)
    assert (tree_sum(((0, 1), 2), partials) != tree_sum((0, (1, 2)), partials)).any()


@pytest.mark.parametrize("size", [2, 3, 5, 8])
def test_every_rank_gets_the_sum_in_the_order_of_the_tree(size):
    run_on_threads(lambda: [check_several_at_once(seed) for seed in range(5)], size)


@pytest.mark.parametrize(("direct", "copies"), [(False, 2 * 3 / 4), (True, 3)])
def test_the_bytes_that_a_rank_sends(direct, copies):
    def program():
        start(one_each(range(4)), 1024, direct)
        comm.world().finish()
        return comm.world().meter.bytes_sent

    assert run_on_threads(program, 4) == [copies * 4 * 1024] * 4


@pytest.mark.parametrize("length", [1, 1001])
@pytest.mark.parametrize("hosts", ["001", "0011", "01201", "010101", "0111112"])
def test_machines_add_what_they_can_and_still_keep_the_order(hosts, length):
    machines, choose = [int(digit) for digit in hosts], random.Random(hosts)

    def check(holders):
        partials, owners = random_partials(holders, length), np.take(machines, holder_list(holders))
        shared = {
            host: partials[owners == host] if host in owners else np.zeros((1, length), "float32")
            for host in machines
        }

        def program():
            world = comm.world()
            rows = shared[machines[world.rank]]
            world.start(HierarchicalAllReduce(world, holders, rows, add_with_numpy).rounds)
            world.finish()

        run_on_threads(program, len(machines), machines=machines)
        expected = tree_sum(holders, partials).tobytes()
        assert {rows[0].tobytes() for rows in shared.values()} == {expected}, holders

    check(one_each(range(len(machines))))
    for count in 1, 2, 5, 9, 14:
        check(random_tree(choose, len(machines), count))


def test_with_real_mpi_whole_and_in_chunks_that_cut_through_numbers(tmp_path):
    program = """
        from kelpdist.comm import mpi
        from tests.comm.test_all_reduce import check_several_at_once

        for mpi.MAX_MESSAGE_BYTES in mpi.MAX_MESSAGE_BYTES, 101:
            for seed in range(3):
                check_several_at_once(seed)
    """
    jobs.run_script(program, tmp_path, ranks=3)
