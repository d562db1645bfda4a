"""Chooses the kernel for a convolution or one of its gradients, and cuts its work into tasks."""

import os

from kelpdist import checks
from kelpdist.backends.codegen import CONVOLUTION_ROLES, c_type, ceiling
from kelpdist.backends.native.conv import transformed
from kelpdist.backends.native.conv.block_tree import BlockTree
from kelpdist.backends.native.conv.tasks import TASKS_PER_THREAD, WIDEST_PANEL
from kelpdist.backends.native.launch import Launch, template
from kelpdist.backends.native.workspace import Workspace
from kelpdist.compiler.convolution.geometry import FEATURES, IMAGES, Geometry, geometry_of
from kelpdist.compiler.convolution.methods import FOURIER, best_method, whole_kernel
from kelpdist.compiler.plan import Call, KernelBlock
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
    size, element = step.node.dtype.itemsize, c_type(step.node.dtype)
    arrays = [addresses[at] for at in roles]
    tree = step.node.attrs.get("tree") or SumTree(g.batch, g.batch)
    threads = min(workspace.pool.threads, _worthwhile_tasks(g))
    pool = [workspace.pool.run_tasks, threads]
    if not workspace.direct_only and (method := best_method(g)):
        source = template("conv/transformed", T=element, FOURIER=f"{method is FOURIER:d}")
        rest = transformed.arguments(method, g, tree, step.block, arrays, size, threads, workspace)
        return Launch(source, pool + rest)

    if flipped := _is_better_flipped(g):
        g, arrays = g.flipped(), arrays[::-1]
    if g.wanted != IMAGES:
        source = template("conv/direct", T=element, DEPTHWISE=f"{g.is_depthwise:d}")
        rest = [
            flipped,
            *_frame_arguments(g, tree, step.block, arrays[1], size, threads, workspace),
        ]
    elif g.is_depthwise:
        source, rest = template("conv/depthwise_to_images", T=element), [threads * TASKS_PER_THREAD]
    else:
        source = template("conv/direct_to_images", T=element)
        rest = _col2im_arguments(g, size, threads, workspace)
    return Launch(source, [*pool, *arrays, *g.words(), *rest])


def _worthwhile_tasks(g: Geometry) -> int:
    return max(g.products * (_DEPTHWISE_COST if g.is_depthwise else 1) // _SMALLEST_TASK, 1)


def _is_better_flipped(g: Geometry) -> bool:
    """Without strides, the images' gradient is a convolution too, with vectors along channels."""
    fills_vectors = g.channels >= min(8 * g.groups, g.filters)
    return g.wanted == IMAGES and g.strides == (1, 1) and fills_vectors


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

    # Windows that are a large power of two apart would evict each other from the cache.
    crowded = g.channels * g.strides[1] * size % 512 == 0
    padded = any(g.before[axis] or g.reach(axis) > g.image[axis] for axis in (0, 1))
    if padded or (crowded and g.wanted != FEATURES):
        pitch = g.channels + (64 // size if crowded else 0)
        images = ceiling(lines - 1, g.grid[0]) + 1
        width = g.reach(1) * pitch
        rows = images * g.span(0) + lines * min(g.strides[0], g.span(0))
        frame = ceiling(rows * width, 16) * 16
    else:
        frame, width, pitch = 0, g.image[1] * g.channels, g.channels
    addresses = workspace.reserve(threads * frame * size, scratch * size, g.weights * 8)
    summed = blocks.words(subtrees, elements, kernel, addresses[1])
    return [lines, frame, width, pitch, own_rows.start, len(own_rows), slices, *addresses, *summed]
