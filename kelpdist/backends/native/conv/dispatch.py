"""Chooses the kernel for a convolution or one of its gradients, and cuts its work into tasks."""

import os

from kelpdist import checks
from kelpdist.backends.codegen import CONVOLUTION_ROLES, c_type, ceiling
from kelpdist.backends.native.conv import transformed
from kelpdist.backends.native.conv.block_tree import BlockTree
from kelpdist.backends.native.conv.tasks import TASKS_PER_THREAD, WIDEST_PANEL
from kelpdist.backends.native.launch import Launch, template
from kelpdist.backends.native.rounding import Rounding
from kelpdist.backends.native.workspace import Workspace
from kelpdist.compiler.convolution.geometry import FEATURES, IMAGES, WEIGHTS, Geometry, geometry_of
from kelpdist.compiler.convolution.methods import (
    FOURIER,
    Method,
    best_method,
    is_beaten_by_pairs,
    whole_kernel,
)
from kelpdist.compiler.plan import Call, KernelBlock
from kelpdist.graph.dtypes import DType
from kelpdist.graph.sum_tree import SumTree

# Fewer multiplications than this are not worth a thread's while.
_SMALLEST_TASK = 1 << 17
# A depthwise multiplication reads a factor of its own from memory, so it counts as several.
_DEPTHWISE_COST = 4
_FRAME_WINDOWS = 384
# A block's terms are added in turn, which rounds more than a tree does.
_BLOCK_WINDOWS = 1024
_SUBTREES_BYTES = 2 << 20
_FEWEST_IN_SLICE = 24


def chosen_convolution() -> str:
    """``"direct"``, or ``"auto"`` for the fastest method."""
    chosen = os.environ.get("KELPDIST_CONVOLUTION") or "auto"
    return checks.among("KELPDIST_CONVOLUTION", chosen, ("auto", "direct"))


def launch_convolution(step: Call, addresses: list[int], workspace: Workspace) -> Launch:
    roles, views = CONVOLUTION_ROLES[step.node.primitive.name], [*step.inputs, *step.outputs]
    g = geometry_of(roles.index(2), [views[at].shape for at in roles], step.node.attrs)
    dtype, size = step.node.dtype, step.node.dtype.itemsize
    arrays = [addresses[at] for at in roles]
    tree = step.node.attrs.get("tree") or SumTree(g.batch, g.batch)
    threads = min(workspace.pool.threads, _worthwhile_tasks(g))
    pool = [workspace.pool.run_tasks, threads]
    if method := _method(g, dtype, workspace):
        macros = workspace.rounding.of(dtype, can_pair=False).macros  # Spectra stay float32.
        source = template(
            "conv/transformed", T=c_type(dtype), FOURIER=f"{method is FOURIER:d}", **macros
        )
        rest = transformed.arguments(
            method, g, tree, step.block, _unfolded(step, g), arrays, size, threads, workspace
        )
        return Launch(source, pool + rest)

    if flipped := _is_better_flipped(g):
        g, arrays = g.flipped(), arrays[::-1]
    rounding = workspace.rounding.of(dtype, _can_pair(g))
    macros = {"T": c_type(dtype), **rounding.macros}
    if g.wanted != IMAGES:
        source = template("conv/direct", DEPTHWISE=f"{g.is_depthwise:d}", **macros)
        block = _as_rows(step.block, g) if step.block and best_method(g) else step.block
        rest = _frame_arguments(g, tree, block, arrays[1], size, rounding, threads, workspace)
        rest = [flipped, *rest]
    elif g.is_depthwise:
        source, rest = template("conv/depthwise_to_images", **macros), [threads * TASKS_PER_THREAD]
    else:
        source = template("conv/direct_to_images", **macros)
        rest = _col2im_arguments(g, size, threads, workspace)
    return Launch(source, [*pool, *arrays, *g.words(), *rest])


def _unfolded(step: Call, g: Geometry) -> transformed.Unfolded | None:
    if "unfolds" not in step.node.attrs:
        return None
    role, how = step.node.attrs["unfolds"]
    side = int(g.wanted == WEIGHTS and role == FEATURES)
    return transformed.Unfolded(side, step.inputs[side].shape[1], how)


def _method(g: Geometry, dtype: DType, workspace: Workspace) -> Method | None:
    """It decides bits, so in bfloat16 it is chosen as if every processor had the instructions."""
    if workspace.direct_only or (method := best_method(g)) is None:
        return None
    # The kernel's gradient gains less from pairs, and never enough.
    may_pair = workspace.rounding.of(dtype).bfloat16 and g.wanted != WEIGHTS
    return None if may_pair and is_beaten_by_pairs(method, g) else method


def _worthwhile_tasks(g: Geometry) -> int:
    return max(g.products * (_DEPTHWISE_COST if g.is_depthwise else 1) // _SMALLEST_TASK, 1)


def _is_better_flipped(g: Geometry) -> bool:
    """Without strides, the images' gradient is a convolution too, with vectors along channels."""
    fills_vectors = g.channels >= min(8 * g.groups, g.filters)
    return g.wanted == IMAGES and g.strides == (1, 1) and fills_vectors


def _as_rows(block: KernelBlock, g: Geometry) -> KernelBlock:
    """The same share of the kernel, for the direct method, as a block of channels and filters."""
    channels, filters = block
    edges = (channels.start * g.filters + len(channels) * x for x in (filters.start, filters.stop))
    first, end = (edge * g.weights // (g.channels * g.filters) for edge in edges)
    return KernelBlock(range(first, end), range(g.filters))


def _can_pair(g: Geometry) -> bool:
    """Whether the direct method's terms come in pairs: two channels, or two windows of a line."""
    if g.wanted == IMAGES:
        return not g.is_depthwise
    run = g.channels // g.groups if g.wanted == FEATURES else g.grid[1]
    return run % 2 == 0 and not g.is_depthwise


def _col2im_arguments(g: Geometry, size: int, threads: int, workspace: Workspace) -> list[int]:
    frames = g.lines * g.grid[1] // _FRAME_WINDOWS
    rounds = max(min(g.batch // threads, frames // threads, TASKS_PER_THREAD), 1)
    packed = (g.weights + WIDEST_PANEL) * g.filters * size
    return [min(threads * rounds, g.batch * g.image[0]), *workspace.reserve(packed)]


def _frame_arguments(
    g: Geometry,
    tree: SumTree,
    block: KernelBlock | None,
    kernel: int,
    size: int,
    rounding: Rounding,
    threads: int,
    workspace: Workspace,
) -> list[int]:
    """``Job`` of ``frames.h``, from its lines on."""
    lines, subtrees, slices = max(_FRAME_WINDOWS // g.grid[1], 1), 1, 1
    blocks = BlockTree(tree, g.lines, max(_BLOCK_WINDOWS // g.grid[1], 1))
    elements, own_rows = g.weights * g.filters, (block or whole_kernel(g, None)).rows
    if g.wanted == FEATURES:
        lines = ceiling(g.lines, ceiling(ceiling(g.lines, lines), threads) * threads)
        scratch = 0 if g.is_depthwise else g.weights * (g.filters + g.groups * WIDEST_PANEL)
    else:
        if threads > 1 and not block:  # Subtrees are added up whole.
            most = min(2 * threads * TASKS_PER_THREAD - 1, 1 + _SUBTREES_BYTES // (elements * size))
            subtrees = blocks.subtrees(most)
        scratch = blocks.spare_gradients(subtrees) * elements
        if subtrees % threads and subtrees < threads * TASKS_PER_THREAD:
            slices = min(threads, ceiling(len(own_rows), _FEWEST_IN_SLICE))

    pixel = g.channels // 2 if rounding.pairs and g.wanted == FEATURES else g.channels
    # Windows that are a large power of two apart would evict each other from the cache.
    crowded = pixel * g.strides[1] * size % 512 == 0
    padded = any(g.before[axis] or g.reach(axis) > g.image[axis] for axis in (0, 1))
    if padded or rounding.bfloat16 or (crowded and g.wanted != FEATURES):
        pitch = pixel + (64 // size if crowded else 0)
        images = ceiling(lines - 1, g.grid[0]) + 1
        width = g.reach(1) * pitch
        rows = images * g.span(0) + lines * min(g.strides[0], g.span(0))
        frame = ceiling(rows * width, 16) * 16
    else:
        frame, width, pitch = 0, g.image[1] * g.channels, g.channels
    addresses = workspace.reserve(threads * frame * size, scratch * size, g.weights * 8)
    summed = blocks.words(subtrees, elements, kernel, addresses[1])
    return [lines, frame, width, pitch, own_rows.start, len(own_rows), slices, *addresses, *summed]
