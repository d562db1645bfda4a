"""Tensors that are made from numbers, and copies."""

from typing import Any

from kelpdist import ops
from kelpdist.graph.dtypes import FLOAT64, INT64
from kelpdist.graph.tensor import Tensor
from kelpdist.torch import layout
from kelpdist.torch.rules import COMPLEX_RULES, RULES, Call, translates
from kelpdist.torch.values import Complex, as_tensor, same_sizes


def _filling(names: str, position: int | None = None, value: int = 0) -> None:
    """The value is the argument at ``position``, if there is one."""

    def rule(call: Call, *args: Any) -> Any:
        given = value if position is None else args[position]
        if isinstance(given, (Complex, complex)):
            return Complex(*(ops.fill(call.shape, call.cast(x)) for x in (given.real, given.imag)))
        return ops.fill(call.shape, call.cast(given))

    for table in (RULES, COMPLEX_RULES):
        translates(names, table)(rule)


_filling("zeros zeros_like new_zeros zero")
_filling("empty.memory_format empty_like new_empty empty_strided new_empty_strided empty_permuted")
_filling("ones ones_like new_ones", value=1)
_filling("scalar_tensor", 0)
_filling("full full_like fill.Scalar fill.Tensor", 1)
_filling("new_full", 2)


@translates("arange arange.start arange.start_step")
def count(call: Call, *bounds: Any) -> Tensor:
    start, step = 0 if len(bounds) == 1 else bounds[0], bounds[2] if len(bounds) == 3 else 1
    numbers = ops.range(call.shape[0], dtype=INT64)
    if start == 0 and step == 1:
        return numbers
    dtype = FLOAT64 if call.dtype.kind == "f" else INT64
    return as_tensor(start, dtype) + ops.cast(numbers, dtype) * as_tensor(step, dtype)


@translates(
    "alias clone contiguous lift_fresh lift_fresh_copy resolve_conj resolve_neg type_as _to_copy "
    "to.dtype to.dtype_layout to.device to.other prims::convert_element_type",
    linear=(0,),
)
def unchanged(call: Call, x: Tensor, *options: Any, copy: bool = False) -> Tensor:
    return x


@translates("copy", linear=(0, 1))
def copy(call: Call, old: Tensor, new: Any, non_blocking: bool = False) -> Tensor:
    if isinstance(new, Tensor) and same_sizes(
        call.result.shape, getattr(call.arguments[1], "shape", ())
    ):
        return new
    new = call.cast(new)
    if new.ndim > old.ndim:
        new = ops.squeeze(new, range(new.ndim - old.ndim))
    return layout.expanded(new, call.shape)
