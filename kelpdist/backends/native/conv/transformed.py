"""Cuts a Winograd or Fourier convolution into cache-sized blocks, and lays out their memory."""

import math
from typing import NamedTuple

from kelpdist.backends.codegen import ceiling
from kelpdist.backends.native.conv.block_tree import BlockTree
from kelpdist.backends.native.conv.tasks import TASKS_PER_THREAD, WIDEST_PANEL
from kelpdist.backends.native.workspace import Workspace
from kelpdist.compiler.convolution.geometry import IMAGES, WEIGHTS, Geometry, Pair
from kelpdist.compiler.convolution.methods import LONGEST_SUM, WINOGRAD, Method
from kelpdist.compiler.plan import KernelBlock
from kelpdist.graph.sum_tree import SumTree
from kelpdist.ops.unfolding import Unfolding

# Neither the spectra of a block nor those of the kernel take more than this.
_MOST_BYTES = 16 << 20
_CACHED_BYTES = 400 << 10
# A larger kernel's gradient is not worth a copy for each subtree.
_LARGEST_COPIED = 1 << 20
_FEWEST_TILES, _MOST_TILES = 12, 256
# The rows that the matrix product takes at a time, on most processors.
_STRIP = 6
# As in transformed_kernel.h.
_MOST_TILE_ROWS = 8
_PIECE_ROWS, _PIECE_COLUMNS = 24, 96


class Unfolded(NamedTuple):
    """The source (side 0) or the target is volumes of this depth, which the kernel unfolds."""

    side: int
    depth: int
    how: Unfolding


_NOTHING_UNFOLDED = Unfolded(-1, 1, Unfolding(1, 1, 1, 0, 1))


class _Sizes(NamedTuple):
    """``channels`` and ``pitches`` are the source's and the target's."""

    tiles: int
    points: int
    channels: Pair
    pitches: Pair
    element: int

    @property
    def tile_bytes(self) -> int:
        return self.points * sum(self.pitches) * self.element

    @property
    def kernel_bytes(self) -> int:
        return self.points * math.prod(self.channels) * self.element


class _CacheBlocking(NamedTuple):
    """``kept`` counts the pieces that the threads share. With ``slices``, each has its own."""

    block: int
    piece: Pair
    kept: int
    slices: int = 0


def _even_part(total: int, limit: int, unit: int = 1) -> int:
    """The length that cuts ``total`` into the fewest, nearly equal multiples of ``unit``."""
    units = ceiling(total, unit)
    return ceiling(units, ceiling(units, max(limit // unit, 1))) * unit


def _odd_lines(count: int, size: int) -> int:
    """Room for that many elements. Steps of an odd number of lines use all the cache's sets."""
    return (ceiling(count * size, 64) | 1) * 64 // size


def _pitch(channels: int, size: int) -> int:
    lines = ceiling(channels * size, 64)
    return (lines if lines < 8 else lines | 1) * 64 // size


def _blocks_for_target(s: _Sizes, threads: int) -> _CacheBlocking:
    # Each block reads the whole kernel, so a large kernel needs large blocks.
    nbytes = min(max(_CACHED_BYTES, s.kernel_bytes), _MOST_BYTES)
    most = min(max(nbytes // s.tile_bytes, _FEWEST_TILES), _MOST_TILES)
    depth = _even_part(s.channels[0], LONGEST_SUM, 4)
    if s.kernel_bytes > _MOST_BYTES or (s.tiles <= most and s.kernel_bytes > 2 * _CACHED_BYTES):
        block = _even_part(s.tiles, most)
        slices = threads // math.gcd(threads, ceiling(s.tiles, block))
        slices = max(min(slices, s.channels[1] // WIDEST_PANEL), 1)
        return _CacheBlocking(block, (depth, WIDEST_PANEL), 0, slices)
    blocks = ceiling(ceiling(s.tiles, most // _STRIP * _STRIP), threads) * threads
    block = ceiling(s.tiles, blocks)
    if block > _STRIP:
        block = ceiling(block, _STRIP) * _STRIP
    width = _even_part(s.channels[1], 6 * WIDEST_PANEL, WIDEST_PANEL)
    pieces = ceiling(s.channels[0], depth) * ceiling(s.channels[1], width)
    return _CacheBlocking(block, (depth, width), pieces)


def _axis(method: Method, g: Geometry, axis: int, channels: list[int]) -> list[int]:
    source, target, before = g.sides(axis)
    pixels = g.sides(1) if axis == 0 else (1, 1)
    tap = g.channels * g.filters * (g.window[1] if axis == 0 else 1)
    taps = g.window[axis], -tap if g.wanted == IMAGES else tap
    tiles = before, method.step(g, axis), method.tiles(g, axis)
    return [*taps, *tiles, source, target, pixels[0] * channels[0], pixels[1] * channels[1]]


def _layouts(s: _Sizes, block: int, by_tiles: bool) -> tuple[list[int], int]:
    """The two ``Layout`` of a block, and the elements that it takes."""
    size = s.element
    layouts, scratch = [], _odd_lines(s.channels[1], size)
    for pitch in s.pitches:
        if by_tiles:
            layouts += [scratch, stride := _odd_lines(s.points * pitch, size), pitch]
            scratch += block * stride
        else:
            layouts += [scratch, pitch, stride := _odd_lines(block * pitch, size)]
            scratch += s.points * stride
    return layouts, scratch


def _target_memory(
    s: _Sizes, b: _CacheBlocking, by_tiles: bool, threads: int, workspace: Workspace
) -> list[int]:
    size, (layouts, scratch) = s.element, _layouts(s, b.block, by_tiles)
    step = _odd_lines(math.prod(b.piece), size)
    own, kept = s.points * step * bool(b.slices), s.points * step * b.kept
    zeros, spectra, pieces = workspace.reserve(
        max(s.channels) * size, threads * (scratch + own) * size, kept * size
    )
    pieces = spectra + scratch * size if b.slices else pieces
    return [*layouts, *b.piece, step, b.slices, scratch + own, zeros, spectra, pieces]


def _kernel_arguments(
    s: _Sizes, blocks: BlockTree, g: Geometry, kernel: int, threads: int, workspace: Workspace
) -> list[int]:
    """``KernelJob`` of ``transformed_kernel.h``, from its block on."""
    size, line = s.element, 64 // s.element
    elements = math.prod(g.window) * math.prod(s.channels)
    subtrees = blocks.subtrees(2 * threads * TASKS_PER_THREAD - 1)
    together = elements * size > _LARGEST_COPIED or (subtrees % threads and subtrees < 2 * threads)
    # A small kernel has too few pieces for many threads, and then even a few subtrees are better.
    width = _even_part(ceiling(s.channels[1], line) * line, _PIECE_COLUMNS, line)
    piece = _PIECE_ROWS if s.channels[0] > 96 else _MOST_TILE_ROWS, width
    pieces = ceiling(s.channels[0], piece[0]) * ceiling(s.channels[1], width)
    is_whole = s.channels == (g.channels, g.filters)  # Only then can subtrees be added to it.
    if threads == 1 or not is_whole or (together and pieces > subtrees // 2):
        subtrees = 1
        if pieces < threads:  # Narrower ones, of two lines at least.
            width = _even_part(width, max(width * pieces // threads, 2 * line), line)
            piece = piece[0], width
    workers, tasks = (threads, 1) if subtrees > 1 else (1, threads * TASKS_PER_THREAD)

    layouts, scratch = _layouts(s, blocks.largest_block, by_tiles=False)
    step = _odd_lines(s.points * line, size)
    *addresses, stacks = workspace.reserve(
        max(s.channels) * size,
        workers * scratch * size,
        threads * _MOST_TILE_ROWS * width // line * step * size,
        blocks.spare_gradients(subtrees) * elements * size,
    )
    words = [blocks.largest_block, tasks, *layouts, *piece, step, 0, scratch, *addresses]
    return words + blocks.words(subtrees, elements, kernel, stacks)


def arguments(
    method: Method,
    g: Geometry,
    tree: SumTree,
    block: KernelBlock | None,
    unfolded: Unfolded | None,
    arrays: list[int],
    size: int,
    threads: int,
    workspace: Workspace,
) -> list[int]:
    """``TransformJob`` of ``transformed.h``, after its thread pool."""
    source, kernel, target = arrays
    channels, kernel_strides = (g.channels, g.filters), (g.filters, 1)
    if g.wanted == IMAGES:  # That is a convolution of the features, with the kernel flipped.
        source, target = target, source
        channels, kernel_strides = (g.filters, g.channels), (1, g.filters)
        kernel += (g.weights - g.channels) * g.filters * size
    unfolded_side, depth, how = unfolded or _NOTHING_UNFOLDED
    stored = [n // how.taps if side == unfolded_side else n for side, n in enumerate(channels)]
    image_sizes = (g.sides(0)[side] * g.sides(1)[side] * stored[side] for side in (0, 1))
    own = channels
    if block:
        top, left = block.rows.start * size, block.columns.start * size
        source, target, kernel = source + top, target + left, kernel + top * g.filters + left
        own = len(block.rows), len(block.columns)
    words = [g.wanted == WEIGHTS, source, target, kernel, g.batch, *own, *image_sizes]
    words += *kernel_strides, unfolded_side, depth, *how
    for axis in (1, 0) if g.window[1] == 1 else (0, 1):  # A flat tile lies along the second.
        words += _axis(method, g, axis, stored)

    pitches = _pitch(own[0], size), _pitch(own[1], size)
    sizes = _Sizes(method.all_tiles(g), method.points(g), own, pitches, size)
    if g.wanted == WEIGHTS:
        blocks = BlockTree(tree, sizes.tiles, method.summed_tiles(g, size))
        return words + _kernel_arguments(sizes, blocks, g, kernel, threads, workspace)
    # Few points of many channels are best kept together, tile by tile.
    by_tiles = method is WINOGRAD and min(channels) >= 64
    blocking = _blocks_for_target(sizes, threads)
    words += [blocking.block, threads * TASKS_PER_THREAD]
    return words + _target_memory(sizes, blocking, by_tiles, threads, workspace)
