"""Breaks an op that has no rule into simpler ones, by PyTorch's own formulas."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from kelpdist.errors import UnsupportedError


class Step(NamedTuple):
    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any


class Decomposition(NamedTuple):
    """Its values are fake tensors, each of which is an input or the result of a step."""

    inputs: list[torch.Tensor]  # One for each tensor among the op's arguments.
    steps: list[Step]
    result: Any


def tensors_in(values: Any) -> list[torch.Tensor]:
    return [x for x in pytree.tree_leaves(values) if isinstance(x, torch.Tensor)]


def formula_of(op: Any) -> Callable[..., Any] | None:
    """What autograd differentiates comes first, since its gradient is PyTorch's for certain."""
    composite = torch._C.DispatchKey.CompositeImplicitAutograd
    return (
        op.decompose if op.has_kernel_for_dispatch_key(composite) else decomposition_table.get(op)
    )


def decompose(
    formula: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], fake_mode: Any
) -> Decomposition:
    """The steps change no tensor in place, and those that the result does not need are left out."""
    try:
        found = _recorded(formula, args, kwargs, fake_mode)
        if found is None:
            found = _recorded(torch.func.functionalize(formula), args, kwargs, fake_mode)
    except Exception as error:  # A formula may read its operands' values, or insist on fixed sizes.
        first_line = str(error).strip().partition("\n")[0]
        raise UnsupportedError(f"these arguments ({type(error).__name__}: {first_line})") from error
    if found is None or found.result is NotImplemented:
        raise UnsupportedError("these arguments")
    needed, steps = set(map(id, tensors_in(found.result))), []
    for step in reversed(found.steps):
        if not needed.isdisjoint(map(id, tensors_in(step.result))):
            needed.update(map(id, tensors_in((step.args, step.kwargs))))
            steps.append(step)
    return found._replace(steps=steps[::-1])


def _recorded(
    formula: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], fake_mode: Any
) -> Decomposition | None:
    # Below autograd, a composite op reaches the recorder whole, and may then find its rule.
    with fake_mode, enable_python_dispatcher(), torch._C._AutoDispatchBelowAutograd():
        args, kwargs = _fresh(args), {key: _fresh(x) for key, x in kwargs.items()}
        inputs = tensors_in((args, kwargs))
        try:
            with _Recorder() as recorder:
                result = formula(*args, **kwargs)
        except _InPlace:
            return None
    return Decomposition(inputs, recorder.steps, result)


def _fresh(argument: Any) -> Any:
    """With new dense tensors, of which any view can be taken, and lists that may be changed."""
    if isinstance(argument, (list, tuple)):
        return [_fresh(each) for each in argument]
    is_tensor = isinstance(argument, torch.Tensor)
    return torch.empty(argument.shape, dtype=argument.dtype) if is_tensor else argument


class _InPlace(Exception):
    pass


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op._schema.is_mutable:
            raise _InPlace
        self.steps.append(Step(op, args, kwargs or {}, op(*args, **(kwargs or {}))))
        return self.steps[-1].result
