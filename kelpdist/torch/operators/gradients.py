"""``torch.autograd.grad`` within a loss, a custom ``autograd.Function``, and ``detach``."""

import operator
from typing import Any

from torch.utils import _pytree as pytree

from kelpdist import autodiff, ops
from kelpdist.graph.primitive import derived_from
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import rewrite
from kelpdist.ops.custom import custom_gradient
from kelpdist.torch.rules import COMPLEX_RULES, Call, elementwise, translates

elementwise("detach", linear=(0,))(ops.stop_gradient)


@translates("kelpdist::grad")
@translates("kelpdist::grad", COMPLEX_RULES)
def gradients(call: Call, outputs: list[Any], inputs: list[Any], seeds: list[Any]) -> list[Any]:
    """That of a complex input is the pair of its parts' gradients, as in PyTorch."""
    sources, structure = pytree.tree_flatten(list(inputs))
    ys: list[Tensor] = pytree.tree_leaves(list(outputs))
    weights = zip(pytree.tree_leaves(list(seeds)), ys, strict=True)
    found = autodiff.gradients(
        ys, sources, [w if w is None else ops.cast(w, y.dtype) for w, y in weights]
    )
    filled = [ops.zeros_like(x) if g is None else g for g, x in zip(found, sources, strict=True)]
    return pytree.tree_unflatten(filled, structure)


@translates("kelpdist::upstream")
def upstream(call: Call, output: Tensor) -> Tensor:
    return ops.placeholder(output.dtype, output.shape, "upstream")


@translates("kelpdist::with_gradient")
def with_gradient(
    call: Call,
    outputs: list[Tensor],
    inputs: list[Tensor],
    stand_ins: list[Tensor],
    formulas: list[Tensor],
) -> list[Tensor]:
    """The ``formulas`` give the inputs' gradients from the ``stand_ins`` for the outputs'."""

    def again(node: Tensor, operands: list[Tensor]) -> Tensor:
        if all(map(operator.is_, operands, node.inputs)):
            return node
        with derived_from(node, specialized=False):
            return node.primitive(*operands, **node.attrs)

    def backward(*arrived: Tensor) -> list[Tensor]:
        done = {x: x for x in (*inputs, *outputs)} | dict(zip(stand_ins, arrived, strict=True))
        return rewrite(formulas, again, done)

    return custom_gradient(lambda *_: ([*map(ops.stop_gradient, outputs)], backward))(*inputs)
