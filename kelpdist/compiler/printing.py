"""Shows any stage of the compiler as a short program, with one line for each op or step."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from kelpdist.compiler.computation import Computation, input_p
from kelpdist.compiler.iterations import iteration
from kelpdist.compiler.outlined_loops import Body, output_p
from kelpdist.compiler.plan import (
    Barrier,
    BlockLoop,
    Call,
    Collective,
    Loop,
    Map,
    Plan,
    RowMap,
    SimpleStep,
    Step,
    View,
)
from kelpdist.graph.placement import Placement
from kelpdist.graph.primitive import is_constant
from kelpdist.graph.tensor import Tensor

Row = Sequence[str]
# A cell that is longer than this pushes the rest of its own row aside, and not the whole column.
_WIDEST_COLUMN = 52
_UNSAID = "shape", "dtype"  # They stand in the line already.


def as_text(stage: Computation | Plan) -> str:
    return "\n".join(plan_lines(stage) if isinstance(stage, Plan) else computation_lines(stage))


def aligned(rows: Sequence[Row]) -> list[str]:
    widths: dict[int, int] = {}
    for row in rows:
        for at, cell in enumerate(row[:-1]):
            widths[at] = max(widths.get(at, 0), len(cell) * (len(cell) <= _WIDEST_COLUMN))
    return [
        "  ".join(cell.ljust(widths.get(at, 0)) for at, cell in enumerate(row)).rstrip()
        for row in rows
    ]


def numbers_of(step: Computation) -> dict[Tensor, str]:
    """The names ``%1``, ``%2`` and so on for its ops. Feeds and variables keep their own."""
    ops = (x for x in step.nodes if x.inputs or (is_constant(x) and not _is_number(x)))
    return {node: f"%{number}" for number, node in enumerate(ops, 1)}


def computation_lines(
    step: Computation, placements: Mapping[Tensor, Placement] | None = None
) -> list[str]:
    numbers = numbers_of(step)

    def name(node: Tensor) -> str:
        return _number(node) if _is_number(node) else numbers.get(node, node.name)

    rows: list[Row] = []
    bodies = _bodies(step, name)
    for node in step.nodes:
        if node.primitive is output_p:
            rows += bodies.pop(node.attrs["output"].body, ())
        if not _is_number(node):
            text = _application(node, map(name, node.inputs)) if node.inputs else _leaf_kind(node)
            placement = [] if placements is None else [str(placements[node])]
            rows.append([f"{name(node)} = {text}", type_of(node), *placement, origin(node)])
    rows += [[f"{variable.name} <- {name(new)}"] for variable, new in step.updates.items()]
    if step.results:
        rows.append([f"return {', '.join(map(name, step.results))}"])
    return aligned(rows)


def _bodies(step: Computation, name: Callable[[Tensor], str]) -> dict[Body, list[Row]]:
    """For each loop, the lines that stand before its first output."""
    nodes: defaultdict[Body, dict[Tensor, None]] = defaultdict(dict)
    given: dict[Tensor, str] = {}
    for node in (x for x in step.nodes if x.primitive is output_p):
        output = node.attrs["output"]
        nodes[output.body] |= dict.fromkeys(output.nodes)
        given.update(zip(output.arguments, map(name, node.inputs), strict=True))

    def is_invariant(node: Tensor) -> bool:
        return node in given and node.attrs["role"] == "invariant"

    def inner(node: Tensor) -> str:
        return given[node] if is_invariant(node) else _in_body(node.name)

    def row(node: Tensor, body: Body) -> Row:
        if node in body.next_states:
            text = f"{given[node]} at first, then {inner(body.next_states[node])}"
        elif node in given:
            text = f"{given[node]}[t]"
        else:
            text = _application(node, map(inner, node.inputs))
        return f"    {inner(node)} = {text}", type_of(node)

    return {
        body: [[f"{_for_each(body.count, body.reverse)}:"]]
        + [row(x, body) for x in nodes[body] if not is_invariant(x)]
        for body in nodes
    }


def _for_each(count: int, reverse: bool) -> str:
    return f"for t from {count - 1} down to 0" if reverse else f"for t from 0 to {count - 1}"


def _in_body(name: str) -> str:
    """The values of a body are numbered ``$1``, ``$2`` and so on, within their loop's scope."""
    return name[max(name.rfind("/$") + 1, 0) :]


def origin(node: Tensor) -> str:
    """The user's line, unless a command made the node, and the scope that names its layer."""
    line = "" if node.site.is_in_kelpdist else str(node.site)
    return f"{line} {node.name.rpartition('/')[0] if node.inputs else ''}".strip()


def _is_number(node: Tensor) -> bool:
    return is_constant(node) and node.shape == ()


def _number(node: Tensor) -> str:
    value = node.attrs["value"]
    if value.dtype.kind != "f":
        return str(value)
    return f"{value:.10g}" if float(value).is_integer() else f"{value:.4g}"


def _leaf_kind(node: Tensor) -> str:
    if node.primitive is not input_p:
        return node.primitive.name
    return "random key" if node.attrs["source"] is None else "feed"


def _application(node: Tensor, operands: Iterable[str]) -> str:
    if node.primitive is output_p:
        output = node.attrs["output"]
        return f"{_in_body(output.value.name)} {'for all t' if output.all_steps else 'in the end'}"
    attrs = (f"{key}={value}" for key, value in node.attrs.items() if key not in _UNSAID)
    return f"{node.primitive.name}({', '.join([*operands, *attrs])})"


def type_of(value: Tensor | View) -> str:
    return f"{value.dtype}[{', '.join(map(str, value.shape or ()))}]"


def plan_lines(plan: Plan) -> list[str]:
    rows: list[Row] = []
    for phase in plan.phases:
        rows += (row for step in phase.steps for row in _step_rows(step))
        rows += ([f"-- {_collective(collective)}"] for collective in phase.collectives)
    return aligned(rows)


def _step_rows(step: Step, indent: str = "") -> Iterator[Row]:
    if isinstance(step, Barrier):
        yield from ([f"-- {_collective(each)}"] for each in step.completes)
        yield ["-- barrier"]
    elif isinstance(step, BlockLoop):
        own = f", {len(step.own_tasks)} of them here" * (len(step.own_tasks) < step.tasks)
        yield [f"{indent}for each of {step.count} blocks, in {step.tasks} tasks{own}:"]
        yield from (_simple_row(each.step, indent + "    ") for each in step.body)
    elif isinstance(step, Loop):
        yield [f"{_names(x for x in step.outputs if x.name)} = loop of {step.count} steps:"]
        yield from (row for each in iteration(step, 0) for row in _step_rows(each, "    "))
    else:
        yield _simple_row(step, indent)


def _simple_row(step: SimpleStep, indent: str = "") -> Row:
    if isinstance(step, Map | RowMap):
        ops = [each.primitive.name for each in step.formula.instructions]
        ops = [op for op in ops if op != "commit"] or ["copy"]
        kernel = ops[0] if len(ops) == 1 else f"fused<{' '.join(ops)}>"
        kernel = f"on_rows {kernel}" if isinstance(step, RowMap) else kernel
    elif isinstance(step, Call):
        kernel = step.node.primitive.name
    else:
        assert not isinstance(step, Loop)
        kernel = f"{'final' if step.is_final else 'running'} {step.node.primitive.name}"
    text = f"{indent}{_names(step.outputs)} = {kernel}({_names(step.inputs)})"
    return text, type_of(step.outputs[0])


def _collective(collective: Collective) -> str:
    values = [*collective.parts, *(each.receive for each in collective.transfers)]
    return f"{'start ' * collective.early}{collective.kind}({_names(values)})"


def _names(views: Iterable[View]) -> str:
    def name(view: View) -> str:
        owner = view.buffer.owner
        return _number(owner) if owner is not None and _is_number(owner) else _in_body(view.name)

    return ", ".join(map(name, views))
