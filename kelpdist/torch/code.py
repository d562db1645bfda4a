"""Whose Python code is running, on which line, and what names it mentions."""

import contextlib
import dis
import functools
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import Any

import torch

from kelpdist.graph.sites import Site

_TORCH = os.path.dirname(torch.__file__) + os.sep
_STANDARD = sysconfig.get_path("stdlib") + os.sep


@functools.cache
def is_library(file: str) -> bool:
    is_installed = any(f"{os.sep}{kind}-packages{os.sep}" in file for kind in ("site", "dist"))
    is_ours = Site(file, 0).is_in_kelpdist
    return is_installed or is_ours or file.startswith((_STANDARD, _TORCH, "<frozen"))


def calling_line(outermost: CodeType) -> str:
    """The line that called PyTorch. If that is a library's, also the user's line that led there."""
    in_library = None
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code is not outermost:
        site = Site(frame.f_code.co_filename, frame.f_lineno)
        if not is_library(site.file):
            return f"{in_library}, called from {site}" if in_library else str(site)
        if not (in_library or site.is_in_kelpdist or site.file.startswith((_TORCH, "<frozen"))):
            in_library = site
        frame = frame.f_back
    return str(in_library or "")


def is_within_dispatch(frame: FrameType | None) -> bool:
    """Whether this is PyTorch's own work on an op."""
    while frame is not None and is_library(frame.f_code.co_filename):
        if frame.f_code.co_name == "__torch_dispatch__":
            return True
        frame = frame.f_back
    return False


def defining_line(function: Any) -> str:
    code = getattr(function, "__code__", None)
    return str(Site(code.co_filename, code.co_firstlineno)) if code else ""


@functools.lru_cache(maxsize=4096)
def global_names(code: CodeType) -> list[str]:
    uses = ("LOAD_GLOBAL", "STORE_GLOBAL")
    names = [each.argval for each in dis.get_instructions(code) if each.opname in uses]
    inner = (global_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return list(dict.fromkeys([*names, *(name for each in inner for name in each)]))


def mentioned_names(codes: Iterable[CodeType]) -> set[str]:
    """The attributes that this code may read, and its own names. Tracing's own code is left out."""
    names: set[str] = set()
    for code in codes:
        file = code.co_filename
        is_layer = file.startswith((f"{_TORCH}nn{os.sep}", f"{_TORCH}distributions{os.sep}"))
        if is_layer or not (file.startswith(_TORCH) or f"{os.sep}sympy{os.sep}" in file):
            strings = (each for each in code.co_consts if isinstance(each, str))
            names.update(code.co_names, strings, [code.co_name])
    return names


@contextlib.contextmanager
def noting_calls(codes: set[CodeType] | None) -> Iterator[None]:
    """Adds the code of each Python function that runs. ``None`` pauses that, which saves time."""
    before: Any = sys.getprofile()
    sys.setprofile(None if codes is None else lambda frame, *_: codes.add(frame.f_code))
    try:
        yield
    finally:
        if hasattr(before, "enable"):  # cProfile
            before.enable()
        else:
            sys.setprofile(before)
