"""Which memory a step reads and writes, and so which steps must stay in order."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from kelpdist.compiler.plan import Buffer, Call, Plan, SimpleStep, Step, View, on_views
from kelpdist.graph import symbolic
from kelpdist.ops.guards import require_finite_p
from kelpdist.ops.rows import sum_rows_p


def accesses(step: Step) -> list[tuple[View, bool]]:
    """Each view, and whether it is written."""
    return [(view, False) for view in step.inputs] + [(view, True) for view in step.outputs]


def overlap(first: range, second: range) -> bool:
    return max(first.start, second.start) < min(first.stop, second.stop)


def any_touches(views: Iterable[View], part: View) -> bool:
    return any(x.buffer is part.buffer and overlap(x.extent, part.extent) for x in views)


def same_elements(first: View, second: View) -> bool:
    """For views of one shape. The stride of an axis of size 1 says nothing."""
    pairs = zip(first.shape, first.strides, second.strides, strict=True)
    starts_alike = first.buffer is second.buffer and first.offset == second.offset
    return starts_alike and all(n == 1 or a == b for n, a, b in pairs)


def hull(extents: Iterable[range]) -> range:
    starts, stops = zip(*((each.start, each.stop) for each in extents), strict=True)
    return symbolic.span(min(starts), max(stops))


def with_views(step: SimpleStep, change: Callable[[View], View]) -> SimpleStep:
    return on_views(step, [change(view) for view, _ in accesses(step)])


def changes_variables(step: Step) -> bool:
    return any(view.buffer.owner is not None for view in step.outputs)


def may_fail(step: Step) -> bool:
    """For steps that have a kernel: whether it checks indices or flags."""
    if not isinstance(step, Call) or step.node.primitive is sum_rows_p:
        return False
    return step.node.primitive is require_finite_p or any(x.dtype.kind == "i" for x in step.inputs)


def first_commit(steps: Iterable[Step]) -> int:
    """The number of steps before the first that writes to a variable."""
    flags = [*map(changes_variables, steps), True]
    return flags.index(True)


def outside_steps(plan: Plan) -> Iterator[View]:
    """The views that the runtime itself fills or reads."""
    yield from (feed.view for feed in plan.feeds)
    yield from (collective.message for collective in plan.collectives)
    yield from plan.results


class ReadWriteSet:
    """What some steps read and write."""

    def __init__(self) -> None:
        self._read: defaultdict[Buffer, list[View]] = defaultdict(list)
        self._written: defaultdict[Buffer, list[View]] = defaultdict(list)

    def add(self, step: Step) -> None:
        for view in step.inputs:
            self._read[view.buffer].append(view)
        for view in step.outputs:
            self._written[view.buffer].append(view)

    def conflicts_with(self, step: Step) -> bool:
        """Whether it matters if ``step`` runs before or after these steps."""
        return _meets(self._written, (*step.inputs, *step.outputs)) or _meets(
            self._read, step.outputs
        )


def _meets(touched: Mapping[Buffer, list[View]], views: Iterable[View]) -> bool:
    return any(any_touches(touched[x.buffer], x) for x in views if x.buffer in touched)
