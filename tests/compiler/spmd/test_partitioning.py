"""What each rank computes, and how often the ranks talk."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.compiler.plan import Map
from tests.support.plans import Classifier, calls_of, collectives_of, plan_of


def normalize(x):
    mean = kd.reduce_mean(x, 0)
    return (x - mean) * kd.rsqrt(kd.reduce_mean(x * x, 0) - mean * mean + 1e-3)


def test_gradients_loss_and_metrics_travel_in_one_message():
    net = Classifier()
    assert collectives_of(plan_of(net.step, net.feeds(16), 1, 4)) == ["all_reduce"]


def test_batch_statistics_cost_one_more_message_each_way():
    net = Classifier(normalize)
    assert collectives_of(plan_of(net.step, net.feeds(16), 1, 4)) == ["all_reduce"] * 3


def test_fetched_rows_cost_one_gather():
    net = Classifier()
    assert collectives_of(plan_of([net.logits, net.logits * 2], net.feeds(9), 0, 2)) == [
        "all_gather"
    ]


def test_unlike_ranks_share_all_updates_in_one_more_message():
    net = Classifier()
    assert collectives_of(plan_of(net.step, net.feeds(16), 1, 4, alike=False)) == [
        "all_reduce",
        "all_gather",
    ]


@pytest.mark.parametrize(("rows", "size"), [(16, 1), (3, 4)])
def test_one_rank_or_a_short_batch_sends_nothing(rows, size):
    net = Classifier(normalize)
    assert collectives_of(plan_of(net.step, net.feeds(rows), 0, size)) == []


def test_a_shared_weight_is_sent_once():
    x, w = kd.placeholder("float32", [None, 32]), kd.Variable(np.eye(32, dtype="float32"))
    loss = kd.reduce_sum(kd.tanh(kd.tanh(x @ w) @ w) @ w) + kd.reduce_sum(w * w)
    plan = plan_of(kd.gradients(loss, w), {x: np.ones((64, 32))}, 0, 2)
    (exchange,) = plan.phases[0].collectives
    assert exchange.message.size == 32 * 32 + 1


@pytest.mark.parametrize(("rank", "share"), [(0, 26), (2, 26), (3, 25)])
def test_a_rank_computes_only_its_rows(rank, share):
    net = Classifier(lambda x: kd.dropout(normalize(x), 0.5))
    plan = plan_of(net.step, net.feeds(103), rank, 4)
    products = sorted((s.inputs[0].shape, s.inputs[1].shape) for s in calls_of(plan, "matmul"))
    forward = [((share, 20), (20, 30)), ((share, 30), (30, 5))]
    backward = [((share, 5), (5, 30)), ((30, share), (share, 5)), ((20, share), (share, 30))]
    assert products == sorted(forward + backward)
    assert not any(103 in view.shape for step in plan.steps for view in step.outputs)


@pytest.mark.parametrize("size", [1, 2])
def test_adam_passes_over_each_variable_once(size):
    net = Classifier()
    steps = plan_of([net.train], net.feeds(16), 0, size).steps
    for weight in net.weights:
        slots = {net.optimizer.slot(weight, name) for name in "mv"}
        (update,) = (s for s in steps if slots & {v.buffer.owner for v in (*s.inputs, *s.outputs)})
        assert isinstance(update, Map)
        assert {view.buffer.owner for view in update.outputs} == {weight, *slots}
        assert weight in {view.buffer.owner for view in update.inputs}, "it should not be copied"
