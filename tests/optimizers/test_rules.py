"""Every check that a row of tests/cases/optimizers.py gets."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import optimizers
from kelpdist.compiler.plan import Map
from tests.cases import optimizers as table
from tests.optimizers import oracle
from tests.optimizers.problem import Problem, changes, ten_steps, values
from tests.support.plans import plan_of
from tests.support.ranks import assert_close, assert_ranks_agree
from tests.support.same_bits import Layout, assert_same_bits, table_jobs

BY_NAME = {rule.name: rule for rule in table.RULES}
PLAIN = [rule for rule in table.RULES if "clip" not in rule.name and "ema" not in rule.name]
ONE_OF_EACH = [*{rule.kind: rule for rule in PLAIN}.values(), BY_NAME["ema, overwriting"]]


def rules(condition=lambda rule: True):
    return pytest.mark.parametrize("rule", list(filter(condition, table.RULES)), ids=repr)


def test_every_optimizer_has_a_name_and_an_oracle():
    classes = set(optimizers.__all__) - {"Optimizer", "get", "schedules"}
    assert {name.lower(): getattr(optimizers, name) for name in classes} == optimizers.BY_NAME
    assert classes - {"LBFGS"} == {rule.kind for rule in table.RULES}
    assert all(rule.torch or rule.keras or "Bound" in rule.kind for rule in table.RULES)
    assert all(type(optimizers.get(name)).__name__ == name for name in classes)


@pytest.mark.parametrize("name", oracle.CLASSES)
def test_arguments_and_defaults_are_those_of_keras(name):
    ours = oracle.arguments(getattr(optimizers, name))
    assert ours == oracle.recorded()[f"arguments {name}"][: len(ours)]


@rules(lambda rule: rule.torch)
def test_ten_steps_match_pytorch(rule):
    torch = pytest.importorskip("torch")
    start = table.initial_weights()
    w, b = weights = [torch.tensor(each, requires_grad=True) for each in start]
    theirs = getattr(torch.optim, rule.torch[0])(weights, **rule.torch[1])
    for x, y in table.batches():
        theirs.zero_grad()
        ((torch.tensor(x) @ w + b - torch.tensor(y)) ** 2).sum(1).mean().backward()
        theirs.step()
    expected = [new.detach().numpy() - old for new, old in zip(weights, start, strict=True)]
    assert_close(ten_steps(rule.make(optimizers)), expected)


@rules(lambda rule: rule.keras)
def test_ten_steps_match_keras(rule):
    # Keras rounds its settings to float32, in which 1 - 0.999 is good to five digits.
    expected = [np.array(each) for each in oracle.recorded()[f"rule {rule.name}"]]
    assert_close(ten_steps(rule.make(optimizers)), expected, 1e-5)


@pytest.mark.parametrize("shape", [(8, 24), (24, 8)])
def test_muon_matches_pytorch_as_far_as_its_bfloat16_goes(shape):
    torch = pytest.importorskip("torch")
    theirs = torch.zeros(shape, dtype=torch.float64, requires_grad=True)
    reference = torch.optim.Muon([theirs], 0.1, 0.3, adjust_lr_fn="match_rms_adamw")
    ours, gradient = kd.Variable(np.zeros(shape)), kd.placeholder("float64", shape)
    train = optimizers.Muon(0.1, weight_decay=0.3).apply_gradients([(gradient, ours)])
    session = kd.Session(device="numpy")
    for slope in np.random.default_rng(0).normal(size=(5, *shape)):
        theirs.grad = torch.tensor(slope)
        reference.step()
        session.run(train, {gradient: slope})
    assert_close(ours.numpy(), theirs.detach().numpy(), 2**-5)


@rules(lambda rule: "Bound" in rule.kind)
@pytest.mark.parametrize("decay", [1.0, 0.9])
def test_bounded_rules_match_the_paper(rule, decay):
    """Algorithms 2 and 3 of Luo et al., with the bias correction and no 1 / sqrt(t)."""
    alpha, final, gamma, beta_1, beta_2 = rule.options.values()
    start = np.concatenate([each.ravel() for each in table.initial_weights()])
    theta, m, v, largest, sides = start, 0, 0, 0, set()
    for t, batch in enumerate(table.batches(), 1):
        slopes = table.gradients(theta[:6].reshape(3, 2), theta[6:], *batch)
        g = np.concatenate([each.ravel() for each in slopes])
        m, v = beta_1 * m + (1 - beta_1) * g, beta_2 * v + (1 - beta_2) * g**2
        largest = np.maximum(largest, v) if rule.kind == "AMSBound" else v
        free = alpha * np.sqrt(1 - beta_2**t) / (1 - beta_1**t) / (np.sqrt(largest) + 1e-7)
        eta = np.clip(free, final - final / (gamma * t + 1), final + final / (gamma * t))
        theta = theta - decay ** (t - 1) * eta * m
        sides.update(np.sign(eta - free))
    assert sides == {-1, 0, 1}, "both bounds should act, and at times neither"
    rate = optimizers.schedules.ExponentialDecay(alpha, 1, decay)
    got = ten_steps(rule.make(optimizers, learning_rate=rate))
    assert_close(np.concatenate([each.ravel() for each in got]), theta - start)


def all_at_once(chosen, dtype, device, steps=table.STEPS):
    """Many optimizers in one run, which also costs just one plan."""
    with kd.Graph().as_default():
        problem, trains, state = Problem(dtype), [], []
        for rule in chosen:
            (weights, errors), optimizer = problem.model(), rule.make(optimizers)
            trains.append(optimizer.minimize(kd.reduce_mean(errors)))
            state += [*weights, *optimizer.variables]
        problem.run(trains, table.batches()[:steps], device)
        return values(state)


@table_jobs(quick=[Layout("010")])
def test_ranks_have_the_bits_of_one_process(jobs):
    assert_same_bits(lambda: {"state": all_at_once(table.RULES, "float32", "cpu", steps=3)}, jobs)


@pytest.mark.slow
def test_ranks_agree_on_numpy():
    assert_ranks_agree(lambda: all_at_once(ONE_OF_EACH, "float64", "numpy", steps=3))


@pytest.mark.on_opencl
def test_device_agrees_with_numpy(device):
    if device == "numpy":
        pytest.skip("it is the reference")
    expected = all_at_once(ONE_OF_EACH, "float32", "numpy")
    got = assert_ranks_agree(lambda: all_at_once(ONE_OF_EACH, "float32", device), sizes=[2])
    assert_close(got, expected)


def test_optimizers_in_one_run_do_not_disturb_each_other():
    problem = Problem()
    (first, a), (second, b) = problem.model(), problem.model()
    loss = kd.reduce_mean(a + b)
    problem.run([optimizers.Adam().minimize(loss, first), optimizers.SGD().minimize(loss, second)])
    assert_close(changes(first), ten_steps(optimizers.Adam()))
    assert_close(changes(second), ten_steps(optimizers.SGD()))


ELEMENTWISE = [rule for rule in ONE_OF_EACH if rule.kind != "Muon"]


@pytest.mark.parametrize("rule", [*ELEMENTWISE, BY_NAME["clipvalue"]], ids=repr)
@pytest.mark.parametrize(("size", "micro_batches"), [(1, None), (2, None), (2, 3)])
def test_an_update_is_one_loop_a_variable(rule, size, micro_batches):
    problem = Problem("float32")
    weights, errors = problem.model()
    optimizer = rule.make(optimizers, weight_decay=0.1, gradient_accumulation_steps=micro_batches)
    train = optimizer.minimize(kd.reduce_mean(errors), weight=problem.rows)
    feeds = dict(zip((problem.x, problem.y), table.batches()[0], strict=True))
    steps = plan_of([train], feeds, 0, size).steps
    for weight in weights:
        slots = {slot for slot in optimizer.variables if slot.shape == weight.shape}
        (update,) = (s for s in steps if {weight, *slots} & {v.buffer.owner for v in s.outputs})
        assert isinstance(update, Map)
        assert {view.buffer.owner for view in update.outputs} == {weight, *slots}
        readers = [s for s in steps if slots & {view.buffer.owner for view in s.inputs}]
        assert all(step is update for step in readers)
        assert weight in {view.buffer.owner for view in update.inputs}, "it should not be copied"
