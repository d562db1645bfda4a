"""How many rows make a leaf of a convolution's gradient for its kernel.

Each leaf makes a whole gradient, which Winograd's and Fourier's methods also have to transform
back. But the longer the leaves, the sooner one straddles ranks, and then one rank computes it all.
"""

import math

from kelpdist.compiler.convolution.geometry import WEIGHTS, Geometry, geometry_of
from kelpdist.compiler.convolution.methods import best_method
from kelpdist.graph import symbolic
from kelpdist.graph.tensor import Tensor

# Storing a weight's gradient and adding it to another, in multiplications of the direct method.
ADDITION_COST = 24
# What a leaf's own work should be, as a multiple of what any leaf costs.
_WORK_PER_OVERHEAD = 8
# Three and five hosts cut a batch into eighths. A longer leaf's operands would have to be sent, so
# they may be at most so many times as large as its gradient.
_USUAL_PARTS, _OPERANDS_PER_GRADIENT = 8, 4


def convolution_leaf(node: Tensor, rows: int) -> int:
    """``node`` is a ``convolve_to_kernel`` on the whole batch, whose images make up ``rows``."""
    images, features = node.inputs
    g = geometry_of(WEIGHTS, [images.dims, node.dims, features.dims], node.attrs)
    operands = math.prod(images.dims) + math.prod(features.dims)
    return _leaf(g, rows, operands, math.prod(node.dims), node.dtype.itemsize)


@symbolic.opaque
def _leaf(g: Geometry, rows: int, operands: int, gradient: int, itemsize: int) -> int:
    work, overhead = float(g.products), float(ADDITION_COST * g.weights * g.filters)
    cheap_to_send = _OPERANDS_PER_GRADIENT * gradient * rows // operands
    # Two ranks never have to share a leaf.
    most = min((rows + 1) // 2, max(math.ceil(rows / _USUAL_PARTS), cheap_to_send))
    if method := best_method(g):
        work, overhead = method.tiles_cost(g), overhead + method.kernel_cost(g)
        # The kernel would cut a longer leaf into blocks anyway.
        most = min(most, method.summed_tiles(g, itemsize) * rows // method.all_tiles(g))
    return max(min(math.ceil(_WORK_PER_OVERHEAD * overhead * rows / work), most), 1)
