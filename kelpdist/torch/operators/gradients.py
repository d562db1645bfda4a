"""``torch.autograd.grad`` within a loss, and ``detach``."""

from typing import Any

from torch.utils import _pytree as pytree

from kelpdist import autodiff, ops
from kelpdist.graph.tensor import Tensor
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
