"""The ways to convolve with fewer multiplications, and the rule that chooses among them."""

from typing import NamedTuple

from kelpdist.compiler.convolution.geometry import Geometry
from kelpdist.compiler.plan import KernelBlock

# An image's result must not depend on its batch, so costs are compared for this many images.
_USUAL_BATCH = 16
# A transform takes a cache line of channels at a time.
FEWEST_CHANNELS = 16
# Costs are times, in multiplications of the direct method. Each of these is for one point.
_PRODUCT_COST = 1.15
_WEIGHT_COST = 20
# In bfloat16, a multiplication of the direct method, and packing one of its weights.
_PAIRED_COST, _PAIRED_WEIGHT_COST = 0.58, 30
# The spectra of a block of tiles take about this much, or more beside a large kernel.
_BLOCK_BYTES, _MOST_BLOCK_BYTES = 4 << 20, 16 << 20
_FEWEST_TILES = 12
# The transforms magnify the rounding errors of a sum, so longer ones are made in pieces.
LONGEST_SUM = 128


class Method(NamedTuple):
    name: str
    size: int
    widest_window: int
    flat_points: int
    square_points: int
    channel_cost: int

    def points(self, g: Geometry) -> int:
        return self.flat_points if 1 in g.window else self.square_points

    def step(self, g: Geometry, axis: int) -> int:
        """The target's pixels in one tile."""
        (source, target, before), window = g.sides(axis), g.window[axis]
        if window == 1:
            return 1
        # Fourier's tiles wrap round, so the padding at the start can serve for the end as well.
        wraps = max(target, before + source, target + window - 1 - before) <= self.size
        return target if self is FOURIER and wraps else self.size + 1 - window

    def tiles(self, g: Geometry, axis: int) -> int:
        return -(-g.sides(axis)[1] // self.step(g, axis))

    def all_tiles(self, g: Geometry) -> int:
        return g.batch * self.tiles(g, 0) * self.tiles(g, 1)

    def summed_tiles(self, g: Geometry, itemsize: int) -> int:
        """The most tiles whose gradients for the kernel are added before they are transformed."""
        spectrum = self.points(g) * itemsize
        nbytes = min(max(_BLOCK_BYTES, 2 * spectrum * g.channels * g.filters), _MOST_BLOCK_BYTES)
        return min(max(nbytes // (spectrum * (g.channels + g.filters)), _FEWEST_TILES), LONGEST_SUM)

    def tiles_cost(self, g: Geometry) -> float:
        """To transform the batch's tiles and multiply their spectra."""
        product = _PRODUCT_COST * (g.channels * g.filters)
        point = product + self.channel_cost * (g.channels + g.filters)
        return self.all_tiles(g) * self.points(g) * point

    def kernel_cost(self, g: Geometry) -> float:
        """To transform the kernel, or to transform its gradient back."""
        return _WEIGHT_COST * self.points(g) * g.channels * g.filters

    def cost(self, g: Geometry) -> float:
        return self.tiles_cost(g) + self.kernel_cost(g)


WINOGRAD = Method("winograd", 6, 5, 6, 36, channel_cost=12)
FOURIER = Method("fourier", 16, 12, 23, 382, channel_cost=20)


def best_method(g: Geometry) -> Method | None:
    """``None`` where the direct method is as good."""
    dense = g.strides == g.dilations == (1, 1) and g.groups == 1
    if not dense or min(g.channels, g.filters) < FEWEST_CHANNELS:
        return None
    usual = g._replace(batch=_USUAL_BATCH)
    able = [each for each in (WINOGRAD, FOURIER) if 1 < max(g.window) <= each.widest_window]
    best = min(able, key=lambda each: each.cost(usual), default=None)
    return best if best and best.cost(usual) < usual.products else None


def is_beaten_by_pairs(method: Method, g: Geometry) -> bool:
    """Whether the direct method is faster where one instruction multiplies two channels' terms."""
    usual = g._replace(batch=_USUAL_BATCH)
    direct = _PAIRED_COST * usual.products + _PAIRED_WEIGHT_COST * g.weights * g.filters
    return g.channels % 2 == g.filters % 2 == 0 and direct < method.cost(usual)


def whole_kernel(g: Geometry, method: Method | None) -> KernelBlock:
    direct_rows = g.weights if g.is_depthwise else g.weights * g.groups
    return KernelBlock(range(g.channels if method else direct_rows), range(g.filters))
