"""Double-float arithmetic, for float32 models on devices without float64.

Rates, step counts, sums and batch statistics are float64 in any model. Such a device computes them
as pairs of floats (kernels/double_float.h), which is too slow and too rough for a float64 model.
"""

from collections.abc import Sequence

from kelpdist.backends.codegen import c_type
from kelpdist.backends.interface import Unsupported
from kelpdist.backends.opencl.devices import DeviceInfo
from kelpdist.compiler.plan import Call, Instruction, Loop, Plan
from kelpdist.graph.dtypes import FLOAT64
from kelpdist.ops import Variable

_IN_FULL = {
    *("add", "subtract", "multiply", "divide", "negative", "abs", "square", "sqrt", "pow"),
    *("maximum", "minimum", "floor", "ceil", "float_mod", "uniform_at"),
}
_COMPARISONS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
_CALLS = {"batch_sum", "reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "gather", "pick"}
_CALLS |= {"batch_gather"}


def expression(instruction: Instruction, names: Sequence[str], types: Sequence[str]) -> str:
    """The text of an instruction whose result or some of whose operands are ``dfloat``."""
    name, text = instruction.primitive.name, instruction.primitive.expression
    assert text is not None
    if name in _IN_FULL:
        return f"df_{name}({', '.join(names)})"
    if name in _COMPARISONS:
        return text.format(f"df_compare({', '.join(names)})", "0")
    if name in ("where", "commit"):
        return text.format(*names)
    if name == "cast" and types[0] not in ("dfloat", "float"):
        return f"df_from_long({names[0]})"
    if name == "cast" and instruction.dtype.kind != "f":
        return f"({c_type(instruction.dtype)})df_to_long({names[0]})"
    floats = (f"{x}.x" if kind == "dfloat" else x for x, kind in zip(names, types, strict=True))
    text = text.format(*floats, type="float")
    return f"df_from_float({text})" if instruction.dtype == FLOAT64 else text


def refuse_float64_model(plan: Plan, info: DeviceInfo) -> None:
    arrays = (feed for feed in plan.feeds if feed.view.dtype == FLOAT64 and feed.view.shape)
    suspects = [feed.source for feed in arrays if feed.source is not None]
    bodies = (step for loop in plan.steps if isinstance(loop, Loop) for step in loop.body)
    for step in (*plan.steps, *bodies):
        owners = [view.buffer.owner for view in step.inputs if view.dtype == FLOAT64]
        suspects += [each for each in owners if isinstance(each, Variable) and each.trainable]
        if owners and isinstance(step, Call) and step.node.primitive.name not in _CALLS:
            suspects.append(step.node)
    if suspects:
        raise Unsupported(
            f"{suspects[0].label} is float64, which {info} cannot compute in", "Use float32, or"
        )
