"""The updates of ``torch.optim``, with its formulas and on its state.

Hyperparameters are fed, so a scheduler changes no plan. Scalars are worked out in float64, as
Python does it for PyTorch.
"""

import inspect
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from kelpdist import ops
from kelpdist.errors import ShapeError
from kelpdist.graph.dtypes import Array
from kelpdist.graph.tensor import Tensor
from kelpdist.optimizers.clipping import global_norm
from kelpdist.torch.borrowing import Loan
from kelpdist.torch.code import defining_line, is_pytorchs
from kelpdist.torch.problems import Problem

_FLAGS = ("maximize", "nesterov", "amsgrad", "centered", "decoupled_weight_decay", "differentiable")
_SKIPPED_AT_ZERO = ("weight_decay", "momentum")
_BETAS = ("beta1", "beta2")


class _Parameter:
    """What a formula sees of one parameter: its group's options, and its state."""

    def __init__(self, update: "Update", group: int, loan: Loan) -> None:
        self._update, self._group, self._loan = update, group, loan
        self._old: dict[str, Tensor] = {}

    def has(self, option: str) -> bool:
        return bool(self._update.optimizer.param_groups[self._group].get(option))

    def setting(self, name: str) -> Tensor:
        return self._update.fed(self._group, name)

    def rounded(self, scalar: Tensor) -> Tensor:
        return ops.cast(scalar, self._loan.variable.dtype)

    def __getitem__(self, name: str) -> Any:
        self._old[name] = self._update.state(self._group, self._loan, name)
        return self._old[name]

    def __setitem__(self, name: str, value: Tensor) -> None:
        self._update.new_values[self._old[name]] = value

    def is_new(self, name: str) -> Tensor:
        """1 in the step that creates this part of the state, and 0 after it."""
        return self._update.fed(self._loan, name)

    def count_step(self) -> Tensor:
        self["step"] = step = self["step"] + 1
        return ops.cast(step, "float64")

    def average(self, name: str, value: Tensor, decay: str) -> Tensor:
        old = self[name]
        self[name] = new = old + self.rounded(1 - self.setting(decay)) * (value - old)
        return new

    def average_square(self, name: str, value: Tensor, decay: str) -> Tensor:
        kept = self.setting(decay)
        self[name] = new = self[name] * self.rounded(kept) + self.rounded(1 - kept) * value * value
        return new


def _sgd(p: _Parameter, value: Tensor, gradient: Tensor) -> Tensor:
    if p.has("momentum"):
        momentum = p.rounded(p.setting("momentum"))
        share = p.rounded(1 - p.setting("dampening") * (1 - p.is_new("momentum_buffer")))
        p["momentum_buffer"] = buffer = p["momentum_buffer"] * momentum + share * gradient
        gradient = gradient + momentum * buffer if p.has("nesterov") else buffer
    return value - p.rounded(p.setting("lr")) * gradient


def _adam(p: _Parameter, value: Tensor, gradient: Tensor) -> Tensor:
    step = p.count_step()
    mean = p.average("exp_avg", gradient, "beta1")
    square = p.average_square("exp_avg_sq", gradient, "beta2")
    if p.has("amsgrad"):
        p["max_exp_avg_sq"] = square = ops.maximum(p["max_exp_avg_sq"], square)
    first, second = (1 - ops.pow(p.setting(beta), step) for beta in _BETAS)
    denominator = ops.sqrt(square) * p.rounded(ops.rsqrt(second)) + p.rounded(p.setting("eps"))
    return value - p.rounded(p.setting("lr") / first) * mean / denominator


def _rmsprop(p: _Parameter, value: Tensor, gradient: Tensor) -> Tensor:
    p.count_step()
    square = p.average_square("square_avg", gradient, "alpha")
    if p.has("centered"):
        square = square - ops.square(p.average("grad_avg", gradient, "alpha"))
    change = gradient / (ops.sqrt(square) + p.rounded(p.setting("eps")))
    if p.has("momentum"):
        momentum = p.rounded(p.setting("momentum"))
        p["momentum_buffer"] = change = p["momentum_buffer"] * momentum + change
    return value - p.rounded(p.setting("lr")) * change


def _adagrad(p: _Parameter, value: Tensor, gradient: Tensor) -> Tensor:
    rate = p.setting("lr") / (1 + (p.count_step() - 1) * p.setting("lr_decay"))
    p["sum"] = total = p["sum"] + gradient * gradient
    return value - p.rounded(rate) * gradient / (ops.sqrt(total) + p.rounded(p.setting("eps")))


def _adadelta(p: _Parameter, value: Tensor, gradient: Tensor) -> Tensor:
    p.count_step()
    eps = p.rounded(p.setting("eps"))
    deviation = ops.sqrt(p.average_square("square_avg", gradient, "rho") + eps)
    change = ops.sqrt(p["acc_delta"] + eps) / deviation * gradient
    p.average_square("acc_delta", change, "rho")
    return value - p.rounded(p.setting("lr")) * change


_Formula = Callable[[_Parameter, Tensor, Tensor], Tensor]
_FORMULAS: dict[type, _Formula] = {
    torch.optim.SGD: _sgd,
    torch.optim.Adam: _adam,
    torch.optim.AdamW: _adam,
    torch.optim.RMSprop: _rmsprop,
    torch.optim.Adagrad: _adagrad,
    torch.optim.Adadelta: _adadelta,
}


def _formula_of(optimizer: torch.optim.Optimizer) -> _Formula | None:
    """A subclass may do anything but define its own step."""
    for kind in type(optimizer).__mro__:
        if kind in _FORMULAS:
            return _FORMULAS[kind]
        own = vars(kind).get("step")  # PyTorch also puts a wrapper of the inherited one there.
        if own is not None and not own.__module__.startswith("torch.optim."):
            break
    return None


def _hooks(optimizer: torch.optim.Optimizer) -> list[Any]:
    """With a function that was put in place of its ``step``, unless a scheduler did that."""
    tables = [optimizer._optimizer_step_pre_hooks, optimizer._optimizer_step_post_hooks]
    tables += [_global_optimizer_pre_hooks, _global_optimizer_post_hooks]
    hooks = [hook for table in tables for hook in table.values()]
    step = vars(optimizer).get("step")
    while is_pytorchs(step):
        step = getattr(step, "__wrapped__", None)
    is_replaced = step is not None and step is not inspect.unwrap(type(optimizer).step)
    return [*hooks, step] if is_replaced else hooks


def problems_of(optimizer: torch.optim.Optimizer) -> Iterator[Problem]:
    if _formula_of(optimizer) is None:
        names = ", ".join(kind.__name__ for kind in _FORMULAS)
        yield Problem(f"the optimizer {type(optimizer).__name__}. Use torch.optim's {names}")
    for hook in _hooks(optimizer):
        yield Problem("a hook on the optimizer's step. Call it from your loop", defining_line(hook))
    if any(group.get("differentiable") for group in optimizer.param_groups):
        yield Problem("an optimizer with differentiable=True")


def form_of(optimizer: torch.optim.Optimizer) -> Hashable:
    """All that decides which ops an update has."""
    groups = [
        (*map(id, group["params"]), *[bool(group.get(name)) for name in _FLAGS + _SKIPPED_AT_ZERO])
        for group in optimizer.param_groups
    ]
    return *groups, len(_hooks(optimizer))


class Update:
    """The ops of one step of an optimizer, for those of its parameters that have a gradient."""

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self.optimizer = optimizer
        # There is room for each option of each group, and a number for each parameter.
        self._room = sum(len(group) + len(group["params"]) for group in optimizer.param_groups)
        self.new_values: dict[Tensor, Tensor] = {}  # By variable.
        self.loans: list[Loan] = []  # Of the state.
        self.settings = ops.placeholder("float64", [self._room], "hyperparameters")
        self._places: list[tuple[int, Loan, str]] = []  # Where each of the loans is in the state.
        self._fed: dict[tuple[int | Loan, str], Tensor] = {}
        # State that the optimizer lacks. As in PyTorch, it gets it with a parameter's first step.
        self._new: dict[tuple[Loan, str], torch.Tensor] = {}

    def apply(
        self,
        trained: Sequence[tuple[int, Loan, Tensor]],
        gradients: Sequence[Tensor],
        clip_norm: float | None,
    ) -> None:
        """Each parameter comes with its group's number and its value."""
        if clip_norm is not None:
            factor = ops.minimum(clip_norm / (global_norm(gradients) + 1e-6), 1)
            gradients = [gradient * ops.cast(factor, gradient.dtype) for gradient in gradients]
        formula = _formula_of(self.optimizer)
        assert formula is not None
        for (group, loan, value), gradient in zip(trained, gradients, strict=True):
            p = _Parameter(self, group, loan)
            gradient = -gradient if p.has("maximize") else gradient
            if p.has("weight_decay") and p.has("decoupled_weight_decay"):
                value = value * p.rounded(1 - p.setting("lr") * p.setting("weight_decay"))
            elif p.has("weight_decay"):
                gradient = gradient + p.rounded(p.setting("weight_decay")) * value
            self.new_values[loan.variable] = formula(p, value, gradient)

    def fed(self, owner: int | Loan, name: str) -> Tensor:
        if (owner, name) not in self._fed:
            self._fed[owner, name] = self.settings[len(self._fed)]
        return self._fed[owner, name]

    def state(self, group: int, parameter: Loan, name: str) -> Tensor:
        tensor = self._tensor(group, parameter, name)
        order = None if name == "step" else parameter.order
        self.loans.append(Loan(torch.as_tensor(tensor), f"{parameter.variable.name}/{name}", order))
        self._places.append((group, parameter, name))
        return self.loans[-1].variable

    def _tensor(self, group: int, parameter: Loan, name: str) -> Any:
        if (found := self.optimizer.state.get(parameter.tensor, {}).get(name)) is not None:
            if self._new:
                self._new.pop((parameter, name), None)
            return found
        if (parameter, name) not in self._new:
            start = self.optimizer.param_groups[group].get("initial_accumulator_value", 0)
            like = torch.zeros(()) if name == "step" else parameter.tensor
            value = 0 if name == "step" else complex(start, start) if like.is_complex() else start
            self._new[parameter, name] = torch.full_like(like, value)
        return self._new[parameter, name]

    def tensors(self) -> list[torch.Tensor]:
        """The state for each of the loans."""
        found = [*itertools.starmap(self._tensor, self._places)]
        for at, (tensor, loan) in enumerate(zip(found, self.loans, strict=True)):
            if tensor is not loan.tensor and (fitted := _like(loan, tensor)) is not tensor:
                _, parameter, name = self._places[at]
                found[at] = self.optimizer.state[parameter.tensor][name] = fitted
        return found

    def values(self) -> Array:
        """The feed for ``settings``."""
        groups, values = self.optimizer.param_groups, np.zeros(self._room)
        values[: len(self._fed)] = [
            _setting(groups[owner], name) if isinstance(owner, int) else (owner, name) in self._new
            for owner, name in self._fed
        ]
        return values

    def finish(self) -> None:
        for (parameter, name), tensor in self._new.items():
            self.optimizer.state[parameter.tensor][name] = tensor
        self._new = {}
        self.optimizer._opt_called = True  # Or a scheduler would warn of a missing step.


def _setting(group: dict[str, Any], name: str) -> float:
    return float(group["betas"][_BETAS.index(name)] if name in _BETAS else group[name])


def _like(loan: Loan, loaded: Any) -> torch.Tensor:
    tensor = torch.as_tensor(loaded, dtype=loan.tensor.dtype)
    if tensor.shape != loan.tensor.shape:
        raise ShapeError(
            f"The optimizer's state {loan.variable.name} has the shape {tuple(tensor.shape)}, "
            f"and not {tuple(loan.tensor.shape)}. Was it saved with another model?"
        )
    return tensor
