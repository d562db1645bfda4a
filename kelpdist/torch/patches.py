"""The parts of PyTorch that act differently while a function is traced.

Some cannot be followed on tensors without data. Others read data only to take a shortcut or to
validate it, and PyTorch's own compiler turns them off too.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch._higher_order_ops import associative_scan
from torch._subclasses import fake_tensor
from torch.autograd.function import _SingleLevelFunction
from torch.utils import checkpoint

from kelpdist.torch import whole_ops
from kelpdist.torch.code import is_library

# The first is refused as a hook. With the second, an op of `torch.library` stays whole.
_PYTORCHS_FUNCTIONS = "BackwardHookFunction", "GeneratedBackwardFor"


@contextlib.contextmanager
def for_tracing(
    custom_function: Callable[[Any, Sequence[Any]], Any],
    recomputed: Callable[[], contextlib.AbstractContextManager[None]],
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
        return custom_function(kind, [*args, *kwargs.values()])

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
        *_as_number(torch.SymInt, int),
        *_as_number(torch.SymFloat, float),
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


def _as_number(symbolic: type, plain: type) -> list[tuple[type, str, Any]]:
    """To the user's code, an open size is an instance of ``plain``, and its text is its value's."""
    symbol = vars(symbolic)["__repr__"]

    def text(size: Any) -> str:
        return repr(plain(size)) if _is_asked_by_user() else symbol(size)

    def attribute(size: Any, name: str) -> Any:
        if name == "__class__" and _is_asked_by_user():  # `isinstance` tries this after the type.
            return plain
        return object.__getattribute__(size, name)

    return [(symbolic, "__repr__", text), (symbolic, "__getattribute__", attribute)]


def _is_asked_by_user() -> bool:
    code = sys._getframe(2).f_code
    if code.co_name == "__instancecheck__":  # That of an abstract class, such as numbers.Integral.
        code = sys._getframe(3).f_code
    # A dataclass of PyTorch has a generated `__repr__`, whose file does not tell whose it is.
    return not is_library(code.co_filename) and code.co_name != "__repr__"
