"""Schedules, weight decay and clipping, which all optimizers share."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import optimizers
from kelpdist.errors import ArgumentError, GraphError
from kelpdist.optimizers import schedules
from tests.cases import optimizers as table
from tests.optimizers import oracle
from tests.optimizers.problem import Problem, changes, ten_steps, values
from tests.support.ranks import assert_close, assert_ranks_agree


def rates(schedule, count=table.STEPS):
    return np.array(kd.Session(device="numpy").run([schedule(step) for step in range(count)]))


@pytest.mark.parametrize("name", table.SCHEDULES)
def test_schedules_match_keras(name):
    kind, args, options = table.SCHEDULES[name]
    schedule, recorded = getattr(schedules, kind)(*args, **options), oracle.recorded()
    assert oracle.arguments(type(schedule)) == recorded[f"arguments {kind}"]
    assert_close(rates(schedule), np.array(recorded[f"rates {name}"]), 1e-6)
    got = ten_steps(optimizers.SGD(schedule, 0.5, weight_decay=0.3))
    assert_close(got, [np.array(each) for each in recorded[f"schedule {name}"]], 1e-6)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (schedules.StepDecay(8, 2, 0.5), [8, 8, 4, 4, 2, 2]),
        (schedules.LinearDecay(8, 4), [8, 6, 4, 2, 0, 0]),
        (schedules.WarmUp(8, 4), [0, 2, 4, 6, 8, 8]),
        (schedules.WarmUp(schedules.LinearDecay(8, 2, 4), 2, 2), [2, 5, 8, 6, 4, 4]),
        (schedules.WarmUp(lambda step: 6 / (1 + step), 3), [0, 2, 4, 6, 3, 2]),
        (schedules.WarmUp(schedules.StepDecay(8, 3, 0.5), 0), [8, 8, 8, 4, 4, 4]),
    ],
)
def test_schedules_that_keras_lacks(schedule, expected):
    assert_close(rates(schedule, 6), np.array(expected, float))


def test_adabound_starts_from_a_rate_of_zero():
    assert np.isfinite(ten_steps(optimizers.AdaBound(schedules.WarmUp(0.01, 3)))[0]).all()


def test_centered_rmsprop_survives_a_steady_gradient():
    weight = kd.Variable(np.zeros(50, np.float32))
    slopes = np.linspace(10, 1000, 50, dtype=np.float32)
    train = optimizers.RMSprop(rho=0.6, centered=True).apply_gradients([(slopes, weight)])
    session = kd.Session(device="numpy")
    for _ in range(60):
        session.run(train)
    assert np.isfinite(weight.numpy()).all()


@pytest.mark.parametrize("name", [name for name in optimizers.BY_NAME if name != "lbfgs"])
def test_weight_decay_is_decoupled_and_spares_some(name):
    def step(weight_decay):
        with kd.Graph().as_default(), kd.name_scope("bias_layer"):
            names = "kernel", "bias", "listed", "unreached"
            *used, _ = weights = [kd.Variable(np.float64(2), name=each) for each in names]
            option = "adam_weight_decay" if name == "muon" else "weight_decay"  # No matrices.
            optimizer = optimizers.BY_NAME[name](0.1, **{option: weight_decay})
            optimizer.exclude_from_weight_decay([used[2]], ["bias"])
            kd.Session(device="numpy").run(optimizer.minimize(kd.add_n(used), weights))
            return np.array(values(weights))

    plain, decayed = step(0.0), step(0.5)
    assert_close(plain - decayed, np.array([0.1 * 0.5 * 2, 0, 0, 0]))
    assert decayed[3] == 2


def test_an_average_begins_with_its_variable_s_first_step():
    early, late, idle = weights = [kd.Variable(np.float64(8)) for _ in range(3)]
    optimizer, session = (
        optimizers.SGD(1.0, use_ema=True, ema_momentum=0.75),
        kd.Session(device="numpy"),
    )
    first, second, _ = (optimizer.minimize(x) for x in (early, early + late, idle))
    for train in (first, second, second):
        session.run(train)
    assert values(weights) == [5, 6, 8]
    optimizer.finalize_variable_values(weights)
    assert values(weights) == [(7 * 0.75 + 6 / 4) * 0.75 + 5 / 4, 7 * 0.75 + 6 / 4, 8]


def test_muon_leaves_tables_and_excluded_layers_to_adam():
    def stepped(optimizer):
        weights = [kd.Variable(np.eye(3) + 1, name=x) for x in ("embedding/w", "head/w", "body/w")]
        kd.Session(device="numpy").run(optimizer.minimize(kd.add_n(weights) ** 2))
        return values(weights)

    pairs = zip(
        stepped(optimizers.Muon(exclude_layers="^head")), stepped(optimizers.AdamW()), strict=True
    )
    assert [np.array_equal(*pair) for pair in pairs] == [True, True, False]


CLIPPED = {
    "clipvalue": lambda gs: [np.clip(g, -0.5, 0.5) for g in gs],
    "clipnorm": lambda gs: [g * min(1, 0.5 / np.linalg.norm(g)) for g in gs],
    "global_clipnorm": lambda gs: [g * 0.5 / np.hypot(*map(np.linalg.norm, gs)) for g in gs],
}


@pytest.mark.parametrize("way", CLIPPED)
def test_clipping_acts_after_the_reduction(way):
    (x, y), start = table.batches()[0], table.initial_weights()

    def program():
        problem = Problem()
        weights, errors = problem.model()
        problem.run(optimizers.SGD(1.0, **{way: 0.5}).minimize(kd.reduce_mean(errors)), [(x, y)])
        return [-change for change in changes(weights)]

    got = assert_ranks_agree(program)
    assert_close(got, CLIPPED[way](table.gradients(*start, x, y)))
    halves = [CLIPPED[way](table.gradients(*start, x[at], y[at])) for at in np.s_[:4, 4:]]
    assert np.abs(halves[0][0] + halves[1][0] - got[0]).max() > 0.05, "as clipping a rank would"


def excluding_too_late():
    optimizer = optimizers.AdamW()
    optimizer.minimize(kd.Variable(1.0) * 2)
    optimizer.exclude_from_weight_decay(var_names=["bias"])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (excluding_too_late, "before minimize or fit"),
        (lambda: optimizers.AdamW().exclude_from_weight_decay(["bias"]), "Use var_names"),
        (lambda: optimizers.AdamW().exclude_from_weight_decay(None, ["("]), "regular expr"),
        (lambda: optimizers.SGD(weight_decay=-1), "weight_decay must be"),
        (lambda: optimizers.SGD(clipnorm=1, clipvalue=1), "one way of clipping"),
        (lambda: optimizers.SGD(gradient_accumulation_steps=0), "at least 1"),
        (lambda: optimizers.SGD(use_ema=True, ema_momentum=2), "ema_momentum must be"),
        (lambda: optimizers.Muon(exclude_layers="("), "exclude_layers holds regular"),
        (lambda: optimizers.AdamW(beta1=0.5), "AdamW has no .* Did you mean 'beta_1'"),
        (lambda: schedules.CosineDecay(0.1, 0), "decay_steps must be"),
        (lambda: schedules.CosineDecay(0.1, 9, warmup_steps=3), "needs a warmup_target"),
        (lambda: schedules.PiecewiseConstantDecay([1, 2], [1, 2]), "need 3 values"),
        (lambda: schedules.PiecewiseConstantDecay([2, 1], [1, 2, 3]), "must increase"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises((ArgumentError, GraphError), match=message):
        mistake()
