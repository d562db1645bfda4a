"""A trace freezes Python. Changes to its values are followed or refused, and never missed."""

import copy
import functools
import inspect
import itertools
import numbers
import random
import types

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.errors import KelpWarning, UnsupportedError

torch = pytest.importorskip("torch")

from torch import nn, optim  # noqa: E402

from kelpdist.torch import runner  # noqa: E402
from tests.support.eager import Twins, batch, classify, mlp, sgd  # noqa: E402

SCALE = 1.0


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setenv("KELPDIST_DEVICE", "numpy")


def refusal(model, loss, optimizer=None):
    """The error's text, once it is clear that nothing has changed."""
    arguments, before = batch(6), copy.deepcopy(model.state_dict())
    generator = torch.get_rng_state()
    with pytest.raises(UnsupportedError) as caught:
        kd.torch.train_step(model, optimizer or sgd(model), loss)(*arguments)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(generator, torch.get_rng_state())
    return str(caught.value)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"test_python.py:{first + next(at for at, x in enumerate(lines) if text in x)}"


class Schedule:
    epoch = 1

    def weight(self):
        return 1 / self.epoch


def test_changed_values_are_followed(monkeypatch):
    offset, schedule, factors = 0.0, Schedule(), np.ones(3, "float32")
    options = types.SimpleNamespace(terms={"shift": torch.zeros(3)}, unread=0)

    def loss(model, x, y):
        logits = model(x + offset) * torch.tensor(factors) + options.terms["shift"]
        return SCALE * schedule.weight() * classify(lambda _: logits, x, y)

    twins = Twins(mlp(nn.LeakyReLU()), sgd, loss)
    changes = [
        lambda: monkeypatch.setitem(globals(), "SCALE", 2.0),
        lambda: setattr(schedule, "epoch", 3),
        lambda: factors.fill(0.5),
        lambda: [setattr(model[1], "negative_slope", 0.5) for model in twins.models],
        lambda: [x.register_forward_hook(lambda _, __, y: y * 2) for x in twins.models],
    ]
    for change in changes:
        twins.step(*batch(6))
        change()
    twins.step(*batch(6))
    offset = 1.0
    twins.step(*batch(6))
    traces = len(twins.ours._programs)
    options.unread, options.terms["shift"] = 1, torch.randn(3)
    twins.step(*batch(6))
    assert len(twins.ours._programs) == traces


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.net, self.state, self.features = mlp(), None, []
        self.net[1].register_forward_hook(self.keep)

    def keep(self, module, inputs, output):
        self.features.append(output.detach())

    def forward(self, x):
        self.features.clear()
        y = self.net(x) + (0 if self.state is None else self.state)
        self.state = y.detach().mean(0)
        return y


def test_tensors_that_the_code_stores_are_stored():
    twins = Twins(Remembering(), sgd, classify)
    for _ in range(5):
        twins.step(*batch(6))
        torch.testing.assert_close(*((x.state, x.features) for x in twins.models))
    assert len(twins.ours._programs) == 2


def test_a_stored_parameter_stays_the_parameter():
    def loss(model, x, y):
        model.seen += 1
        return classify(lambda x: model(x)[0], x, y)

    model = nn.LSTM(4, 3)
    model.register_buffer("seen", torch.zeros(()))
    twins = Twins(model, sgd, loss)
    for each, optimizer in zip(twins.models, twins.optimizers, strict=True):
        # The next call notices this, and stores a new list of the weights.
        each.weight_ih_l0 = nn.Parameter(torch.ones(12, 4))
        optimizer.add_param_group({"params": [each.weight_ih_l0]})
    seen = model.seen
    for _ in range(3):
        twins.step(*batch(6))
    assert model.seen is seen


def test_a_stored_result_cannot_pass_gradients_on_later():
    def loss(model, x, y):
        if model.cache is None:
            model.cache = model[0].bias * 2
        return classify(model, x, y) + model.cache.sum()

    model = mlp()
    model.cache = None
    step = kd.torch.train_step(model, sgd(model), loss)
    step(*batch(6))
    with pytest.raises(UnsupportedError, match="before the step"):
        step(*batch(6))


def test_what_pytorchs_own_layers_do_in_python():
    def loss(model, x, y):
        causal = nn.Transformer.generate_square_subsequent_mask(x.shape[0])
        mean = model["encoder"](model["linear"](x), causal) + torch.from_numpy(np.ones(4, "f4"))
        return -torch.distributions.Normal(mean, 2.0).log_prob(x).mean()

    layer = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0)
    encoder = nn.TransformerEncoder(layer, 1, enable_nested_tensor=False)
    linear = nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4))
    twins = Twins(nn.ModuleDict({"encoder": encoder, "linear": linear}), sgd, loss)
    for _ in range(2):
        twins.step(*batch(6))


def test_a_second_model_is_read_in_every_step():
    teacher = mlp().requires_grad_(False)
    twins = Twins(mlp(), sgd, lambda model, x: (model(x) - teacher(x)).square().mean())
    for _ in range(2):
        twins.step(batch(6)[0])
        teacher[0].weight.data.mul_(2)


def test_a_value_that_keeps_changing_gets_a_warning(monkeypatch):
    monkeypatch.setattr(runner, "_MOST_TRACES_IN_A_ROW", 3)
    predict, (x, _) = kd.torch.forward(nn.Tanh(), lambda model, x, n: model(x) * n), batch(2)
    with pytest.warns(KelpWarning, match="traced anew"):
        for number in range(3):
            torch.testing.assert_close(predict(x, number), x.tanh() * number)


class Slotted:
    __slots__ = ("scale",)


def test_values_in_unusual_places_are_followed(monkeypatch):
    slotted, table, flags = Slotted(), np.ones(2**17, "float32"), {"a"}
    slotted.scale, named = 1.0, types.SimpleNamespace(weight_1=1.0)

    def loss(model, x, y):
        scale = slotted.scale * getattr(named, f"weight_{x.ndim - 1}") * loss.factor
        return classify(model, x, y) * scale * Schedule.epoch * float(table.mean()) * ("a" in flags)

    loss.factor = 1.0
    twins = Twins(mlp(), sgd, loss)
    for change in [
        lambda: None,
        lambda: setattr(slotted, "scale", 0.5),
        lambda: setattr(named, "weight_1", 0.5),
        lambda: setattr(loss, "factor", 3.0),
        lambda: monkeypatch.setattr(Schedule, "epoch", 2),
        lambda: table.fill(0.5),
        lambda: (flags.clear(), flags.add("b")),
    ]:
        change()
        twins.step(*batch(6))
    with nn.modules.module.register_module_forward_hook(lambda _, __, y: y * 2):
        flags.add("a")
        twins.step(*batch(6))
    twins.step(*batch(6))


def test_len_leaves_the_batch_size_open():
    twins = Twins(mlp(), sgd, lambda model, x: model(x.view(len(x), -1)).square().sum() / len(x))
    for rows in 5, 6, 7:
        twins.step(batch(rows)[0])
    assert len(twins.ours._programs) == 1 and type(len) is type(abs)


@pytest.mark.parametrize("kind", [int, numbers.Integral])
def test_an_open_size_is_an_integer(kind):
    def loss(model, x, y):
        return classify(model, x, y) * (len(x) if isinstance(len(x), kind) else 5)

    twins = Twins(mlp(), sgd, loss)
    for rows in 5, 6:
        twins.step(*batch(rows))
    assert len(twins.ours._programs) == 1 and "__getattribute__" not in vars(torch.SymInt)


@pytest.mark.parametrize("name", [lambda x: f"{len(x)}", lambda x: str(x.shape)])
def test_the_text_of_a_size_is_its_value(name):
    def loss(model, x, y):
        return classify(model, x, y) * model.weights.setdefault(name(x), torch.ones(()) / len(x))

    model = mlp()
    model.weights = {}
    twins = Twins(model, sgd, loss)
    for rows in 5, 6:
        twins.step(*batch(rows))


def test_a_cache_keeps_no_tensor_without_data():
    ramp = functools.cache(lambda count: torch.arange(count) / count)
    twins = Twins(mlp(), sgd, lambda model, x: (model(x) * ramp(3)).mean())
    for _ in range(2):
        twins.step(batch(6)[0])


def test_a_number_that_is_set_anew_is_no_counter():
    def loss(model, x, y):
        model.width = x.shape[1]
        return classify(model, x, y)

    model = mlp()
    model.width = 0
    Twins(model, sgd, loss).step(*batch(6))
    assert model.width == 4


def test_the_code_may_freeze_a_parameter():
    def loss(model, x, y):
        model[0].weight.requires_grad_(False)
        return classify(model, x, y)

    twins = Twins(mlp(), sgd, loss)
    for _ in range(2):
        twins.step(*batch(6))
    assert not twins.models[0][0].weight.requires_grad


def test_one_error_lists_everything_with_its_line():
    def loss(model, x, y):
        logits = model(x)
        if logits.sum() > 0:
            logits = logits * 2
        logits.register_hook(print)
        logits = logits * logits.max().item() * random.random()
        model.calls += 1
        return classify(lambda _: torch.special.zeta(logits.detach(), 2) + logits, x, y)

    model = mlp(nn.BatchNorm1d(8))
    model.calls = 0
    model[0].register_full_backward_hook(lambda *_: None)
    model[0].weight.register_hook(lambda gradient: gradient * 2)
    lines = refusal(model, loss, optim.Adamax(model.parameters())).splitlines()
    this = test_one_error_lists_everything_with_its_line
    for words, site in [
        ("control flow", line_of(loss, "if logits")),
        ("hook on a tensor", line_of(loss, "register_hook")),
        ("value into Python", line_of(loss, "item()")),
        ("zeta", line_of(loss, "zeta")),
        ("random numbers", line_of(loss, "def")),
        ("'calls'", line_of(loss, "def")),
        ("module's backward hook", line_of(this, "model[0].register_full")),
        ("hook on a parameter", line_of(this, "model[0].weight.register")),
        ("Adamax", ""),
    ]:
        assert any(words in line and site in line for line in lines), (words, lines)
    assert model.calls == 0


def test_other_refusals():
    model, history, outside = mlp(), [], None

    def remembering(model, x, y):
        history.append(loss := classify(model, x, y))
        return loss

    assert "grows with each call" in refusal(model, remembering) and not history
    assert "depends on the data" in refusal(model, lambda model, x, y: model(x)[y > 0].std())
    outside = model[0].bias.sum()
    assert "before the step" in refusal(model, lambda *call: classify(*call) + outside)
    assert "bfloat16" in refusal(mlp().bfloat16(), lambda model, x, y: model[0].bias.sum())
    assert "autocast" in refusal(
        model, torch.autocast("cpu")(lambda model, *_: model[0].bias.sum())
    )


GENERATOR, COUNT = np.random.default_rng(0), np.zeros(1)


@pytest.mark.parametrize(
    ("words", "term"),
    [
        ("random numbers", lambda y: GENERATOR.random()),
        ("numpy array that it changes", lambda y: np.add(COUNT, 1, out=COUNT).size),
        ("seeding", lambda y: torch.randn((), generator=torch.Generator().manual_seed(1))),
        ("node of autograd", lambda y: y.grad_fn.register_hook(print) and 0),
        ("torch.stack", lambda y: torch.tensor([y.detach().sum()] * 2).sum()),
        ("value into Python", lambda y: np.from_dlpack(y.detach()).sum()),
    ],
)
def test_what_passes_the_tracer_by_is_refused(words, term):
    assert words in refusal(mlp(), lambda model, x, y: model(x).sum() + term(model(x)))


def test_what_surrounds_the_step_is_refused():
    model = mlp()
    step = kd.torch.train_step(model, optimizer := sgd(model), classify)
    step(*(arguments := batch(6)))
    with torch.autocast("cpu"), pytest.raises(UnsupportedError, match="autocast"):
        step(*arguments)
    optimizer.step = lambda: None
    with pytest.raises(UnsupportedError, match="optimizer"):
        step(*arguments)


def test_a_hook_is_refused_whenever_it_is_added():
    model = mlp()
    step = kd.torch.train_step(model, sgd(model), classify)
    step(*batch(6))
    with model[0].weight.register_hook(print), pytest.raises(UnsupportedError, match="hook"):
        step(*batch(6))
    step(*batch(6))


def test_what_no_watch_can_see_fails_the_check():
    counter = itertools.count(1)
    model = mlp(nn.BatchNorm1d(8), nn.Dropout(0.5))
    text = refusal(model, lambda model, x, y: classify(model, x, y) * (1 + next(counter) / 100))
    assert "the loss has" in text and "where eager PyTorch has" in text


def noisy(model, x, y):
    x = x + torch.randn_like(x) * torch.empty(x.shape).bernoulli_(0.3)
    return classify(model, x, y) * (1 + torch.rand(()))


def cancelling(model, x, y):
    logits = model(x) * 1e3
    return logits.mean() - logits.flip(0).t().sum() / logits.numel()


@pytest.mark.parametrize("loss", [noisy, cancelling])
def test_the_check_raises_no_false_alarm(loss):
    model = mlp(nn.Dropout(0.5), nn.BatchNorm1d(8))
    assert kd.torch.train_step(model, sgd(model), loss)(*batch(50)).isfinite()
    assert model[2].num_batches_tracked == 1
