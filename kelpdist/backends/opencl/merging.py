"""Makes a GPU's launches fewer: steps that depend on each other are joined, and others merged.

The update of a variable, and the second stage of a sum, wait until their result is needed. By then
others of the same kernel may have come, and all share one launch, as in PyTorch's ``foreach``
optimizers. Nothing here depends on the batch's size, so a new one needs no new kernel.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

from kelpdist.backends.codegen import ceiling
from kelpdist.backends.opencl import transfers
from kelpdist.backends.opencl.joining import Joined, joined_steps
from kelpdist.backends.opencl.launch import Launch, Style
from kelpdist.backends.opencl.maps import launch_map
from kelpdist.backends.opencl.reductions import Reduction, launch_stage, stages
from kelpdist.compiler.plan import Buffer, Loop, Map, Phase, Plan, Step, View, simple
from kelpdist.compiler.scheduling.arena import allocate_arena
from kelpdist.compiler.scheduling.read_write_sets import ReadWriteSet, changes_variables, with_views
from kelpdist.ops import Variable

# A kernel's arguments may take 1,024 bytes. Five are not for variables.
_MOST_VARIABLES = 1024 // 8 - 5
# A step with more results takes far longer than starting it does.
_MOST_RESULTS = 2**20


@dataclass(frozen=True)
class Together:
    """Steps that need nothing of each other, and their one launch."""

    steps: Sequence[Map | Reduction]
    launch: Launch

    @property
    def inputs(self) -> list[View]:
        return [view for step in self.steps for view in step.inputs]

    @property
    def outputs(self) -> list[View]:
        return [view for step in self.steps for view in step.outputs]


def with_fewer_launches(plan: Plan, style: Style) -> Plan:
    """The steps move and some values vanish, so the arena is laid out anew."""
    plan = _on_new_buffers(plan)
    phases = [
        replace(phase, steps=list(_merged(steps, phase, style)))
        for phase, steps in zip(plan.phases, joined_steps(plan), strict=True)
    ]
    return allocate_arena(replace(plan, phases=phases))


class _Waiting:
    """Steps of one kernel."""

    def __init__(self) -> None:
        self.steps: list[Map | Reduction] = []
        self.launches: list[Launch] = []
        self.variables: set[Buffer] = set()
        self.accesses = ReadWriteSet()

    def add(self, step: Map | Reduction, launch: Launch) -> None:
        self.steps.append(step)
        self.launches.append(launch)
        self.variables |= _variables(launch)
        self.accesses.add(cast(Step, step))

    def as_step(self, style: Style) -> Step:
        first, *others = self.launches
        if not others:
            return _alone(self.steps[0], style)
        operands = [view for each in self.launches for view in each.operands]
        items = sum(ceiling(each.items, style.group) for each in self.launches) * style.group
        launch = first._replace(operands=operands, sizes=(), items=items, members=self.launches)
        return cast(Step, Together(self.steps, launch))


def _merged(steps: Sequence[Joined], phase: Phase, style: Style) -> Iterator[Step]:
    # The first buckets of a large message are sent while later steps run.
    urgent = {
        x.message.buffer for x in phase.collectives if x.message.nbytes > transfers.BUCKET_BYTES
    }
    waiting: dict[str, _Waiting] = {}
    for step, is_second_stage in _in_stages(steps, style):
        needed = [k for k, x in waiting.items() if x.accesses.conflicts_with(cast(Step, step))]
        yield from (waiting.pop(source).as_step(style) for source in needed)
        may_wait = is_second_stage or changes_variables(cast(Step, step))
        if not isinstance(step, Map | Reduction):
            yield step
        elif not may_wait or any(
            x.size > _MOST_RESULTS or x.buffer in urgent for x in step.outputs
        ):
            yield _alone(step, style)
        else:
            others = waiting.get((launch := _launch_of(step, style)).source)
            if others and len(others.variables | _variables(launch)) > _MOST_VARIABLES:
                yield waiting.pop(launch.source).as_step(style)
            waiting.setdefault(launch.source, _Waiting()).add(step, launch)
    yield from (each.as_step(style) for each in waiting.values())


def _in_stages(steps: Sequence[Joined], style: Style) -> Iterator[tuple[Joined, bool]]:
    """And whether each is the second stage of a reduction."""
    for step in steps:
        first, *second = stages(step, style) if isinstance(step, Reduction) else [step]
        yield first, False
        yield from ((each, True) for each in second)


def _launch_of(step: Map | Reduction, style: Style) -> Launch:
    return launch_map(step, style) if isinstance(step, Map) else launch_stage(step, style)


def _alone(step: Map | Reduction, style: Style) -> Step:
    return (
        step if isinstance(step, Map) else cast(Step, Together([step], launch_stage(step, style)))
    )


def _variables(launch: Launch) -> set[Buffer]:
    return {view.buffer for view in launch.operands if isinstance(view.buffer.owner, Variable)}


def _on_new_buffers(plan: Plan) -> Plan:
    """A buffer holds its place in the arena, and other plans may share it."""
    new: dict[Buffer, Buffer] = {}

    def moved(view: View) -> View:
        if view.buffer.owner is not None:
            return view
        return replace(view, buffer=new.setdefault(view.buffer, Buffer(view.buffer.nbytes)))

    def steps_of(steps: Sequence[Step]) -> Iterator[Step]:
        for step in simple(steps):
            if isinstance(step, Loop):
                new.update((each, each) for each in step.parameters)
                step = replace(step, body=list(steps_of(step.body)))
            yield with_views(step, moved)

    phases = [
        Phase(
            list(steps_of(phase.steps)),
            [replace(each, message=moved(each.message)) for each in phase.collectives],
        )
        for phase in plan.phases
    ]
    feeds = [replace(feed, view=moved(feed.view)) for feed in plan.feeds]
    return replace(plan, feeds=feeds, phases=phases, results=[*map(moved, plan.results)])
