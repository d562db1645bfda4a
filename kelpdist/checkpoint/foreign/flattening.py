"""Finds the weights whose order depends on how an image is flattened.

PyTorch and Chainer flatten an image channel by channel, and we do it pixel by pixel. The shapes
agree, so the kernel of a dense layer behind it would load without complaint, and be wrong. The
same holds for all else along such a vector, and for a vector that becomes an image.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from kelpdist.checkpoint.foreign.wiring import CONVOLUTIONS
from kelpdist.graph.dtypes import Array
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import consumers_of, topological
from kelpdist.ops import Variable

_SPATIAL = {*CONVOLUTIONS, "max_pool", "avg_pool"}
_RESHAPES = {"merge_axes", "reshape_to"}
_NEW_AXES = {"matmul", "transpose", "matrix_transpose", "scan", "scan_steps", "shape"}
# Besides the elementwise ops, these leave the last axis as it is, if they leave its size.
_ALONG = {"identity", "stop_gradient", "ensure_shape", "ensure_same_shape", "custom_output"}
_ALONG |= {"debug_print", "standardize"}
_ALONG |= {"expand_dims", "squeeze", "add_n", "softmax", "track_average", "broadcast_to"}
_REDUCTIONS = {"reduce_sum", "reduce_max", "reduce_min", "reduce_prod"}


@dataclass
class Orders:
    """Along ``axis`` of a weight, our element ``i`` is the source's ``order[i]``."""

    by_weight: dict[tuple[Variable, int], Array] = field(default_factory=dict)
    lost: list[Tensor] = field(default_factory=list)  # Where the order could not be followed.


def find(outputs: Sequence[Tensor], inputs: Iterable[Tensor] = ()) -> Orders:
    return _Search(outputs, set(inputs)).result


class _Search:
    def __init__(self, outputs: Sequence[Tensor], inputs: set[Tensor]) -> None:
        self.result = Orders()
        self._inputs = inputs
        nodes = topological(outputs, inputs)
        self._consumers = consumers_of(node for node in nodes if node not in inputs)
        self._orders: dict[Tensor, Array] = {}
        self._understood: set[Tensor] = set()
        for node in nodes:
            if node.primitive.name in _RESHAPES and node not in inputs:
                self._start_at(node)
        for node in nodes:
            if node.primitive.name == "concat" and node not in inputs:
                self._join(node)
        for node, order in self._orders.items():
            self._note_weights(node, order)

    def _operands(self, node: Tensor) -> Sequence[Tensor]:
        return () if node in self._inputs else node.inputs

    def _start_at(self, reshape: Tensor) -> None:
        x = reshape.inputs[0]
        if _rank(reshape) == 2 and self._is_image(x, self._operands):
            vector, image = reshape, x
        elif _rank(x) == 2 and self._is_image(reshape, lambda node: self._consumers[node]):
            vector, image = x, reshape
        else:
            return
        # An image whose height and width are open has as many pixels as the vector has room for.
        width = vector.sizes[1] if None in image.sizes[1:] else math.prod(image.dims[1:])
        depth = image.sizes[-1]
        if width is None or vector.sizes[1] not in (None, width):
            return
        if not depth or width % depth:
            self.result.lost.append(reshape)
            return
        self._understood.add(reshape)
        if depth not in (1, width):
            self._spread(vector, np.arange(width).reshape(depth, -1).T)

    def _is_image(self, start: Tensor, neighbours: Callable[[Tensor], Sequence[Tensor]]) -> bool:
        """A sequence has its features last in every framework, unless it is convolved."""
        seen, pending = {start}, [start] * (_rank(start) >= 3)
        while pending:
            node = pending.pop()
            is_fed = node in self._inputs or node.primitive.name == "placeholder"
            if node.primitive.name in _SPATIAL or (is_fed and _rank(node) == _rank(start) >= 4):
                return True
            if node is not start and _makes_sequence(node):
                continue
            if node.primitive.name not in _NEW_AXES:
                found = {each for each in neighbours(node) if _rank(each) >= 3} - seen
                seen |= found
                pending += found
        return False

    def _join(self, concat: Tensor) -> None:
        parts = concat.inputs
        is_along = _rank(concat) == 2 and concat.attrs["axis"] in (1, -1)
        if is_along and any(part in self._orders for part in parts):
            orders = [self._orders.get(part, np.arange(part.sizes[1] or 0)) for part in parts]
            starts = np.cumsum([0, *map(len, orders)])
            self._understood.add(concat)
            self._spread(concat, np.concatenate(list(map(np.add, orders, starts))))

    def _spread(self, start: Tensor, order: Array) -> None:
        order, pending = order.ravel(), [start]
        while pending:
            node = pending.pop()
            if node in self._orders:
                if not np.array_equal(self._orders[node], order):
                    self.result.lost.append(node)
                continue
            self._orders[node] = order
            linked = [each for each in self._consumers[node] if _keeps_order(each)]
            linked += self._operands(node) if _keeps_order(node) else ()
            pending += (each for each in linked if _width(each) in (len(order), None))

    def _note_weights(self, node: Tensor, order: Array) -> None:
        if isinstance(node, Variable):
            self.result.by_weight[node, -1] = order
        elif node.primitive.name == "matmul" and node not in self._inputs:
            self._note_kernel(node, -1, order)
        elif node.primitive.name == "gather" and node not in self._inputs:
            self._note_kernel(node, -1, order, operand=0)
        for reader in self._consumers[node]:
            if reader.primitive.name == "matmul" and reader.inputs[0] is node:
                self._note_kernel(reader, 0, order)
            elif not self._is_harmless(reader):
                self.result.lost.append(reader)

    def _note_kernel(self, product: Tensor, axis: int, order: Array, operand: int = 1) -> None:
        kernels = list(_weights_behind(product.inputs[operand]))
        self.result.by_weight.update({(kernel, axis): order for kernel in kernels})
        if not kernels:
            self.result.lost.append(product)

    def _is_harmless(self, reader: Tensor) -> bool:
        blind = reader.primitive.name in (*_REDUCTIONS, "shape", "is_learning")
        return blind or reader in self._orders or reader in self._understood


def _weights_behind(kernel: Tensor) -> Iterator[Variable]:
    """A kernel may be masked or scaled on its way to the product."""
    if isinstance(kernel, Variable):
        yield kernel
    elif _keeps_order(kernel):
        for operand in kernel.inputs:
            if operand.shape == kernel.shape:
                yield from _weights_behind(operand)


def _makes_sequence(node: Tensor) -> bool:
    """As when an image is cut into patches. Upsampling also merges axes, but several times."""
    is_reshape = node.primitive.name in _RESHAPES and _rank(node) == 3
    return is_reshape and node.inputs[0].primitive.name != "merge_axes"


def _keeps_order(node: Tensor) -> bool:
    if node.primitive.name in _REDUCTIONS:
        return node.attrs["axes"] == (0,)
    if node.primitive.name == "concat":
        return _rank(node) == 2 and node.attrs["axis"] in (0, -2)
    return node.primitive.expression is not None or node.primitive.name in _ALONG


def _rank(node: Tensor) -> int:
    return -1 if node.shape is None else node.ndim


def _width(node: Tensor) -> int | None:
    return node.sizes[-1] if _rank(node) > 0 else 0
