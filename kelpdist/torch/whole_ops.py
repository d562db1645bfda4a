"""Calls that are recorded in another form, since tracing into them would lose something.

``torch.autograd.grad`` becomes ``kd.gradients``, so no backward op needs a translation. A recurrent
layer would run step by step on the fake tensors, which fixes the sequence's length. Others read
their operands' values, or write where PyTorch's schemas do not say so.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.nn import functional
from torch.utils import _pytree as pytree

from kelpdist.torch.backward import reached
from kelpdist.torch.values import same_sizes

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
_define("upstream(Tensor output) -> Tensor", lambda output: output.new_empty(output.shape))
_define(
    "with_gradient(Tensor[] outputs, Tensor[] inputs, Tensor[] upstream, Tensor[] gradients) "
    "-> Tensor[]",
    lambda outputs, *_: [y.new_empty(y.shape) for y in outputs],
)
_define(
    f"lstm(Tensor input, Tensor[] hx, {_RECURRENT_OPTIONS}) -> (Tensor, Tensor, Tensor)",
    _recurrent_shapes,
)
_define(
    "ctc_loss(Tensor scores, Tensor labels, Tensor steps, Tensor lengths, int blank) -> Tensor",
    lambda scores, *_: scores.new_empty(scores.shape[1]),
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
    is_plain = _listed(padding) == [0] and _listed(dilation) == [1]
    if is_plain and same_sizes(_listed(kernel_size), input.shape[-1:]):
        return input.max(-1, keepdim=True).values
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


def _ctc_loss(
    scores: torch.Tensor,
    labels: torch.Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int,
    reduction: str,
    zero_infinity: bool,
) -> torch.Tensor:
    steps, lengths = (
        x.reshape(-1) if isinstance(x, torch.Tensor) else torch.tensor(_listed(x))
        for x in (input_lengths, target_lengths)
    )
    batch = scores if scores.ndim == 3 else scores.unsqueeze(1)
    losses: torch.Tensor = torch.ops.kelpdist.ctc_loss(batch, labels, steps, lengths, blank)
    if zero_infinity:
        losses = losses.masked_fill(losses.isinf(), 0)
    if reduction == "none":
        return losses if scores.ndim == 3 else losses[0]
    return losses.sum() if reduction == "sum" else (losses / lengths.clamp(min=1)).mean()


def _fill_diagonal(x: torch.Tensor, fill_value: Any, wrap: bool = False) -> torch.Tensor:
    if wrap or x.ndim != 2:
        return x.fill_diagonal_(fill_value, wrap)
    rows, columns = map(torch.arange, x.shape)
    return x.masked_fill_(rows[:, None] == columns, fill_value)


def unrolled_scan(
    combine_fn: Callable[[Any, Any], Any], xs: Any, dim: int, reverse: bool = False, **_: Any
) -> Any:
    """For ``associative_scan``, which uses ``vmap``. Mamba takes it when it is being traced."""
    leaves, structure = pytree.tree_flatten(xs)
    steps = [*map(structure.unflatten, zip(*(x.unbind(dim) for x in leaves), strict=True))]
    order = slice(None, None, -1 if reverse else 1)
    states = [*itertools.accumulate(steps[order], combine_fn)][order]
    return pytree.tree_map(lambda *parts: torch.stack(parts, dim), *states)


def _batch_norm(
    input: torch.Tensor, running_mean: Any, running_var: Any, momentum: Any, **options: Any
) -> torch.Tensor:
    """The momentum of a cumulative average is a tensor, which the op does not take."""
    if not isinstance(momentum, torch.Tensor):
        return functional.batch_norm(input, running_mean, running_var, momentum=momentum, **options)
    latest = torch.zeros_like(running_mean), torch.zeros_like(running_var)
    result = functional.batch_norm(input, *latest, momentum=1.0, **options)
    for running, value in zip((running_mean, running_var), latest, strict=True):
        running.lerp_(value, momentum.to(value.dtype))
    return result


REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    torch.autograd.grad: _grad,
    torch.Tensor.fill_diagonal_: _fill_diagonal,
    functional.ctc_loss: _ctc_loss,
    functional.max_pool1d: _max_pool1d,
    functional.batch_norm: _batch_norm,
    functional.instance_norm: _instance_norm,
    **{getattr(torch, name): _recurrent(name) for name in _RECURRENT},
}


def restore_targets(graph: fx.Graph) -> None:
    """Give the recurrent ops their own names back."""
    for name in _RECURRENT:
        stand_in = getattr(torch.ops.kelpdist, name).default
        for node in [node for node in graph.nodes if node.target is stand_in]:
            node.target = getattr(torch.ops.aten, name).input
