"""Launches the kernel for matrix products."""

import math

from kelpdist.backends.codegen import c_type
from kelpdist.backends.native.launch import Launch, template
from kelpdist.backends.native.workspace import Workspace
from kelpdist.compiler.plan import Call


def launch(step: Call, addresses: list[int], workspace: Workspace) -> Launch | None:
    if step.node.dtype.kind != "f":
        return None
    (a, b), (result,) = step.inputs, step.outputs
    *batch, rows, columns = result.shape
    arguments = [*workspace.pool, rows, columns, a.shape[-1], math.prod(batch), len(batch), *batch]
    for view, start in zip((a, b, result), addresses, strict=True):
        matrix = view.as_matrix()
        assert matrix is not None
        transposed, pitch = matrix
        arguments += [start, *((1, pitch) if transposed else (pitch, 1)), *view.strides[:-2]]
    return Launch(template("matmul", T=c_type(result.dtype)), arguments)
