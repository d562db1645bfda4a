"""Launches the kernel for matrix products."""

import math
from collections import Counter
from collections.abc import Iterable

from kelpdist.backends.codegen import c_type
from kelpdist.backends.native.launch import Launch, template
from kelpdist.backends.native.rounding import Rounding
from kelpdist.backends.native.workspace import Workspace
from kelpdist.compiler.plan import Buffer, Call, Step
from kelpdist.graph.sum_tree import SumTree
from kelpdist.ops.linalg import matmul_p

_ONE_LEAF = SumTree(rows=1, leaf=1)
# For a thread's packed operand and unfinished sums. The kernel cuts its work to fit.
_SCRATCH_BYTES = 2 << 20
# A step that reads more finds none of it in the processor's caches the next time.
_MOST_CACHED_BYTES = 64 << 20


def streamed_weights(steps: Iterable[Step]) -> set[Buffer]:
    """The right operands that come from memory in every run, as a large model's do in sampling."""
    products = (x for x in steps if isinstance(x, Call) and x.node.primitive is matmul_p)
    reads = Counter(product.inputs[1].buffer for product in products)
    once = {buffer for buffer, count in reads.items() if count == 1 and buffer.owner is not None}
    return once if sum(buffer.nbytes for buffer in once) > _MOST_CACHED_BYTES else set()


def launch(step: Call, addresses: list[int], workspace: Workspace) -> Launch | None:
    if step.node.dtype.kind != "f":
        return None
    (a, b), (result,) = step.inputs, step.outputs
    *batch, rows, columns = result.shape
    tree = step.node.attrs.get("tree") or _ONE_LEAF
    room = workspace.pool.threads * _SCRATCH_BYTES
    scratch = workspace.reserve(room, room)  # The second is for the results of subtrees.
    arguments = [*workspace.pool, rows, columns, math.prod(batch), a.shape[-1], *tree, *scratch]
    arguments += [_SCRATCH_BYTES // result.dtype.itemsize, b.buffer in workspace.streamed]
    arguments += [len(batch), *batch]
    for view, start in zip((a, b, result), addresses, strict=True):
        matrix = view.as_matrix()
        assert matrix is not None
        transposed, pitch = matrix
        arguments += [start, *((1, pitch) if transposed else (pitch, 1)), *view.strides[:-2]]
    rounding = Rounding() if "unrounded" in step.node.attrs else workspace.rounding
    macros = rounding.product_macros(result.dtype)
    return Launch(template("matmul", T=c_type(result.dtype), **macros), arguments)
