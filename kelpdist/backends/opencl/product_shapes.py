"""Describes matrix products and convolutions as the kernels see them: see kernels/product.h."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kelpdist.backends.codegen import CONVOLUTION_ROLES, ceiling
from kelpdist.compiler.plan import Call, View
from kelpdist.errors import DeviceError
from kelpdist.graph.sum_tree import SumTree

CHAIN = 256
_ONE_LEAF = SumTree(rows=1, leaf=1)
# Indices have 32 bits, and may run a little past the end.
_LARGEST = 2**31 - 2**10


class Patches(NamedTuple):
    """Where A's elements lie in a convolution's images. The defaults are for a plain matrix."""

    images: Sequence[int] = (0, 0, 0)  # Their height, width and channels.
    strides: Sequence[int] = (0, 0)
    dilations: Sequence[int] = (0, 0)
    origin: Sequence[int] = (0, 0)  # The first pixel of the first patch.
    run: int = 1  # A group's channels.
    window_width: int = 1
    grid: Sequence[int] = (1, 1)  # An image's rows and columns of patches.


class Phase(NamedTuple):
    """One product of matrices. Only the gradient for a strided convolution's images has several."""

    m: int
    k: int
    a: Sequence[int]  # The strides down and across.
    b: Sequence[int]  # The start, and the strides for a window's line, down and across.
    c: Sequence[int]  # The start, and the strides for an image, for its line, and down.
    patches: Patches = Patches()


class Product(NamedTuple):
    form: str
    n: int
    phases: Sequence[Phase]  # The longest sums come first.
    # For each axis of planes, innermost first: its size, and A's, B's and C's stride.
    axes: Sequence[Sequence[int]]
    tree: SumTree = _ONE_LEAF

    @property
    def m(self) -> int:
        return max(phase.m for phase in self.phases)

    @property
    def k(self) -> int:
        return self.phases[0].k

    @property
    def planes(self) -> int:
        return math.prod(axis[0] for axis in self.axes)

    @property
    def size(self) -> int:
        return self.planes * self.n * sum(phase.m for phase in self.phases)

    @property
    def multiplications(self) -> int:
        return self.planes * self.n * sum(phase.m * phase.k for phase in self.phases)

    @property
    def depth(self) -> int:
        """Of the tree by which the terms are added."""
        return max(map(self.depth_of, self.phases))

    def depth_of(self, phase: Phase) -> int:
        return _depth(*self.tree, phase.k)


@functools.lru_cache(maxsize=4096)
def _depth(rows: int, leaf: int, terms: int) -> int:
    if rows > leaf:
        halves = {(rows + 1) // 2, rows // 2}
        return 1 + max(_depth(half, leaf, half * (terms // rows)) for half in halves)
    return 0 if terms <= CHAIN else 1 + _depth(1, 1, 16 * ceiling(terms, 32))


def product_of(step: Call) -> Product:
    found = _of_matrices(step) if step.node.primitive.name == "matmul" else _of_convolution(step)
    return found._replace(tree=step.node.attrs.get("tree") or _ONE_LEAF)


def _of_matrices(step: Call) -> Product:
    (a, b), (c,) = step.inputs, step.outputs
    axes = tuple(zip(c.shape, a.strides, b.strides, c.strides, strict=True))[-3::-1]
    strides = a.strides[-2:], (0, 0, *b.strides[-2:]), (0, 0, 0, c.strides[-2])
    return Product("MATRIX", c.shape[-1], (Phase(c.shape[-2], a.shape[-1], *strides),), axes)


def _of_convolution(step: Call) -> Product:
    name, attrs, views = step.node.primitive.name, step.node.attrs, [*step.inputs, *step.outputs]
    images, kernel, features = (views[at].shape for at in CONVOLUTION_ROLES[name])
    depth, filters, groups = kernel[2], kernel[3], images[3] // kernel[2]
    own, before = filters // groups, [first for first, _ in attrs["padding"]]
    strides, dilations = tuple(attrs["strides"]), tuple(attrs["dilations"])
    if name == "convolve_to_images":
        downs, acrosses = map(_phases_along, images[1:3], kernel[:2], strides, dilations, before)
        phases = [_phase(*x, images, kernel, features) for x in itertools.product(downs, acrosses)]
        phases.sort(key=lambda phase: -phase.k)
        form = "IMAGES" if strides == (1, 1) else "PHASES"
        return Product(form, depth, tuple(phases), ((groups, own, own, depth),))
    form, m, k = "FEATURES", math.prod(features[:3]), math.prod(kernel[:3])
    if name == "convolve_to_kernel":
        form, m, k = "WEIGHTS", k, m
    origin = -before[0], -before[1]
    patches = Patches(images[1:], strides, dilations, origin, depth, kernel[1], features[1:3])
    phase = Phase(m, k, (0, 0), (0, 0, filters, 1), (0, 0, 0, filters), patches)
    return Product(form, own, (phase,), ((groups, depth, own, own),))


class _AxisPhase(NamedTuple):
    """Pixel number i meets weight number t at the feature ``origin + i + t * dilation``."""

    pixels: range
    weights: range
    origin: int
    dilation: int


def _phases_along(
    length: int, window: int, stride: int, dilation: int, before: int
) -> list[_AxisPhase]:
    common, found = math.gcd(stride, dilation), []
    for pixel in range(min(stride, length)):
        met = (at for at in range(window) if (pixel + before - at * dilation) % stride == 0)
        weights = range(next(met, window), window, stride // common)
        origin = (pixel + before - weights.start * dilation) // stride
        found.append(_AxisPhase(range(pixel, length, stride), weights, origin, -dilation // common))
    return found


def _phase(
    y: _AxisPhase,
    x: _AxisPhase,
    images: Sequence[int],
    kernel: Sequence[int],
    features: Sequence[int],
) -> Phase:
    def start_and_steps(down: range, across: range, shape: Sequence[int]) -> tuple[int, int, int]:
        line, point = math.prod(shape), math.prod(shape[1:])
        return down.start * line + across.start * point, down.step * line, across.step * point

    own, grid = kernel[3] * kernel[2] // images[3], (len(y.pixels), len(x.pixels))
    c_start, *c_steps = start_and_steps(y.pixels, x.pixels, images[2:])
    dilations, origin = (y.dilation, x.dilation), (y.origin, x.origin)
    return Phase(
        m=images[0] * math.prod(grid),
        k=len(y.weights) * len(x.weights) * own,
        a=(0, 0),
        b=(*start_and_steps(y.weights, x.weights, kernel[1:]), kernel[3]),
        c=(c_start, math.prod(images[1:]), *c_steps),
        patches=Patches(tuple(features[1:]), (1, 1), dilations, origin, own, len(x.weights), grid),
    )


def words_of(product: Product, levels: int, grid: Sequence[int]) -> list[int]:
    """The kernel's arguments. ``grid`` has the last three fields of its ``Grid``."""
    fields: list[int] = []
    for m, k, a, b, c, patches in product.phases:
        sizes = [m, product.n, k, *product.tree, k // max(product.tree.rows, 1), *a, *b, *c]
        if (largest := max(map(abs, sizes))) > _LARGEST:
            raise DeviceError(
                f"A product has a side or a stride of {largest:,} elements, and OpenCL's kernels "
                f"take at most {_LARGEST:,}. Feed fewer rows at a time, or use the device 'cpu'."
            )
        fields += [*sizes, *patches.images, *patches.strides, *patches.dilations, *patches.origin]
        for base in (patches.run, patches.window_width, *patches.grid):
            fields += _divisor(max(base, 1))
        fields.append(0)
    header = [len(product.axes), product.planes, levels, product.size, *grid]
    packed = np.array(fields, np.int64).astype(np.uint32).view(np.int64).tolist()
    return [*header, *itertools.chain(*product.axes), *packed]


def _divisor(base: int) -> tuple[int, int, int]:
    shift = (base - 1).bit_length()
    return base, 2**32 * (2**shift - base) // base + 1, shift


class Reading(NamedTuple):
    """How a work-group reads an operand: see kernels/product_in_groups.cl."""

    deep: bool
    run: int


def readings_of(product: Product, a: View, b: View) -> tuple[Reading, Reading]:
    """Vectors of four must be aligned, and cross neither an edge nor the end of a chain."""
    first, terms = product.phases[0], product.k // max(product.tree.rows, 1)

    def reading(at: int, view: View, deep: bool, stride: int, *lengths: int) -> Reading:
        starts = (view.offset, *lengths, *(axis[at] for axis in product.axes if axis[0] > 1))
        return Reading(deep, 4 if stride == 1 and not any(x % 4 for x in starts) else 1)

    def of_matrix(at: int, view: View, lines: int, apart: int, along_k: int) -> Reading:
        if along_k == 1 and apart != 1:
            return reading(at, view, True, 1, terms, apart)
        return reading(at, view, False, apart, lines, along_k)

    if product.form == "MATRIX":
        of_a = of_matrix(1, a, first.m, *first.a)
    else:
        of_a = reading(1, a, product.form != "WEIGHTS", 1, first.patches.run)
    if product.form in ("IMAGES", "PHASES"):
        return of_a, reading(2, b, True, 1, first.patches.run)
    return of_a, of_matrix(2, b, product.n, first.b[3], first.b[2])
