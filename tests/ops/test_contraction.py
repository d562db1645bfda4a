"""Random equations, against numpy."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.graph.traversal import topological

SIZES = dict(zip("abcde", (2, 3, 1, 4, 0), strict=True))


@pytest.mark.parametrize("seed", range(5))
def test_random_equations(seed):
    rng, session = np.random.default_rng(seed), kd.Session(device="numpy")
    for _ in range(40):
        letters = list(SIZES)[: rng.integers(4, 6)]
        terms = ["".join(rng.choice(letters, rng.integers(4))) for _ in range(rng.integers(1, 5))]
        arrays = [rng.normal(size=[SIZES[letter] for letter in term]) for term in terms]
        kept = rng.permutation(sorted(set("".join(terms))))[: rng.integers(4)]
        equation = ",".join(terms) + rng.choice(["", "->" + "".join(kept)])
        fed = [kd.placeholder("float64", [rng.choice([n, None]) for n in x.shape]) for x in arrays]
        got = session.run(kd.einsum(equation, *fed), dict(zip(fed, arrays, strict=True)))
        expected = np.einsum(equation, *arrays)
        np.testing.assert_allclose(got, expected, atol=1e-12, strict=True, err_msg=equation)


def test_an_axis_of_one_broadcasts():
    a, b = np.arange(3.0).reshape(3, 1), np.arange(8.0).reshape(4, 2)
    got = kd.Session(device="numpy").run(kd.einsum("ij,jk", a, b))
    np.testing.assert_array_equal(got, np.einsum("ij,jk", a, b))


def test_a_chain_that_ends_in_a_vector_never_forms_a_matrix():
    a, b, v = (kd.placeholder("float32", shape) for shape in ([50, 60], [60, 70], [70]))
    nodes = topological([kd.einsum("ij,jk,k->i", a, b, v)])
    assert [x.shape for x in nodes if x.primitive.name == "matmul"] == [(60, 1), (50, 1)]
