"""Rewrites a traced graph so that no op changes a tensor in place.

A tensor is either a *base* or a view of another. A write makes a new value for its tensor, which
is scattered back through the views to the base. Views of that base are made anew when next read.
PyTorch's own functionalization would also break up the large ops, and lose ``no_grad``.
"""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _pytree as pytree

from kelpdist.torch.problems import Problem

aten = torch.ops.aten

_OUT_OF_PLACE = {
    aten.normal_.default: aten.normal_functional.default,
    aten.bernoulli_.float: aten.bernoulli.p,
}
_SCATTERS = {
    aten.slice.Tensor: aten.slice_scatter.default,
    aten.select.int: aten.select_scatter.default,
    aten.diagonal.default: aten.diagonal_scatter.default,
}
# Views that keep the elements in their order, and those that are their own inverse.
_RESHAPES = {
    *("view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "ravel", "squeeze"),
    *("unsqueeze", "alias", "detach", "contiguous", "to", "type_as", "dropout", "lift_fresh"),
}
_SWAPS = {"t", "transpose", "swapaxes", "swapdims", "numpy_T", "mT"}
_SPLITS = {"split", "split_with_sizes", "chunk", "tensor_split", "unbind"}


def functionalize(
    module: fx.GraphModule, captured: Sequence[torch.Tensor]
) -> tuple[fx.GraphModule, list[int], list[Problem]]:
    """Also turns ``captured`` from constants into further inputs, and ``no_grad`` into ``detach``.

    Returns:
        The new graph, the positions of the inputs whose new values it returns after its results,
        and the writes that could not be rewritten.
    """
    rewriter = _Rewriter(module, captured)
    *body, output = (node for node in module.graph.nodes if node.op != "placeholder")
    for node in body:
        rewriter.add(node)
    results = fx.map_arg(pytree.tree_leaves(output.args[0]), rewriter.read)
    changed = [at for at, node in enumerate(rewriter.inputs) if rewriter.writes.get(node)]
    rewriter.graph.output([*results, *(rewriter.read(rewriter.inputs[at]) for at in changed)])
    for node in reversed(rewriter.graph.nodes):
        if not node.users and node.op in ("call_function", "get_attr"):
            rewriter.graph.erase_node(node)
    return fx.GraphModule(module, rewriter.graph), changed, rewriter.problems


class _Rewriter:
    """Its dicts are keyed by nodes of the old graph."""

    def __init__(self, module: fx.GraphModule, captured: Sequence[torch.Tensor]) -> None:
        self.graph = fx.Graph()
        self.problems: list[Problem] = []
        self.writes: dict[fx.Node, int] = {}  # How often each base has been written to.
        self._module = module
        self._latest: dict[fx.Node, tuple[fx.Node, int]] = {}  # With its base's writes by then.
        self._viewed: dict[fx.Node, fx.Node] = {}  # The tensor that each view was taken of.
        self._same: dict[fx.Node, fx.Node] = {}  # An op in place returns its first argument.
        self._meta: dict[str, Any] = {}  # Of the node at hand.

        self.inputs = list(module.graph.find_nodes(op="placeholder"))
        self._constants: dict[int, fx.Node] = {}
        for at, tensor in enumerate(captured):
            node = self._constants[id(tensor)] = fx.Graph().placeholder(f"captured_{at}")
            node.meta["val"] = tensor
            self.inputs.append(node)
        for node in self.inputs:
            self._latest[node] = self.graph.node_copy(node), 0

    def add(self, node: fx.Node) -> None:
        self._meta = node.meta
        if node.op == "get_attr":
            constant = id(operator.attrgetter(node.target)(self._module))
            if (first := self._constants.setdefault(constant, node)) is not node:
                self._same[node] = first
                return
        elif node.target is torch._C._set_grad_enabled:
            return
        elif node.target is torch.amp.autocast_mode._enter_autocast:
            if node.args[0] == "cpu" and node.args[2]:
                self._refuse("torch.autocast. Pass precision='bfloat16' instead")
            return
        elif node.target is torch.amp.autocast_mode._exit_autocast:
            return
        elif node.target in (aten.batch_norm.default, aten.instance_norm.default):
            if node.args[5] and node.args[3] is not None:
                self._add_tracking_norm(node)
                return
        elif isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable:
            if torch.Tag.inplace_view not in node.target.tags:
                self._add_write(node)
                return
            node.target = _out_of_place(node.target) or node.target
        # One of several results, as of `topk`, is a view only if its op makes views.
        if node.args[0] in self._viewed if node.target is operator.getitem else _is_view(node):
            self._viewed[node] = self._tensor(node.args[0])
        self._compute(node)

    def read(self, node: fx.Node) -> fx.Node:
        """The node of the new graph that holds this tensor's present value."""
        node = self._tensor(node)
        if self._latest[node][1] != self.writes.get(self._base(node), 0):
            self._compute(node)
        return self._latest[node][0]

    def _tensor(self, node: Any) -> fx.Node:
        return self._same.get(node, node)

    def _base(self, node: fx.Node) -> fx.Node:
        while node in self._viewed:
            node = self._viewed[node]
        return node

    def _set(self, node: fx.Node, value: fx.Node) -> None:
        self._latest[node] = value, self.writes.get(self._base(node), 0)

    def _compute(self, node: fx.Node) -> None:
        value = self.graph.node_copy(node, self.read)
        self._set(node, self._as_recorded(value, node))

    def _as_recorded(self, value: fx.Node, node: fx.Node) -> fx.Node:
        """No gradient passes through what was made under ``no_grad``."""
        like = value.meta.get("val")
        if node.meta.get("grad_enabled", True) or node.op != "call_function":
            return value
        if isinstance(like, torch.Tensor) and (like.is_floating_point() or like.is_complex()):
            return self._emit(aten.detach.default, value, like=value)
        return value

    def _emit(self, target: Any, *args: Any, like: Any, **kwargs: Any) -> fx.Node:
        node = self.graph.call_function(target, args, kwargs)
        node.meta["site"] = self._meta.get("site", "")
        node.meta["checkpoint"] = self._meta.get("checkpoint")
        node.meta["val"] = like.meta["val"] if isinstance(like, fx.Node) else like
        return node

    def _refuse(self, what: str) -> None:
        self.problems.append(Problem(what, self._meta.get("site", "")))

    def _add_write(self, node: fx.Node) -> None:
        target = _out_of_place(node.target)
        options = dict(node.kwargs)
        written = options.pop("out") if "out" in options else node.args[0]
        if target is None or not isinstance(written, fx.Node):
            self._refuse(f"{node.target}, which writes into an argument. Use the op's result")
            self._compute(node)
            return
        args, kwargs = fx.map_arg((node.args, options), self.read)
        written = self._same[node] = self._tensor(written)
        value = self.graph.call_function(target, args, kwargs)
        value.meta.update(node.meta)
        self._write(written, value, tracked=node.meta.get("grad_enabled", True))

    def _write(self, tensor: fx.Node, value: fx.Node, tracked: bool) -> None:
        """Unless autograd has ``tracked`` the write, gradients pass as if there had been none."""
        written, own_value = tensor, value
        while tensor in self._viewed:
            tracked = tracked and tensor.target is not aten.detach.default
            if (scattered := self._scatter(tensor, value)) is None:
                self._refuse(f"a write in place to a view made by {tensor.target}")
                return
            tensor, value = scattered
        if not tracked:
            value = self._untracked(self.read(tensor), value)
        self.writes[tensor] = self.writes.get(tensor, 0) + 1
        self._set(tensor, value)
        if tracked:
            self._set(written, own_value)

    def _untracked(self, old: fx.Node, new: fx.Node) -> fx.Node:
        new = self._emit(aten.detach.default, new, like=old)
        if not self._may_need_gradient(old):
            return new
        fixed = self._emit(aten.detach.default, old, like=old)
        zero = self._emit(aten.sub.Tensor, old, fixed, like=old)
        if not old.meta["val"].is_complex():  # The old value may have been infinite.
            zero = self._emit(aten.nan_to_num.default, zero, like=old)
        return self._emit(aten.add.Tensor, new, zero, like=old)

    @staticmethod
    def _may_need_gradient(value: fx.Node) -> bool:
        pending, seen = [value], {value}
        while pending:
            node = pending.pop()
            # The value of an argument is a detached copy, and only its description has the flag.
            described = node.meta.get("tensor_meta", node.meta.get("val"))
            if node.target is aten.alias.default or (
                node.op == "placeholder" and described.requires_grad
            ):
                return True
            if node.target is not aten.detach.default:
                pending += [x for x in node.all_input_nodes if x not in seen]
                seen.update(node.all_input_nodes)
        return False

    def _scatter(self, view: fx.Node, value: fx.Node) -> tuple[fx.Node, fx.Node] | None:
        """The tensor that ``view`` was taken of, and its value if the view's is ``value``."""
        if view.target is operator.getitem:
            return self._scatter_part(view, value)
        parent, name = self._viewed[view], view.target._opname
        old = self.read(parent)
        args, kwargs = fx.map_arg((view.args[1:], view.kwargs), self.read)
        if view.target in _SCATTERS:
            return parent, self._emit(_SCATTERS[view.target], old, value, *args, like=old, **kwargs)
        if name == "narrow" and all(isinstance(x, int) and x >= 0 for x in args[1:]):
            part = args[0], args[1], args[1] + args[2]
            return parent, self._emit(aten.slice_scatter.default, old, value, *part, like=old)
        if name in _RESHAPES and value.meta["val"].dtype == old.meta["val"].dtype:
            return parent, self._emit(aten.reshape_as.default, value, old, like=old)
        if name in _SWAPS:
            return parent, self._emit(view.target, value, *args, like=old, **kwargs)
        if name == "permute":
            order = [axis % len(args[0]) for axis in args[0]]
            inverse = [order.index(axis) for axis in range(len(order))]
            return parent, self._emit(view.target, value, inverse, like=old)
        return None

    def _scatter_part(self, view: fx.Node, value: fx.Node) -> tuple[fx.Node, fx.Node] | None:
        split, index = view.args
        name = split.target._opname
        if name not in _SPLITS:
            return None
        parent, parts = self._viewed[split], self.read(split)
        at = 1 if name == "unbind" else 2
        axis = split.args[at] if len(split.args) > at else split.kwargs.get("dim", 0)
        values = [
            value if position == index else self._emit(operator.getitem, parts, position, like=like)
            for position, like in enumerate(split.meta["val"])
        ]
        join = aten.stack.default if name == "unbind" else aten.cat.default
        return parent, self._emit(join, values, axis, like=parent)

    def _add_tracking_norm(self, node: fx.Node) -> None:
        """These ops update their running statistics, though their schemas do not say so."""
        if node.target is aten.instance_norm.default:
            self._refuse("torch.instance_norm with running statistics. Use F.instance_norm")
            self._compute(node)
            return
        mean, variance = map(self._tensor, node.args[3:5])
        likes = [x.meta["val"] for x in (node, mean, mean, mean, variance)]
        target = aten._native_batch_norm_legit_functional.default
        results = self._emit(target, *fx.map_arg(node.args[:8], self.read), like=tuple(likes))
        normalized, new_mean, new_variance = (
            self._emit(operator.getitem, results, at, like=likes[at]) for at in (0, 3, 4)
        )
        self._set(node, self._as_recorded(normalized, node))
        self._write(mean, new_mean, tracked=False)
        self._write(variance, new_variance, tracked=False)


def _is_view(node: fx.Node) -> bool:
    """Whether an op such as ``reshape`` or ``to`` makes a view is seen only from its result."""
    source = node.args[0] if node.args else None
    return isinstance(source, fx.Node) and bool(_memory(node) & _memory(source))


def _memory(node: fx.Node) -> set[StorageWeakRef]:
    tensors = [x for x in pytree.tree_leaves(node.meta.get("val")) if isinstance(x, torch.Tensor)]
    return {StorageWeakRef(x.untyped_storage()) for x in tensors if x.layout == torch.strided}


def _out_of_place(op: Any) -> Any:
    """The overload that takes the same arguments and returns a new tensor, if there is one."""
    if op in _OUT_OF_PLACE:
        return _OUT_OF_PLACE[op]
    name = op._opname
    name = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    packet = getattr(getattr(torch.ops, op.namespace), name, None)
    for overload in packet.overloads() if packet else ():
        other = getattr(packet, overload)
        if not other._schema.is_mutable and _argument_types(other) == _argument_types(op):
            return other
    return None


def _argument_types(op: Any) -> list[str]:
    return [str(argument.type) for argument in op._schema.arguments if argument.name != "out"]
