"""How many rows make a leaf of a convolution's gradient for its kernel.

Each leaf makes a whole gradient, which Winograd's and Fourier's methods also have to transform
back. But the longer the leaves, the sooner one straddles ranks, and then one rank computes it all.
"""

import math

from kelpdist.compiler.convolution.geometry import WEIGHTS, geometry_of
from kelpdist.compiler.convolution.methods import best_method
from kelpdist.graph.tensor import Tensor

# Storing a weight's gradient and adding it to another, in multiplications of the direct method.
ADDITION_COST = 24
# What a leaf's own work should be, as a multiple of what any leaf costs.
_WORK_PER_OVERHEAD = 8


def convolution_leaf(node: Tensor, rows: int) -> int:
    """``node`` is a ``convolve_to_kernel`` on the whole batch, whose images make up ``rows``."""
    images, features = node.inputs
    g = geometry_of(WEIGHTS, [images.dims, node.dims, features.dims], node.attrs)
    work, overhead = float(g.products), float(ADDITION_COST * g.weights * g.filters)
    most = (rows + 1) // 2  # Two ranks never have to share a leaf.
    if method := best_method(g):
        work, overhead = method.tiles_cost(g), overhead + method.kernel_cost(g)
        # The kernel would cut a longer leaf into blocks anyway.
        most = min(most, method.summed_tiles(g, node.dtype.itemsize) * rows // method.all_tiles(g))
    return max(min(math.ceil(_WORK_PER_OVERHEAD * overhead * rows / work), most), 1)
