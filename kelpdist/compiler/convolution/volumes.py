"""Removes the ``unfold`` ops of 3-D convolutions from a rank's program. No bit depends on how.

Winograd's and Fourier's kernels read each line of channels by itself, so they can read it from the
volume. That spares a copy of several times the volume's size, which all other readers get.
"""

from collections.abc import Callable

from kelpdist.compiler.computation import Computation
from kelpdist.compiler.convolution.geometry import FEATURES, IMAGES, geometry_of
from kelpdist.compiler.convolution.methods import FEWEST_CHANNELS, best_method
from kelpdist.compiler.costs import convolution_arrays
from kelpdist.graph.primitive import derived_from, with_operands
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import rewrite
from kelpdist.ops.reshaping import transpose_p
from kelpdist.ops.unfolding import as_copies, unfold, unfold_p
from kelpdist.ops.windows import narrow, slice_p


def lower_unfolds(local: Computation, in_kernels: bool) -> Computation:
    if not any(node.primitive is unfold_p for node in local.nodes):
        return local
    if in_kernels:
        local = _rewritten(_rewritten(local, _unfolding_last), _reading_in_place)
    return _rewritten(local, _copying)


def _rewritten(local: Computation, rule: Callable[[Tensor], Tensor | None]) -> Computation:
    def visit(node: Tensor, operands: list[Tensor]) -> Tensor:
        node = node if tuple(operands) == node.inputs else with_operands(node, tuple(operands))
        if not any(x.primitive is unfold_p for x in (node, *node.inputs)):
            return node
        with derived_from(node):
            return node if (new := rule(node)) is None else new

    return local.with_outputs(rewrite(local.outputs, visit, {}))


def _unfolding_last(node: Tensor) -> Tensor | None:
    """Partitioning cuts a rank's subtrees out of the images. That can be done to the volumes."""
    x = node.inputs[0]
    if node.primitive is transpose_p and node.attrs["perm"] == (0, 1, 2, 3):
        return x
    if node.primitive is not slice_p or node.dims[1:] != x.dims[1:]:
        return None
    how, start, length = x.attrs["how"], node.attrs["starts"][0], node.dims[0]
    if start % how.images or length % how.images or node.attrs["steps"] != (1, 1, 1, 1):
        return None
    return unfold(narrow(x.inputs[0], 0, start // how.images, length // how.images), how)


def _reading_in_place(node: Tensor) -> Tensor | None:
    arrays = convolution_arrays(node)
    if arrays is None or "sharers" in node.attrs:  # A sharer takes only some of the channels.
        return None
    role = IMAGES if arrays[IMAGES].primitive is unfold_p else FEATURES
    unfolded, shapes = arrays[role], [x.dims for x in arrays]
    (volumes,) = unfolded.inputs
    if volumes.dims[-1] < FEWEST_CHANNELS or 0 in volumes.dims:
        return None
    if best_method(geometry_of(arrays.index(node), shapes, node.attrs)) is None:
        return None
    reading = with_operands(node, tuple(volumes if x is unfolded else x for x in node.inputs))
    reading.attrs = node.attrs | {"unfolds": (role, unfolded.attrs["how"])}
    return reading


def _copying(node: Tensor) -> Tensor | None:
    return as_copies(node.inputs[0], node.attrs["how"]) if node.primitive is unfold_p else None
