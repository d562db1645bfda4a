import math

import pytest

import kelpdist as kd
from benchmarks import heat
from benchmarks.contenders import CONTENDERS
from benchmarks.frameworks import Seat, with_kelpdist
from benchmarks.team import Settings, Team
from benchmarks.workloads import BLOCKS, WORKLOADS

LARGE = ["gpt", "resnet", "resnet18"]


@pytest.fixture(autouse=True)
def no_compilation(monkeypatch):
    monkeypatch.setenv("KELPDIST_DEVICE", "numpy")


@pytest.fixture
def torch():
    """With its settings for the whole process put back, which ``build`` changes."""
    torch = pytest.importorskip("torch")
    threads = torch.get_num_threads()
    yield torch
    torch.set_flush_denormal(False)
    torch.set_num_threads(threads)


def checked_losses(framework, workload, variant=""):
    trainer = framework.build(workload, Seat(variant, 0, 1, 1, ""))
    return [trainer.checked_step(batch) for batch in workload.batches(heat.CHECKED_STEPS)]


@pytest.mark.parametrize(
    ("name", "rows", "count"),
    [("gpt", 16, 3_225_665), ("resnet", 128, 272_474), ("resnet18", 32, 11_173_962)],
)
def test_the_models_have_their_usual_sizes(name, rows, count):
    workload = WORKLOADS[name](1, None)
    assert (workload.batch_size, sum(map(math.prod, workload.shapes))) == (rows, count)


@pytest.mark.parametrize("name", LARGE)
def test_kelpdist_trains_every_weight_of_a_narrow_model(name):
    workload = WORKLOADS[name](0.01, 2)
    with_kelpdist.MODELS[name](workload)
    trained = sum(variable.numpy().size for variable in kd.trainable_variables())
    assert trained == sum(map(math.prod, workload.shapes))


@pytest.mark.parametrize("name", LARGE)
def test_pytorch_trains_the_same_model(name, torch):
    from benchmarks.frameworks import with_torch

    workload = WORKLOADS[name](0.125, 3)
    ours = checked_losses(with_kelpdist, workload)
    assert checked_losses(with_torch, workload) == pytest.approx(ours, rel=heat.TOLERANCE)


@pytest.mark.parametrize("name", ["autoencoder", "mlp", "gpt", "resnet"])
def test_autocast_rounds_within_its_tolerance(name, torch):
    from benchmarks.frameworks import with_torch

    workload = WORKLOADS[name](0.125, 3)
    exact, rounded = (checked_losses(with_torch, workload, variant) for variant in ("", "bfloat16"))
    assert rounded != exact
    assert rounded == pytest.approx(exact, rel=heat.bfloat16_tolerance(workload))


@pytest.mark.parametrize("name", ["gpt", "resnet18"])
def test_jax_trains_the_same_model(name):
    if missing := CONTENDERS["jax"].missing():
        pytest.skip(f"{missing} is not installed")
    with Team(CONTENDERS["jax"], name, Settings(1, 0.125, 3)) as team:
        (reply,) = team.ask("check", heat.CHECKED_STEPS)
    ours = checked_losses(with_kelpdist, WORKLOADS[name](0.125, 3))
    assert reply["losses"] == pytest.approx(ours, rel=heat.TOLERANCE)


@pytest.mark.parametrize("name", LARGE)
def test_the_flops_are_those_that_pytorch_counts(name, torch):
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    from benchmarks.frameworks import torch_models

    workload = WORKLOADS[name](0.125, 3)
    model, (batch,) = torch_models.MODELS[name](workload), workload.batches(1)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(*map(torch.from_numpy, batch)).backward()
    # Unfused attention also multiplies the pairs that the mask hides: two products, three times.
    masked = BLOCKS * 3 * math.comb(128, 2) * 32 * 2 * 2 * 3 if name == "gpt" else 0
    assert workload.matrix_flops == counter.get_total_flops() - masked


def test_our_bfloat16_rounds_within_its_tolerance():
    workload = WORKLOADS["autoencoder"](0.125, 3)
    exact, rounded = (checked_losses(with_kelpdist, workload, x) for x in ("", "bfloat16"))
    assert rounded != exact
    assert rounded == pytest.approx(exact, rel=heat.bfloat16_tolerance(workload))


def test_autocast_is_raced_on_the_dense_and_the_large_workloads():
    runs = CONTENDERS["torch-bfloat16"].runs
    raced = [name for name, define in WORKLOADS.items() if runs(define(1, None))]
    assert raced == ["autoencoder", "mlp", *LARGE]
