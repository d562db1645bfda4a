"""Takes the tensors out of nested arguments and results, and puts others in their place."""

import contextlib
import copy
import dataclasses
import enum
import types
from collections import UserDict, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from kelpdist.data.batches import LazyArray
from kelpdist.errors import ArgumentError
from kelpdist.torch import attributes
from kelpdist.torch.problems import Problem, refusal
from kelpdist.torch.selections import Selection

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
    if isinstance(value, np.floating):
        value = float(value)
    if isinstance(value, _FED):
        leaves.append(value)
        return None
    if isinstance(value, PLAIN):
        return type(value), value, None
    if isinstance(value, (tuple, list)):
        return type(value), None, tuple([flatten_arguments(part, leaves) for part in value])
    if isinstance(value, Mapping):
        fields = value
    elif isinstance(value, types.SimpleNamespace):
        fields = vars(value)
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
        rebuilt = kind.__new__(kind)
        for name, part in fields.items():
            object.__setattr__(rebuilt, name, part)
        return rebuilt
    if issubclass(kind, (dict, UserDict)) and not issubclass(kind, defaultdict):
        with contextlib.suppress(TypeError):  # Its constructor may want something else.
            return kind(fields)
    return fields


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
    if isinstance(value, Selection):
        what = "x[mask] as a result, whose shape depends on the data. Return x and the mask"
        raise refusal([Problem(what)])
    node = pytree.SUPPORTED_NODES.get(pytree._get_node_type(value))
    if node is not None:
        children, context = node.flatten_fn(value)
        parts = [builder(child, leaves, tensors, within) for child in children]
        return lambda values: node.unflatten_fn([part(values) for part in parts], context)
    if not isinstance(value, _NOT_DATA) and id(value) not in within:
        # Such as a distribution, or a cache of keys and values.
        named = [dict(each) for each in attributes.of_object(value)]
        parts = [builder(each, leaves, tensors, (*within, id(value))) for each in named]
        if len(leaves) > start:
            return lambda values: _with_attributes(value, [part(values) for part in parts])
    return lambda values: value


def _with_attributes(value: Any, named: list[dict[str, Any]]) -> Any:
    other = copy.copy(value)
    for old, new in zip(attributes.of_object(other), named, strict=True):
        old.update(new)
    return other
