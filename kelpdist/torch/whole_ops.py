"""Calls that are recorded in another form, since tracing into them would lose something.

``torch.autograd.grad`` becomes ``kd.gradients``, so no backward op needs a translation. A recurrent
layer would run step by step on the fake tensors, which fixes the sequence's length.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.nn import functional

from kelpdist.torch.backward import reached

_RECURRENT_OPTIONS = (
    "Tensor[] params, bool has_biases, int num_layers, float dropout, bool train, "
    "bool bidirectional, bool batch_first"
)
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_library = torch.library.Library("kelpdist", "DEF")


def _define(schema: str, shapes: Callable[..., Any]) -> None:
    name = _library.define(schema)
    torch.library.register_fake(f"kelpdist::{name}", shapes, lib=_library)


def _recurrent_shapes(x: torch.Tensor, state: Any, *options: Any) -> tuple[torch.Tensor, ...]:
    states = state if isinstance(state, (list, tuple)) else [state]
    bidirectional = options[-2]
    units = states[0].shape[2] * (2 if bidirectional else 1)
    return x.new_empty((*x.shape[:2], units)), *(s.new_empty(s.shape) for s in states)


_define(
    "grad(Tensor[] outputs, Tensor[] inputs, Tensor?[] grad_outputs) -> Tensor[]",
    lambda outputs, inputs, grad_outputs: [x.new_empty(x.shape) for x in inputs],
)
_define(
    f"lstm(Tensor input, Tensor[] hx, {_RECURRENT_OPTIONS}) -> (Tensor, Tensor, Tensor)",
    _recurrent_shapes,
)
for _name in _RECURRENT[1:]:
    _define(
        f"{_name}(Tensor input, Tensor hx, {_RECURRENT_OPTIONS}) -> (Tensor, Tensor)",
        _recurrent_shapes,
    )


def _listed(tensors: Any) -> list[Any]:
    return list(tensors) if isinstance(tensors, Sequence) else [tensors]


def _grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    create_graph: bool = False,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
    allow_unused: bool | None = None,
    **_: Any,
) -> tuple[torch.Tensor | None, ...]:
    outputs, inputs = _listed(outputs), _listed(inputs)
    seeds = [None] * len(outputs) if grad_outputs is None else _listed(grad_outputs)
    if is_grads_batched:
        rows = [
            _grad(outputs, inputs, row, create_graph, False, True)
            for row in zip(*seeds, strict=True)
        ]
        return tuple(torch.stack(column) for column in zip(*rows, strict=True))
    if not all(x.requires_grad for x in (*outputs, *inputs)):
        raise RuntimeError("torch.autograd.grad was given a tensor that does not require grad.")
    used = reached(outputs, inputs)
    if not (all(used) or allow_unused or materialize_grads):
        raise RuntimeError("An input of torch.autograd.grad is not used by its outputs.")
    with torch.enable_grad():
        gradients = torch.ops.kelpdist.grad(outputs, inputs, seeds)
    if not create_graph:
        gradients = [gradient.detach() for gradient in gradients]
    return tuple(
        gradient if is_used or materialize_grads else None
        for gradient, is_used in zip(gradients, used, strict=True)
    )


def _recurrent(name: str) -> Callable[..., Any]:
    def call(x: torch.Tensor, second: Any, *rest: Any) -> Any:
        is_packed = isinstance(second, torch.Tensor) and not second.is_floating_point()
        return getattr(torch if is_packed else torch.ops.kelpdist, name)(x, second, *rest)

    return call


def _max_pool1d(
    input: torch.Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> torch.Tensor:
    """PyTorch's own fixes the length. A call that wants the indices does not come here."""
    options = (1, kernel_size), (1, stride or kernel_size), (0, padding), (1, dilation)
    in_2d = [(first, *_listed(second)) for first, second in options]
    return functional.max_pool2d(input.unsqueeze(-2), *in_2d, ceil_mode).squeeze(-2)


def _instance_norm(input: torch.Tensor, **options: Any) -> torch.Tensor:
    """It updates its running statistics, though its schema does not say so."""
    if options["use_input_stats"] and options["running_mean"] is not None:
        variance, mean = torch.var_mean(input.detach().flatten(2), 2)
        for name, value in ("running_mean", mean), ("running_var", variance):
            options.pop(name).lerp_(value.mean(0), options["momentum"])
    return functional.instance_norm(input, **options)


REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    torch.autograd.grad: _grad,
    functional.max_pool1d: _max_pool1d,
    functional.instance_norm: _instance_norm,
    **{getattr(torch, name): _recurrent(name) for name in _RECURRENT},
}


def restore_targets(graph: fx.Graph) -> None:
    """Give the recurrent ops their own names back."""
    for name in _RECURRENT:
        stand_in = getattr(torch.ops.kelpdist, name).default
        for node in [node for node in graph.nodes if node.target is stand_in]:
            node.target = getattr(torch.ops.aten, name).input
