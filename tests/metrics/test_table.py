"""Every check that a row of tests/cases/metrics.py gets."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import metrics
from tests.cases import metrics as table
from tests.metrics import oracle
from tests.support.ranks import assert_close
from tests.support.same_bits import Layout, assert_same_bits, table_jobs

WITH_STATE = list({row.kind: row for row in table.TABLE if "Accuracy" not in row.kind}.values())


@pytest.fixture(autouse=True)
def on_numpy(monkeypatch):
    monkeypatch.setenv("KELPDIST_DEVICE", "numpy")


def rows(condition):
    return pytest.mark.parametrize("row", list(filter(condition, table.TABLE)), ids=repr)


def results(row, batch_size=25):
    """Without weights, and after a reset with them."""
    metric, found = row.make(metrics), []
    for weights in None, table.WEIGHTS:
        metric.reset_state()
        for start in range(0, table.ROWS, batch_size):
            part = slice(start, start + batch_size)
            own = None if weights is None else weights[part]
            metric.update_state(*(x[part] for x in table.DATA[row.data]), sample_weight=own)
        found.append(metric.result())
    return np.array(found)


def test_every_metric_has_a_row_and_an_oracle():
    classes = {name for name in metrics.__all__ if name[0].isupper()} - {"Metric"}
    assert classes == {row.kind for row in table.TABLE}
    assert all(row.keras or row.sklearn for row in table.TABLE)


@rows(lambda row: row.keras)
def test_it_matches_keras(row):
    assert_close(results(row), np.array(oracle.recorded()[repr(row)]), 2e-6)  # Theirs is float32.


@rows(lambda row: row.sklearn)
def test_it_matches_scikit_learn(row):
    theirs = pytest.importorskip("sklearn.metrics")
    y, p = table.DATA[row.data]
    y = y.astype(float) if row.data == "values" else y
    weights = None, table.WEIGHTS.astype(float)
    expected = [row.sklearn(theirs, y, p, sample_weight=each) for each in weights]
    assert_close(results(row), np.array(expected), 1e-12)


@rows(lambda row: row in WITH_STATE)
def test_the_batch_size_changes_only_the_rounding_of_float64(row):
    assert_close(results(row, 7), results(row, table.ROWS), 1e-14)


def all_at_once(chosen, device):
    """In one session's run, which also costs just one plan."""
    with kd.Graph().as_default():
        weights = kd.placeholder("float32", [None])
        data = {x: table.DATA[x] for x in sorted({row.data for row in chosen})}
        fed = {x: [kd.placeholder(y.dtype, [None, *y.shape[1:]]) for y in data[x]] for x in data}
        feeds = {x: y for name in data for x, y in zip(fed[name], data[name], strict=True)}
        made = [row.make(metrics) for row in chosen]
        updates = [m.update_state(*fed[r.data], weights) for m, r in zip(made, chosen, strict=True)]
        session = kd.Session(device=device, strict=True)
        for _ in range(2):
            session.run(updates, feeds | {weights: table.WEIGHTS})
        return {"state": [variable.numpy() for metric in made for variable in metric.variables]}


@table_jobs(quick=[Layout("010")])
def test_ranks_have_the_bits_of_one_process(jobs):
    chosen = table.TABLE if len(jobs) > 4 else WITH_STATE
    assert_same_bits(lambda: all_at_once(chosen, "cpu"), jobs)


def test_device_agrees_with_numpy(device):
    if device == "numpy":
        pytest.skip("it is the reference")
    assert_close(all_at_once(WITH_STATE, device), all_at_once(WITH_STATE, "numpy"), 1e-6)
