"""Notes what a traced function does in Python, which no graph of ops shows."""

import builtins
import contextlib
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

import torch
from torch._subclasses import FakeTensor

from kelpdist.torch.code import mentioned_names
from kelpdist.torch.problems import Problem

# Methods in C that pass PyTorch's modes by.
_REFUSED = {
    "register_hook": "a hook on a node of autograd's graph",
    "register_prehook": "a hook on a node of autograd's graph",
    "manual_seed": "seeding within the step. Seed before it, or pass the noise in",
}
_OWN_HOOKS = vars(torch.utils.hooks)  # It sets up a module's hooks, which are listed as such.
_len, _getattr = len, getattr


class Observer:
    def __init__(self, problems: list[Problem], site: Callable[[], str]) -> None:
        self._problems, self._site = problems, site
        self._codes: set[CodeType] = set()
        self._computed_names: set[str] = set()

    def names(self) -> set[str]:
        """The attributes that may have been read."""
        return mentioned_names(self._codes) | self._computed_names

    def watching(self) -> contextlib.AbstractContextManager[None]:
        return _installed(self._on_event, _open_length, self._get_attribute)

    def paused(self) -> contextlib.AbstractContextManager[None]:
        """For PyTorch's own work on an op, which is most of the time."""
        return _installed(None, _len, _getattr)

    def _on_event(self, frame: FrameType, event: str, called: Any) -> None:
        self._codes.add(frame.f_code)
        if event == "c_call" and called.__name__ in _REFUSED and frame.f_globals is not _OWN_HOOKS:
            self._problems.append(Problem(_REFUSED[called.__name__], self._site()))

    def _get_attribute(self, owner: Any, name: str, /, *default: Any) -> Any:
        self._computed_names.add(name)
        return _getattr(owner, name, *default)


def _open_length(value: Any, /) -> int | torch.SymInt:
    """Python's own ``len`` returns only plain integers, so it would fix the batch's size."""
    return value.shape[0] if type(value) is FakeTensor and value.ndim else _len(value)


@contextlib.contextmanager
def _installed(profile: Any, length: Any, get_attribute: Any) -> Iterator[None]:
    profiler: Any = sys.getprofile()
    before = builtins.len, builtins.getattr
    builtins.len, builtins.getattr = length, get_attribute
    sys.setprofile(profile)
    try:
        yield
    finally:
        builtins.len, builtins.getattr = before
        if hasattr(profiler, "enable"):  # cProfile
            profiler.enable()
        else:
            sys.setprofile(profiler)
