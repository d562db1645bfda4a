"""Products on AMX. On a processor without it, they run on the model of its instruction."""

import subprocess

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.backends.host import processor
from kelpdist.backends.native.launch import template
from kelpdist.backends.native.rounding import AMX_INSTRUCTIONS
from kelpdist.backends.native.toolchain import find_toolchain, library_text
from tests.backends.native.test_products import FLIPS, matrices
from tests.backends.test_precision import multiplier, products, rounded
from tests.support.ranks import assert_identical
from tests.support.same_bits import Layout, assert_same_bits, table_jobs

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("avx512_bf16" not in processor(), reason="this processor lacks AVX512-BF16"),
]


@pytest.fixture(autouse=True)
def amx(monkeypatch):
    monkeypatch.setenv("KELPDIST_AMX", "1")


def test_products_are_right_and_threads_change_no_bit(threads):
    results = []
    for count in 1, 3:
        threads(count)
        multiply = multiplier()
        results.append([multiply(*operands, *rest) for operands, rest in products()])
    assert_identical(*results)
    for got, (operands, _) in zip(results[0], products(), strict=True):
        a, b = (rounded(x).astype("float64") for x in operands)
        assert (abs(got - a @ b) <= 2**-21 * (abs(a) @ abs(b))).all()


@pytest.mark.parametrize("flips", FLIPS)
def test_a_row_has_the_order_of_the_manual_whatever_its_neighbours_are(flips):
    a, b = map(rounded, matrices(19, 50, 75))
    expected = np.zeros((19, 50), "float32")
    for start in range(0, 75, 32):
        chains = np.zeros((2, 19, 50), "float32")
        for k in range(start, min(start + 32, 75)):
            chains[k % 2] += a[:, k, None] * b[k]  # The product of two bfloat16 is exact.
        expected += chains[0] + chains[1]
    a[1] = np.inf
    multiply = multiplier()
    assert_identical(multiply(a, b, flips)[2:], expected[2:])
    assert_identical(multiply(a[:1], b, flips), expected[:1])


@table_jobs(quick=[Layout("010")])
def test_ranks_have_the_bits_of_one_process(jobs):
    def train():
        with kd.Graph().as_default():
            x, rng = kd.placeholder("float32", [None, 70]), np.random.default_rng(0)
            model = kd.Sequential([kd.layers.Dense(90, "tanh"), kd.layers.Dense(3)])
            step = kd.optimizers.Adam().minimize(kd.square(model(x)).mean())
            session = kd.Session(device="cpu", precision="bfloat16")
            for _ in range(3):
                session.run(step, {x: rng.normal(size=(203, 70))})
            return dict(enumerate(model.get_weights()))

    assert_same_bits(train, jobs)


def test_the_instructions_assemble(tmp_path):
    macros = {"T": "float", "BFLOAT16": "1", "PAIRS": "1", "AMX": str(AMX_INSTRUCTIONS)}
    for source in template("amx_probe", T="float"), template("matmul", **macros):
        (tmp_path / "kernel.c").write_text(library_text([source]))
        command = [*find_toolchain().command, "-O1", "-mamx-tile", "-mamx-bf16", "kernel.c"]
        subprocess.run(command, cwd=tmp_path, check=True, timeout=120)


def test_a_misspelt_setting_is_refused(monkeypatch):
    monkeypatch.setenv("KELPDIST_AMX", "yes")
    with pytest.raises(kd.errors.DeviceError, match="KELPDIST_AMX 'yes'"):
        multiplier()
