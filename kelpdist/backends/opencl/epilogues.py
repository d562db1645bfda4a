"""An epilogue is the elementwise step, such as a bias and an activation, that a product's kernel
applies to its sums before they leave for memory."""

import functools
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from kelpdist.backends.formulas import Statements
from kelpdist.backends.opencl.launch import Style, kernel_file
from kelpdist.compiler.plan import Call, Formula, Map, View, loops
from kelpdist.compiler.read_write_sets import any_touches, changes_variables
from kelpdist.graph.dtypes import FLOAT64

# What an input of the formula is: the product itself; or an array that is indexed like the product,
# or by its last axis alone, or not at all.
Index: TypeAlias = Literal["sum", "at", "column", "0"]

# The kernel repeats the formula for each of a work-item's columns, and holds its arrays' elements.
_MOST_INSTRUCTIONS, _MOST_ARRAYS = 32, 4


class Epilogue(NamedTuple):
    """The outputs are dense. The ``inputs`` leave out the product."""

    formula: Formula
    indices: tuple[Index, ...]
    inputs: Sequence[View]
    outputs: Sequence[View]

    @classmethod
    def storing(cls, result: View) -> "Epilogue":
        return cls(Formula((result.dtype,), (), (0,)), ("sum",), [], [result])

    @property
    def operands(self) -> list[View]:
        return [*self.inputs, *self.outputs]

    def around(self, kernel: str) -> str:
        """The kernel's source, after the functions ``KERNEL_load`` and ``KERNEL_store``."""
        return _around(kernel, self.formula, self.indices)


def epilogue_of(product: Call, step: Map, uses: int, style: Style) -> Epilogue | None:
    """The map that follows a product, if it can be one. ``uses`` counts its buffer's views."""
    (result,), formula = product.outputs, step.formula
    dtypes = [*formula.inputs, *(each.dtype for each in formula.instructions)]
    if formula.by_rows or len(formula.instructions) > _MOST_INSTRUCTIONS:
        return None
    if FLOAT64 in dtypes and not style.float64:
        return None
    # Other work-groups are still reading when one writes. Variables change only at the very end.
    read = [*product.inputs, result, *step.inputs]
    if changes_variables(step) or any(not x.is_dense or any_touches(read, x) for x in step.outputs):
        return None
    indices = [_index(view, result) for view in step.inputs]
    found = tuple(filter(None, indices))
    arrays = found.count("at") + found.count("column")
    if None in indices or "sum" not in found or arrays > _MOST_ARRAYS:
        return None
    inputs = [view for view, index in zip(step.inputs, found, strict=True) if index != "sum"]
    if uses == 1 + found.count("sum"):
        return Epilogue(formula, found, inputs, step.outputs)
    formula = formula._replace(outputs=(*formula.outputs, found.index("sum")))
    return Epilogue(formula, found, inputs, [*step.outputs, result])


def _index(view: View, result: View) -> Index | None:
    if view.size != result.size:
        return None
    if any_touches([result], view):
        is_same = view.is_dense and (view.offset, view.dtype) == (result.offset, result.dtype)
        return "sum" if is_same else None
    if view.is_dense:
        return "at"
    *outer, (width, (across,)) = loops([view])
    if any(stride for _, (stride,) in outer):
        return None
    return "0" if not across else "column" if (width, across) == (result.shape[-1], 1) else None


@functools.lru_cache(maxsize=1024)
def _around(kernel: str, formula: Formula, indices: tuple[Index, ...]) -> str:
    written = Statements(formula)
    types = written.types
    loaded = [k for k, index in enumerate(indices) if index != "sum"]
    operands = [f"__global const {types[k]} *x{k}" for k in loaded]
    operands += [f"__global {types[value]} *y{k}" for k, value in enumerate(formula.outputs)]
    values = ["sum" if index == "sum" else f"loaded.v{k}" for k, index in enumerate(indices)]
    values += map(written.expression, written.instructions)
    statements = [f"const {types[k]} v{k} = {text};" for k, text in enumerate(values)]
    statements += [f"y{k}[at] = v{value};" for k, value in enumerate(formula.outputs)]
    source = kernel_file("epilogue.h") + kernel
    for marker, text in {
        "EPILOGUE_OPERANDS": ", ".join(operands),
        "EPILOGUE_ARGUMENTS": ", ".join(each.split("*")[1] for each in operands),
        "EPILOGUE_SUM": types[indices.index("sum")],
        "EPILOGUE_FIELDS": " ".join(f"{types[k]} v{k};" for k in loaded) or "char none;",
        "EPILOGUE_LOADS": ", ".join(f"x{k}[{indices[k]}]" for k in loaded) or "0",
        "EPILOGUE_STATEMENTS": "\n    ".join(statements),
    }.items():
        source = source.replace(marker, text)
    return source
