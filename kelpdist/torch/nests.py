"""Takes the tensors out of nested arguments and results, and puts others in their place."""

import copy
import dataclasses
import enum
import types
from collections import UserDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from kelpdist.data.batches import LazyArray
from kelpdist.errors import ArgumentError

# Values that are equal whenever they act alike.
PLAIN = (
    *(type(None), bool, int, float, complex, str, bytes, range, enum.Enum, np.generic),
    *(torch.dtype, torch.device),
)
_SIZES = (torch.SymInt, torch.SymFloat, torch.SymBool)
_FED = (torch.Tensor, np.ndarray, LazyArray, float)
_NOT_DATA = (torch.Tensor, torch.nn.Module, type, types.ModuleType, types.FunctionType, enum.Enum)

Builder = Callable[[Sequence[Any]], Any]


def flatten_arguments(value: Any, leaves: list[Any]) -> Any:
    """Appends the tensors, arrays and floats to ``leaves``, and describes all the rest."""
    if isinstance(value, _FED):
        leaves.append(value)
        return None
    if isinstance(value, PLAIN):
        return type(value), value, None
    if isinstance(value, (tuple, list)):
        return type(value), None, tuple([flatten_arguments(part, leaves) for part in value])
    if isinstance(value, Mapping):
        fields = value
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    else:
        raise ArgumentError(
            f"A step cannot take a {type(value).__name__}. Pass tensors, arrays, numbers or "
            "strings, also within tuples, lists, dicts and dataclasses."
        )
    return type(value), tuple(fields), tuple([flatten_arguments(fields[k], leaves) for k in fields])


def rebuild_arguments(description: Any, leaves: Iterator[Any]) -> Any:
    if description is None:
        return next(leaves)
    kind, keys, described = description
    if described is None:
        return keys
    parts = [rebuild_arguments(part, leaves) for part in described]
    if keys is None:
        return kind(*parts) if hasattr(kind, "_fields") else kind(parts)
    fields = dict(zip(keys, parts, strict=True))
    if not issubclass(kind, Mapping):
        rebuilt = object.__new__(kind)
        for name, part in fields.items():
            object.__setattr__(rebuilt, name, part)
        return rebuilt
    return kind(fields) if issubclass(kind, UserDict) else fields


def builder(
    value: Any, leaves: list[Any], tensors: type = torch.Tensor, within: tuple[int, ...] = ()
) -> Builder:
    """Appends the sizes in ``value`` to ``leaves``, and the tensors of this class.

    Returns:
        A function that makes such a value anew, from a list that stands for ``leaves``.
    """
    start = len(leaves)
    if isinstance(value, (tensors, *_SIZES)):
        leaves.append(value)
        return lambda values: values[start]
    node = pytree.SUPPORTED_NODES.get(pytree._get_node_type(value))
    if node is not None:
        children, context = node.flatten_fn(value)
        parts = [builder(child, leaves, tensors, within) for child in children]
        return lambda values: node.unflatten_fn([part(values) for part in parts], context)
    if hasattr(value, "__dict__") and not isinstance(value, _NOT_DATA) and id(value) not in within:
        # Such as a distribution, or a cache of keys and values.
        attributes = builder(vars(value), leaves, tensors, (*within, id(value)))
        if len(leaves) > start:
            return lambda values: _with_attributes(value, attributes(values))
    return lambda values: value


def _with_attributes(value: Any, attributes: dict[str, Any]) -> Any:
    other = copy.copy(value)
    vars(other).update(attributes)
    return other
