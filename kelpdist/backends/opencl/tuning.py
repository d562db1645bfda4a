"""Chooses how a device multiplies matrices, by a short run whose result is kept on disk."""

import functools
import json
import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import xxhash

from kelpdist import files, locks, ops
from kelpdist.backends.opencl import clblast
from kelpdist.backends.opencl.device import Device
from kelpdist.backends.opencl.devices import cache_folder
from kelpdist.backends.opencl.launch import kernel_file
from kelpdist.backends.opencl.memory import Workspace
from kelpdist.backends.opencl.replay import Replay
from kelpdist.backends.opencl.tiles import Tuning, tiles_for, with_smaller_tiles
from kelpdist.compiler.computation import Computation
from kelpdist.compiler.pipeline import compile_step
from kelpdist.compiler.plan import Plan
from kelpdist.compiler.target import Target
from kelpdist.errors import DeviceError
from kelpdist.graph.dtypes import Array
from kelpdist.graph.graph import Graph
from kelpdist.graph.primitive import derived_from
from kelpdist.graph.tensor import Tensor

# A dense layer's rows, inputs and units. A GPU needs a larger one to show what it can do, and
# a card so many more rows that the largest tile fills it.
_LAYERS = {"CPU": (128, 512, 512), "GPU": (512, 1024, 1024)}
_LAYER_OF_A_CARD = (4096, 1024, 1024)
_ROUNDS = 7
# A later candidate must win by more than noise, so that like machines mostly choose alike.
_MARGIN = 1.1
_tuning = threading.Lock()


def tuning_for(device: Device) -> Tuning:
    """The same for all ranks that share a cache: the first one measures, and the others wait."""
    with _tuning:
        return _tuning_for(device)


@functools.cache
def _tuning_for(device: Device) -> Tuning:
    return with_smaller_tiles(_best(device), device.info)


def _best(device: Device) -> Tuning:
    info, folder = device.info, cache_folder()
    candidates = [Tuning(tile) for tile in tiles_for(info)]
    # On a processor CLBlast is far behind, and takes half a minute to build.
    if clblast.is_wanted() and info.kind == "GPU":
        candidates.append(candidates[0]._replace(clblast=True))
    # With nowhere to leave a result, each rank would measure, and they might disagree.
    if folder is None or len(candidates) == 1 or info.kind not in _LAYERS:
        return candidates[0]
    kernel = kernel_file("product_in_loops.cl" if device.style.in_loops else "product_in_groups.cl")
    identity = repr((info.name, info.driver, info.compute_units, candidates, kernel))
    path = folder / f"{xxhash.xxh3_128_hexdigest(identity.encode())}.json"
    with locks.exclusively(path):
        if (stored := _load(path, candidates)) is not None:
            return stored
        best = _fastest(device, candidates)
        with suppress(OSError), files.replacing(path) as temporary:
            temporary.write_text(json.dumps(best))
        return best


def _load(path: Path, candidates: Sequence[Tuning]) -> Tuning | None:
    with suppress(OSError, ValueError):
        return {json.dumps(each): each for each in candidates}.get(path.read_text())
    return None


def _fastest(device: Device, candidates: Sequence[Tuning]) -> Tuning:
    is_card = device.info.kind == "GPU" and not device.info.shares_host_memory
    layer = _LAYER_OF_A_CARD if is_card else _LAYERS[device.info.kind]
    plan, workspace = products_plan(layer_products(*layer)), Workspace(device)
    runs: dict[Tuning, Callable[[], None]] = {}
    for candidate in candidates:
        try:
            run = warmed_up(plan, workspace, candidate)
        except DeviceError:  # Such as a tile that needs more registers than the device has.
            if not runs and candidate is candidates[-1]:
                raise
        else:
            runs[candidate] = run
    seconds = dict.fromkeys(runs, math.inf)
    for _ in range(_ROUNDS):
        for candidate, run in runs.items():
            start = time.perf_counter()
            run()
            seconds[candidate] = min(seconds[candidate], time.perf_counter() - start)
    return next(each for each in runs if seconds[each] <= _MARGIN * min(seconds.values()))


def warmed_up(plan: Plan, workspace: Workspace, tuning: Tuning) -> Callable[[], None]:
    """A function that runs the plan, and has done so once."""
    with workspace.device.explaining("Tuning"):
        (run,) = Replay(plan, workspace, lambda: tuning).program().phases
    run()
    return run


def layer_products(rows: int, inputs: int, units: int) -> list[tuple[Array, Array]]:
    """The operands of a dense layer's three products: forward, and the two gradients."""
    draw = np.random.default_rng(0).random
    x, w, g = (draw(s, np.float32) for s in ((rows, inputs), (inputs, units), (rows, units)))
    return [(x, w), (g, w.T), (x.T, g)]


def products_plan(pairs: Sequence[tuple[Array, Array]]) -> Plan:
    """A plan that multiplies these matrices, stored as they are, and transfers nothing."""

    def operand(x: Array) -> Tensor:
        return ops.constant(x) if x.flags.c_contiguous else ops.transpose(ops.constant(x.T))

    with Graph().as_default(), derived_from(ops.constant(0)):
        products = [operand(a) @ operand(b) for a, b in pairs]
        return replace(compile_step(Computation(products, {}), Target()).plan, results=[])
