"""A shortcut for a loop that makes the same run again and again, in one process.

A small step spends most of its time in finding its plan and converting its feeds. If the arrays
are like those of the run before, neither is needed.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from kelpdist.graph.shapes import Dims
from kelpdist.runtime.executable import Executable
from kelpdist.runtime.request import Request

# From a feed dict to the fetches' values. With `None`, the feeds are different and nothing has run.
Rerun: TypeAlias = Callable[[Mapping[Any, Any]], list[Any] | None]


def rerun_of(request: Request, executable: Executable, shapes: Sequence[Dims]) -> Rerun:
    """For a step that draws no random numbers, and whose plan depends only on the ``shapes``."""
    feeds = [
        (slot.key, slot.target.dtype, shape, executable.buffers_of(at))
        for at, (slot, shape) in enumerate(zip(request.slots, shapes, strict=True))
    ]
    run, deliver, array = executable.run_as_fed, request.deliver, np.ndarray

    def rerun(feed_dict: Mapping[Any, Any]) -> list[Any] | None:
        for key, dtype, shape, buffers in feeds:
            value = feed_dict[key]
            if type(value) is not array or value.dtype is not dtype or value.shape != shape:
                return None
            for buffer in buffers:
                buffer[...] = value
        return deliver(run())

    return rerun
