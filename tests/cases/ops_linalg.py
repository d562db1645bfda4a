import numpy as np

import kelpdist as kd
from tests.support.op_table import Row, batch, given, whole

SMALL = batch(3, 3, within=(-0.3, 0.3))


def product(name, *inputs, **options):
    return Row(name, kd.matmul, np.matmul, *inputs, **options)


def both(name, function, *inputs, **options):
    return Row(name, function, function, *inputs, **options)


def regular(op):
    return lambda x: op(x + np.eye(3, dtype=x.dtype))


def positive_definite(x):
    return (x[:, :, None] * x[:, None]).sum(-1) + np.eye(3, dtype=x.dtype)


ROWS = [
    product("matmul", batch(3), whole(3, 5)),
    product("one column", batch(1), whole(1, 1)),
    product("sequences by a matrix", batch(2, 3), whole(3, 4)),
    product("a matrix by stacks", whole(2, 3), batch(3, 4)),
    product("stacks by stacks", batch(2, 2, 3), batch(2, 3, 1)),
    product("stacks that broadcast", batch(1, 2, 3), whole(4, 3, 2)),
    product("by a vector", batch(3), whole(3)),
    product("a vector by the batch", batch(), batch(3)),
    product("dot product", batch(), batch()),
    product("over nothing", batch(0), whole(0, 3)),
    product("integer matrices", batch(3, dtype="int32"), whole(3, 2, dtype="int32")),
    Row(
        "transposed operands",
        lambda x, w: [kd.matmul(x, x, transpose_a=True), kd.matmul(x, w, transpose_b=True)],
        lambda x, w: [x.T @ x, x @ w.T],
        batch(3),
        whole(2, 3),
    ),
    both("strided operands", lambda x, w: x[:, 1:4] @ w[::-2, ::2], batch(6), whole(5, 4)),
    both("similarities of all rows", lambda x: x @ x.T, batch(3)),
    Row("inverse", regular(kd.matrix_inverse), regular(np.linalg.inv), SMALL),
    Row("determinant", regular(kd.matrix_determinant), regular(np.linalg.det), SMALL),
    Row(
        "norms",
        lambda x: [kd.norm(x), *(kd.norm(x, p, axis=1) for p in (1, 2, 3, np.inf))],
        lambda x: [np.linalg.norm(x), *(np.linalg.norm(x, p, axis=1) for p in (1, 2, 3, np.inf))],
        batch(3),
    ),
    Row("norm at zero", kd.norm, np.linalg.norm, given(np.zeros((4, 2))), derivatives=1),
    Row(
        "solve",
        lambda a, b: regular(lambda a: kd.matrix_solve(a, b, adjoint=True))(a),
        lambda a, b: regular(lambda a: np.linalg.solve(a.mT, b))(a),
        SMALL,
        whole(3, 2),
    ),
    Row(
        "cholesky",
        lambda x: kd.cholesky(positive_definite(x)),
        lambda x: np.linalg.cholesky(positive_definite(x)),
        SMALL,
    ),
]
