"""``kd.sweep``: independent trials, whose results do not depend on the ranks."""

import gc
import random
import weakref

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import errors, layers
from kelpdist.comm.threads import run_on_threads
from tests.support import jobs
from tests.support.ranks import assert_identical

X = np.random.default_rng(0).normal(size=(12, 3))


def compiled(rate=0.1):
    model = kd.Sequential([kd.Input([3]), layers.Dense(4), layers.Dropout(0.2), layers.Dense(3)])
    model.compile(kd.optimizers.SGD(rate), "mse", device="numpy")
    return model


def train(rate):
    model = compiled(rate)
    history = model.fit(X, X, batch_size=4, verbose=0)
    return history.history["loss"], model.get_weights(), kd.rank(), kd.size()


def test_each_trial_is_a_new_program_on_any_number_of_ranks():
    rates, expected = [0.1, 0.01, 0.1, 0.2], []
    kd.set_seed(7)
    for rate in rates:
        kd.reset_default_graph()
        expected.append(train(rate))
    for size in (1, 3, 5):
        for results in run_on_threads(lambda: kd.sweep(train, iter(rates)), size):
            assert_identical(results, expected)


def test_trials_that_share_a_loader_or_an_optimizer_do_not_affect_each_other():
    loader = kd.data.DataLoader(list(zip(X, X, strict=True)), 4, shuffle=True)
    sampler = kd.data.ShuffledBatchSampler(12, 4)
    optimizer, graphs = kd.optimizers.Adam(gradient_accumulation_steps=3), []

    def trial(_):
        graphs.append(weakref.ref(kd.get_default_graph()))
        (model := compiled()).compile(optimizer, "mse", device="numpy")
        model.fit(loader, epochs=2, verbose=0)
        return model.get_weights(), np.array(list(sampler))

    first, second = kd.sweep(trial, range(2))
    assert_identical(second, first)
    assert loader.epoch == 0 and not any(graph() for graph in graphs)


def test_a_trial_leaves_nothing_to_the_next_or_to_the_caller():
    def trial(seed):
        drawn = compiled().get_weights()[0].sum(), random.random(), np.random.random()
        kd.set_seed(seed)
        kd.reset_default_graph()
        return drawn, compiled().get_weights()[0].sum()

    before = random.getstate(), str(np.random.get_state())
    with kd.Session() as session, kd.name_scope("outer"):
        first, second = kd.sweep(trial, [1, 2])
        assert kd.get_default_graph() is session.graph
    assert (first[0] == second[0], first[1] == second[1]) == (True, False)
    assert (session.graph.tensors, kd.Graph().random.seed) == ({}, 0)
    assert (random.getstate(), str(np.random.get_state())) == before


def test_a_trials_graph_plans_and_buffers_are_freed(device):
    held = []

    def trial(fails):
        assert [each() for each in held] == [None] * len(held)
        model = compiled()
        model.compile("sgd", "mse", device=device)
        history, session = model.fit(X, X, verbose=0), model._runner.session
        parts = session.graph, *session._plans.entries.values(), model.weights[0].storage.peek()
        held.extend(map(weakref.ref, parts))
        return 1 / 0 if fails else history

    gc.disable()
    try:
        with pytest.warns(errors.KelpWarning, match="ZeroDivisionError"):
            first, _, last = kd.sweep(trial, [False, True, False])
    finally:
        gc.enable()
    assert first.history == last.history
    assert [each() for each in held] == [None] * 9


def test_a_failed_trial_is_named_and_the_others_are_kept(capsys):
    trials = {"good": lambda: lambda: 5, "diverges": lambda: train(1e30), "exits": exit}
    trials |= {"model": compiled, "generator": lambda: (x for x in X)}
    with pytest.warns(errors.KelpWarning, match="trial 'diverges' failed with NonFinite") as seen:
        everyones = run_on_threads(lambda: kd.sweep(lambda call: call(), trials), 2)
    assert (len(seen), capsys.readouterr().err.count("Traceback")) == (1, 4)
    for results in everyones:
        assert (list(results), results["good"]()) == (list(trials), 5)
        assert all(isinstance(results[name], errors.TrialError) for name in list(trials)[1:])
        assert "in train\n" in results["diverges"].traceback
        assert "Return model.get_weights()" in str(results["model"])


def test_a_trial_cannot_train_the_callers_model():
    model, layer = compiled(), layers.Dense(1)
    model.predict(X), layer(X)
    uses = [model.predict, compiled().predict, lambda x: kd.Sequential([layer]).predict(x)]
    for use in uses:
        with pytest.raises(errors.TrialError, match=r"No trial .* made outside it"):
            kd.sweep(use, [X])


def test_bad_arguments():
    assert (kd.sweep(train, []), kd.sweep(train, {})) == ([], {})
    for arguments in [([1], train), (train, 3), (train, {1, 2}), (train, "ab")]:
        with pytest.raises(errors.ArgumentError, match="takes a function, and a list"):
            kd.sweep(*arguments)
    with pytest.raises(errors.RankError, match="different trials"):
        run_on_threads(lambda: kd.sweep(train, [{"rates": np.full(1, kd.rank())}]), 2)


def test_one_rank_may_sweep_alone():
    def program():
        found = kd.sweep(abs, [-1, -2]) if kd.rank() == 0 else None
        return found, kd.sweep(lambda n: kd.sweep(abs, range(n)), [1, 2])

    assert run_on_threads(program, 2) == [([1, 2], [[0], [0, 1]]), (None, [[0], [0, 1]])]


JOB = """
    import dataclasses, time
    import numpy as np
    import kelpdist as kd

    x = np.random.default_rng(0).uniform(1, 2, size=(12, 3))

    @dataclasses.dataclass
    class Score:
        fingerprint: str

    def build(rate, *more):
        model = kd.Sequential([kd.Input([3]), *more, kd.layers.Dense(3)])
        model.compile(kd.optimizers.SGD(rate), "mse")
        return model

    def trial(rate):
        model = build(rate)
        model.fit(x, x, 4, verbose=0, callbacks=kd.callbacks.Checkpoint(f"{ranks}/{rate}"))
        model.save(f"{ranks}/{rate}.safetensors")
        kd.print(f"trained {rate}\\n", end="")
        time.sleep(2.5 * (rate == 0.02 and ranks > 1))
        return Score(kd.fingerprint(kd.load_model(f"{ranks}/{rate}.safetensors").weights))

    ranks = kd.size()
    build(0.1).fit(x, x, verbose=0)
    kd.set_timeout(1)
    scores = kd.sweep(trial, [0.01, 0.02, -1, 0.03])
    kd.set_timeout(60)
    assert [type(each) for each in scores] == [Score, Score, kd.errors.TrialError, Score]
    kd.print(scores)

    kd.set_seed(kd.rank())
    kd.reset_default_graph()
    x[9, 0] = -1
    model = build(0.1 / (1 + kd.rank()), lambda x: kd.log(kd.debug_print(x[:, 0], "x")[:, None]))
    try:
        model.fit(x, x, 6, shuffle=False, verbose=0)
    except kd.errors.NonFiniteError as error:
        kd.print(error)
"""


@pytest.mark.slow
def test_under_mpirun(tmp_path):
    alone, job = (jobs.run_script(JOB, tmp_path, ranks) for ranks in (None, 3))
    assert sorted(job.stdout.splitlines()) == sorted(alone.stdout.splitlines())
    assert (job.stdout.count("trained"), job.stdout.count("x: [")) == (3, 2)
    assert "row 9 of the data: log(-1) gives NaN" in job.stdout
    for said in ["trial 2 (-1) failed:", "the seed: 0, 1, 2.", "learning_rate': 0.1, 0.05, 0.03"]:
        assert job.stderr.count(said) == 1
    assert "has waited" not in job.stderr


@pytest.mark.slow
def test_when_a_trial_saves_and_stops_all_ranks_do(tmp_path):
    source = """
        import os, signal
        import numpy as np
        import kelpdist as kd

        class Preempt(kd.callbacks.Callback):
            def on_epoch_end(self, epoch, logs):
                if epoch == 0:
                    os.kill(os.getpid(), signal.SIGUSR1)

        def trial(is_preempted):
            model, x = kd.Sequential([kd.layers.Dense(1)]), np.ones((4, 1))
            model.compile("sgd", "mse", device="numpy")
            callbacks = [kd.callbacks.Checkpoint(str(is_preempted)), *[Preempt()] * is_preempted]
            return model.fit(x, x, epochs=3, verbose=0, callbacks=callbacks).history["loss"]

        first, second = kd.sweep(trial, [False, True])
        kd.print(first == second, len(first))
    """
    stopped = jobs.run_script(source, tmp_path, 2, check=False)
    assert (stopped.returncode, stopped.stdout.count("True")) == (75, 0)
    assert "Traceback" not in stopped.stderr
    assert jobs.run_script(source, tmp_path, 2).stdout == "True 3\n"


@pytest.mark.slow
def test_ctrl_c_does_not_wait_for_the_remaining_trials(tmp_path):
    source = """
        import signal
        import kelpdist as kd

        def trial(number):
            signal.raise_signal(signal.SIGINT)
            print("went on")

        try:
            kd.sweep(trial, range(2))
        except KeyboardInterrupt:
            kd.print(kd.sweep(abs, [-1, -2]))
    """
    assert jobs.run_script(source, tmp_path, 2).stdout == "[1, 2]\n"
