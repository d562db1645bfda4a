"""Chooses a product's tile, and into how many parts its sum is split. Neither changes a bit."""

import functools
import itertools
from typing import NamedTuple

from kelpdist.backends.codegen import ceiling
from kelpdist.backends.opencl.devices import DeviceInfo
from kelpdist.backends.opencl.launch import Style
from kelpdist.backends.opencl.product_shapes import Product
from kelpdist.graph.dtypes import DType

MOST_LEVELS = 12
MOST_SCRATCH_BYTES = 2**26
# OpenCL 1.2 promises 32 KiB. With less than that, two groups or more share a compute unit.
_USUAL_SHARED_BYTES = 20 * 2**10
_MOST_FETCHED = 20  # Elements of the next slab, which wait in a work-item's registers.
# With so many multiplications for each compute unit, a product is worth the whole device.
_LARGE = 2**18
_LEAST_USEFUL = 0.8

# A rough model of a GPU's compute unit, in the time of one multiplication, of which it does about
# 128 a cycle. The figures are estimates: none has been measured.
_LOCAL_READ, _GLOBAL_READ, _LAUNCH, _ROUND_TRIP = 2, 16, 1_000_000, 80_000
_BUSY_ITEMS = 256  # With fewer work-items, it mostly waits.
_SET_UP_TERMS = 24  # A tile's first loads and its stores take about as long as these would.


class Tile(NamedTuple):
    """A work-item keeps ``rows × columns`` float32 sums, and ``down × across`` form a group."""

    rows: int
    columns: int
    down: int = 1
    across: int = 1

    @property
    def height(self) -> int:
        return self.rows * self.down

    @property
    def width(self) -> int:
        return self.columns * self.across

    @property
    def items(self) -> int:
        return self.down * self.across

    def depth(self, itemsize: int) -> int:
        """The terms of a slab."""
        depths = (16, 8) if 16 * (self.height + self.width) <= _MOST_FETCHED * self.items else (8,)
        return next((n for n in depths if 2 * self._slab(n) * itemsize <= _USUAL_SHARED_BYTES), 4)

    def slab(self, itemsize: int) -> int:
        """Half of the local memory, in elements. At the end, rows of the result pass through it."""
        return max(self._slab(self.depth(itemsize)), self.down * self.width)

    def _slab(self, depth: int) -> int:
        return depth * (self.height + self.width + 8)


class Tuning(NamedTuple):
    """The device's best ``tile`` for a large product, and ``smaller`` ones for other shapes."""

    tile: Tile
    clblast: bool = False
    smaller: tuple[Tile, ...] = ()


_FOR_LARGE_PRODUCTS = (
    Tile(8, 8, 16, 16),
    Tile(8, 4, 16, 16),
    Tile(4, 4, 16, 16),
    Tile(8, 8, 8, 8),
    Tile(4, 4, 8, 8),
)
# For few columns, as of 10 classes or 16 channels; and for the few rows of a kernel's gradient,
# which are multiples of its window, such as 5 × 5, 3 × 3 × 3 or 3 × 3 × 16.
_FOR_NARROW_PRODUCTS = (
    Tile(8, 4, 16, 8),
    Tile(4, 4, 16, 8),
    Tile(4, 4, 8, 16),
    Tile(8, 3, 16, 8),
    Tile(8, 4, 16, 4),
    Tile(4, 4, 16, 4),
    Tile(4, 3, 16, 4),
    Tile(6, 4, 8, 8),
    Tile(3, 4, 16, 4),
    Tile(7, 2, 4, 16),
    Tile(4, 2, 8, 8),
    Tile(2, 4, 8, 8),
)


def tiles_for(info: DeviceInfo) -> list[Tile]:
    """Those that the tuner tries on this device, the likeliest first."""
    style = Style.of(info)
    if style.in_loops:
        # Processors with 16 floats a vector have 32 registers, and the others mostly 16.
        shapes = [(8, 2), (6, 4)] if style.vector_floats == 16 else [(6, 2), (4, 3)]
        return [Tile(rows, vectors * style.vector_floats) for rows, vectors in shapes]
    return [tile for tile in _FOR_LARGE_PRODUCTS if _fits(tile, info)] or [Tile(4, 4)]


def with_smaller_tiles(best: Tuning, info: DeviceInfo) -> Tuning:
    """Whatever lost to ``best`` for its registers or its size stays out."""
    if Style.of(info).in_loops:
        return best
    sums, area = best.tile.rows * best.tile.columns, best.tile.height * best.tile.width
    return best._replace(
        smaller=tuple(
            tile
            for tile in (*_FOR_LARGE_PRODUCTS, *_FOR_NARROW_PRODUCTS)
            if tile.rows * tile.columns <= sums and tile.height * tile.width < area
            if _fits(tile, info)
        )
    )


def _fits(tile: Tile, info: DeviceInfo) -> bool:
    shared_bytes = max(2 * tile.slab(itemsize) * itemsize for itemsize in (4, 8))
    return tile.items <= info.largest_group and shared_bytes <= info.local_memory


def possible_levels(product: Product, dtype: DType) -> range:
    """A sum may be split into ``2**levels`` parts, each with a copy of the result."""
    copies = MOST_SCRATCH_BYTES // (product.size * dtype.itemsize)
    return range(min(product.depth, max(copies.bit_length() - 1, 0), MOST_LEVELS) + 1)


@functools.lru_cache(maxsize=4096)
def tile_and_levels(product: Product, dtype: DType, units: int, tuning: Tuning) -> tuple[Tile, int]:
    """The fastest by our model, among those that waste little, and fill the device if need be."""
    is_large = product.multiplications >= _LARGE * units
    working = [phase for phase in product.phases if phase.k] or product.phases
    depths = list(map(product.depth_of, working))

    def demerits(choice: tuple[Tile, int]) -> tuple[bool, bool, float]:
        tile, levels = choice
        across = product.planes * ceiling(product.n, tile.width)
        tiles = [across * ceiling(phase.m, tile.height) for phase in working]
        terms = sum(count * phase.k for count, phase in zip(tiles, working, strict=True))
        groups = sum(n << min(levels, depth) for n, depth in zip(tiles, depths, strict=True))
        wastes = product.multiplications < _LEAST_USEFUL * terms * tile.height * tile.width
        of_all = _time_of_groups(tile, ceiling(groups, units), terms / groups)
        time = max(of_all, _time_of_groups(tile, 1, product.k / 2**levels))
        if levels:
            traffic = 2 * _GLOBAL_READ * (product.size << levels) / units
            time += _LAUNCH + traffic + _ROUND_TRIP * ceiling(1 << levels, 16)
        return is_large and groups < units, wastes, time

    choices = itertools.product((tuning.tile, *tuning.smaller), possible_levels(product, dtype))
    return min(choices, key=demerits)


def _time_of_groups(tile: Tile, groups: int, terms: float) -> float:
    """Of so many groups on one compute unit, each with so many terms."""
    of_item = tile.rows * tile.columns + _LOCAL_READ * (tile.rows + tile.columns)
    of_item += _GLOBAL_READ * (tile.height + tile.width) // tile.items
    return max(groups * tile.items, _BUSY_ITEMS) * of_item * (terms + _SET_UP_TERMS)
