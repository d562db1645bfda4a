"""Every check that a row of tests/cases/layers_*.py gets."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import layers, nesting
from tests.support.layer_table import RATE, families
from tests.support.op_table import weighted_total
from tests.support.ranks import assert_close, assert_identical, assert_ranks_agree
from tests.support.same_bits import Layout, assert_same_bits, table_jobs

FAMILIES = families()
ROWS = [row for module in FAMILIES.values() for row in module.ROWS]
every_row = pytest.mark.parametrize("row", ROWS, ids=repr)


@pytest.mark.parametrize("row", [row for row in ROWS if row.twin], ids=repr)
def test_values_gradients_and_ten_steps_match_pytorch(row):
    torch = pytest.importorskip("torch")
    layer, feeds, fetches = row.step("float64")
    inputs = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in feeds.values()]
    weights = [torch.tensor(w.numpy(), requires_grad=w.trainable) for w in layer.weights]
    trainable = [weight for weight in weights if weight.requires_grad]
    sources = [*(x for x in inputs if x.requires_grad), *trainable]
    session = kd.Session(device="numpy")
    for _ in range(10):
        outputs = nesting.leaves(row.twin(torch, weights, *inputs))
        spread = (torch.arange(y.numel(), dtype=y.dtype).cos() for y in outputs)
        loss = sum(y.sin().flatten() @ each for y, each in zip(outputs, spread, strict=True))
        gradients = torch.autograd.grad(loss, sources)
        expected = [each.detach().numpy().copy() for each in (*outputs, *gradients)]
        assert_close(session.run(fetches, feeds)[:2], expected)
        for weight, gradient in zip(reversed(trainable), reversed(gradients), strict=False):
            weight.data -= RATE * gradient
    assert_close(layer.get_weights(), [weight.detach().numpy() for weight in weights])


@every_row
def test_gradients_match_finite_differences(row):
    layer, feeds, (outputs, gradients, _) = row.step("float64")
    session, rng = kd.Session(device="numpy"), np.random.default_rng(0)
    start = layer.get_weights()
    sources = {x: array for x, array in feeds.items() if x.dtype.kind == "f"}
    sources |= {weight: weight.numpy() for weight in layer.trainable_weights}

    def run(moved):
        kd.set_seed(0)  # The same random draws each time.
        layer.set_weights(start)
        for weight in layer.weights:
            weight.set_value(moved.pop(weight, weight.numpy()))
        values, slopes = session.run([outputs, gradients], feeds | moved)
        return weighted_total([np.sin(value) for value in values]), slopes

    for (source, value), gradient in zip(sources.items(), run({})[1], strict=True):
        way = rng.normal(size=value.shape)
        above, below = (run({source: value + step * way})[0] for step in (1e-6, -1e-6))
        assert np.sum(gradient * way) == pytest.approx((above - below) / 2e-6, rel=1e-6, abs=1e-7)


@pytest.mark.slow
@every_row
def test_ranks_agree_on_numpy(row):
    assert_ranks_agree(lambda: row.trained("float64", 2, device="numpy", strict=True))


def run_family(family, device):
    """One plan for the whole family, since each plan costs a run of the device's compiler."""
    with kd.Graph().as_default():
        built = {row.name: row.step("float32") for row in FAMILIES[family].ROWS}
        feeds = {x: array for _, fed, _ in built.values() for x, array in fed.items()}
        session = kd.Session(device=device, strict=True)
        got = session.run({name: b[2] for name, b in built.items()}, feeds)
        return {name: [got[name][:2], built[name][0].get_weights()] for name in built}


@table_jobs(quick=[Layout("010")])
@pytest.mark.parametrize("family", FAMILIES)
def test_ranks_have_the_bits_of_one_process_and_nothing_runs_whole(family, jobs):
    assert_same_bits(lambda: run_family(family, "cpu"), jobs)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.on_opencl
def test_device_agrees_with_numpy(family, device):
    if device == "numpy":
        pytest.skip("it is the reference")

    got, wrong = run_family(family, device), {}
    for name, expected in run_family(family, "numpy").items():
        try:
            assert_close(got[name], expected)
        except AssertionError as error:
            wrong[name] = str(error)
    assert not wrong, "\n".join(f"{name}: {error}" for name, error in wrong.items())


@every_row
def test_a_saved_model_computes_the_same(row, tmp_path):
    _, outputs, feeds = row.build("float32")
    kd.Model(list(feeds), outputs).save(tmp_path / "model")
    kd.set_seed(0)
    expected = kd.Session(device="numpy").run(outputs, feeds)
    with kd.Graph().as_default():
        loaded = kd.load_model(tmp_path / "model")
        fed = dict(zip(loaded.inputs, feeds.values(), strict=True))
        assert_identical(kd.Session(device="numpy").run(loaded.outputs, fed), expected)


def test_every_layer_has_a_row():
    assert len({row.name for row in ROWS}) == len(ROWS)
    public = {getattr(layers, name) for name in layers.__all__}
    public -= {layers.Layer, layers.KeyValueCache}
    assert {each for each in public if isinstance(each, type)} <= {type(r.make()) for r in ROWS}
