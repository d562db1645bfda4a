"""The tree of a sum over the batch, and the top of it that a collective finishes."""

import pytest

from kelpdist.graph.sum_tree import by_machine, combine, halves, one_each, subtree_count


def test_the_first_half_gets_the_odd_row_wherever_the_rows_start():
    assert halves(range(7)) == (range(4), range(4, 7))
    assert halves(range(10, 17)) == (range(10, 14), range(14, 17))


@pytest.mark.parametrize(
    ("part", "count"),
    [(range(16), 1), (range(8, 12), 1), (range(6), 2), (range(5, 11), 4), (range(3, 3), 0)],
    ids=str,
)
def test_subtrees_are_counted(part, count):
    assert subtree_count(part, range(16)) == count


def test_partials_are_combined_in_the_order_of_their_rows():
    assert one_each(range(5)) == (((0, 1), 2), (3, 4))
    assert combine(((2, 0), (0, (1, 2))), iter("abcde"), "({}+{})".format) == "((a+b)+(c+(d+e)))"


def test_a_machine_adds_only_what_forms_a_subtree():
    assert by_machine(((0, 1), (2, 3)), [0, 0, 2, 2]) == (0, 2)
    assert by_machine(((0, 1), (2, 3)), [0, 1, 1, 1]) == ((0, 1), 1)
    assert by_machine(((0, 1), (2, 3)), [0, 1, 0, 1]) == ((0, 1), (0, 1))
