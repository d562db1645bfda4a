"""A deleted model's session is freed, and nothing else depends on when that happens."""

import copy
import gc
import weakref

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import console
from kelpdist.comm.threads import run_on_threads
from kelpdist.memory import limits
from kelpdist.training import lifetime

X = np.ones((4, 130), "float32")


@pytest.fixture(autouse=True)
def no_automatic_collection():
    gc.disable()
    yield
    gc.enable()


def trained(*layers):
    model = kd.Sequential([*layers, kd.layers.Dense(130, kernel_regularizer="l2")])
    model.compile("adam", "mse", device="cpu")
    model.fit(X, X, verbose=0)
    return model


def test_the_next_model_frees_plans_and_shared_buffers(monkeypatch):
    def program():
        session = (model := trained())._runner.session
        gone = [weakref.ref(each) for each in (session, session._plans._shared_state.arena)]
        variables = kd.global_variables()
        before = kd.fingerprint(variables)
        del model, session
        kd.comm.world().all_gather_object(None)
        trained()
        assert [each() for each in gone] == [None, None]
        assert kd.fingerprint(kd.global_variables()[: len(variables)]) == before

    monkeypatch.setattr(limits, "_WORTH_COLLECTING_BYTES", 0)
    run_on_threads(program, 2)


def test_a_deleted_model_is_still_a_layer_of_another():
    inputs = kd.Input([130])
    outputs = trained()(inputs)
    gc.collect()
    (inner,) = (model := kd.Model(inputs, outputs)).layers
    model.compile("sgd", "mse")
    assert model.evaluate(X, X) == inner.evaluate(X, X) > np.mean((model.predict(X) - X) ** 2)


def test_a_copy_of_a_model_has_its_own_graph():
    model = copy.deepcopy(kd.Sequential([kd.Input([130]), kd.layers.Dense(2)]))
    assert kd.Model(model.inputs, model.outputs).layers == [model]


def test_there_is_one_notice_of_what_only_deleted_models_hold(monkeypatch, capsys):
    monkeypatch.setattr(limits, "_WORTH_COLLECTING_BYTES", 0)
    monkeypatch.setattr(lifetime, "_WORTH_A_NOTICE_BYTES", 4 * 130 * 130 * 11 // 2)
    monkeypatch.setattr(console, "_noticed", set())
    # Weights and Adam's slots make 6 matrices, but the second model keeps one of them.
    first = trained(shared := kd.layers.Dense(130))
    del first
    second = trained(shared)
    assert not capsys.readouterr().err
    del second
    trained(), trained()
    assert capsys.readouterr().err.count("kd.reset_default_graph()") == 1


def test_a_reset_frees_large_variables_at_once():
    storage = weakref.ref(kd.Variable(np.zeros(2**22)).storage)
    kd.reset_default_graph()
    assert storage() is None
