"""A leaf whose rows lie on several ranks is sent to one of them."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import errors
from tests.support.plans import Classifier, calls_of, collectives_of, plan_of
from tests.support.ranks import assert_identical
from tests.support.same_bits import Layout, assert_same_bits

WIDE = {"features": 520, "hidden": 510, "classes": 300}


def test_a_small_batch_of_a_wide_layer_sends_rows_and_one_rank_multiplies_them():
    net = Classifier(**WIDE)
    plans = [plan_of(net.step, net.feeds(12), rank, 3) for rank in range(3)]
    assert [collectives_of(plan) for plan in plans] == [["all_to_all", "all_reduce"]] * 3
    products = [call for plan in plans for call in calls_of(plan, "matmul")]
    gradients = [call for call in products if "tree" in call.node.attrs]
    assert sorted(call.inputs[0].shape for call in gradients) == [(510, 12), (520, 12)]


@pytest.mark.parametrize("size", [2, 3, 4, 6, 8])
def test_a_small_model_sends_no_rows(size):
    net = Classifier()
    assert collectives_of(plan_of(net.step, net.feeds(64), 1, size)) == ["all_reduce"]


@pytest.mark.parametrize("size", [3, 8])
def test_a_convolution_sends_no_images_that_far_outweigh_its_gradient(size):
    x, kernel = kd.placeholder("float32", [None, 8, 8, 64]), kd.Variable(kd.ones([3, 3, 64, 64]))
    gradient = kd.gradients(kd.reduce_sum(kd.tanh(kd.conv2d(x, kernel, 1, "SAME"))), [kernel])
    plan = plan_of(gradient, {x: np.zeros((128, 8, 8, 64))}, 1, size)
    assert collectives_of(plan) == ["all_reduce"]


@pytest.mark.parametrize("layout", [Layout("000"), Layout("012"), Layout("011")], ids=repr)
def test_a_bad_label_on_any_rank_changes_nothing_even_if_it_holds_no_partial(layout):
    def program():
        net, session = Classifier(**WIDE), kd.Session(device="cpu")
        before = [each.numpy() for each in net.weights]
        for row in 0, 6, 11:
            feeds = net.feeds(12)
            feeds[net.y][row] = 300
            with pytest.raises(errors.OutOfRangeError, match="label 300"):
                session.run(net.train, feeds)
        assert_identical([each.numpy() for each in net.weights], before)
        session.run(net.train, net.feeds(12))
        return {"weights": [each.numpy() for each in net.weights]}

    assert np.isfinite(assert_same_bits(program, [layout])["weights"][0]).all()
