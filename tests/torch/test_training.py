"""A step does to the module and the optimizer what eager PyTorch does, and both stay the truth."""

import copy
import dataclasses
import signal
import warnings

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.errors import ArgumentError, DTypeError, OutOfRangeError
from tests.support.plans import last_plan_of

torch = pytest.importorskip("torch")

from torch import nn, optim  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from tests.support.eager import Twins, batch, classify, mlp, sgd  # noqa: E402

OPTIMIZERS = [
    (optim.SGD, {}),
    (optim.SGD, {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    (optim.SGD, {"momentum": 0.9, "nesterov": True, "maximize": True}),
    (optim.Adam, {"betas": (0.8, 0.5), "amsgrad": True, "weight_decay": 0.1}),
    (optim.AdamW, {"weight_decay": 0.3, "maximize": True}),
    (optim.RMSprop, {"alpha": 0.9}),
    (optim.RMSprop, {"centered": True, "momentum": 0.5, "weight_decay": 0.1}),
    (optim.Adagrad, {"lr_decay": 0.2, "initial_accumulator_value": 0.1, "weight_decay": 0.1}),
    (optim.Adadelta, {"rho": 0.8, "eps": 1e-3, "weight_decay": 0.1}),
]


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setenv("KELPDIST_DEVICE", "numpy")


@pytest.mark.parametrize(("kind", "options"), OPTIMIZERS)
def test_optimizers_with_groups_and_a_scheduler(kind, options):
    def make(model):
        first, last = model[0].parameters(), model[2].parameters()
        return kind([{"params": first}, {"params": last, "lr": 0.02}], lr=0.05, **options)

    twins = Twins(mlp().double(), make, classify, clip_norm=0.3)
    schedulers = [optim.lr_scheduler.ExponentialLR(each, 0.7) for each in twins.optimizers]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for _ in range(4):
            x, y = batch(6)
            twins.step(x.double(), y, tolerance=1e-11)
            for scheduler in schedulers:
                scheduler.step()


def test_edits_and_loaded_states_count(device):
    twins = Twins(
        mlp(nn.BatchNorm1d(8)),
        lambda m: optim.Adam(m.parameters(), eps=1e-3),
        classify,
        device=device,
    )
    twins.step(*batch(6))
    saved = copy.deepcopy([twins.models[0].state_dict(), twins.optimizers[0].state_dict()])
    for _ in range(4):  # Often enough for the step to start copying these tensors.
        for model in twins.models:
            model[0].weight.data.clamp_(-0.2, 0.2)
            model[0].bias.data = model[0].bias.data * 0.5
        twins.step(*batch(6))
    for model, optimizer in zip(twins.models, twins.optimizers, strict=True):
        model.load_state_dict(saved[0])
        optimizer.load_state_dict(copy.deepcopy(saved[1]))
    twins.step(*batch(6))


def test_a_tensor_that_is_swapped_out_keeps_its_value():
    twins = Twins(mlp(), lambda m: optim.SGD(m.parameters(), 0.1), classify)
    twins.step(*batch(6))
    old = twins.models[0][0].weight.data
    kept = old.clone()
    for model in twins.models:
        model[0].weight.data = torch.ones(4, 8).t()
    twins.step(*batch(6))
    assert torch.equal(old, kept)


def test_modes_freezing_and_new_groups_are_followed():
    twins = Twins(
        mlp(nn.BatchNorm1d(8)), lambda m: optim.AdamW(m[0].parameters(), eps=1e-3), classify
    )
    changes = [
        lambda model, _: model.eval(),
        lambda model, optimizer: optimizer.add_param_group({"params": model[3].parameters()}),
        lambda model, _: model.train()[0].requires_grad_(False),
        lambda model, _: model.requires_grad_(True),
        lambda _, optimizer: optimizer.param_groups[0].update(weight_decay=0),
    ]
    for change in changes:
        twins.step(*batch(6))
        for pair in zip(twins.models, twins.optimizers, strict=True):
            change(*pair)
    twins.step(*batch(6))


class Mixed(nn.Module):
    """Tied, unused, detached and complex weights, and a buffer that is replaced."""

    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(5, 4, padding_idx=0), nn.Linear(4, 5)
        self.head.weight = self.table.weight
        self.unused, self.detached, self.rounded = (nn.Parameter(torch.ones(4)) for _ in range(3))
        self.phase = nn.Parameter(torch.randn(4, dtype=torch.cfloat))
        self.register_buffer("mean", torch.zeros(4))

    def forward(self, ids):
        x = self.table(ids) * self.detached.detach() + self.rounded.round()
        self.mean = 0.9 * self.mean + 0.1 * x.detach().mean(0)
        with torch.no_grad():
            self.head.bias.clamp_(-0.1, 0.1)
            scale = x.abs().mean()
        x = (x - self.mean) / scale
        x[:, 0] *= 2
        return self.head((x * self.phase).abs())


def test_ties_buffers_and_parameters_without_a_gradient():
    twins = Twins(Mixed(), lambda m: optim.AdamW(m.parameters(), 0.01, weight_decay=0.5), classify)
    for _ in range(5):
        twins.step(torch.randint(5, (6,)), torch.randint(5, (6,)))
    model = twins.models[0]
    assert model.unused not in twins.optimizers[0].state and model.rounded[0] < 1


def test_channels_last_and_strided_parameters():
    model = nn.Sequential(nn.Conv2d(2, 3, 2), nn.Flatten()).to(memory_format=torch.channels_last)
    twins = Twins(model, lambda m: optim.SGD(m.parameters(), 0.1, momentum=0.5), classify)
    for each in twins.models:
        each[0].bias.data = torch.arange(6.0)[::2]
    for _ in range(2):
        twins.step(torch.randn(4, 2, 3, 3), torch.randint(12, (4,)))
    assert twins.models[0][0].weight.is_contiguous(memory_format=torch.channels_last)


def test_pooling_any_length_and_tracking_instance_norm():
    norm = nn.InstanceNorm1d(3, affine=True, track_running_stats=True)
    model = nn.Sequential(norm, nn.MaxPool1d(3, 2, padding=1))
    twins = Twins(model, lambda m: optim.SGD(m.parameters(), 0.1), lambda m, x: m(x).sin().mean())
    for length in (8, 11):
        twins.step(torch.randn(4, 3, length))
    assert len(twins.ours._programs) == 1


def test_a_loss_of_derivatives_alone_skips_the_last_bias():
    points = torch.randn(6, 4, requires_grad=True) * 2

    def loss(model):
        x = points.clone()
        return torch.autograd.grad(model(x).sum(), x, create_graph=True)[0].square().mean()

    Twins(mlp(), lambda m: optim.AdamW(m.parameters(), eps=1e-3), loss).step()


def test_sizes_vary_with_few_traces():
    def loss(model, x, y):
        return classify(lambda x: model(x).sum(1) / x.shape[1], x, y)

    twins = Twins(mlp(), lambda m: optim.SGD(m.parameters(), 0.1), loss)
    for rows, length in [(4, 4), (7, 3), (2, 9), (1, 5), (1, 2), (3, 1), (40, 30)]:
        twins.step(torch.randn(rows, length, 4), torch.randint(3, (rows,)))
    assert len(twins.ours._programs) == 3


@dataclasses.dataclass(frozen=True)
class Target:
    labels: torch.Tensor
    reduction: str


def test_nested_arguments_and_results():
    def loss(model, inputs, *, target, weight):
        logits = model(inputs["x"][0] + inputs["x"][1])
        total = weight * F.cross_entropy(logits, target.labels, reduction=target.reduction)
        return total, {"guess": logits.argmax(1), "rows": logits.shape[0], "note": None}

    twins = Twins(mlp(), lambda m: optim.SGD(m.parameters(), 0.1), loss)
    for rows, weight, reduction in [(6, 1.0, "sum"), (5, 0.25, "sum"), (5, 0.25, "mean")]:
        x, y = batch(rows)
        twins.step({"x": (x, x)}, target=Target(y, reduction), weight=weight)
    assert len(twins.ours._programs) == 2


def test_arrays_and_lazy_batches():
    x, y = batch(12)
    twins = Twins(mlp(), lambda m: optim.SGD(m.parameters(), 0.1), classify)
    loader = kd.data.DataLoader(kd.data.ArrayDataset(x.numpy(), y.numpy()), batch_size=6)
    for arrays in [*loader, (x.numpy()[::-2], y.numpy()[::-2])]:
        got = twins.ours(*arrays)
        expected = twins.eager(*(torch.tensor(np.array(each)) for each in arrays))
        torch.testing.assert_close(got, expected.detach())


def test_forward_follows_the_module():
    model = mlp(nn.BatchNorm1d(8), nn.Dropout(0.5)).eval()
    predict, (x, _) = kd.torch.forward(model), batch(6)
    for rows in (6, 1):
        torch.testing.assert_close(predict(x[:rows]), model(x[:rows]))
        model[0].weight.data.mul_(2)
    with torch.inference_mode():
        assert not predict(x[:3] * 2).requires_grad
    model.train()
    assert not torch.equal(predict(x), predict(x))
    assert model[1].num_batches_tracked == 2


def test_forward_returns_objects_that_hold_tensors():
    model, (x, _) = mlp(), batch(6)
    normal = kd.torch.forward(model, lambda m, x: torch.distributions.Normal(m(x), 1, False))(x)
    torch.testing.assert_close(normal.mean, model(x))


def test_dropout_follows_pytorchs_generator():
    model, (x, y) = mlp(nn.Dropout(0.5)), batch(6)
    step = kd.torch.train_step(model, optim.SGD(model.parameters(), 0), classify)
    state = torch.get_rng_state()
    losses = [step(x, y), step(x, y)]
    torch.set_rng_state(state)
    assert losses[0] != losses[1] and [step(x, y), step(x, y)] == losses


def test_a_cumulative_average_of_batch_statistics():
    twins = Twins(mlp(nn.BatchNorm1d(8, momentum=None)), sgd, classify)
    for rows in 5, 6, 7:
        twins.step(*batch(rows))


class ReverseInPlace(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(context, gradient):
        return -gradient


def test_an_autograd_function_that_works_in_place():
    def loss(model, x, y):
        ReverseInPlace.apply(hidden := model[0](x))
        return classify(model[1:], hidden, y)

    Twins(mlp(), sgd, loss).step(*batch(6))


def test_an_autograd_function_on_selected_rows_is_refused():
    def loss(model, x, y):
        return classify(model, x, y) + ReverseInPlace.apply(model(x)[y > 0]).sum()

    model = mlp()
    with pytest.raises(kd.errors.UnsupportedError, match=r"ReverseInPlace on x\[mask\]"):
        kd.torch.train_step(model, sgd(model), loss)(*batch(6))


def test_evaluation_needs_no_backward():
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda _, x: 2 * x)

    def slope(model, x):
        return torch.autograd.grad(Double.apply(x.requires_grad_()).sum(), x)

    model, (x, _) = mlp(), batch(6)
    predict = kd.torch.forward(model, lambda model, x: Double.apply(model(x)))
    torch.testing.assert_close(predict(x), 2 * model(x))
    with pytest.raises(kd.errors.UnsupportedError, match="grad through an autograd"):
        kd.torch.forward(model, slope)(x)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_is_computed_again(reentrant):
    def loss(model, x, y):
        hidden = model[0](x)
        for at in range(1, len(model) - 2, 8):
            hidden = checkpoint(model[at : at + 8], hidden, use_reentrant=reentrant)
        return classify(model[-2:], hidden, y)

    def arena_bytes(loss):
        blocks = [layer for _ in range(16) for layer in (nn.Linear(8, 8), nn.Tanh())]
        twins = Twins(mlp(*blocks), sgd, loss, device="cpu")
        twins.step(*batch(4096))
        return last_plan_of(twins.ours._session).arena_bytes

    assert arena_bytes(loss) < 0.7 * arena_bytes(classify)


def test_ctrl_c_leaves_no_half_step(monkeypatch):
    twins, arguments = Twins(mlp(), lambda x: optim.Adam(x.parameters()), classify), batch(6)
    twins.step(*arguments)
    run = kd.Session.run

    def interrupted(*args):
        signal.raise_signal(signal.SIGINT)
        return run(*args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(kd.Session, "run", interrupted)
        twins.ours(*arguments)
    twins.eager(*arguments)
    twins.step(*arguments)


def test_a_step_that_fails_changes_nothing():
    model, (x, y) = mlp(nn.BatchNorm1d(8)), batch(6)
    optimizer, before = optim.Adam(model.parameters()), copy.deepcopy(model.state_dict())
    step = kd.torch.train_step(model, optimizer, classify)
    with pytest.raises(OutOfRangeError):
        step(x, y + 3)
    assert not optimizer.state
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_bfloat16_rounds_the_products():
    model, (x, _) = mlp(), batch(6)
    difference = kd.torch.forward(model, precision="bfloat16")(x) - model(x)
    assert 1e-5 < difference.abs().max() < 2e-2


def test_bad_arguments():
    model, (x, y) = mlp(), batch(6)
    optimizer = optim.SGD(model.parameters(), 0.1)

    def step(loss=classify, optimizer=optimizer):
        return kd.torch.train_step(model, optimizer, loss)

    with pytest.raises(ArgumentError, match="function of the model and the batch"):
        step(nn.CrossEntropyLoss())
    with pytest.raises(ArgumentError, match=r"one float.*shape \(6, 3\)"):
        step(lambda model, x: model(x))(x)
    with pytest.raises(ArgumentError, match="another model"):
        step(optimizer=optim.SGD(mlp().parameters(), 0.1))(x, y)
    with pytest.raises(ArgumentError, match="no gradient can leave"):
        step()(x * model[0].bias[0], y)
    with pytest.raises(ArgumentError, match="cannot take a set"):
        step()(x, {1})
    with pytest.raises(DTypeError, match="float16"):
        step()(x.half(), y)
