"""Measures how fast a device multiplies and streams, in a few milliseconds."""

import functools
import statistics
import time
from collections.abc import Callable

import numpy as np

from kelpdist import ops
from kelpdist.backends import open_device
from kelpdist.backends.interface import Backend
from kelpdist.backends.precision import Precision
from kelpdist.compiler import pipeline
from kelpdist.compiler.costs import Speed
from kelpdist.compiler.target import Target
from kelpdist.graph.graph import Graph
from kelpdist.graph.tensor import Tensor
from kelpdist.runtime.request import Request

_SIDE = 512
# Far more than a core's own caches hold.
_STREAMED_ELEMENTS = 2**22
_TRIES = 6  # The first only warms the caches.


@functools.cache
def measured_speed(device: str, precision: Precision = "float32") -> Speed:
    backend = open_device(device, precision)
    product = _seconds(backend, (_SIDE, _SIDE), lambda x: ops.matmul(x, x) * (1 / _SIDE))
    loop = _seconds(backend, (_STREAMED_ELEMENTS,), ops.negative)
    return Speed(_SIDE**3 / product, 4 * _STREAMED_ELEMENTS / loop)


def _seconds(backend: Backend, shape: tuple[int, ...], change: Callable[[Tensor], Tensor]) -> float:
    """To change a variable of ones."""
    with Graph().as_default() as graph:
        variable = ops.Variable(np.ones(shape, np.float32))
        step = Request(graph, [ops.group(ops.assign(variable, change(variable)))], []).step_for([])
    (run,) = backend.load(pipeline.compile_step(step, Target(tiling=backend.tiling)).plan).phases
    seconds = []
    for _ in range(_TRIES):
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])
