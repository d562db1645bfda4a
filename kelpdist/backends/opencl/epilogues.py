"""An epilogue is the elementwise step, such as a bias and an activation, that a product's kernel
applies to its sums before they leave for memory."""

import functools
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from kelpdist.backends.formulas import Statements
from kelpdist.backends.opencl.launch import kernel_file
from kelpdist.compiler.plan import Formula, View

# What an input of the formula is: the product itself; or an array that is indexed like the product,
# or by its last axis alone, or not at all.
Index: TypeAlias = Literal["sum", "at", "column", "0"]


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
