"""Spreads the pages that all ranks of a machine read over its NUMA nodes.

Otherwise all would lie on the node of the rank that writes them first, and share its bandwidth.
"""

import ctypes
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Linux's set_mempolicy and get_mempolicy, for which the C library has no functions.
_SYSTEM_CALLS = {"x86_64": (238, 239), "aarch64": (237, 236)}
_DEFAULT, _INTERLEAVE = 0, 3
_MOST_NODES = 64


@contextmanager
def interleaved() -> Iterator[None]:
    """For the pages that this thread takes meanwhile. A policy that the user has set stays."""
    if sys.platform != "linux" or platform.machine() not in _SYSTEM_CALLS:
        yield
        return
    (set_policy, get_policy), syscall = _SYSTEM_CALLS[platform.machine()], ctypes.CDLL(None).syscall
    policy, all_nodes, zero = ctypes.c_int(-1), ctypes.c_uint64(2**_MOST_NODES - 1), ctypes.c_long()
    syscall(get_policy, ctypes.byref(policy), None, zero, None, zero)
    if policy.value == _DEFAULT:  # Docker forbids both calls, and the pages then stay on one node.
        syscall(set_policy, _INTERLEAVE, ctypes.byref(all_nodes), ctypes.c_long(_MOST_NODES))
    try:
        yield
    finally:
        if policy.value == _DEFAULT:
            syscall(set_policy, _DEFAULT, None, zero)
