"""Output that appears once, however many ranks there are. Only ``print`` touches stdout."""

import builtins
import sys
import warnings
import weakref
from typing import Any

from kelpdist import comm
from kelpdist.errors import KelpWarning
from kelpdist.graph.sites import Site

_noticed: set[str] = set()
_warnings: weakref.WeakKeyDictionary[object, set[str]] = weakref.WeakKeyDictionary()


def print(*values: object, **options: Any) -> None:
    """Python's ``print``, on rank 0 only. It flushes, since mpirun makes stdout a pipe.

    Args:
        *values: What to print.
        **options: ``sep``, ``end``, ``file`` and ``flush``, as for the built-in.
    """
    if comm.position().rank == 0:
        builtins.print(*values, **{"flush": True, **options})


def notice(text: str) -> None:
    print(f"kelpdist: {text}", file=sys.stderr)


def notice_once(text: str, topic: str | None = None) -> None:
    if comm.position().rank == 0 and (topic or text) not in _noticed:
        _noticed.add(topic or text)
        notice(text)


def warn(text: str, site: Site) -> None:
    if comm.position().rank == 0:
        warnings.warn_explicit(text, KelpWarning, site.file, site.line)


def warn_once(text: str, site: Site, about: object) -> None:
    """Once for as long as ``about`` lives."""
    if text not in (given := _warnings.setdefault(about, set())):
        given.add(text)
        warn(text, site)
