"""Whose Python code is running, on which line, and what names it mentions."""

import dis
import functools
import itertools
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from types import CodeType, FrameType
from typing import Any

import torch

from kelpdist.graph.sites import Site

ANY_NAME = "<any>"  # The user's code reads all attributes of an object, as in `**vars(options)`.
_TORCH = os.path.dirname(torch.__file__) + os.sep
_STANDARD = sysconfig.get_path("stdlib") + os.sep


@functools.cache
def is_library(file: str) -> bool:
    is_installed = any(f"{os.sep}{kind}-packages{os.sep}" in file for kind in ("site", "dist"))
    is_ours = Site(file, 0).is_in_kelpdist
    return is_installed or is_ours or file.startswith((_STANDARD, _TORCH, "<frozen"))


def is_pytorchs(function: Any) -> bool:
    return hasattr(function, "__code__") and function.__code__.co_filename.startswith(_TORCH)


def calling_line(outermost: CodeType) -> str:
    """The line that called PyTorch. If that is a library's, also the user's line that led there."""
    frames = traceback.walk_stack(sys._getframe(1))
    return _line_among(itertools.takewhile(lambda each: each[0].f_code is not outermost, frames))


def raising_line(error: Exception) -> str:
    return _line_among(reversed([*traceback.walk_tb(error.__traceback__)]))


def _line_among(innermost_first: Iterable[tuple[FrameType, int]]) -> str:
    in_library = None
    for frame, line in innermost_first:
        site = Site(frame.f_code.co_filename, line)
        if not is_library(site.file):
            return f"{in_library}, called from {site}" if in_library else str(site)
        if not (in_library or site.is_in_kelpdist or site.file.startswith((_TORCH, "<frozen"))):
            in_library = site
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
def names_in(code: CodeType, *instructions: str) -> list[str]:
    """What these instructions name, also in the functions that the code defines."""
    names = [each.argval for each in dis.get_instructions(code) if each.opname in instructions]
    inner = (names_in(x, *instructions) for x in code.co_consts if isinstance(x, CodeType))
    return list(dict.fromkeys(itertools.chain(names, *inner)))


def mentioned_names(codes: Iterable[CodeType]) -> set[str]:
    """The attributes that this code may read, and its own names. Tracing's own code is left out."""
    names: set[str] = set()
    for code in codes:
        file = code.co_filename
        if not is_library(file) and not {"vars", "__dict__"}.isdisjoint(code.co_names):
            names.add(ANY_NAME)
        is_layer = file.startswith((f"{_TORCH}nn{os.sep}", f"{_TORCH}distributions{os.sep}"))
        is_tracings_own = file.startswith(_TORCH) or f"{os.sep}sympy{os.sep}" in file
        if is_layer or not is_tracings_own:
            strings = (each for each in code.co_consts if isinstance(each, str))
            names.update(code.co_names, strings, [code.co_name])
    return names
