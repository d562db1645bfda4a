"""Batch normalization over all DDP ranks, for the steps whose losses are compared.

PyTorch's ``SyncBatchNorm`` needs a GPU. Timed steps use each rank's own statistics, as DDP does.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, distributed, nn


@contextmanager
def global_statistics(model: nn.Module) -> Iterator[None]:
    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, nn.BatchNorm2d):
                hooks.enter_context(layer.register_forward_hook(_normalize_again))
        yield


def _normalize_again(layer: nn.BatchNorm2d, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    x, axes = inputs[0].double(), (0, 2, 3)
    count = x.new_full(x.shape[1:2], x[:, 0].numel())  # The ranks' shares may be unequal.
    count, total, squares = _AllReduce.apply(torch.stack([count, x.sum(axes), (x * x).sum(axes)]))
    mean = total / count
    factor = layer.weight * torch.rsqrt(squares / count - mean * mean + layer.eps)
    offset = layer.bias - mean * factor
    return (x * factor[:, None, None] + offset[:, None, None]).to(output.dtype)


class _AllReduce(torch.autograd.Function):
    """Every rank's loss depends on the sum, so the gradient is a sum over the ranks too."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        total = x.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _AllReduce.apply(gradient)
