"""Counts the bytes that a rank sends, and the seconds that it spends on each activity."""

from collections import defaultdict
from typing import TypeAlias

import numpy as np

# A timeline stops here, at about 20 MB a rank, so that profiling a long run stays possible.
MAX_SPANS = 200_000

# A name, a start and an end, on the monotonic clock.
Span: TypeAlias = tuple[str, float, float]


class Meter:
    def __init__(self) -> None:
        # An all-gather counts as a ring would send it, whichever algorithm the library picks.
        self.bytes_sent = 0
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.in_barriers = np.zeros(1, np.int64)  # Microseconds, which native code counts.
        self.timeline: list[Span] | None = None  # Of the activities, while profiling.
        self.kernels: list[Span] | None = None  # While this is a list, OpenCL times its kernels.

    def add(self, activity: str, start: float, end: float) -> None:
        self.seconds[activity] += end - start
        if self.timeline is not None and len(self.timeline) < MAX_SPANS:
            self.timeline.append((activity, start, end))

    def count_all_gather(self, nbytes: int, size: int) -> None:
        self.bytes_sent += nbytes * (size - 1) // size
