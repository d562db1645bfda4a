"""What computing and sending cost, by which the compiler chooses how to divide a step's work."""

import math
from typing import NamedTuple

from kelpdist.compiler.attention import attention_multiplications
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.convolution import convolve_p, convolve_to_images_p, convolve_to_kernel_p
from kelpdist.ops.linalg import matmul_p

# So many multiplications take one core the better part of a millisecond.
LARGE_WORK = 2**25


class Link(NamedTuple):
    """The network between two hosts."""

    latency: float = 50e-6  # Seconds.
    rate: float = 1.25e9  # Bytes a second, in each direction.

    def __str__(self) -> str:
        return f"{self.rate * 8e-9:.3g} Gbit/s and {self.latency * 1e6:.0f} µs"


class Speed(NamedTuple):
    """What one rank does in a second."""

    multiplications: float = 5e10  # With their additions, in a large matrix product.
    bytes: float = 2e10  # Read or written by a simple loop.

    def times(self, factor: float) -> "Speed":
        return Speed(factor * self.multiplications, factor * self.bytes)


class Costs(NamedTuple):
    """The defaults stand in wherever a measurement could change a bit of the result."""

    link: Link = Link()
    speed: Speed = Speed()


def multiplications(node: Tensor) -> int:
    """Of a product, a direct convolution or attention, and 0 for any other op."""
    if node.primitive is matmul_p:
        return math.prod(node.dims) * node.inputs[0].dims[-1]
    if (arrays := convolution_arrays(node)) is None:
        return attention_multiplications(node)
    _, kernel, features = arrays
    return math.prod(features.dims[:-1]) * math.prod(kernel.dims)


def convolution_arrays(node: Tensor) -> list[Tensor] | None:
    """The images, the kernel and the features, of which the node is one."""
    primitives = [convolve_to_images_p, convolve_to_kernel_p, convolve_p]
    if node.primitive not in primitives:
        return None
    operands = list(node.inputs[:2])
    if node.primitive is convolve_to_images_p:
        operands.reverse()
    operands.insert(primitives.index(node.primitive), node)
    return operands
