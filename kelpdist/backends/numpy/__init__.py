"""The ``numpy`` back end: each primitive's own numpy function, called in the plan's order."""

import functools
from collections.abc import Callable

import numpy as np

from kelpdist.backends.host import HostBackend, HostMemory, in_turn
from kelpdist.backends.precision import Precision, rounded_to_bfloat16, rounds_operands
from kelpdist.compiler.iterations import for_all_iterations
from kelpdist.compiler.plan import Call, Formula, Loop, Map, Plan, RowMap, Step
from kelpdist.graph.dtypes import Array
from kelpdist.graph.primitive import compute


class NumpyBackend(HostBackend):
    name = "numpy"

    def prepare(self, plan: Plan, memory: HostMemory) -> list[Callable[[], None]]:
        return [
            in_turn([with_numpy(step, memory, self.precision) for step in phase.steps])
            for phase in plan.phases
        ]


def with_numpy(
    step: Step, memory: HostMemory, precision: Precision = "float32"
) -> Callable[[], None]:
    if isinstance(step, Loop):
        action = _loop(step, memory, precision)
    else:
        arrays = [memory.array(view) for view in (*step.inputs, *step.outputs)]
        action = functools.partial(_run, step, arrays, precision)

    def run() -> None:
        if memory.residency.is_stale:
            memory.residency.renew()
        action()

    return run


def _loop(loop: Loop, memory: HostMemory, precision: Precision) -> Callable[[], None]:
    body = [(x, [*map(memory.array, for_all_iterations(loop, x))]) for x in loop.body]

    def run() -> None:
        for iteration in range(loop.count):
            for step, arrays in body:
                _run(step, [each[iteration, ...] for each in arrays], precision)

    return run


def _run(step: Step, arrays: list[Array], precision: Precision) -> None:
    assert isinstance(step, Map | Call | RowMap)
    inputs, outputs = arrays[: len(step.inputs)], arrays[len(step.inputs) :]
    if isinstance(step, RowMap):
        map_rows(step, inputs, outputs)
        return
    if isinstance(step, Call):
        rounds = rounds_operands(step, precision)
        results = [compute(step.node, [*map(rounded_to_bfloat16, inputs)] if rounds else inputs)]
    else:
        results = _evaluate(step.formula, inputs)
    for output, result in zip(outputs, results, strict=True):
        output[...] = result


def map_rows(step: RowMap, inputs: list[Array], outputs: list[Array]) -> None:
    *operands, ids = inputs
    listed = np.flatnonzero(ids >= 0)
    rows = [ids[listed] if is_table else listed for is_table in step.tables]
    results = _evaluate(step.formula, [x[at] for x, at in zip(operands, rows, strict=False)])
    for output, at, result in zip(outputs, rows[len(operands) :], results, strict=True):
        output[at] = result


def _evaluate(formula: Formula, inputs: list[Array]) -> list[Array]:
    values = list(inputs)
    with np.errstate(all="ignore"):
        for primitive, operands, dtype, attrs in formula.instructions:
            assert primitive.compute is not None
            result = primitive.compute(*(values[at] for at in operands), **dict(attrs))
            values.append(np.asarray(result, dtype))
    return [values[at] for at in formula.outputs]
