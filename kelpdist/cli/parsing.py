"""Flags, with mistakes in them raised as errors, so that one rank reports them for all."""

import argparse
import csv
import io
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from kelpdist import checks, comm
from kelpdist.errors import ArgumentError
from kelpdist.runtime.faults import shutdown

T = TypeVar("T")

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class UsageError(ArgumentError):
    pass


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when another flag is added.
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(allow_abbrev=False, formatter_class=formatter, **options)

    def error(self, message: str) -> NoReturn:
        ended = message if message.endswith((".", "?")) else f"{message}."
        raise UsageError(f"{ended} See `{self.prog} --help`.")

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        shutdown.leave_at_once()
        super().exit(status, message)

    def parse_known_args(  # type: ignore[override]
        self, args: Sequence[str] | None = None, namespace: Any = None
    ) -> tuple[argparse.Namespace, list[str]]:
        options, unknown = super().parse_known_args(args, namespace)
        if unknown:
            word = unknown[0].partition("=")[0]
            kind = "flag" if word.startswith("-") else "argument"
            self.error(
                f"Unknown {kind} {word!r}.{checks.suggestion(word, self._option_string_actions)}"
            )
        return options, unknown

    def _print_message(self, message: str, file: Any = None) -> None:
        if comm.position().rank == 0:
            super()._print_message(message, file)


def checked(convert: Callable[[str], Any], check: Callable[[Any], T]) -> Callable[[str], T]:
    """A flag's type, from one of ``checks``. Text that does not convert is left to the check."""

    def parse(text: str) -> T:
        try:
            value = convert(text)
        except ValueError:
            value = text
        try:
            return check(value)
        except ArgumentError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse


def whole_number(minimum: int = 1) -> Callable[[str], int]:
    return checked(int, lambda value: checks.whole_number("it", value, minimum))


def positive() -> Callable[[str], float]:
    return checked(float, lambda value: checks.positive("it", value))


def duration(may_be_zero: bool = False) -> Callable[[str], float]:
    """Seconds, from a number that may end in s, m, h or d, or from [days-]HH:MM:SS."""

    def parse(text: str) -> float:
        seconds = -1.0
        if plain := re.fullmatch(r"(\d+\.?\d*|\.\d+)([smhd]?)", text):
            seconds = float(plain[1]) * _SECONDS_IN[plain[2] or "s"]
        elif clock := re.fullmatch(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)", text):
            parts = zip(clock.groups("0"), "dhms", strict=True)
            seconds = sum(int(part) * _SECONDS_IN[unit] for part, unit in parts)
        if seconds < 0 or not (seconds or may_be_zero):
            raise argparse.ArgumentTypeError(
                f"it must be a length of time such as 90s, 45m, 2h or 11:30:00, got {text!r}."
            )
        return seconds

    return parse


def among(kind: str, choices: Iterable[str]) -> Callable[[str], str]:
    return checked(str, lambda value: checks.among(kind, value, choices))


def fraction() -> Callable[[str], float]:
    return checked(float, lambda value: checks.fraction("it", value))


def path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("it must be a path, and is empty.")
    return Path(os.path.expanduser(text))


def listed(text: str) -> list[str]:
    """Items between commas. One that holds a comma stands in double quotes, as in CSV."""
    rows = csv.reader(io.StringIO(text), skipinitialspace=True)
    return [item.strip() for row in rows for item in row if item.strip()]


def picture_size(text: str) -> str:
    if not (sides := re.fullmatch(r"([1-9]\d*)(?:x([1-9]\d*))?", text.lower())):
        raise argparse.ArgumentTypeError(
            f"it must be a height and a width such as 48x64, or one number for both, got {text!r}."
        )
    return f"{sides[1]}x{sides[2] or sides[1]}"
