"""Updates that leave alone the rows of a table for which a step has no gradient."""

from collections.abc import Iterable

from kelpdist import ops
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import topological
from kelpdist.ops.gathering import scatter_to_p


def tables_behind(gradients: Iterable[Tensor]) -> set[Tensor]:
    """The tensors of which these gradients know that rows were looked up."""
    scatters = (node for node in topological(gradients) if node.primitive is scatter_to_p)
    # A scatter's last operand is the shape of its table.
    pairs = ((node.inputs[2].inputs[0], node.attrs["axis"]) for node in scatters)
    return {table for table, axis in pairs if table.shape and axis % table.ndim == 0}


def rows_with_gradient(gradient: Tensor) -> Tensor:
    """Judged by value, so it does not matter whether the gradient came as rows or as a table."""
    return ops.reduce_any(ops.not_equal(gradient, 0), range(1, gradient.ndim), keepdims=True)
