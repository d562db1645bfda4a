"""``debug_print``. Its node passes a value on; the run that meets it also fetches what to print."""

from typing import Any

from kelpdist import nesting
from kelpdist.errors import ArgumentError
from kelpdist.graph.graph import Graph
from kelpdist.graph.primitive import Primitive
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.graph.traversal import topological
from kelpdist.ops.sources import convert_together

# The first operand is passed on, and the last is printed.
debug_print_p = Primitive(
    "debug_print",
    shape=lambda x, *_, **__: x.shape,
    gradient=lambda g, node, position: None if position else g,
    lower=lambda node: node.inputs[0],
)


def debug_print(tensor: TensorLike, message: str = "") -> Tensor:
    """Print a tensor's value at every run that computes the result, also inside ``fit``.

    The value is that of the whole batch, and appears once for all ranks. In a layer's ``call``, a
    loss or a metric, the result need not be used. In a recurrent layer's activation, it prints all
    steps at once, with time as the first axis. Saved and exported models do not print.

    Args:
        tensor: What to print. numpy's print options decide how.
        message: The text before it; by default the tensor's name.

    Returns:
        The same value, through which gradients pass.
    """
    if not isinstance(message, str):
        raise ArgumentError(f"At {user_site()}: debug_print takes a tensor, and then a string.")
    (tensor,) = convert_together(tensor)
    node = debug_print_p(tensor, message=message or tensor.name)
    loose_prints(node.graph).append(node)
    return node


def loose_prints(graph: Graph) -> list[Tensor]:
    """Those of which it is not known yet whether anything uses their result."""
    return graph.collections["loose prints"]


def with_prints(outputs: Any, graph: Graph, since: int) -> Any:
    """Tie the loose prints from that position on to the outputs of the function that made them."""
    made, leaves = loose_prints(graph)[since:], nesting.leaves(outputs)
    tensors = [at for at, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
    if not made or not tensors:
        return outputs
    del loose_prints(graph)[since:]
    for at in tensors:
        reached = set(topological([leaves[at]]))
        for node in made:
            if node not in reached:
                leaves[at] = debug_print_p(leaves[at], node.inputs[0], **node.attrs)
    return nesting.rebuild(outputs, iter(leaves))
