"""What the graph tells about weights, where their names and shapes do not."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from kelpdist.graph.tensor import Tensor
from kelpdist.layers import Bidirectional, Layer, MultiHeadAttention
from kelpdist.ops import Variable

CONVOLUTIONS = {"conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose"}


def convolution_kernels(nodes: Sequence[Tensor]) -> set[Tensor]:
    return {n.inputs[1] for n in nodes if n.primitive.name in CONVOLUTIONS}


def interchangeable(model: Layer, nodes: Sequence[Tensor]) -> Iterator[tuple[Layer, Layer]]:
    """Layers with weights of the same shapes, of which neither comes before the other.

    Keras lists the layers of parallel branches in another order than we do.
    """
    behind: dict[Tensor, frozenset[Tensor]] = {}
    before: defaultdict[Tensor, set[Tensor]] = defaultdict(set)
    for node in nodes:
        own = frozenset([node] if isinstance(node, Variable) else [])
        behind[node] = own.union(*(behind.get(x, ()) for x in node.inputs))
        for weight in (x for x in node.inputs if isinstance(x, Variable)):
            before[weight] |= behind[node]

    def follows(later: Layer, earlier: Layer) -> bool:
        return any(not before[weight].isdisjoint(earlier.weights) for weight in later.weights)

    for parent in [model, *model._parts()]:
        # The parts of these two have the same fixed order on both sides.
        if isinstance(parent, Layer) and not isinstance(parent, Bidirectional | MultiHeadAttention):
            alike = defaultdict(list)
            for child in parent._children():
                if isinstance(child, Layer) and child.weights:
                    alike[tuple(weight.dims for weight in child.weights)].append(child)
            for group in alike.values():
                for a, b in itertools.pairwise(group):
                    if follows(a, b) or not follows(b, a):
                        yield a, b
