"""``x[mask]``, whose number of rows depends on the data, for as long as that need not be known.

All rows are kept, beside the mask. An op that treats each row by itself runs on all of them, and a
sum, a mean or a loss then leaves out those that were not selected. Any other use is refused.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import handle_torch_function
from torch.utils import _pytree as pytree

_OPERATORS = "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"
_COMPARISONS_AND_SIGNS = "eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "invert"
# Those that PyTorch does not tag as pointwise.
_POINTWISE = {
    *("to", "type_as", "float", "double", "long", "int", "bool", "contiguous"),
    *("zeros_like", "ones_like", "dropout", "leaky_relu", "log_sigmoid", "softplus", "elu"),
    *(f"__{side}{name}__" for name in _OPERATORS for side in ("", "r", "i")),
    *(f"__{name}__" for name in _COMPARISONS_AND_SIGNS),
}
_ALONG_AN_AXIS = {"sum", "mean", "softmax", "log_softmax", "argmax", "logsumexp", "squeeze"}
_LAYERS = "linear", "layer_norm"
_CLASS_LOSSES = functional.cross_entropy, functional.nll_loss
_POINTWISE_LOSSES = (
    *(functional.mse_loss, functional.l1_loss, functional.smooth_l1_loss, functional.huber_loss),
    *(functional.binary_cross_entropy, functional.binary_cross_entropy_with_logits),
)


class UnknownSize(Exception):
    """A selection was used in a way that needs its rows to lie side by side."""


class Selection:
    __slots__ = "mask", "rows", "version"

    def __init__(self, rows: torch.Tensor, mask: torch.Tensor) -> None:
        """``rows`` has one for each element of the mask, which may have several axes."""
        self.rows, self.mask, self.version = rows, mask, mask._version

    def filled(self, value: Any = None) -> torch.Tensor:
        """The rows, with ``value`` in the others. The default is no pole of a common function."""
        if value is None:
            value = 0.5 if self.rows.is_floating_point() else 1
        is_selected = self.mask.reshape(-1, *[1] * (self.rows.ndim - 1))
        return self.rows.masked_fill(~is_selected, value)

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.mask.sum(), *self.rows.shape[1:]

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def numel(self) -> Any:
        return math.prod(self.shape)

    def __getattr__(self, name: str) -> Any:
        if name in ("dtype", "device", "ndim", "dim", "requires_grad", "is_floating_point"):
            return getattr(self.rows, name)
        if name.startswith("_") or not hasattr(torch.Tensor, name):
            raise AttributeError(name)
        method = functools.partial(_method(name), self)
        return method if callable(getattr(torch.Tensor, name)) else method()

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return apply(func, args, kwargs or {})


def _method(name: str) -> Callable[..., Any]:
    """Passes through the tracer, as a tensor's method does."""

    def on_tensor(x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        return getattr(x, name)(*args, **kwargs)

    on_tensor.__name__ = name
    return lambda self, *args, **kwargs: handle_torch_function(
        on_tensor, (self,), self, *args, **kwargs
    )


_REFUSED = "len", "bool", "iter", "getitem", "setitem", "matmul", "float", "int", "array"
for _name in (*(x for x in _POINTWISE if x.startswith("__")), *(f"__{x}__" for x in _REFUSED)):
    setattr(Selection, _name, _method(_name))


def _selections(arguments: Any) -> list[Selection]:
    return [x for x in pytree.tree_leaves(arguments) if isinstance(x, Selection)]


def _leading_mask(index: Any) -> torch.Tensor | None:
    """The mask, if the index is ``mask``, ``mask, :`` or the like."""
    first, *others = index if isinstance(index, tuple) and index else (index,)
    is_mask = isinstance(first, torch.Tensor) and first.dtype == torch.bool and first.ndim
    is_alone = all(x is ... or (isinstance(x, slice) and x == slice(None)) for x in others)
    return first if is_mask and is_alone else None


def are_involved(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    name = getattr(func, "__name__", "")
    if name == "__getitem__" and _leading_mask(args[1]) is not None:
        return True
    return name == "masked_select" or bool(_selections((args, kwargs)))


def apply(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A call of PyTorch that makes or takes a selection."""
    name, given = func.__name__, _selections((args, kwargs))
    if not given:
        return _masked_select(*args, **kwargs) if name == "masked_select" else _select(*args)
    mask = given[0].mask
    if any(x.mask is not mask or x.version != mask._version for x in given):
        raise UnknownSize(f"{name} of selections by different masks. Use one mask tensor for all")
    if name == "__setitem__" and isinstance(args[0], torch.Tensor):
        found = _assigned(*args)
    elif func in (*_CLASS_LOSSES, *_POINTWISE_LOSSES):
        found = _loss(func, *args, **kwargs)
    elif name in _ALONG_AN_AXIS and args and args[0] is given[0]:
        found = _along_axis(func, args, kwargs)
    elif name in _POINTWISE or _is_tagged_pointwise(name):
        found = _pointwise(func, args, kwargs)
    elif args and args[0] is given[0] and len(given) == 1 and _keeps_rows(name, *args):
        rows = args[0].filled() if name in _LAYERS else args[0].rows  # The others make views.
        found = Selection(func(rows, *args[1:], **kwargs), mask)
    else:
        found = NotImplemented
    if found is NotImplemented:
        raise UnknownSize(
            f"{name} of x[mask], whose shape depends on the data. Select later, or use torch.where"
        )
    return found


def _select(x: torch.Tensor, index: Any) -> Selection:
    mask: Any = _leading_mask(index)
    if mask.shape != x.shape[: mask.ndim]:
        raise IndexError(f"A mask of shape {mask.shape} cannot index a tensor of shape {x.shape}.")
    return Selection(x.flatten(0, mask.ndim - 1).clone(), mask)


def _masked_select(input: torch.Tensor, mask: torch.Tensor) -> Selection:
    if input.shape != mask.shape:
        input, mask = torch.broadcast_tensors(input, mask)
    return Selection(input.flatten().clone(), mask)


def _assigned(x: torch.Tensor, index: Any, value: Any) -> Any:
    mask = _leading_mask(index)
    if not isinstance(value, Selection) or mask is not value.mask:
        return NotImplemented
    if value.rows.ndim - 1 != x.ndim - mask.ndim:
        return NotImplemented
    is_selected = mask.reshape(*mask.shape, *[1] * (x.ndim - mask.ndim))
    x.copy_(torch.where(is_selected, value.rows.unflatten(0, mask.shape), x))
    return None


def _is_tagged_pointwise(name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None)
    overloads = packet.overloads() if isinstance(packet, torch._ops.OpOverloadPacket) else ()
    return any(torch.Tag.pointwise in getattr(packet, each).tags for each in overloads)


def _pointwise(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name, given = func.__name__, _selections((args, kwargs))
    tensors = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    rank = given[0].rows.ndim
    # No other axis may be broadcast against the rows.
    if any(x.rows.ndim != rank for x in given) or any(
        x.ndim > rank or (x.ndim == rank and x.shape[0] != 1) for x in tensors
    ):
        return NotImplemented
    if name in ("max", "min") and len(given) + len(tensors) < 2:  # These reduce.
        return NotImplemented
    filled, options = pytree.tree_map_only(Selection, Selection.filled, (args, kwargs))
    rows = func(*filled, **options)
    if not isinstance(rows, torch.Tensor):
        return NotImplemented
    if rows is not filled[0]:
        return Selection(rows, given[0].mask)
    if not isinstance(args[0], Selection):
        return NotImplemented
    # The op works in place, or changes nothing. Views follow, and `no_grad` cuts no gradient off.
    args[0].rows.copy_(rows)
    return args[0]


def _keeps_rows(name: str, x: Selection, *options: Any) -> bool:
    """Whether the op acts within each row."""
    first, trailing = options[0] if options else None, x.rows.shape[1:]
    if name == "detach":
        return True
    if name in _LAYERS:
        return len(trailing) >= (1 if name == "linear" else len(options[0]))
    if name in ("view", "reshape") and options:
        count, *sizes = first if isinstance(first, Sequence) else options
        return isinstance(count, int) and count == -1 and math.prod(sizes) == math.prod(trailing)
    if name == "__getitem__" and isinstance(first, tuple):
        is_basic = all(each is None or isinstance(each, (int, slice)) for each in first)
        return is_basic and first[:1] == (slice(None),)
    return False


def _along_axis(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    (x, *options), name = args, func.__name__
    dim = options[0] if options else kwargs.get("dim", kwargs.get("axis"))
    dims = [dim] if isinstance(dim, int) else dim or range(x.rows.ndim)
    axes = {axis % x.rows.ndim for axis in dims}
    if 0 not in axes:
        rows = x.rows if name == "squeeze" else x.filled()
        return Selection(func(rows, *options, **kwargs), x.mask)
    if name not in ("sum", "mean"):
        return NotImplemented
    total = torch.sum(x.filled(0), *options, **kwargs)
    return total if name == "sum" else total / math.prod(x.shape[axis] for axis in axes)


def _loss(func: Any, x: Any, target: Any, **options: Any) -> Any:
    is_by_old_options = any(options.get(key) is not None for key in ("size_average", "reduce"))
    if not isinstance(x, Selection) or not isinstance(target, Selection) or is_by_old_options:
        return NotImplemented
    reduction = options["reduction"]
    if func in _POINTWISE_LOSSES:
        is_weighted_mean = func is functional.mse_loss or func is functional.l1_loss
        if is_weighted_mean and options.get("weight") is not None:
            return NotImplemented
        losses = _pointwise(func, (x, target), options | {"reduction": "none"})
    elif x.rows.ndim < 2 or _selections(options):
        return NotImplemented
    elif target.rows.is_floating_point():
        rows = func(x.filled(), target.filled(), **options | {"reduction": "none"})
        losses = Selection(rows, x.mask)
    else:
        loss = func(x.filled(), target.filled(options["ignore_index"]), **options)
        return Selection(loss, x.mask) if reduction == "none" else loss
    if losses is NotImplemented or reduction == "none":
        return losses
    return _along_axis(getattr(torch, reduction), [losses], {})
