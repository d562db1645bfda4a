"""``precision`` in sessions and models: on many ranks, in reports, and in what is saved."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import console
from kelpdist.backends import native
from kelpdist.backends.numpy import NumpyBackend
from kelpdist.checkpoint import archive, snapshot
from kelpdist.checkpoint.values import Encoder
from kelpdist.comm.threads import run_on_threads
from kelpdist.errors import ArgumentError, CheckpointError, RankError
from tests.support.ranks import assert_identical, assert_ranks_agree

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(75, 3, 70)).astype("float32"), RNG.normal(size=(75, 5)).astype("float32")


def compiled(**options):
    kd.set_seed(0)
    layers = [kd.layers.Dense(90, "tanh"), kd.layers.Flatten(), kd.layers.Dense(5)]
    model = kd.Sequential([kd.Input(X.shape[1:]), *layers])
    model.compile("adam", "mse", **options)
    return model


def trained(precision="bfloat16"):
    model = compiled(precision=precision)
    return model.fit(X, Y, 37, verbose=0).history["loss"], model.get_weights()


@pytest.mark.parametrize("machines", [(), (0, 0, 2)])
def test_ranks_and_hosts_change_no_bit(machines):
    (loss,), _ = assert_ranks_agree(trained, sizes=(3,), machines=machines)
    (unrounded,), _ = trained("float32")
    assert loss != unrounded and loss == pytest.approx(unrounded, rel=2**-8)


@pytest.mark.slow
def test_ranks_with_and_without_the_instructions_change_no_bit(monkeypatch, capsys):
    (expected,), has_them = run_on_threads(trained, 1), native.pairs_are_faster
    monkeypatch.setattr(native, "pairs_are_faster", lambda x: kd.rank() == 0 and has_them(x))
    for got in run_on_threads(trained, 2):
        assert_identical(got, expected)
    assert "round differently" not in capsys.readouterr().err


def test_earlier_sizes_change_no_bit():
    x = kd.placeholder("float32", [None, None, 70])
    y = (layer := kd.layers.Dense(50))(x)
    fetches, used = [y, *kd.gradients(y * y, [x, layer.kernel])], kd.Session(precision="bfloat16")
    for length in range(3, 12):
        feeds = {x: RNG.normal(size=(9, length, 70))}
        fresh = kd.Session(precision="bfloat16")
        assert_identical(used.run(fetches, feeds), fresh.run(fetches, feeds))


def test_ranks_must_ask_for_one_precision():
    def program():
        with pytest.raises(RankError, match=r"float32 on ranks 0.* 2, bfloat16 on rank 1"):
            trained("bfloat16" if kd.rank() == 1 else "float32")

    run_on_threads(program, 3)


def test_emulation_is_noticed_once(monkeypatch, capsys):
    monkeypatch.setattr(console, "_noticed", set())
    kd.Session(device="numpy")
    assert not capsys.readouterr().err
    assert kd.Session(device="numpy", precision="bfloat16").precision == "bfloat16"
    kd.Session(device="numpy", precision="bfloat16")
    assert capsys.readouterr().err.count("no faster than float32") == 1


def test_emulation_is_noticed_on_other_ranks_too(monkeypatch, capsys):
    def program():
        x, session = (
            kd.placeholder("float32", [None]),
            kd.Session(device="numpy", precision="bfloat16"),
        )
        return [session.run(-x, {x: np.ones(rows)}) for rows in (3, 4)]

    monkeypatch.setattr(console, "_noticed", set())
    monkeypatch.setattr(NumpyBackend, "is_faster_in_bfloat16", lambda _: kd.rank() != 1)
    run_on_threads(program, 3)
    assert capsys.readouterr().err.count("no fast bfloat16 instructions on rank 1.") == 1


def test_an_unknown_precision_is_refused():
    for make in kd.Session, compiled:
        with pytest.raises(ArgumentError, match=r"precision.*bfloat16"):
            make(precision="float16")


def test_explain_names_it():
    assert "with products in bfloat16" in compiled(precision="bfloat16").explain(X, Y)
    assert "bfloat16" not in compiled().explain(X, Y)


def test_a_loaded_model_keeps_its_precision_unless_told(tmp_path):
    model = compiled(precision="bfloat16")
    model.save(path := tmp_path / "model.safetensors")
    expected, loaded = model.predict(X, verbose=0), kd.load_model(path)
    assert_identical(loaded.predict(X, verbose=0), expected)
    loaded.compile("sgd", "mse")
    assert_identical(loaded.predict(X, verbose=0), expected)
    loaded.compile("sgd", "mse", precision="float32")
    model.compile("sgd", "mse")
    assert_identical(loaded.predict(X, verbose=0), model.predict(X, verbose=0))
    assert not np.array_equal(loaded.predict(X, verbose=0), expected)


def test_a_run_resumes_only_in_its_precision(tmp_path):
    def fit(precision, epochs):
        with kd.Graph().as_default():
            callback = kd.callbacks.Checkpoint(tmp_path, max_to_keep=1)
            compiled(precision=precision).fit(X, Y, 75, epochs, 0, callback)

    fit("bfloat16", 1)
    with pytest.raises(CheckpointError, match="precision was bfloat16, and is now float32"):
        fit("float32", 2)

    # A checkpoint that names no precision is from a time when there was only one.
    stored = archive.read(path := next(tmp_path.glob("*.safetensors")))
    del (state := snapshot.state_of(stored))["own settings"]["precision"]
    stored.details["state"] = Encoder("state").encode(state)
    archive.write(path, stored)
    with pytest.raises(CheckpointError, match="precision was float32, and is now bfloat16"):
        fit("bfloat16", 2)
    fit("float32", 2)
