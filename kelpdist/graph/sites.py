"""Finds the line of the user's program that a message should point to."""

import contextlib
import os
import sys
from types import FrameType
from typing import NamedTuple

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Site(NamedTuple):
    file: str
    line: int

    @property
    def is_in_kelpdist(self) -> bool:
        return self.file.startswith(_PACKAGE)

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"


def user_site() -> Site:
    """The innermost caller outside kelpdist, or the outermost inside it for its own commands."""
    frame: FrameType | None = sys._getframe(1)
    site = Site("", 0)
    while frame is not None:
        file = frame.f_code.co_filename
        if file.startswith(_PACKAGE):
            site = Site(file, frame.f_lineno)
        elif not file.startswith("<frozen") and file != contextlib.__file__:
            return Site(file, frame.f_lineno)
        frame = frame.f_back
    return site
