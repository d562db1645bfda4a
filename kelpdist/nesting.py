"""Nested lists, tuples and dicts, taken apart into their leaves and put together again."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any


def _never(_: Any) -> bool:
    return False


def leaves(structure: Any, is_leaf: Callable[[Any], bool] = _never) -> list[Any]:
    """A dict's leaves come in the order of its sorted keys, which all ranks agree on."""
    if isinstance(structure, Mapping):
        parts = [structure[key] for key in sorted(structure, key=str)]
    elif isinstance(structure, (list, tuple)) and not is_leaf(structure):
        parts = list(structure)
    else:
        return [structure]
    return [leaf for part in parts for leaf in leaves(part, is_leaf)]


def rebuild(structure: Any, values: Iterator[Any], is_leaf: Callable[[Any], bool] = _never) -> Any:
    """``structure`` with its leaves replaced by ``values``."""
    if isinstance(structure, Mapping):
        new = {key: rebuild(structure[key], values, is_leaf) for key in sorted(structure, key=str)}
        ordered = {key: new[key] for key in structure}
        return OrderedDict(ordered) if isinstance(structure, OrderedDict) else ordered
    if isinstance(structure, (list, tuple)) and not is_leaf(structure):
        parts = [rebuild(part, values, is_leaf) for part in structure]
        kind: Any = type(structure)
        return kind(*parts) if hasattr(structure, "_fields") else kind(parts)
    return next(values)
