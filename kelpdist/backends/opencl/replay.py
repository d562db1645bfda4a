"""Loads a plan onto a device. A phase then queues its transfers and kernels, and waits once."""

import functools
import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyopencl as cl

from kelpdist import comm
from kelpdist.backends.interface import Program, residency_of
from kelpdist.backends.opencl.binding import NO_FAILURE, BoundLaunches, enqueue_loop
from kelpdist.backends.opencl.clblast import LibraryProduct
from kelpdist.backends.opencl.launch import SCRATCH
from kelpdist.backends.opencl.memory import PlanMemory, Workspace
from kelpdist.backends.opencl.profiling import name_of, timed
from kelpdist.backends.opencl.tiles import Tuning
from kelpdist.backends.opencl.transfers import Transfers, buckets_of
from kelpdist.backends.opencl.work import Work, launches_in, plan_for_device
from kelpdist.backends.precision import Precision
from kelpdist.compiler.iterations import iteration
from kelpdist.compiler.plan import Call, Loop, Phase, Plan, Step, View
from kelpdist.errors import DeviceError
from kelpdist.graph.dtypes import INT32, Array
from kelpdist.graph.primitive import compute

# The arguments of a kernel's enqueue, or anything else that is to be done at that point.
_Command: TypeAlias = tuple[Any, ...] | Callable[[], None]
# For one launch: those arguments if it runs at all, and where its words start in each iteration.
_Enqueue: TypeAlias = tuple[tuple[Any, ...] | None, range]


class Replay:
    def __init__(
        self,
        plan: Plan,
        workspace: Workspace,
        tuning: Callable[[], Tuning],
        precision: Precision = "float32",
    ) -> None:
        on_device = plan_for_device(plan, workspace.device.style, tuning, precision)
        plan, self._work = on_device
        self._plan, self._workspace, self._device = plan, workspace, workspace.device
        steps = plan.steps
        launches = [(step, each) for step, work in on_device.steps for each in launches_in(work)]

        views = [*plan.results, *(view for step in steps for view in (*step.inputs, *step.outputs))]
        views += [view for _, launch in launches for view in launch.operands]
        self._memory = PlanMemory(workspace, plan.arena_bytes, views)
        self._bound = BoundLaunches([launch for _, launch in launches], self._memory)
        self._checked = {
            starts: (step, launch)
            for starts, (step, launch) in zip(self._bound.starts, launches, strict=True)
            if launch.checks and launch.items
        }
        pairs = zip(self._bound.enqueues, launches, strict=True)
        self._origins = {enqueue[1]: origin for enqueue, origin in pairs if enqueue}
        self._residency = residency_of(plan, self._device)
        self._generation: int | None = None

        status = View.dense(SCRATCH, INT32, (1,))  # Only its copy on the host is used.
        messages = [collective.message for collective in plan.collectives]
        feeds = [feed.view for feed in plan.feeds]
        self._transfers = Transfers(self._memory, [status, *feeds, *messages, *plan.results])
        self._status = self._transfers.array(status)

    def program(self) -> Program:
        plan, array = self._plan, self._transfers.array
        enqueues, phases = zip(self._bound.enqueues, self._bound.starts, strict=True), []
        incoming = [feed.view for feed in plan.feeds]
        for phase, work in zip(plan.phases, self._work, strict=True):
            commands: list[_Command] = [self._transfers.upload(v) for v in incoming if v.size]
            commands += self._commands(phase, work, enqueues)
            if phase is plan.phases[-1]:
                results = dict.fromkeys(plan.results)
                commands += [self._transfers.download(view) for view in results if view.size]
            checks = any(each.checks for how in work for each in launches_in(how))
            phases.append(functools.partial(self._run, self._in_bursts(commands), checks))
            incoming = [collective.message for collective in phase.collectives]
        return Program(
            feeds=[array(feed.view) for feed in plan.feeds],
            phases=phases,
            messages=[[array(e.message) for e in phase.collectives] for phase in plan.phases],
            results=[array(view) for view in plan.results],
        )

    def _commands(
        self, phase: Phase, work: Sequence[Work], enqueues: Iterator[_Enqueue]
    ) -> Iterator[_Command]:
        after: defaultdict[int, list[_Command]] = defaultdict(list)
        numbers = itertools.count()
        for message in (collective.message for collective in phase.collectives):
            buckets = buckets_of(message, phase.steps)
            for span, ready in buckets:
                if len(buckets) > 1 and ready < len(work) - 1:
                    after[ready].append(
                        self._transfers.download_aside(message, span, next(numbers))
                    )
                else:
                    after[len(work) - 1].append(self._transfers.download(message, span))
        for number, (step, how) in enumerate(zip(phase.steps, work, strict=True)):
            if how is None:
                yield functools.partial(self._on_host, step)
            elif isinstance(step, Loop):
                body = [(x, starts) for x, starts in itertools.islice(enqueues, len(how)) if x]
                yield functools.partial(self._enqueue_loop, body, step.count)
            else:
                for each in how:
                    if isinstance(each, LibraryProduct):
                        yield each.bind(self._memory)
                    elif enqueue := next(enqueues)[0]:
                        yield enqueue
            yield from after[number]

    def _run(self, actions: Sequence[Callable[[], None]], checks: bool) -> None:
        try:
            if self._generation != self._workspace.generation:
                self._memory.reserve()
                self._bound.set_arguments()
                self._generation = self._workspace.generation
            if self._residency.is_stale:
                self._residency.renew()
            try:
                for action in actions:
                    action()
            finally:
                self._wait(checks)
        except cl.Error as error:
            raise self._device.failure("A step", error) from None

    def _wait(self, checks: bool) -> None:
        if checks:
            queue, failed = self._device.queue, self._bound.failed.buffer
            event = cl.enqueue_copy(queue, self._status, failed, is_blocking=False)
            self._transfers.pending.append(event)
        self._transfers.wait()
        if checks and (start := int(self._status[0])) != NO_FAILURE:
            self._bound.failed.upload(np.array([NO_FAILURE], np.int32))
            # A kernel only reports that its input was bad. Rerun by numpy, the step says why.
            self._with_numpy(self._checked_at(start))
            raise DeviceError("A kernel refused input that numpy accepts. Please report this.")

    def _checked_at(self, start: int) -> Step:
        starts = next(each for each in self._checked if start in each)
        step, launch = self._checked[starts]
        if isinstance(step, Loop):
            return iteration(step, starts.index(start))[launch.in_body]
        return step

    def _on_host(self, step: Step) -> None:
        self._wait(bool(self._checked))
        (result,), value = step.outputs, self._with_numpy(step)
        self._memory.block(result).upload(value.copy("C"), self._memory.offset(result))

    def _with_numpy(self, step: Step) -> Array:
        assert isinstance(step, Call)
        return compute(step.node, [self._memory.read(view) for view in step.inputs])

    def _in_bursts(self, commands: Sequence[_Command]) -> list[Callable[[], None]]:
        """Neighbouring kernels are queued with no Python between them.

        That is faster, and no signal's exception can come between two variables' updates.
        """
        actions: list[Any] = []
        for is_kernel, run in itertools.groupby(commands, lambda each: isinstance(each, tuple)):
            members = list(run)
            actions += [functools.partial(self._enqueue_all, members)] if is_kernel else members
        return actions

    def _enqueue_all(self, kernels: Sequence[Any]) -> None:
        if (spans := comm.world().meter.kernels) is None:
            deque(itertools.starmap(cl.enqueue_nd_range_kernel, kernels), maxlen=0)
            return
        moved = [(self._device.profiling_queue, *each[1:]) for each in kernels]
        events = itertools.starmap(cl.enqueue_nd_range_kernel, moved)
        spans += timed(self._device, events, self._names(kernels))

    def _enqueue_loop(self, body: Sequence[tuple[tuple[Any, ...], range]], count: int) -> None:
        if (spans := comm.world().meter.kernels) is None or not body:
            deque(enqueue_loop(body, count), maxlen=0)
            return
        moved = [((self._device.profiling_queue, *each[1:]), starts) for each, starts in body]
        spans += timed(self._device, enqueue_loop(moved, count), self._names([x for x, _ in body]))

    def _names(self, kernels: Sequence[Any]) -> list[str]:
        return [name_of(*self._origins[kernel]) for _, kernel, *_ in kernels]
