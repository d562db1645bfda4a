"""Complex numbers, as pairs of real tensors, and Fourier transforms."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from kelpdist import ops
from kelpdist.graph.tensor import Tensor
from kelpdist.importing.channels import beneath, transposed
from kelpdist.torch import layout
from kelpdist.torch.operators import arithmetic, linalg
from kelpdist.torch.rules import COMPLEX_RULES, RULES, Call, Rule, full_names, translates
from kelpdist.torch.values import Complex

_translates = functools.partial(translates, table=COMPLEX_RULES)


def as_complex(x: Any) -> Any:
    """The real and the imaginary part of a tensor or a number."""
    if isinstance(x, Tensor):
        return Complex(x, layout.pointwise(ops.zeros_like, x))
    return x if isinstance(x, Complex) else (x.real, x.imag)


def _part(value: Any, which: int) -> Any:
    if isinstance(value, (list, tuple)) and not isinstance(value, Complex):
        return [_part(each, which) for each in value]
    return None if value is None else as_complex(value)[which]


def by_parts(rule: Rule) -> Rule:
    """The rule of a linear op, for complex numbers."""

    def function(call: Call, *args: Any, **options: Any) -> Any:
        real, imag = (
            rule.function(
                call,
                *(_part(x, which) if at in rule.linear else x for at, x in enumerate(args)),
                **options,
            )
            for which in (0, 1)
        )
        if isinstance(real, list):
            return list(map(Complex, real, imag))
        return real if real is NotImplemented else Complex(real, imag)

    return dataclasses.replace(rule, function=function)


def _sum(first: Tensor | None, second: Tensor | None, sign: int = 1) -> Any:
    """``None`` stands for zero."""
    if first is None or second is None:
        return first if second is None else layout.pointwise(lambda x: x * sign, second)
    return layout.pointwise(ops.add if sign > 0 else ops.subtract, first, second)


def _multilinear(function: Callable[..., Tensor], operands: Sequence[Any]) -> Any:
    """Apply a product of real operands to any. The result is real if they all are."""
    at = next((at for at, x in enumerate(operands) if isinstance(x, (Complex, complex))), None)
    if at is None:
        return function(*operands)
    parts = (
        _multilinear(function, [*operands[:at], x, *operands[at + 1 :]])
        for x in as_complex(operands[at])
    )
    (a, b), (c, d) = (y if isinstance(y, Complex) else (y, None) for y in parts)
    return Complex(_sum(a, d, -1), _sum(b, c))


def _product(name: str) -> None:
    """The op is a product of its first two arguments."""

    @_translates(name.removeprefix("aten."))
    def rule(call: Call, *args: Any) -> Any:
        return _multilinear(lambda *pair: RULES[name].function(call, *pair, *args[2:]), args[:2])


for _name in full_names("mul.Tensor mul.Scalar matmul mm bmm mv dot tensordot"):
    _product(_name)


@_translates("einsum")
def einsum(call: Call, equation: str, operands: Sequence[Any], path: Any = None) -> Any:
    return _multilinear(lambda *parts: linalg.einsum(call, equation, parts), operands)


def _times(call: Call, x: Any, y: Any) -> Any:
    return _multilinear(lambda *pair: layout.pointwise(ops.multiply, *map(call.cast, pair)), [x, y])


@_translates("add.Tensor add.Scalar")
def add(call: Call, x: Any, y: Any, alpha: Any = 1, sign: int = 1) -> Complex:
    y = y if alpha == 1 else _times(call, y, alpha)
    pairs = zip(as_complex(x), as_complex(y), strict=True)
    return Complex(*(_sum(call.cast(mine), call.cast(theirs), sign) for mine, theirs in pairs))


_translates("sub.Tensor sub.Scalar")(functools.partial(add, sign=-1))
_translates("rsub.Tensor rsub.Scalar")(lambda call, x, y, alpha=1: add(call, y, x, alpha, -1))


@_translates("reciprocal")
def reciprocal(call: Call, x: Any) -> Complex:
    real, imag = map(call.cast, as_complex(x))
    squared = layout.pointwise(lambda a, b: a * a + b * b, real, imag)
    return conjugate(
        call, Complex(*(layout.pointwise(ops.divide, x, squared) for x in (real, imag)))
    )


@_translates("div.Tensor div.Scalar")
def divide(call: Call, x: Any, y: Any) -> Any:
    if isinstance(y, (Complex, complex)):
        return _times(call, x, reciprocal(call, y))
    return Complex(
        *(layout.pointwise(ops.divide, call.cast(part), call.cast(y)) for part in as_complex(x))
    )


@_translates("pow.Tensor_Scalar")
def power(call: Call, x: Complex, exponent: Any) -> Any:
    if exponent not in (1, 2, 3, 4):
        return NotImplemented
    return functools.reduce(functools.partial(_times, call), [x] * int(exponent))


@_translates("conj _conj conj_physical _conj_physical")
def conjugate(call: Call, x: Complex) -> Complex:
    return Complex(x.real, layout.pointwise(ops.negative, x.imag))


@_translates("polar")
def polar(call: Call, length: Tensor, angle: Tensor) -> Complex:
    return Complex(
        *(layout.pointwise(lambda r, t, f=f: r * f(t), length, angle) for f in (ops.cos, ops.sin))
    )


@_translates("complex")
def from_parts(call: Call, real: Tensor, imag: Tensor) -> Complex:
    return Complex(layout.expanded(real, call.shape), layout.expanded(imag, call.shape))


_translates("real")(lambda call, x: x.real)
_translates("imag")(lambda call, x: x.imag)
_translates("abs")(lambda call, x: layout.pointwise(arithmetic.hypot, *x))
_translates("angle")(lambda call, x: layout.pointwise(ops.atan2, x.imag, x.real))
_translates("log")(
    lambda call, x: Complex(ops.log(arithmetic.hypot(*x)), ops.atan2(x.imag, x.real))
)
_translates("exp")(lambda call, x: polar(call, layout.pointwise(ops.exp, x.real), x.imag))
_translates("view_as_real")(lambda call, x: ops.stack(x, -1))
_translates("view_as_complex")(lambda call, x: Complex(x[..., 0], x[..., 1]))


def _norm(scaling: int, is_forward: bool) -> Any:
    """PyTorch divides by nothing, by the root of the size or by the size."""
    names = "backward", "ortho", "forward"
    return names[scaling if is_forward else 2 - scaling]


@_translates("_fft_r2c")
def real_transform(
    call: Call, x: Tensor, dims: Sequence[int], scaling: int, is_half: bool
) -> Complex:
    if not is_half:
        return transform(call, as_complex(x), dims, scaling, True)
    inner, order = beneath(x)
    spectrum = ops.fft.rfftn(inner, [order[axis] for axis in dims], norm=_norm(scaling, True))
    return Complex(*(transposed(part, order) for part in spectrum))


@_translates("_fft_c2r")
def real_inverse(
    call: Call, x: Complex, dims: Sequence[int], scaling: int, last_size: Any
) -> Tensor:
    order = layout.shared_order(x)
    real, imag = (layout.stored(part, order) for part in x)
    axes, sizes = [order[axis] for axis in dims], [call.shape[axis] for axis in dims]
    return transposed(ops.fft.irfftn(real, imag, axes, sizes, norm=_norm(scaling, False)), order)


@_translates("_fft_c2c")
def transform(
    call: Call, x: Complex, dims: Sequence[int], scaling: int, is_forward: bool
) -> Complex:
    if not dims:
        return x
    order = layout.shared_order(x)
    real, imag = (layout.stored(part, order) for part in x)
    function: Callable[..., Any] = ops.fft.fftn if is_forward else ops.fft.ifftn
    parts = function(real, imag, [order[axis] for axis in dims], norm=_norm(scaling, is_forward))
    return Complex(*(transposed(part, order) for part in parts))
