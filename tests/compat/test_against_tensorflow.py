"""The programs of this folder give the results that TensorFlow gave. See oracle.py."""

import numpy as np
import pytest

import kelpdist.compat.v1 as tf
from kelpdist.comm.threads import run_on_threads
from tests.compat import behaviour_programs, network_programs, op_programs, oracle, script_programs
from tests.support.ranks import assert_close, assert_ranks_agree


@pytest.fixture(autouse=True)
def reference_device(monkeypatch):
    monkeypatch.setenv("KELPDIST_DEVICE", "numpy")


def test_signatures():
    ours = {name: oracle.signature(tf, name) for name in oracle.exported_names()}
    assert ours == {name: oracle.recorded()[f"signature {name}"] for name in ours}


def test_collection_keys():
    keys = {key: value for key, value in vars(tf.GraphKeys).items() if key.isupper()}
    assert keys.items() <= oracle.recorded()["GraphKeys"].items()


@pytest.mark.parametrize("name", op_programs.CASES)
def test_values_and_gradients(name):
    results = op_programs.evaluate(op_programs.CASES[name], tf)
    assert_close(results, oracle.recorded_arrays(f"op {name}"))


@pytest.mark.parametrize("program", behaviour_programs.BEHAVIOURS)
def test_behaviour(program):
    assert program(tf) == oracle.recorded()[f"behaviour {program.__name__}"]


def test_distributions():
    expected = oracle.recorded()["distributions"]
    for name, quantiles in behaviour_programs.distributions(tf).items():
        # Two samples' outer quantiles differ by 0.4% of this span, as one standard error.
        limit = 0.015 * np.ptp(expected[name])
        np.testing.assert_allclose(quantiles, expected[name], rtol=0, atol=limit, err_msg=name)


@pytest.mark.parametrize("name", script_programs.SCRIPTS)
def test_scripts_on_one_rank_and_several(name):
    def script():
        return script_programs.SCRIPTS[name](tf, strict=True)

    assert_close(assert_ranks_agree(script), oracle.recorded_arrays(f"script {name}"))


@pytest.mark.parametrize("name", script_programs.SCRIPTS)
def test_scripts_on_the_tuned_device(name):
    for results in run_on_threads(lambda: script_programs.SCRIPTS[name](tf, device="cpu"), 2):
        assert_close(results, oracle.recorded_arrays(f"script {name}"))


@pytest.mark.parametrize("name", network_programs.NETWORKS)
def test_networks(name):
    assert_close(network_programs.NETWORKS[name](tf), oracle.recorded_arrays(f"script {name}"))


@pytest.mark.slow
@pytest.mark.parametrize("name", network_programs.NETWORKS)
def test_networks_have_the_same_bits_on_one_rank_and_three(name):
    def script():
        return network_programs.NETWORKS[name](tf, device="cpu", strict=True)

    assert_close(assert_ranks_agree(script, [3]), oracle.recorded_arrays(f"script {name}"))


def test_fed_keep_prob_drops_the_same_units_on_any_ranks_and_device():
    dropped = assert_ranks_agree(lambda: script_programs.perceptron(tf, 0.6, strict=True))
    assert abs(dropped[0][0] - oracle.recorded_arrays("script perceptron")[0][0]) > 1e-3
    for results in run_on_threads(lambda: script_programs.perceptron(tf, 0.6, device="cpu"), 2):
        assert_close(results, dropped)
