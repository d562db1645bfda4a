"""Matrix products."""

from kelpdist import ops
from kelpdist.errors import ShapeError, UnsupportedError
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import channels, known
from kelpdist.importing.spelled_attention import fused_attention
from kelpdist.onnx.importing.converters import converts

# A tensor, with a letter for each of its axes.
_Term = tuple[Tensor, str]


@converts("MatMul", weights=(0, 1))
def matmul(a: Tensor, b: Tensor) -> Tensor:
    product = ops.matmul(a, b)  # It checks the shapes either way.
    return product if (fused := fused_attention(a, b)) is None else fused


@converts("Gemm", weights=(0, 1, 2))
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    y = ops.matmul(a, b, bool(transA) and a.ndim > 1, bool(transB))
    y = y if alpha == 1 else alpha * y
    return y if c is None or beta == 0 else y + (c if beta == 1 else beta * c)


@converts("Det")
def determinant(x: Tensor) -> Tensor:
    return ops.matrix_determinant(x)


@converts("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    left, arrow, result = equation.replace(" ", "").partition("->")
    given = left.split(",")
    if len(given) != len(operands):
        raise ShapeError(f"the equation {equation!r} does not have {len(operands)} operands.")
    # Digits, which are no letters of an equation, stand for the axes of an ellipsis.
    spans = [x.ndim - len(each.replace("...", "")) for x, each in zip(operands, given, strict=True)]
    digits = "".join(chr(ord("0") + at) for at in range(max(spans)))
    terms = [
        (x, letters.replace("...", digits[len(digits) - span :]))
        for x, letters, span in zip(operands, given, spans, strict=True)
    ]
    once = sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1)
    result = result.replace("...", digits) if arrow else digits + "".join(once)
    if any(len(set(letters)) < len(letters) for _, letters in terms):
        raise UnsupportedError("an equation that takes a diagonal")
    if any(x.ndim != len(letters) for x, letters in terms) or set(result) - set(left + digits):
        raise ShapeError(f"the equation {equation!r} does not fit its operands.")
    while len(terms) > 1:
        needed = result + "".join(letters for _, letters in terms[2:])
        terms[:2] = [_contracted(terms[0], terms[1], needed)]
    return _arranged(terms[0], result)


def _arranged(term: _Term, wanted: str) -> Tensor:
    """The term with these axes, summed over its others."""
    x, letters = term
    x = ops.reduce_sum(x, [at for at, letter in enumerate(letters) if letter not in wanted])
    kept = [letter for letter in letters if letter in wanted]
    return channels.transposed(x, [kept.index(letter) for letter in wanted])


def _contracted(a: _Term, b: _Term, needed: str) -> _Term:
    batch = "".join(each for each in a[1] if each in b[1] and each in needed)
    inner = "".join(each for each in a[1] if each in b[1] and each not in needed)
    rows = "".join(each for each in a[1] if each not in b[1] and each in needed)
    columns = "".join(each for each in b[1] if each not in a[1] and each in needed)
    x, y = _arranged(a, batch + rows + inner), _arranged(b, batch + inner + columns)
    at = len(batch)
    outer = known.sizes(x)[at : at + len(rows)] + known.sizes(y)[at + len(inner) :]
    x = ops.merge_axes(ops.merge_axes(x, at + len(rows)), at, at + len(rows))
    y = ops.merge_axes(ops.merge_axes(y, at + len(inner)), at, at + len(inner))
    product = ops.matmul(x, y)
    return ops.reshape(product, known.sizes(product)[:at] + outer), batch + rows + columns
