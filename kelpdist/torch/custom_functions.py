"""A user's ``autograd.Function``, as ops that carry a gradient of their own.

Its ``backward`` is traced right after its ``forward``, on stand-ins for the outputs' gradients.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch.autograd.function import FunctionCtx, _is_setup_context_defined

from kelpdist.torch.problems import Problem
from kelpdist.torch.selections import Selection, UnknownSize


class _Context(FunctionCtx):
    to_save: Sequence[Any] = ()
    non_differentiable: Sequence[torch.Tensor] = ()
    dirty_tensors: Sequence[torch.Tensor] = ()
    needs_input_grad: tuple[bool, ...]

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return tuple(self.to_save)

    saved_variables = saved_tensors


def apply(kind: Any, args: Sequence[Any], trains: bool) -> Any:
    context, is_tracked = _Context(), torch.is_grad_enabled()
    context.needs_input_grad = tuple(isinstance(x, torch.Tensor) and x.requires_grad for x in args)
    tracked = [x for x in args if isinstance(x, (torch.Tensor, Selection)) and x.requires_grad]
    with torch.no_grad():
        if _is_setup_context_defined(kind.setup_context):
            kind.setup_context(context, tuple(args), returned := kind.forward(*args))
        else:
            returned = kind.forward(context, *args)
    if not (is_tracked and tracked):
        return returned
    outputs = returned if isinstance(returned, tuple) else (returned,)
    # Its `backward` would see the rows that were not selected.
    if any(isinstance(x, Selection) for x in (*tracked, *outputs)):
        raise UnknownSize(f"the autograd.Function {kind.__name__} on x[mask]. Select after it")
    results = _with_gradients(kind, context, args, outputs, trains)
    return results if isinstance(returned, tuple) else results[0]


def _with_gradients(
    kind: Any, context: _Context, args: Sequence[Any], outputs: Sequence[Any], trains: bool
) -> tuple[Any, ...]:
    fixed = set(map(id, context.non_differentiable))
    ends = [
        at
        for at, y in enumerate(outputs)
        if isinstance(y, torch.Tensor)
        and (y.is_floating_point() or y.is_complex())
        and id(y) not in fixed
    ]
    with torch.no_grad():
        upstream = {at: torch.ops.kelpdist.upstream(outputs[at]) for at in ends}
        zeros = [torch.zeros_like(y) if isinstance(y, torch.Tensor) else None for y in outputs]
        # Copies, since `backward` may change them in place.
        given = [upstream[at].clone() if at in ends else zero for at, zero in enumerate(zeros)]
        backward = kind.backward if kind.vjp is torch.autograd.Function.vjp else kind.vjp
        if trains:
            found = backward(context, *given)
        else:  # It may have no `backward`. `problems_of` sees to it that these are not used.
            found = tuple(torch.zeros_like(x) if torch.is_tensor(x) else None for x in args)
        found = found if isinstance(found, tuple) else (found,)
        if len(found) < len(args) or any(x is not None for x in found[len(args) :]):
            raise RuntimeError(f"{kind.__name__}.backward must return {len(args)} gradients.")
        pairs = [
            (x, gradient.sum_to_size(x.shape).to(x.dtype))
            for x, gradient, is_needed in zip(args, found, context.needs_input_grad, strict=False)
            if is_needed and gradient is not None
        ]
    results = [y.detach() if isinstance(y, torch.Tensor) else y for y in outputs]
    if pairs and ends:
        sources, gradients = map(list, zip(*pairs, strict=True))
        joined = torch.ops.kelpdist.with_gradient(
            [results[at] for at in ends], sources, [*upstream.values()], gradients
        )
        for at, y in zip(ends, joined, strict=True):
            results[at] = y
    for dirty in context.dirty_tensors:
        at = [*map(id, outputs)].index(id(dirty))
        results[at] = dirty.copy_(results[at])
    return tuple(results)


def problems_of(graph: fx.Graph) -> Iterator[Problem]:
    """A ``backward`` is traced without gradients of its own."""
    ops = torch.ops.kelpdist
    for node in graph.find_nodes(op="call_function", target=ops.with_gradient.default):
        pending, seen = [node], set()
        while pending:
            users = [x for x in pending.pop().users if x not in seen]
            seen.update(users)
            pending += users
        if any(x.target is ops.grad.default for x in seen):
            what = "torch.autograd.grad through an autograd.Function. Write that with ops"
            yield Problem(what, node.meta.get("site", ""))
