"""OpenCL's dialect of formulas: double-floats where float64 is missing, and reductions' totals."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from kelpdist.backends import formulas
from kelpdist.backends.codegen import c_type, limit
from kelpdist.backends.opencl import double_float
from kelpdist.compiler.plan import Formula
from kelpdist.graph.dtypes import FLOAT32, FLOAT64, DType

# On a processor, the driver's versions of these would keep the loop scalar.
_IN_FLOAT_MATH = re.compile(r"\b(exp|expm1|log|log1p|tanh|erf)\(")

# For each: the macro that combines two totals, and the function that does so for double-floats.
COMBINE = {
    "reduce_sum": ("SUM", "df_add"),
    "reduce_prod": ("PRODUCT", "df_multiply"),
    "reduce_max": ("LARGER", "df_maximum"),
    "reduce_min": ("SMALLER", "df_minimum"),
}
# So many totals are joined at a time. Each takes eight bytes of local memory for each work-item.
MOST_TOTALS = 4


def type_of(dtype: DType, float64: bool) -> str:
    """Of a value in registers."""
    return "dfloat" if dtype == FLOAT64 and not float64 else c_type(dtype)


class Statements(formulas.Statements):
    """A double-float is a real float64 in memory. ``bitsk`` is that, for an input."""

    def __init__(self, formula: Formula, float64: bool, in_loops: bool = False) -> None:
        super().__init__(formula)
        self.types, self._in_loops = [type_of(each, float64) for each in self.dtypes], in_loops

    def stored(self, value: int) -> str:
        """Its type in memory."""
        return self.types[value].replace("dfloat", "ulong")

    def pointer(self, k: int) -> str:
        """The type of operand ``k``."""
        return f"__global {'const ' * (k in self.inputs)}{self.stored(self.outputs.get(k, k))} *"

    def load(self, value: int, place: str) -> str:
        if self.types[value] != "dfloat":
            return self.define(value, place)
        return f"const ulong bits{value} = {place}; {self.define(value, f'df_load(bits{value})')}"

    def read_ahead(self, value: int, place: str, step: str) -> tuple[str, str]:
        """What loads the next ``count`` elements of an input, and what takes one of those."""
        kind, ahead = self.stored(value), f"ahead{value}"
        return (
            f"VECTOR({kind}, 4) {ahead} = READ_AHEAD({kind}, &{place}, {step}, count);",
            f"{self.load(value, f'{ahead}.x')} {ahead} = {ahead}.yzwx;",
        )

    def computed(self) -> list[str]:
        return [*map(self.define, self.instructions)]

    def store(self, value: int, place: str, is_loaded: bool = True) -> str:
        """A mere copy of an input that ``is_loaded`` keeps all its bits."""
        if self.types[value] != "dfloat":
            return f"{place} = v{value};"
        is_copy = is_loaded and value in self.inputs
        return f"{place} = {f'bits{value}' if is_copy else f'df_store(v{value})'};"

    def expression(self, value: int) -> str:
        instruction = self.instructions[value]
        types = [self.types[at] for at in instruction.operands]
        if "dfloat" in (self.types[value], *types):
            names = [f"v{at}" for at in instruction.operands]
            text = double_float.expression(instruction, names, types)
        else:
            text = super().expression(value)
        if self._in_loops and instruction.dtype == FLOAT32:
            return _IN_FLOAT_MATH.sub(r"\1_float(", text)
        return text


class Total(NamedTuple):
    """How a kernel keeps the running total of a reduction. Sums of floats take 64 bits."""

    dtype: DType
    type: str
    start: str
    combine: str

    @classmethod
    def of(cls, name: str, dtype: DType, float64: bool) -> "Total":
        start = {"reduce_sum": "0", "reduce_prod": "1"}.get(name)
        start = start or limit(dtype, highest=name == "reduce_min")
        dtype = FLOAT64 if name == "reduce_sum" and dtype.kind == "f" else dtype
        if (kind := type_of(dtype, float64)) == "dfloat":
            return cls(dtype, kind, f"df_from_float({start})", COMBINE[name][1])
        return cls(dtype, kind, start, COMBINE[name][0])

    def add(self, total: str, term: str, term_type: str) -> str:
        if term_type != self.type:
            term = f"df_from_float({term})" if self.type == "dfloat" else f"({self.type}){term}"
        return f"{total} = {self.combine}({total}, {term});"

    def result(self, total: str, result_type: str) -> str:
        is_narrowed = self.type == "dfloat" != result_type
        return f"df_to_float({total})" if is_narrowed else total


def joined(totals: Mapping[str, Total], apart: str) -> str:
    """Joins the variables of these names among lanes that are so far apart. See lanes.h."""
    give, take = [], []
    for n, (name, total) in enumerate(totals.items()):
        give.append(f"SLOT({total.type}, {n}, 0) = {name};")
        take.append(total.add(name, f"SLOT({total.type}, {n}, reach * {apart})", total.type))
    return f"JOIN_LANES({' '.join(give)}, {' '.join(take)})"


def joined_for_all(totals: Mapping[str, Total]) -> list[str]:
    """The lanes are neighbours, and each of them gets the results."""
    slots = {name: f"SLOT({x.type}, {n}, -lane)" for n, (name, x) in enumerate(totals.items())}
    return [
        joined(totals, apart="1"),
        *(f"if (!lane) {slot} = {name};" for name, slot in slots.items()),
        "barrier(CLK_LOCAL_MEM_FENCE);",
        *(f"{name} = {slot};" for name, slot in slots.items()),
    ]
