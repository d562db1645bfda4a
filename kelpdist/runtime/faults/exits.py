"""Finds out whether and where the program exited, which Python does not tell an exit handler."""

import builtins
import dis
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple, NoReturn


class Exit(NamedTuple):
    status: int | None  # `None` if it is not known.
    stack: traceback.StackSummary

    def __str__(self) -> str:
        status = "" if self.status is None else f": {self.status}"
        return (
            f"Traceback (most recent call last):\n{''.join(self.stack.format())}SystemExit{status}"
        )


_outermost: FrameType | None = None
_latest: Exit | None = None


def watch_exits() -> None:
    global _outermost
    _outermost = [frame for frame, _ in traceback.walk_stack(sys._getframe())][-1]
    sys.exit = _remembering(sys.exit)
    for name in ("exit", "quit"):
        if hasattr(builtins, name):
            setattr(builtins, name, _remembering(getattr(builtins, name)))


def _remembering(leave: Callable[..., NoReturn]) -> Callable[..., NoReturn]:
    def exit(*arguments: Any, **options: Any) -> NoReturn:
        global _latest
        try:
            leave(*arguments, **options)
        except SystemExit as request:
            # Python prints an exit's message itself, and then ends with status 1.
            code = request.code or 0
            stack = traceback.extract_stack(sys._getframe(1))
            _latest = Exit(code if isinstance(code, int) else 1, stack)
            raise

    return exit


def uncaught() -> Exit | None:
    """``None`` if the program ran to its end, whatever exits it caught on the way."""
    if _outermost is None:
        return None
    if "RETURN" in dis.opname[_outermost.f_code.co_code[_outermost.f_lasti]]:
        return None
    return _latest or Exit(None, traceback.extract_stack(_outermost))
