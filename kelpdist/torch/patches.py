"""The parts of PyTorch that act differently while a function is traced.

Some cannot be followed on tensors without data. Others read data only to take a shortcut or to
validate it, and PyTorch's own compiler turns them off too.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch._higher_order_ops import associative_scan
from torch._subclasses import fake_tensor
from torch.autograd.function import _SingleLevelFunction
from torch.utils import checkpoint

from kelpdist.torch import custom_functions, whole_ops

# The first is refused as a hook. With the second, an op of `torch.library` stays whole.
_PYTORCHS_FUNCTIONS = "BackwardHookFunction", "GeneratedBackwardFor"


@contextlib.contextmanager
def for_tracing(
    fake_of: Callable[[Any], Any], recomputed: Callable[[], contextlib.AbstractContextManager[None]]
) -> Iterator[None]:
    def apply(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
        if kind.__name__.startswith(_PYTORCHS_FUNCTIONS):
            return super(_SingleLevelFunction, kind).apply(*args, **kwargs)
        if kind is checkpoint.CheckpointFunction:
            function, _, *arguments = args
            # As in PyTorch, its parameters get no gradient unless an argument needs one.
            is_tracked = any(getattr(x, "requires_grad", False) for x in arguments)
            with recomputed(), torch.set_grad_enabled(is_tracked and torch.is_grad_enabled()):
                return function(*arguments)
        return custom_functions.apply(kind, [*map(fake_of, (*args, *kwargs.values()))])

    def around_checkpoint(*_: Any, **__: Any) -> Iterator[None]:
        with recomputed():
            yield

    replacements = [
        (torch.compiler, "_is_compiling_flag", True),
        (torch.distributions.Distribution, "_validate_args", False),
        (torch.nn.modules.transformer, "_detect_is_causal_mask", lambda _, told, __: bool(told)),
        (sys.modules[associative_scan.__module__], "associative_scan", whole_ops.unrolled_scan),
        (fake_tensor.log, "disabled", True),  # It would print each error that it raises.
        # Beneath `Function.apply`, of which a library may have kept a reference.
        (_SingleLevelFunction, "apply", classmethod(apply)),
        (checkpoint, "_checkpoint_without_reentrant_generator", around_checkpoint),
        # With `momentum=None`, the layer calls `float` on its count of batches.
        (torch.nn.modules.batchnorm, "float", _as_float),
    ]
    with contextlib.ExitStack() as stack:
        for owner, name, value in replacements:
            stack.enter_context(mock.patch.object(owner, name, value, create=True))
        # PyTorch's choice among its own convolution kernels would tie the graph to some sizes.
        stack.enter_context(torch.backends.nnpack.flags(False))
        stack.enter_context(torch.backends.mkldnn.flags(False, None, None, None))
        yield


def _as_float(value: Any) -> Any:
    return value.double() if isinstance(value, torch.Tensor) else float(value)
