"""What would act in PyTorch's backward pass, which never runs here, and so must be refused."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

from kelpdist.torch.code import defining_line
from kelpdist.torch.problems import Problem


def history(tensors: Iterable[torch.Tensor]) -> set[Any]:
    """The nodes of autograd's graph that lead to these tensors."""
    pending, seen = [x.grad_fn for x in tensors], set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
    return seen


def reached(outputs: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor]) -> list[bool]:
    """For each of the inputs, whether autograd has a path to it from the outputs."""
    nodes = history(outputs)
    leaves = {*map(id, outputs), *(id(getattr(node, "variable", None)) for node in nodes)}
    return [id(x) in leaves if x.is_leaf else x.grad_fn in nodes for x in inputs]


def stems_from_parameter(tensor: torch.Tensor) -> bool:
    leaves = [tensor, *(getattr(node, "variable", None) for node in history([tensor]))]
    return tensor.requires_grad and any(isinstance(x, torch.nn.Parameter) for x in leaves)


def module_hooks(modules: Iterable[torch.nn.Module]) -> Iterator[Problem]:
    everywhere = torch.nn.modules.module
    hooks = [everywhere._global_backward_hooks, everywhere._global_backward_pre_hooks]
    hooks += [x for m in modules for x in (m._backward_hooks, m._backward_pre_hooks)]
    for hook in itertools.chain.from_iterable(each.values() for each in hooks):
        yield Problem("a module's backward hook", defining_line(getattr(hook, "hook", hook)))


def problems_of(captured: torch.Tensor, is_reached: bool) -> Iterator[Problem]:
    for hooks in (captured._backward_hooks, captured._post_accumulate_grad_hooks):
        for hook in (hooks or {}).values():
            yield Problem("a hook on a parameter's gradient", defining_line(hook))
    if is_reached and not captured.is_leaf and stems_from_parameter(captured):
        yield Problem(
            "a tensor that was computed from parameters before the step. Compute it within the "
            "loss function, or detach it"
        )
