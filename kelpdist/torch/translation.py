"""Turns a functional graph of ATen ops into kelpdist's ops, noting all that it cannot.

An op goes to its rule in ``operators/``. One without a rule is decomposed by PyTorch's formulas.
No backward op is translated, so each rule's gradient must be PyTorch's too.
"""

import itertools
import operator
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils import _pytree as pytree

import kelpdist.torch.operators  # noqa: F401 (It fills the tables of rules.)
from kelpdist import ops
from kelpdist.errors import DTypeError, KelpError, UnsupportedError
from kelpdist.graph.dtypes import BOOL
from kelpdist.graph.graph import get_default_graph, name_scope
from kelpdist.graph.primitive import derived_from
from kelpdist.graph.regions import Switch, region
from kelpdist.graph.sites import Site
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import topological
from kelpdist.torch import decomposition, layout
from kelpdist.torch.decomposition import tensors_in
from kelpdist.torch.operators.complex import as_complex, by_parts
from kelpdist.torch.rules import COMPLEX_RULES, RULES, Call, Rule, with_sizes
from kelpdist.torch.values import SYMBOLIC, Complex, Symbols, as_dtype, number

# The result's own type says all that these ask for.
_SETTLED = {"dtype", "device", "layout", "pin_memory", "memory_format", "non_blocking"}


class Refusal(NamedTuple):
    node: fx.Node
    reason: str


def translate(module: fx.GraphModule, inputs: Sequence[Tensor]) -> tuple[list[Any], list[Refusal]]:
    """Build the graph's ops on one tensor for each placeholder. A complex one is its real view.

    This may tie symbolic sizes to their values, so read the trace's guards afterwards.

    Returns:
        The graph's outputs, and each node that is not supported. If there is one, the outputs
        cannot be run.
    """
    translation = _Translation(module, inputs)
    *body, output = module.graph.nodes
    for checkpoint, nodes in itertools.groupby(body, lambda node: node.meta.get("checkpoint")):
        recomputed = region(get_default_graph(), Switch(is_on=True))
        with nullcontext() if checkpoint is None else recomputed:
            for node in nodes:
                translation.add(node)
    values = map(translation.value_of, pytree.tree_leaves(output.args[0]))
    results = [ops.stack(y, -1) if isinstance(y, Complex) else y for y in values]
    translation.refuse_kept_gradients(results)
    return results, translation.refusals


class _Missing(UnsupportedError):
    """An op has neither a rule nor a formula. The arguments are the op, and when that is so."""


class _Translation:
    def __init__(self, module: fx.GraphModule, inputs: Sequence[Tensor]) -> None:
        self.refusals: list[Refusal] = []
        self._module = module
        self._symbols = Symbols()
        self._values: dict[fx.Node, Any] = {}
        self._decomposing: list[Any] = []
        self._inputs = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node, x in self._inputs.items():
            self._symbols.bind(node.meta["val"], x)

    def value_of(self, argument: Any) -> Any:
        return fx.node.map_arg(argument, self._values.__getitem__)

    def add(self, node: fx.Node) -> None:
        with _at_site_of(node), name_scope(node.name):
            try:
                value = self._translated(node)
            except KelpError as error:
                self.refusals.append(Refusal(node, _reason(node.target, error)))
                value = pytree.tree_map_only(torch.Tensor, _stand_in, node.meta.get("val"))
            if any(_is_gradient_for(user, node) for user in node.users):
                # A node of its own, which no rule looks beneath: every use must flow through it.
                value = pytree.tree_map(ops.identity, value)
        self._values[node] = value

    def refuse_kept_gradients(self, results: Sequence[Any]) -> None:
        """Within an autograd Function's ``backward``, a gradient is only a stand-in."""
        seeds = [node for node in self._values if str(node.target) == "kelpdist.upstream.default"]
        needed = set(topological([y for y in results if isinstance(y, Tensor)])) if seeds else ()
        what = "an autograd Function whose backward stores what it computes"
        self.refusals += [Refusal(node, what) for node in seeds if self._values[node] in needed]

    def _translated(self, node: fx.Node) -> Any:
        fake = node.meta.get("val")
        if node.op == "placeholder":
            x = self._inputs[node]
            return Complex(x[..., 0], x[..., 1]) if fake.is_complex() else x
        if node.op == "get_attr":
            return _constant(operator.attrgetter(node.target)(self._module))
        if node.target is operator.getitem:
            return self.value_of(node.args[0])[node.args[1]]
        if isinstance(fake, (int, float, *SYMBOLIC)):
            return self._symbols.value(fake)
        if not isinstance(node.target, torch._ops.OpOverload) or not tensors_in(fake):
            raise _Missing(node.target, "")
        fakes = fx.node.map_arg((node.args, node.kwargs), self._fake_of)
        values = self.value_of((node.args, node.kwargs))
        return self._apply(node.target, values, fakes, Call(fakes[0], fake, self._symbols, node))

    def _fake_of(self, node: fx.Node) -> Any:
        if node.op == "get_attr" and node.meta.get("val") is None:
            return operator.attrgetter(node.target)(self._module)
        return node.meta.get("val")

    def _apply(self, op: Any, values: Any, fakes: Any, call: Call) -> Any:
        """``values`` and ``fakes`` are both the op's positional and keyword arguments."""
        results = tensors_in(call.result)
        if any(x.layout != torch.strided or x.device.type != "cpu" for x in results):
            raise UnsupportedError("a result that is not a dense tensor on the CPU")
        if all(0 in map(number, x.shape) for x in results):
            found = pytree.tree_map_only(
                torch.Tensor, lambda x: ops.zeros(call.shape_of(x)), call.result
            )
            return _conformed(found, call.result)
        rule, found = RULES.get(str(op)), NotImplemented
        if any(x.is_complex() for x in (*tensors_in(fakes), *results)):
            rule = COMPLEX_RULES.get(str(op), by_parts(rule) if rule and rule.linear else None)
        if rule is not None:
            found = _run(rule, call, *values)
        if found is NotImplemented:
            found = self._decomposed(op, values, fakes, results[0].fake_mode)
        return _conformed(found, call.result)

    def _decomposed(self, op: Any, values: Any, fakes: Any, fake_mode: Any) -> Any:
        formula = decomposition.formula_of(op)
        if formula is None or op in self._decomposing:
            is_complex = any(x.is_complex() for x in tensors_in(fakes))
            raise _Missing(op, " for complex numbers" * is_complex)
        inputs, steps, result = decomposition.decompose(formula, fakes[0], fakes[1], fake_mode)
        given = [value for fake, value in _pairs(fakes, values) if isinstance(fake, torch.Tensor)]
        found = dict(zip(map(id, inputs), given, strict=True))

        def value_of(fake: Any) -> Any:
            if not isinstance(fake, torch.Tensor):
                return self._symbols.value(fake)
            return found[id(fake)] if id(fake) in found else _constant(fake)

        self._decomposing.append(op)
        try:
            for step in steps:
                arguments, call = (
                    (step.args, step.kwargs),
                    Call(step.args, step.result, self._symbols),
                )
                value = self._apply(step.op, pytree.tree_map(value_of, arguments), arguments, call)
                found.update((id(fake), each) for fake, each in _pairs(step.result, value))
        finally:
            self._decomposing.pop()
        return pytree.tree_map(value_of, result)


def _pairs(fakes: Any, values: Any) -> list[tuple[Any, Any]]:
    """Each leaf of ``fakes`` with the value in its place."""
    if isinstance(fakes, dict):
        return _pairs(list(fakes.values()), list(values.values()))
    if not isinstance(fakes, (tuple, list)):
        return [(fakes, values)]
    return [pair for both in zip(fakes, values, strict=True) for pair in _pairs(*both)]


def _run(rule: Rule, call: Call, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    options = {key: value for key, value in kwargs.items() if key not in _SETTLED}
    if options.pop("generator", None) is not None:
        raise UnsupportedError("a generator of its own. Leave out generator=")
    pairs = list(zip(call.arguments, args, strict=True))
    if rule.fixed_options:
        args = [x if tensors_in(fake) else _pinned(fake) for fake, x in pairs]
    if not rule.needs_axis or call.arguments[0].ndim:
        return rule.function(call, *args, **options)
    args = [
        pytree.tree_map(lambda x: ops.reshape(x, [-1]), x) if tensors_in(fake) else x
        for fake, x in pairs
    ]
    return pytree.tree_map(
        lambda y: ops.reshape(y, call.shape), rule.function(call, *args, **options)
    )


def _pinned(option: Any) -> Any:
    return pytree.tree_map_only(
        torch.SymInt, int, pytree.tree_map_only(torch.SymFloat, float, option)
    )


def _conformed(value: Any, fake: Any) -> Any:
    """A rule's result in PyTorch's type, and with all sizes known that PyTorch knows."""
    if isinstance(fake, (tuple, list)):
        return [_conformed(*pair) for pair in zip(value, fake, strict=True)]
    if value is None or not isinstance(fake, torch.Tensor):
        return value
    dtype, sizes = as_dtype(fake.dtype), list(map(number, fake.shape))

    def part(x: Tensor) -> Tensor:
        x = x if x.dtype == dtype else layout.pointwise(lambda x: ops.cast(x, dtype), x)
        return with_sizes(x, sizes)

    if fake.is_complex():
        return Complex(*map(part, as_complex(value)))
    if isinstance(value, Complex):
        return part(value.real) | part(value.imag) if dtype == BOOL else part(value.real)
    return part(value)


def _constant(tensor: Any) -> Any:
    real = tensor.constant if isinstance(tensor, FakeTensor) else tensor
    if not isinstance(real, torch.Tensor):
        raise UnsupportedError("a value that is neither an input nor a constant tensor")
    as_dtype(real.dtype)
    array = real.numpy(force=True)
    if real.is_complex():
        return Complex(ops.constant(array.real), ops.constant(array.imag))
    return ops.constant(array)


def _stand_in(fake: torch.Tensor) -> Any:
    """For the result of a refused op, so that the ops after it can still be judged."""
    try:
        dtype = as_dtype(fake.dtype)
    except UnsupportedError:
        dtype = as_dtype(torch.float32)
    x = ops.placeholder(dtype, map(number, fake.shape))
    return Complex(x, x) if fake.is_complex() else x


def _is_gradient_for(user: fx.Node, node: fx.Node) -> bool:
    return str(user.target) == "kelpdist.grad.default" and node in user.args[1]


def _at_site_of(node: fx.Node) -> AbstractContextManager[None]:
    """Makes messages about the ops that are built name the line of the user's model."""
    file, _, line = node.meta.get("site", "").rpartition(", called from ")[2].rpartition(":")
    if not line.isdigit():
        return nullcontext()
    origin = ops.constant(0)
    origin.site = Site(file, int(line))
    return derived_from(origin, specialized=False)


def _reason(op: Any, error: KelpError) -> str:
    name = _name_of(op)
    if isinstance(error, DTypeError):
        return f"{name} with operands of these types"
    if not isinstance(error, UnsupportedError):
        return f"{name} with these arguments ({str(error).rstrip('.')})"
    if not isinstance(error, _Missing):
        return f"{name} with {str(error).rstrip('.')}"
    missing, condition = error.args
    needs = "" if missing is op else f", which needs {_name_of(missing)}"
    return f"the op {name}{needs}{condition}"


def _name_of(op: Any) -> str:
    is_op = isinstance(op, torch._ops.OpOverload)
    return str(op).removesuffix(".default") if is_op else str(getattr(op, "__name__", op))
