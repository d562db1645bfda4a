"""Launches the kernels for convolution and its gradients."""

import math

from kelpdist.backends.codegen import CONVOLUTION_ROLES, c_type
from kelpdist.backends.native.blas import find_gemm
from kelpdist.backends.native.launch import Launch, kernel_file, template
from kelpdist.backends.native.workshop import Workshop
from kelpdist.compiler.plan import Call

# A block of patches shares the second-level cache with BLAS's packed copies, and is on the stack.
_BLOCK_BYTES = 256 * 1024
_MAX_WEIGHTS = 256
_MAX_WINDOWS = 1024
# Fewer neighbours in memory than this do not fill a vector.
_SHORT_RUN = 8


def _even_part(total: int, limit: int) -> int:
    """The length that cuts ``total`` into the fewest, nearly equal parts within ``limit``."""
    return math.ceil(total / math.ceil(total / limit))


def launch(step: Call, addresses: list[int], workshop: Workshop) -> Launch | None:
    dtype, attrs = step.node.dtype, step.node.attrs
    roles, views = CONVOLUTION_ROLES[step.node.primitive.name], [*step.inputs, *step.outputs]
    images, kernel, features = (views[at].shape for at in roles)
    groups, header = images[3] // kernel[2], kernel_file("convolution.h")
    arrays = [*(addresses[at] for at in roles), roles.index(2)]
    sizes = [*images, *features[1:], groups, *kernel[:2], *attrs["strides"], *attrs["dilations"]]
    sizes += [before for before, _ in attrs["padding"]]
    if images[3] == features[3] == groups > 1:
        return Launch(header + template("depthwise", T=c_type(dtype)), [*arrays, *sizes])
    if (gemm := find_gemm(dtype)) is None:
        return None

    # A run: successive weights of a filter that meet successive elements of an image.
    run = kernel[2] * (kernel[1] if groups == 1 and attrs["dilations"][1] == 1 else 1)
    if run > _MAX_WEIGHTS:
        weights = _even_part(run, _MAX_WEIGHTS)
    else:
        weights = run * _even_part(math.prod(kernel[:3]) // run, _MAX_WEIGHTS // run)
    windows = min(_BLOCK_BYTES // dtype.itemsize // weights, _MAX_WINDOWS) // 16 * 16
    blocking = [gemm.address, windows, weights, run, run < _SHORT_RUN]
    macros = {"T": c_type(dtype), "BLAS_INT": gemm.integer, "BLOCK_BYTES": str(_BLOCK_BYTES)}
    return Launch(header + template("convolution", **macros), [*arrays, *blocking, *sizes])
