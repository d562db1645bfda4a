"""Training in eager PyTorch, to compare ``kd.torch`` with."""

import copy

import torch
from torch import nn

import kelpdist as kd


def eager_step(model, optimizer, loss_fn, clip_norm=None):
    def step(*args, **kwargs):
        optimizer.zero_grad()
        returned = loss_fn(model, *args, **kwargs)
        (returned[0] if isinstance(returned, tuple) else returned).backward()
        if clip_norm is not None:
            torch.nn.utils.clip_grad_norm_(model.parameters(), clip_norm)
        optimizer.step()
        return returned

    return step


def assert_same_state(got, expected, tolerance=1e-5):
    """Each is a model and its optimizer, whose state is judged by the largest of its kind."""
    (model, optimizer), (their_model, their_optimizer) = got, expected
    torch.testing.assert_close(
        model.state_dict(), their_model.state_dict(), rtol=tolerance, atol=tolerance
    )
    ours, theirs = optimizer.state_dict()["state"], their_optimizer.state_dict()["state"]
    assert {at: set(x) for at, x in ours.items()} == {at: set(x) for at, x in theirs.items()}
    for kind in {name for state in theirs.values() for name in state}:
        mine, right = (
            {at: x[kind] for at, x in each.items() if kind in x} for each in (ours, theirs)
        )
        scale = max(x.abs().max().item() for x in right.values())
        torch.testing.assert_close(mine, right, rtol=0, atol=tolerance * scale)


def mlp(*middle):
    return nn.Sequential(nn.Linear(4, 8), *middle, nn.Tanh(), nn.Linear(8, 3))


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.1)


def batch(rows):
    return torch.randn(rows, 4), torch.randint(3, (rows,))


def classify(model, x, y):
    return nn.functional.cross_entropy(model(x), y)


class Twins:
    """Two copies of a model. The first is trained by ``kd.torch``, and the second by PyTorch."""

    def __init__(self, model, make_optimizer, loss_fn, clip_norm=None, **options):
        self.models = model, copy.deepcopy(model)
        self.optimizers = [make_optimizer(each) for each in self.models]
        ours, theirs = self._pairs = list(zip(self.models, self.optimizers, strict=True))
        self.ours = kd.torch.train_step(*ours, loss_fn, clip_norm=clip_norm, **options)
        self.eager = eager_step(*theirs, loss_fn, clip_norm)

    def step(self, *args, tolerance=1e-5, **kwargs):
        got, expected = self.ours(*args, **kwargs), self.eager(*args, **kwargs)
        torch.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance)
        assert_same_state(*self._pairs, tolerance)
