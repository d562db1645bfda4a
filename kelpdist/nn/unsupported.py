"""Answers a keyword argument that Keras takes and we lack, with what to do in its place."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from kelpdist import checks
from kelpdist.errors import ArgumentError, UnsupportedError
from kelpdist.graph.sites import user_site


class Unless(NamedTuple):
    """Advice for an argument, unless it has one of the values that ask for what we do anyway."""

    harmless: tuple[Any, ...]
    advice: str


# By argument. With plain advice, only None and False are harmless: they switch a feature off.
Advice: TypeAlias = Mapping[str, str | Unless]


def refuse_arguments(callee: Callable[..., Any], given: Mapping[str, Any], advice: Advice) -> None:
    """``given`` are the keyword arguments that a class or a function had no parameter for."""
    owner = callee.__name__
    for name, value in given.items():
        if name not in advice:
            hint = checks.suggestion(name, _parameters(callee))
            raise ArgumentError(f"At {user_site()}: {owner} has no argument {name!r}.{hint}")
        entry = advice[name]
        harmless, text = entry if isinstance(entry, Unless) else ((False,), entry)
        if value is not None and not any(_is_same(value, each) for each in harmless):
            raise UnsupportedError(f"At {user_site()}: {name} is not supported. {text}")


def _is_same(value: Any, harmless: Any) -> bool:
    if harmless is False:  # A number 0 may well mean something.
        return value is False
    return isinstance(value, (bool, int, float, str)) and value == harmless


def _parameters(callee: Callable[..., Any]) -> list[str]:
    """A class passes its other options on to its bases."""
    bases = callee.mro() if isinstance(callee, type) else ()
    functions = [vars(base)["__init__"] for base in bases if "__init__" in vars(base)] or [callee]
    found = (p for function in functions for p in inspect.signature(function).parameters.values())
    return [p.name for p in found if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
