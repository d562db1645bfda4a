"""A bad operand gets an error that names the op, the user's line, and what did not fit."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.errors import DTypeError, KelpError, OutOfRangeError, ShapeError

with kd.Graph().as_default():
    NO_OP = kd.no_op()

# Each takes float32 operands of the shapes (None, 3) and (4, 5).
MISTAKES = [
    (lambda x, w: x + w, ShapeError, "add", "(None, 3)", "(4, 5)"),
    (lambda x, w: x @ w, ShapeError, "matmul", "(None, 3)", "(4, 5)"),
    (lambda x, w: x @ w[0], ShapeError, "matmul", "(None, 3)", "(5,)"),
    (lambda x, w: w[0] @ w, ShapeError, "matmul", "(5,)", "(4, 5)"),
    (lambda x, w: kd.concat([x, w], 0), ShapeError, "concat", "(None, 3)", "(4, 5)"),
    (lambda x, w: kd.stack([x, w]), ShapeError, "stack", "(None, 3)", "(4, 5)"),
    (lambda x, w: kd.add_n([x, w]), ShapeError, "add_n", "(None, 3)", "(4, 5)"),
    (lambda x, w: kd.where(x > 0, x, w), ShapeError, "where", "(None, 3)", "(4, 5)"),
    (lambda x, w: kd.reshape(w, [3, -1]), ShapeError, "reshape", "(4, 5)", "(3, -1)"),
    (lambda x, w: kd.broadcast_to(w, [4, 6]), ShapeError, "broadcast_to", "(4, 5)", "(4, 6)"),
    (lambda x, w: kd.assign(w, x), ShapeError, "assign", "(None, 3)", "(4, 5)"),
    (lambda x, w: kd.squeeze(w, 0), ShapeError, "squeeze", "(4, 5)"),
    (lambda x, w: kd.matrix_inverse(w), ShapeError, "matrix_inverse", "(4, 5)"),
    (lambda x, w: kd.matrix_solve(w[:3, :3], w), ShapeError, "(3, 3)", "(4, 5)"),
    (lambda x, w: kd.einsum("bi,ij", x, w), ShapeError, "'i'", "(None, 3)", "(4, 5)"),
    (lambda x, w: kd.einsum("bij", x), ShapeError, "'bij'", "(None, 3)"),
    (lambda x, w: kd.einsum("bi,ij", x), KelpError, "'bi,ij'", "1 operands"),
    (lambda x, w: kd.einsum("bi->k", x), KelpError, "'bi->k'", "operand"),
    (lambda x, w: kd.tensordot(x, w, 1), ShapeError, "(None, 3)", "(4, 5)"),
    (lambda x, w: kd.top_k(x, 4), ShapeError, "4 elements", "(None, 3)"),
    (lambda x, w: kd.cumsum(x, 2), ShapeError, "cumsum", "no axis 2"),
    (lambda x, w: kd.roll(x, [1, 2], 0), KelpError, "roll", "[1, 2]"),
    (lambda x, w: kd.tril(w[0]), ShapeError, "matrices", "(5,)"),
    (lambda x, w: kd.pad(x, [[0, 0], [4, 0]], "circular"), ShapeError, "(None, 3)", "by 4"),
    (lambda x, w: kd.scan(lambda s, e: s[:2], w, w[0]), ShapeError, "(5,)", "(2,)"),
    (lambda x, w: kd.scan(lambda s, e: kd.assign(w, s + 1), x, w), KelpError, "within a loop"),
    (lambda x, w: kd.scan(lambda s, e: {"b": e}, w, {"a": w[0]}), KelpError, "{'a'", "{'b'"),
    (lambda x, w: kd.tensordot(w, w[:1], 2), ShapeError, "(4, 5)", "(1, 5)"),
    (lambda x, w: kd.tensordot(w, w, None), KelpError, "axes", "None"),
    (lambda x, w: kd.eye(x.shape[0]), KelpError, "num_rows", "None", "kd.shape(x)[0]"),
    (lambda x, w: kd.eye(2, -1), KelpError, "num_columns", "-1"),
    (lambda x, w: kd.top_k(x, kd.shape(x)), KelpError, "k must", "scalar"),
    (lambda x, w: kd.random_categorical(x, -1), KelpError, "num_samples", "-1"),
    (lambda x, w: kd.zeros(x.shape[0]), ShapeError, "(None,)", "kd.shape(x)[0]"),
    (lambda x, w: kd.tile(x, 2), KelpError, "multiples", "list"),
    (lambda x, w: kd.slice(x, 0, 1), KelpError, "begin", "list"),
    (lambda x, w: kd.split(x, [None, 1]), KelpError, "num_or_size_splits", "[None, 1]"),
    (lambda x, w: kd.split(w, kd.shape(x)[0]), KelpError, "num_or_size_splits", "how many"),
    (lambda x, w: kd.unstack(x, kd.shape(x)[0]), KelpError, "num", "how many"),
    (lambda x, w: kd.atan2(1, 2), DTypeError, "floats", "int32"),
    (lambda x, w: kd.shape(x).mean(), DTypeError, "floats", "int32"),
    (lambda x, w: kd.batch_jacobian(w[:2], w), ShapeError, "(2, 5)", "(4, 5)"),
    (lambda x, w: kd.reduce_sum(w, 2), ShapeError, "reduce_sum", "no axis 2"),
    (lambda x, w: kd.reduce_sum(w, 0.5), ShapeError, "axis", "0.5"),
    (lambda x, w: kd.argmax(w, 0.5), ShapeError, "axis", "0.5"),
    (lambda x, w: kd.concat([w, w], None), ShapeError, "axis", "None"),
    (lambda x, w: kd.gather(w, [0], axis=[0, 1]), ShapeError, "axis", "[0, 1]"),
    (lambda x, w: kd.expand_dims(w, None), ShapeError, "axis", "None"),
    (lambda x, w: kd.transpose(w, [0]), ShapeError, "transpose", "2 axes"),
    (lambda x, w: kd.split(w, 2, 3), ShapeError, "no axis 3"),
    (lambda x, w: kd.split(w, 2, 1), ShapeError, "(4, 5)", "2 parts"),
    (lambda x, w: kd.unstack(w, axis=2), ShapeError, "no axis 2"),
    (lambda x, w: w[4], ShapeError, "index 4", "(4, 5)"),
    (lambda x, w: kd.zeros([None, 3]), ShapeError, "(None, 3)"),
    (lambda x, w: kd.placeholder("float32", [-1]), ShapeError, "[-1]"),
    (lambda x, w: kd.slice(w, [-3, 0], [2, 2]), ShapeError, "begin", "-3"),
    (lambda x, w: x + kd.cast(x, "float64"), DTypeError, "add", "float32", "float64"),
    (lambda x, w: x % kd.cast(x, "int32"), DTypeError, "mod", "float32", "int32"),
    (lambda x, w: kd.exp(kd.shape(x)), DTypeError, "exp", "int32"),
    (lambda x, w: kd.shape(x) * 0.5, DTypeError, "int32", "0.5"),
    (lambda x, w: kd.gather(w, x), DTypeError, "indices", "float32"),
    (lambda x, w: w + NO_OP, DTypeError, "no_op", "no value"),
    (lambda x, w: kd.add("one", 1), DTypeError, "'one'"),
    (lambda x, w: kd.cast(x, "complex64"), DTypeError, "complex64"),
]


@pytest.mark.parametrize("mistake", MISTAKES, ids=lambda mistake: " ".join(mistake[2:]))
def test_mistakes_in_building(mistake):
    build, kind, *words = mistake
    with pytest.raises(kind) as raised:
        build(kd.placeholder("float32", [None, 3]), kd.Variable(np.ones((4, 5), "float32")))
    message = str(raised.value)
    assert message.count(f"test_errors.py:{build.__code__.co_firstlineno}") == 1, message
    assert all(word in message for word in words), message


def test_a_mismatch_that_only_the_feeds_show_names_them():
    x, y = (kd.placeholder("float32", [None, 2], name) for name in "xy")
    total = x + y
    with pytest.raises(ShapeError, match=rf"'add' \({total.site}\).*\(3, 2\) and \(4, 2\).*'y'"):
        kd.Session(device="numpy").run(total, {x: np.ones((3, 2)), y: np.ones((4, 2))})


@pytest.mark.parametrize(
    ("product", "other"),
    [
        (lambda a, b: kd.einsum("aij,bij->ab", a, b), (4, 3, 2)),
        (lambda a, b: kd.tensordot(a, b, 3), (1, 2, 3)),
    ],
)
def test_summed_axes_that_only_the_feeds_show_to_differ(product, other):
    a, b = (kd.placeholder("float32", [None] * 3) for _ in range(2))
    with pytest.raises(ShapeError, match="must be the same"):
        kd.Session(device="numpy").run(product(a, b), {a: np.ones((4, 2, 3)), b: np.ones(other)})


@pytest.mark.parametrize("bad", [-1, 3, 2**40])
@pytest.mark.on_opencl
def test_positions_out_of_range(bad, device):
    x, at = kd.placeholder("float32", [None, 3]), kd.placeholder("int64", [None])
    rows = kd.gather(x, at, axis=1)
    (scattered,) = kd.gradients(rows, x)
    for fetch in (rows, scattered, kd.ops.pick(x, at)):
        with pytest.raises(OutOfRangeError, match=rf"test_errors\.py.* {bad} is out of range"):
            kd.Session(device=device).run(fetch, {x: np.ones((2, 3)), at: [0, bad]})


@pytest.mark.on_opencl
def test_a_singular_matrix(device):
    x = kd.placeholder("float32", [2, 2])
    with pytest.raises(KelpError, match=r"matrix_inverse.*singular"):
        kd.Session(device=device).run(kd.matrix_inverse(x), {x: np.ones((2, 2))})


@pytest.mark.parametrize(
    ("op", "words"),
    [(kd.cholesky, "not positive definite"), (lambda x: kd.matrix_solve(x, x), "singular")],
)
def test_a_matrix_that_cannot_be_factored(op, words, device):
    x = kd.placeholder("float32", [2, 2])
    with pytest.raises(OutOfRangeError, match=rf"test_errors\.py.*{words}"):
        kd.Session(device=device).run(op(x), {x: np.zeros((2, 2))})


def test_numpy_cannot_sum_a_tensor():
    with pytest.raises(KelpError, match="numpy cannot use it"):
        np.sum(kd.ones([2]))
