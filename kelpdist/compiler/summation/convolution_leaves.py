"""How many rows make a leaf of a convolution's gradient for its kernel."""

from kelpdist.graph.tensor import Tensor


def convolution_leaf(node: Tensor, rows: int) -> int:
    """``node`` is a ``convolve_to_kernel`` on the whole batch, whose images make up ``rows``."""
    return 1
