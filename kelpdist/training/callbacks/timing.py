"""The callback that says where a job's time went."""

import json
import operator
import statistics
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from kelpdist import comm, console, files
from kelpdist.checkpoint.archive import PathLike, cannot_write
from kelpdist.comm.cores import allowed_cores
from kelpdist.comm.meter import MAX_SPANS, Span
from kelpdist.runtime.distributed import rendezvous
from kelpdist.training.callbacks.base import Callback, Logs

# A rank is named if its own work takes this much longer than the middle one of the others'.
_STRAGGLING = 1.25
# Timing a device's kernels costs a few waits, so only one step in so many does it.
_KERNEL_PERIOD = 16
_MOST_KERNELS = 10


class Split(NamedTuple):
    """One rank's seconds in training steps."""

    compute: float
    exchange: float
    waiting: float
    data: float


class KernelTimes:
    """Of the steps in which a device has timed its kernels."""

    def __init__(self) -> None:
        self._steps = 0
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._launches: Counter[str] = Counter()

    def add_step(self, spans: list[Span]) -> None:
        self._steps += 1
        for name, start, end in spans:
            self._seconds[name] += end - start
            self._launches[name] += 1

    def summary(self) -> str:
        def row(names: list[str], title: str) -> str:
            milliseconds = 1e3 * sum(self._seconds[name] for name in names) / self._steps
            launches = sum(self._launches[name] for name in names) / self._steps
            return f"{milliseconds:10.3f} {launches:9.0f}  {title}"

        names = sorted(self._seconds, key=self._seconds.__getitem__, reverse=True)
        rows = [row([name], name) for name in names[:_MOST_KERNELS]]
        rows += [row(names[_MOST_KERNELS:], "the others")] * (len(names) > _MOST_KERNELS)
        head = ["A step's kernels on rank 0's device:", f"{'ms':>10} {'launches':>9}"]
        return "\n".join([*head, *rows, row(names, "in all")])

    def __bool__(self) -> bool:
        return bool(self._launches)


class Timing(Callback):
    """Prints, when training ends, how its steps' time splits up.

    The parts are compute, exchange between the ranks, waiting for slower ranks, and loading data.
    The first step, which compiles, is left out. The summary also says if one rank holds the others
    up, or if fewer ranks would be faster. On OpenCL, it lists the kernels that take longest. Use
    this callback on every rank or on none.

    Args:
        profile: A JSON file to write a timeline of all ranks to, with up to 200,000 spans for
            each. Perfetto opens it.
    """

    def __init__(self, profile: PathLike | None = None) -> None:
        self.profile = None if profile is None else Path(profile)

    def on_train_begin(self, logs: Logs) -> None:
        self._meter = comm.world().meter
        self._totals = [0.0] * len(Split._fields)
        self._steps, self._bytes = -1, 0
        self._kernel_times, self._kernel_spans = KernelTimes(), list[Span]()
        self._loop.cleanups.callback(setattr, self._meter, "kernels", None)
        if self.profile is not None:
            self._meter.timeline = []
            self._loop.cleanups.callback(setattr, self._meter, "timeline", None)

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        self._since = time.monotonic()

    def on_train_batch_begin(self, batch: int, logs: Logs) -> None:
        self._began, self._meter.in_barriers[0] = time.monotonic(), 0
        self._before = self._readings()
        self._meter.kernels = None if self._steps % _KERNEL_PERIOD else []

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        now, totals = time.monotonic(), self._totals
        if microseconds := int(self._meter.in_barriers[0]):  # They have no times of their own.
            self._meter.add("exchange", now - microseconds * 1e-6, now)
        exchange, waiting, data, sent = map(operator.sub, self._readings(), self._before)
        self._steps += 1
        if self._steps:  # The first one compiles the plan.
            totals[0] += now - self._began - exchange - waiting - data
            totals[1] += exchange
            totals[2] += waiting
            totals[3] += data + self._loop.fetching
            self._bytes += sent
        self._meter.add("step", self._began, now)
        self._since = now
        spans, self._meter.kernels = self._meter.kernels, None
        if spans:
            self._kernel_times.add_step(spans)
            if self.profile is not None:
                self._kernel_spans += spans[: MAX_SPANS - len(self._kernel_spans)]

    def _readings(self) -> tuple[float, float, float, int]:
        seconds = self._meter.seconds
        return seconds["exchange"], seconds["waiting"], seconds["data"], self._meter.bytes_sent

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self._meter.add("validation", self._since, time.monotonic())

    def on_train_end(self, logs: Logs) -> None:
        world = comm.world()
        mine, crowded = allowed_cores(), world.neighbours_cores
        is_crowded = sum(not mine.isdisjoint(cores) for cores in crowded) > len(mine)
        everyones = rendezvous.all_gather_object(
            world, "the timing summary", [self._totals, is_crowded]
        )
        now = time.monotonic()  # The all-gather was a barrier, which aligns the ranks' clocks.
        if self._steps > 0:
            splits = [Split(*totals) for totals, _ in everyones]
            crowding = any(is_crowded for _, is_crowded in everyones)
            for line in summarize(splits, self._steps, self._bytes, crowding):
                console.notice(line)
            if self._kernel_times:
                console.notice(self._kernel_times.summary())
        if self.profile is not None:
            tracks = enumerate([self._meter.timeline or [], self._kernel_spans])
            spans = [[name, a - now, b - now, n] for n, track in tracks for name, a, b in track]
            timelines = rendezvous.all_gather_object(world, "the profile", spans)
            if world.rank == 0:
                _write_trace(self.profile, timelines)


def summarize(splits: list[Split], steps: int, bytes_sent: int, crowding: bool) -> list[str]:
    # An exchange cannot end before the last rank has joined it. What it took that rank is the
    # exchange itself, and what it took the others beyond that is waiting.
    exchange = min(split.exchange for split in splits)
    compute, in_exchange, waiting, data = map(statistics.fmean, zip(*splits, strict=True))
    mean = Split(compute, exchange, waiting + in_exchange - exchange, data)
    shares = ", ".join(f"{name} {part / sum(mean):.0%}" for name, part in mean._asdict().items())
    line = f"A step took {1e3 * sum(mean) / steps:.3g} ms: {shares}."
    if len(splits) == 1:
        return [line]
    megabytes = round(bytes_sent / steps / 1e6, 3)  # On one machine, usually none.
    lines = [f"{line} Rank 0 sent {megabytes:.3g} MB a step." if megabytes else line]

    busy = [split.compute + split.data for split in splits]
    slowest = busy.index(max(busy))
    usual = statistics.median(busy[:slowest] + busy[slowest + 1 :])
    if crowding:
        lines.append("There are more ranks than cores, so fewer ranks would be faster.")
    elif busy[slowest] > _STRAGGLING * usual:
        extra = f"{busy[slowest] / usual - 1:.0%}"
        lines.append(f"Rank {slowest} holds the others up: its own work takes {extra} longer.")
    elif mean.exchange + mean.waiting > mean.compute + mean.data:
        lines.append(
            "The ranks spend longer on each other than on their rows, so fewer ranks or a larger "
            "batch would be faster."
        )
    return lines


def _write_trace(path: Path, timelines: list[list[Any]]) -> None:
    """In the Trace Event Format, with a process for each rank and times in microseconds.

    A span's last field is 1 if it is a kernel's. Those have a thread of their own.
    """
    first = min((start for spans in timelines for _, start, *_ in spans), default=0)
    events: list[dict[str, Any]] = []
    for rank, spans in enumerate(timelines):
        place = {"pid": rank + 1, "tid": rank + 1}
        events.append(
            {"ph": "M", "name": "process_name", "args": {"name": f"rank {rank}"}, **place}
        )
        on_device = place | {"tid": len(timelines) + rank + 1}
        if any(is_kernel for *_, is_kernel in spans):
            events.append(
                {"ph": "M", "name": "thread_name", "args": {"name": "device"}, **on_device}
            )
        for name, start, end, is_kernel in spans:
            begin, finish = (round(1e6 * (moment - first)) for moment in (start, end))
            event = {"ph": "X", "name": name, "ts": begin, "dur": finish - begin}
            events.append(event | (on_device if is_kernel else place))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(path) as temporary:
            temporary.write_text(json.dumps({"traceEvents": events}), encoding="utf-8")
    except OSError as error:
        raise cannot_write(path, error) from None
    console.notice(f"The timeline is in {path}. Open it at ui.perfetto.dev.")
