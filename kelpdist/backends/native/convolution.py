"""Chooses the kernel for a convolution or one of its gradients, and cuts its work into tasks."""

from kelpdist.backends.codegen import CONVOLUTION_ROLES, c_type
from kelpdist.backends.native.geometry import (
    FEATURES,
    IMAGES,
    WEIGHTS,
    WIDEST_PANEL,
    Geometry,
    ceiling,
    geometry_of,
    rooms,
)
from kelpdist.backends.native.launch import Launch, template
from kelpdist.backends.native.workshop import Workshop
from kelpdist.compiler.plan import Call

# Fewer multiplications than this are not worth a thread's while.
_SMALLEST_TASK = 1 << 17
# A depthwise multiplication reads both its factors from memory, so it counts as several.
_DEPTHWISE_COST = 4
_FRAME_WINDOWS = 384
_TASKS_PER_THREAD = 4
_MOST_PARTS = 32
_PARTS_BYTES = 2 << 20


def launch(step: Call, addresses: list[int], workshop: Workshop) -> Launch:
    g, size = geometry_of(step), step.node.dtype.itemsize
    depthwise = g.channels == g.filters == g.groups > 1
    worthwhile = max(g.products * (_DEPTHWISE_COST if depthwise else 1) // _SMALLEST_TASK, 1)
    threads = min(workshop.team.threads, worthwhile)
    # These decide the order of the sums in the kernel's gradient, so the threads have no say.
    parts = min(
        worthwhile, g.lines, _MOST_PARTS, 1 + _PARTS_BYTES // size // g.weights // g.filters
    )

    if depthwise:
        name, rest = "depthwise", _depthwise(g, size, threads, parts, workshop)
    elif g.wanted == IMAGES:
        name, rest = "convolution_to_images", _to_images(g, size, threads, workshop)
    else:
        name, rest = "convolution", _by_patches(g, size, threads, parts, workshop)
    arrays = (addresses[at] for at in CONVOLUTION_ROLES[step.node.primitive.name])
    arguments = [workshop.team.share, threads, *arrays, *g.words(), *rest]
    return Launch(template(name, T=c_type(step.node.dtype)), arguments)


def _depthwise(g: Geometry, size: int, threads: int, parts: int, workshop: Workshop) -> list[int]:
    if g.wanted == WEIGHTS:
        return [parts, *rooms(workshop, (parts - 1) * g.weights * g.filters * size)]
    return [threads * _TASKS_PER_THREAD if threads > 1 else 1, 0]


def _to_images(g: Geometry, size: int, threads: int, workshop: Workshop) -> list[int]:
    frames = g.lines * g.grid[1] // _FRAME_WINDOWS
    rounds = max(min(g.batch // threads, frames // threads, _TASKS_PER_THREAD), 1)
    packed = (g.weights + WIDEST_PANEL) * g.filters * size
    return [min(threads * rounds, g.batch * g.image[0]), *rooms(workshop, packed)]


def _by_patches(g: Geometry, size: int, threads: int, parts: int, workshop: Workshop) -> list[int]:
    lines = max(_FRAME_WINDOWS // g.grid[1], 1)
    if g.wanted == FEATURES:
        lines = ceiling(g.lines, ceiling(ceiling(g.lines, lines), threads) * threads)
        room = g.weights * (g.filters + g.groups * WIDEST_PANEL)
    else:
        parts = min(parts, ceiling(g.lines, lines))
        room = (parts - 1) * g.weights * g.filters
    # Too few parts to go round evenly are also cut across the weights.
    even = parts % threads == 0 or parts >= threads * _TASKS_PER_THREAD
    slices = 1 if even else min(threads, ceiling(g.weights * g.groups, 24))

    if any(g.before[axis] or g.reach(axis) > g.image[axis] for axis in (0, 1)):
        # Pixels that are a large power of two apart would evict each other from the cache.
        pitch = g.channels + (64 // size if g.channels * size % 512 == 0 else 0)
        images = ceiling(lines - 1, g.grid[0]) + 1
        width = g.reach(1) * pitch
        rows = images * g.span(0) + lines * min(g.strides[0], g.span(0))
        frame = ceiling(rows * width, 16) * 16
    else:
        frame, width, pitch = 0, g.image[1] * g.channels, g.channels
    addresses = rooms(workshop, threads * frame * size, room * size, g.weights * 8)
    return [lines, frame, width, pitch, parts, slices, *addresses]
