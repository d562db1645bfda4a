"""Hooks around ``os.fork``. A forked child is a job of its own, and must not disturb its parent."""

import os
import threading
import weakref
from collections.abc import Callable
from types import MethodType

_functions: list[Callable[[], None]] = []
_methods: weakref.WeakKeyDictionary[object, Callable[[object], None]] = weakref.WeakKeyDictionary()
is_child = False


def before(action: Callable[[], None]) -> None:
    """Call ``action`` ahead of each fork, so that both processes see its effect."""
    if hasattr(os, "register_at_fork"):  # Windows cannot fork.
        os.register_at_fork(before=action)


def holding(lock: "threading.Lock | threading.RLock") -> None:
    """Let no fork happen while another thread holds the lock, which the child would never get."""
    if hasattr(os, "register_at_fork"):
        release = lock.release
        os.register_at_fork(before=lock.acquire, after_in_parent=release, after_in_child=release)


def in_child(action: Callable[[], None]) -> None:
    """Call ``action`` in each child. Methods come last, and do not keep their objects alive."""
    if isinstance(action, MethodType):
        _methods[action.__self__] = action.__func__
    else:
        _functions.append(action)


def _set_up_child() -> None:
    global is_child
    is_child = True
    for function in _functions:
        function()
    for owner, method in list(_methods.items()):
        method(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_set_up_child)
