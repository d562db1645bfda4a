"""Compares a program's results with eager PyTorch's, since a trace freezes Python's values.

On both sides, each random draw is replaced by a typical value. Eager PyTorch's dropout multiplies
by ``bernoulli(1 - p) / (1 - p)``, so with the draw's mean it changes nothing.
"""

import contextlib
import copy
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from kelpdist.graph.dtypes import Array

aten = torch.ops.aten

_DRAWS = {
    *("rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like", "random"),
    *("uniform", "normal", "normal_functional", "bernoulli", "multinomial", "exponential"),
    *("cauchy", "geometric", "log_normal", "poisson"),
}
_RATES = {
    "dropout": "p",
    "feature_dropout": "p",
    "scaled_dot_product_attention": "dropout_p",
    **dict.fromkeys(("lstm", "gru", "rnn_tanh", "rnn_relu"), "dropout"),
}
_SELU_SATURATION = 1.7580993408473766
# Of a result's largest magnitude. Beyond it, the result's own sensitivity to rounding decides.
_TOLERANCE = {"float32": 1e-4, "bfloat16": 3e-2}
_NUDGE = {"float32": 2.0**-20, "bfloat16": 2.0**-8}
_TRIALS, _MARGIN = 3, 16


def argument(op: Any, args: Sequence[Any], kwargs: Any, name: str) -> Any:
    for at, each in enumerate(op._schema.arguments):
        if each.name == name:
            return args[at] if at < len(args) else kwargs.get(name, each.default_value)
    return None


def _typical(op: Any, args: Sequence[Any], kwargs: Any, dtype: torch.dtype) -> float:
    rate = argument(op, args, kwargs, "p") if "bernoulli" in op._opname else None
    if not dtype.is_floating_point:
        return 1 if "bernoulli" in op._opname else argument(op, args, kwargs, "low") or 0
    return rate if isinstance(rate, float) else 0.5


def without_randomness(module: fx.GraphModule) -> fx.GraphModule | None:
    """``None`` if the graph has none."""
    graph, is_random = fx.Graph(), False
    copies: dict[fx.Node, fx.Node] = {}
    graph.output(graph.graph_copy(module.graph, copies))
    for node in copies.values():
        name, op = getattr(node.target, "_opname", ""), node.target
        if name in _RATES and 0 < (argument(op, node.args, node.kwargs, _RATES[name]) or 0) < 1:
            at = [each.name for each in op._schema.arguments].index(_RATES[name])
            if at < len(node.args):
                node.update_arg(at, 0.0)
            else:
                node.update_kwarg(_RATES[name], 0.0)
        elif name.endswith("alpha_dropout") and node.args[2] and 0 < (rate := node.args[1]) < 1:
            scale = ((1 - rate) / (_SELU_SATURATION**2 * rate + 1)) ** 0.5
            node.target, node.args = aten.mul.Tensor, (node.args[0], scale)
        elif name in _DRAWS:
            value = _typical(op, node.args, node.kwargs, node.meta["val"].dtype)
            with graph.inserting_after(node):
                filled = graph.call_function(aten.full_like.default, (node, value))
            filled.meta = copy.copy(node.meta)
            node.replace_all_uses_with(filled, lambda user, filled=filled: user is not filled)
        else:
            continue
        is_random = True
    return fx.GraphModule(module, graph) if is_random else None


class _TypicalDraws(TorchDispatchMode):
    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func._opname.removesuffix("_") in _DRAWS:
            result.fill_(_typical(func, args, kwargs or {}, result.dtype))
        return result


class _Substitution(TorchFunctionMode):
    def __init__(self, substitutes: dict[int, torch.Tensor]) -> None:
        super().__init__()
        self._substitutes = substitutes

    def of(self, value: Any) -> Any:
        return self._substitutes.get(id(value), value)

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = pytree.tree_map(self.of, (args, kwargs or {}))
        return func(*args, **kwargs)


class Eager:
    """Runs a function in PyTorch, and leaves the tensors and the generator as they were.

    The ``tensors`` are the graph's inputs, of which the function takes the first ``count``.
    """

    def __init__(
        self,
        function: Callable[..., Sequence[Any]],
        tensors: Sequence[torch.Tensor],
        count: int,
        changed: Collection[int],
        differentiates: bool,
    ) -> None:
        self._function, self._tensors, self._count = function, tensors, count
        self._changed, self._differentiates = changed, differentiates

    def run(self, nudge: float = 0.0, seed: int = 0) -> tuple[list[Any], list[Any]]:
        """The results and the changed tensors, if each float is off by up to ``nudge`` of it."""
        generator, copies = np.random.default_rng(seed), {}
        for at, tensor in enumerate(self._tensors):
            if nudge and (tensor.is_floating_point() or tensor.is_complex()):
                factors = np.asarray(1 + nudge * generator.uniform(-1, 1, tensor.shape))
                copies[at] = (tensor.detach() * torch.from_numpy(factors)).to(tensor.dtype)
            elif at < self._count or at in self._changed:
                copies[at] = tensor.detach().clone()
        for at, tensor in copies.items():
            tensor.requires_grad_(self._tensors[at].requires_grad)
        captured = {id(self._tensors[at]): x for at, x in copies.items() if at >= self._count}
        substitution = _Substitution(captured)
        uncompiled = torch.compiler.set_stance("force_eager")
        flags = [(x, x.requires_grad) for x in self._tensors if x.is_leaf]
        try:
            with (
                uncompiled,
                torch.random.fork_rng([]),
                self._frugal(),
                _TypicalDraws(),
                substitution,
            ):
                results = self._function(*(copies[at] for at in range(self._count)))
        finally:
            for tensor, requires_grad in flags:
                tensor.requires_grad = requires_grad
        return list(map(substitution.of, results)), [copies[at] for at in self._changed]

    @contextlib.contextmanager
    def _frugal(self) -> Iterator[None]:
        """Keeps no activations, unless the function needs them for gradients of its own."""
        dropping = torch.autograd.graph.saved_tensors_hooks(lambda x: None, lambda x: None)
        with contextlib.nullcontext() if self._differentiates else dropping:
            yield


def first_difference(
    ours: dict[int, Array], run: Callable[..., dict[int, Any]], precision: str
) -> tuple[int, float, float] | None:
    """The position of a result that rounding cannot explain, and its element on each side."""

    def arrays(*nudge: Any) -> dict[int, Array]:
        results = run(*nudge)
        return {at: _as_array(results[at]) for at in ours}

    theirs, allowed = arrays(), {}
    for at, expected in theirs.items():
        allowed[at] = _TOLERANCE[precision] * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    suspects = [
        at for at in ours if not _distance(ours[at], theirs[at]).max(initial=0) <= allowed[at]
    ]
    # If two equal runs differ, Python itself is random, and that is no rounding.
    if suspects and all(
        _distance(x, theirs[at]).max(initial=0) <= allowed[at] for at, x in arrays().items()
    ):
        for seed in range(_TRIALS):
            for at, nudged in arrays(_NUDGE[precision], seed).items():
                allowed[at] = max(
                    allowed[at], _MARGIN * _distance(nudged, theirs[at]).max(initial=0)
                )
    for at in suspects:
        if ours[at].shape != theirs[at].shape:
            return at, ours[at].size, theirs[at].size
        distance = _distance(ours[at], theirs[at])
        if distance.max() > allowed[at]:
            worst = distance.argmax()
            return at, ours[at].flat[worst], theirs[at].flat[worst]
    return None


def _as_array(value: Any) -> Array:
    tensor = torch.as_tensor(value).detach().resolve_conj().resolve_neg()
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).numpy()


def _distance(first: Array, second: Array) -> Array:
    """0 where neither is finite, since an overflow may show as either infinity or NaN."""
    if first.shape != second.shape:
        return np.array(np.inf)
    with np.errstate(all="ignore"):
        distance = np.nan_to_num(np.abs(first - second), nan=np.inf, posinf=np.inf)
    return np.where(np.isfinite(first) | np.isfinite(second), distance, 0)
