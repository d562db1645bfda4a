"""Makes a GPU's launches fewer: steps that depend on each other are joined, and others merged.

The update of a variable, and the second stage of a sum or a product, wait until their result is
needed. By then others of the same kernel may have come, and all share one launch, as in PyTorch's
``foreach`` optimizers.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, cast

from kelpdist.backends.codegen import ceiling
from kelpdist.backends.opencl import transfers
from kelpdist.backends.opencl.joining import Joined, joined_steps
from kelpdist.backends.opencl.launch import Launch, Style
from kelpdist.backends.opencl.maps import launch_map
from kelpdist.backends.opencl.product_stages import ProductStage, with_product_stages
from kelpdist.backends.opencl.reductions import Reduction, launch_stage, stages
from kelpdist.backends.opencl.tiles import MOST_SCRATCH_BYTES, Tuning
from kelpdist.backends.precision import Precision
from kelpdist.compiler.arena import allocate_arena
from kelpdist.compiler.plan import Buffer, Loop, Map, Phase, Plan, Step, View, simple
from kelpdist.compiler.read_write_sets import (
    ReadWriteSet,
    changes_variables,
    outside_steps,
    with_views,
)
from kelpdist.ops import Variable

# A kernel's arguments may take 1,024 bytes. Five are not for variables.
_MOST_VARIABLES = 1024 // 8 - 5
# A step with more results takes far longer than starting it does.
_MOST_RESULTS = 2**20

_Member: TypeAlias = Map | Reduction | ProductStage


@dataclass(frozen=True)
class Together:
    """Steps that need nothing of each other, and their one launch."""

    steps: Sequence[_Member]
    launch: Launch

    @property
    def inputs(self) -> list[View]:
        return [view for step in self.steps for view in step.inputs]

    @property
    def outputs(self) -> list[View]:
        return [view for step in self.steps for view in step.outputs]


def with_fewer_launches(
    plan: Plan, style: Style, tuning: Callable[[], Tuning], precision: Precision
) -> Plan:
    """The steps move and some values vanish, so the arena is laid out anew."""
    plan = _on_new_buffers(plan)
    joined, phases = joined_steps(plan), []
    uses = Counter(view.buffer for view in outside_steps(plan))
    uses.update(
        x.buffer for steps in joined for step in steps for x in (*step.inputs, *step.outputs)
    )
    for phase, steps in zip(plan.phases, joined, strict=True):
        staged = with_product_stages(steps, uses, style, tuning, precision)
        phases.append(replace(phase, steps=list(_merged(staged, phase, style))))
    return allocate_arena(replace(plan, phases=phases))


class _Waiting:
    """Steps of one kernel."""

    def __init__(self) -> None:
        self.steps: list[_Member] = []
        self.launches: list[Launch] = []
        self.variables: set[Buffer] = set()
        self.accesses = ReadWriteSet()

    def add(self, step: _Member, launch: Launch) -> None:
        self.steps.append(step)
        self.launches.append(launch)
        self.variables |= _variables(launch)
        self.accesses.add(cast(Step, step))

    def has_room_for(self, step: _Member, launch: Launch) -> bool:
        """The parts of products keep their memory while they wait."""
        parts = (x.inputs[0].nbytes for x in (*self.steps, step) if isinstance(x, ProductStage))
        variables = self.variables | _variables(launch)
        return len(variables) <= _MOST_VARIABLES and sum(parts) <= MOST_SCRATCH_BYTES

    def as_step(self, style: Style) -> Step:
        first, *others = self.launches
        if not others:
            return _alone(self.steps[0], style)
        operands = [view for each in self.launches for view in each.operands]
        items = sum(ceiling(each.items, style.group) for each in self.launches) * style.group
        launch = first._replace(operands=operands, sizes=(), items=items, members=self.launches)
        return cast(Step, Together(self.steps, launch))


def _merged(steps: Iterable[Joined | ProductStage], phase: Phase, style: Style) -> Iterator[Step]:
    # The first buckets of a large message are sent while later steps run.
    urgent = {
        x.message.buffer for x in phase.collectives if x.message.nbytes > transfers.BUCKET_BYTES
    }
    waiting: dict[str, _Waiting] = {}
    for step, is_second_stage in _in_stages(steps, style):
        needed = [k for k, x in waiting.items() if x.accesses.conflicts_with(cast(Step, step))]
        yield from (waiting.pop(source).as_step(style) for source in needed)
        may_wait = is_second_stage or changes_variables(cast(Step, step))
        is_due = any(x.size > _MOST_RESULTS or x.buffer in urgent for x in step.outputs)
        if not isinstance(step, _Member):
            yield step
        elif not may_wait or is_due:
            yield _alone(step, style)
        else:
            others = waiting.get((launch := _launch_of(step, style)).source)
            if others and not others.has_room_for(step, launch):
                yield waiting.pop(launch.source).as_step(style)
            waiting.setdefault(launch.source, _Waiting()).add(step, launch)
    yield from (each.as_step(style) for each in waiting.values())


def _in_stages(
    steps: Iterable[Joined | ProductStage], style: Style
) -> Iterator[tuple[Joined | ProductStage, bool]]:
    """And whether each is the second stage of a reduction or a product."""
    for step in steps:
        first, *second = stages(step, style) if isinstance(step, Reduction) else [step]
        yield first, isinstance(first, ProductStage) and first.adds_parts
        yield from ((each, True) for each in second)


def _launch_of(step: _Member, style: Style) -> Launch:
    if isinstance(step, ProductStage):
        return step.launches[0]
    return launch_map(step, style) if isinstance(step, Map) else launch_stage(step, style)


def _alone(step: _Member, style: Style) -> Step:
    alone = Together([step], launch_stage(step, style)) if isinstance(step, Reduction) else step
    return cast(Step, alone)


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
