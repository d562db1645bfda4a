"""The table of rules, each of which turns an ATen op into kelpdist's ops.

A rule takes a ``Call`` and then the op's arguments, in which tensors are kelpdist's, and a size is
a number or a scalar tensor. Its result is cast to the type that PyTorch gives it. A rule may return
``NotImplemented`` to have the op decomposed, or raise ``UnsupportedError``.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import fx

from kelpdist import ops
from kelpdist.graph.dtypes import DType
from kelpdist.graph.tensor import Tensor
from kelpdist.importing.channels import beneath, transposed
from kelpdist.importing.known import Size
from kelpdist.torch import layout
from kelpdist.torch.values import Symbols, as_dtype, as_tensor

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Call:
    """An op's call as PyTorch traced it, on fake tensors."""

    arguments: tuple[Any, ...]
    result: Any
    symbols: Symbols
    node: fx.Node | None = None  # Within a decomposition there is none.

    @property
    def _first_result(self) -> Any:
        return self.result[0] if isinstance(self.result, (tuple, list)) else self.result

    @property
    def dtype(self) -> DType:
        return as_dtype(self._first_result.dtype)

    @property
    def shape(self) -> list[Size]:
        return self.shape_of(self._first_result)

    def shape_of(self, fake: Any) -> list[Size]:
        return [self.symbols.value(size) for size in fake.shape]

    def cast(self, value: Any) -> Tensor:
        """A tensor or a number in the result's type."""
        return layout.pointwise(lambda x: as_tensor(x, self.dtype), value)

    def with_fixed_sizes(self, x: Tensor, first_axis: int) -> Tensor:
        """The first argument, whose sizes from this axis on the graph is hereby tied to."""
        sizes: list[int | None] = [None] * x.ndim
        sizes[first_axis:] = map(int, self.arguments[0].shape[first_axis:])
        return with_sizes(x, sizes)


def with_sizes(x: Tensor, sizes: list[int | None]) -> Tensor:
    """``x`` with these sizes known. It is an error if it has others."""
    if len(sizes) == x.ndim and all(
        n in (None, own) for n, own in zip(sizes, x.sizes, strict=True)
    ):
        return x
    inner, order = beneath(x)
    wanted = layout.in_order(sizes, order) if len(sizes) == x.ndim else sizes
    return transposed(ops.ensure_shape(inner, wanted), order)


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    # The positions of the arguments in which the op is linear over the real numbers, all taken
    # together. Such an op serves complex numbers too, one part after the other.
    linear: tuple[int, ...] = ()
    # Its options must be numbers, so a symbolic size among them ties the graph to its value.
    fixed_options: bool = False
    # It works along an axis, for which PyTorch takes a scalar as a vector of one element.
    needs_axis: bool = False


# By names such as "aten.add.Tensor".
RULES: dict[str, Rule] = {}
COMPLEX_RULES: dict[str, Rule] = {}


def full_names(names: str) -> list[str]:
    """From ``"relu add.Tensor prims::var"``."""
    qualified = (
        name.replace("::", ".") if "::" in name else f"aten.{name}" for name in names.split()
    )
    return [name if name.count(".") == 2 else f"{name}.default" for name in qualified]


def translates(
    names: str, table: dict[str, Rule] = RULES, **traits: Any
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        table.update(dict.fromkeys(full_names(names), Rule(function, **traits)))
        return function

    return register


def elementwise(names: str, operands: int = 1, **traits: Any) -> Callable[[Function], Function]:
    """Register a function without a ``Call``, whose first ``operands`` get the result's type."""

    def register(function: Function) -> Function:
        @translates(names, **traits)
        def rule(call: Call, *args: Any, **options: Any) -> Tensor:
            cast = [None if x is None else call.cast(x) for x in args[:operands]]
            return layout.pointwise(lambda *xs: function(*xs, *args[operands:], **options), *cast)

        return function

    return register
