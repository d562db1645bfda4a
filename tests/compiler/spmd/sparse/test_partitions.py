"""A partitioned table's values: making, reading, setting, saving and restoring them."""

import tracemalloc

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.checkpoint import archive
from kelpdist.comm.threads import run_on_threads
from kelpdist.errors import ArgumentError, OutOfRangeError, RankError
from kelpdist.optimizers import Adagrad, Adam
from kelpdist.runtime.faults import drift
from tests.compiler.spmd.sparse.models import ROWS, WIDTH, Problem, batches
from tests.support.ranks import assert_close, assert_identical

X = np.concatenate(batches(3))
Y = np.sin(X[:, :1] * 1.0)


@pytest.fixture(autouse=True)
def no_compilation(monkeypatch):
    monkeypatch.setenv("KELPDIST_DEVICE", "numpy")


def dealt_table(rows, width, **options):
    layer = kd.layers.Embedding(rows, width, **options)
    kd.Session(device="numpy").run(layer(np.array([1])))
    return layer


def new_model():
    table = kd.layers.Embedding(ROWS, WIDTH, partitioned=True, dtype="float64")
    model = kd.Sequential([table, kd.layers.Flatten(), kd.layers.Dense(1)])
    model.compile(Adam(0.01, lazy=True), "mse", device="numpy")
    return model


def fit(model, epochs, *callbacks):
    model.fit(X, Y, 7, epochs, 0, list(callbacks), shuffle=False)
    return model.get_weights()


@pytest.mark.parametrize(
    "initializer",
    ["uniform", "random_normal", "glorot_uniform", kd.initializers.Constant(np.arange(7))],
)
def test_initial_values_are_those_of_a_whole_table(initializer):
    def program(partitioned):
        options = {"embeddings_initializer": initializer, "partitioned": partitioned}
        return dealt_table(10_000, 7, **options).get_weights()

    (expected,) = run_on_threads(lambda: program(False), 1)
    for size in (1, 3):
        assert_identical(run_on_threads(lambda: program(True), size), [expected] * size)


@pytest.mark.filterwarnings("ignore:The ranks differ in the seed")
def test_initial_values_follow_rank_zeros_seed_on_any_rank_count():
    def program():
        kd.get_default_graph().random.reseed(kd.rank())
        options = {"embeddings_initializer": "truncated_normal", "partitioned": True}
        return dealt_table(10_000, 7, **options).get_weights()

    assert_identical(run_on_threads(program, 4), run_on_threads(program, 1) * 4)


def test_no_rank_ever_holds_the_whole_table():
    def program():
        layer = kd.layers.Embedding(200_000, 10, partitioned=True)
        ids = kd.placeholder("int64", [None])
        step = Adagrad().minimize(kd.reduce_sum(layer(ids)))
        kd.Session(device="numpy").run(step, {ids: np.arange(8)})

    tracemalloc.start()
    try:
        run_on_threads(program, 4)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # All four together: the table, its slot, and a part on its way in for each.
    assert peak < 3.5 * 8_000_000


def test_an_initializer_that_needs_the_whole_table_is_refused():
    with pytest.raises(ArgumentError, match="a few rows at a time"):
        dealt_table(9, 3, embeddings_initializer="orthogonal", partitioned=True)


@pytest.mark.parametrize("setters", [(0, 1, 2), (0,), (1,)])
def test_set_weights_takes_rank_zeros_and_the_initializer_resets(setters):
    def program():
        layer = dealt_table(5, 2, partitioned=True)
        initial, session = layer.get_weights()[0], kd.Session(device="numpy")
        if kd.rank() in setters:
            layer.set_weights([np.arange(10.0).reshape(5, 2) + kd.rank()])
        expected = np.arange(10, dtype="f").reshape(5, 2) if 0 in setters else initial
        assert_identical(layer.get_weights()[0], expected)
        assert_identical(session.run(layer(np.arange(5))), expected)
        session.run(layer.embeddings.initializer)
        assert_identical(layer.get_weights()[0], initial)

    run_on_threads(program, 3)


def test_the_drift_check_passes_over_parts(monkeypatch):
    monkeypatch.setattr(drift, "PERIOD", 1)
    first, second = run_on_threads(lambda: Problem(Adagrad(), partitioned=True).train(), 2)
    assert_identical(first, second)


def test_a_savers_checkpoint_moves_between_rank_counts(tmp_path):
    def stage(data, restore, partitioned=True):
        problem, session = Problem(Adagrad(0.1), partitioned=partitioned), kd.Session()
        saver = kd.Saver({str(at): v for at, v in enumerate(kd.global_variables())})
        if restore:
            saver.restore(session, tmp_path / "model")
        state = problem.train(data=data)[1]
        saver.save(session, tmp_path / "model")
        return state

    data = batches(3)
    (expected,) = run_on_threads(lambda: stage(data, False, partitioned=False), 1)
    run_on_threads(lambda: stage(data[:1], False), 3)
    run_on_threads(lambda: stage(data[1:2], True, partitioned=False), 2)
    assert_close(run_on_threads(lambda: stage(data[2:], True), 4)[3], expected)


def test_fit_resumes_on_another_rank_count(tmp_path):
    def stage(epochs):
        return fit(new_model(), epochs, kd.callbacks.Checkpoint(tmp_path))

    (expected,) = run_on_threads(lambda: fit(new_model(), 2), 1)
    run_on_threads(lambda: stage(1), 3)
    assert_close(run_on_threads(lambda: stage(2), 2)[1], expected)


@pytest.mark.parametrize(("hurried", "steps"), [(0, [2, 3]), (1, [3])])
def test_rank_zeros_clock_decides_when_all_save(hurried, steps, tmp_path):
    def program():
        seconds = 1e-9 if kd.rank() == hurried else 1e9
        fit(new_model(), 1, kd.callbacks.Checkpoint(tmp_path, every_seconds=seconds))

    run_on_threads(program, 2)
    assert sorted(path.stem for path in tmp_path.glob("step-*")) == [f"step-{n}" for n in steps]


def test_saved_models_and_weights_load_on_any_rank_count(tmp_path):
    def train():
        fit(model := new_model(), 1)
        model.save(tmp_path / "model")
        model.save_weights(tmp_path / "weights")
        return model.get_weights(), model.predict(X)

    def load():
        model, twin = kd.load_model(tmp_path / "model"), new_model()
        twin.predict(X)
        twin.load_weights(tmp_path / "weights")
        kd.Session().run(kd.variables_initializer(model.weights))
        held = model.weights[0].part(kd.rank(), kd.size()).shape[0]
        return held, [(each.get_weights(), each.predict(X)) for each in (model, twin)]

    expected = run_on_threads(train, 3)[0]
    assert_identical(list(archive.read(tmp_path / "weights").arrays.values()), expected[0])
    (first, got), (second, _) = run_on_threads(load, 2)
    assert (first, second) == (51, 50)
    assert_close(got, [expected] * 2)


@pytest.mark.parametrize("rank", [0, 1])
def test_what_one_rank_cannot_do_alone_is_an_error_and_training_goes_on(rank, tmp_path):
    def program():
        fit(model := new_model(), 1)
        calls = [
            model.get_weights,
            lambda: model.predict(X),
            lambda: model.evaluate(X, Y),
            lambda: model.save(tmp_path / "model"),
            lambda: model.save_weights(tmp_path / "weights"),
            lambda: kd.Saver().save(kd.Session(), tmp_path / "saver"),
        ]
        for call in calls if kd.rank() == rank else ():
            with pytest.raises(RankError, match=r"embeddings.* is partitioned.* on every rank"):
                call()
        return fit(model, 1)

    first, second = run_on_threads(program, 2)
    assert_identical(first, second)
    assert not list(tmp_path.iterdir())


@pytest.mark.on_opencl
@pytest.mark.parametrize("size", [2, 7])
def test_an_error_in_one_owners_rows_is_raised_by_all_and_changes_nothing(size, device):
    def program():
        layer = kd.layers.Layer(dtype="float64")
        table = layer.add_weight([6], "zeros", partitioned=True)
        table.set_value([0, 1, 2, 3, 4, 0])
        step = kd.group(kd.assign(table, kd.gather(np.arange(1.0, 6), kd.cast(table, "int64"))))
        session = kd.Session(device=device)
        session.run(step)
        with pytest.raises(OutOfRangeError, match="index 5"):
            session.run(step)
        return table.numpy().tolist()

    assert run_on_threads(program, size) == [[1, 2, 3, 4, 5, 1]] * size
