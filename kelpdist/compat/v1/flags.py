"""``tf.flags``, which is also ``tf.app.flags``: a script's settings, from its command line.

They are written ``--name=value`` or ``--name value``, and booleans ``--name`` or ``--noname``.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from kelpdist import checks
from kelpdist.compat.v1._arguments import missing_names
from kelpdist.errors import ArgumentError

# fmt: off
__all__ = [
    "FLAGS", "DEFINE_bool", "DEFINE_boolean", "DEFINE_enum", "DEFINE_float", "DEFINE_integer",
    "DEFINE_list", "DEFINE_string", "mark_flag_as_required",
]
# fmt: on
__getattr__ = missing_names(__name__)


@dataclass
class Flag:
    name: str
    default: Any
    help: str
    parse: Callable[[Any], Any]
    is_required: bool = False
    value: Any = None

    def set(self, given: Any) -> None:
        try:
            self.value = None if given is None else self.parse(given)
        except (ValueError, OverflowError) as error:
            raise ArgumentError(f"The flag --{self.name} cannot be {given!r}: {error}") from None


class FlagValues:
    """The flags' values, as attributes. The first read parses the command line."""

    _flags: dict[str, Flag]
    _is_parsed: bool

    def __init__(self) -> None:
        vars(self).update(_flags={}, _is_parsed=False)

    def __call__(self, argv: Sequence[str], known_only: bool = False) -> list[str]:
        """Parse a command line, and return the program's name and what else is no flag."""
        words, rest = iter(argv[1:]), list(argv[:1])
        for word in words:
            if word == "--":
                rest += words
            elif not word.startswith("-") or word == "-":
                rest.append(word)
            elif not self._take(word.lstrip("-"), words):
                if not known_only:
                    raise ArgumentError(f"Unknown flag {word!r}.")
                rest.append(word)
        for flag in self._flags.values():
            if flag.is_required and flag.value is None:
                raise ArgumentError(f"The flag --{flag.name} is required: {flag.help}")
        vars(self)["_is_parsed"] = True
        return rest

    def _take(self, word: str, following: Iterator[str]) -> bool:
        name, has_value, text = word.partition("=")
        switches = [name for name, flag in self._flags.items() if flag.parse is _as_bool]
        if not has_value and name in switches:
            self._flags[name].set(True)
        elif not has_value and name.startswith("no") and name[2:] in switches:
            self._flags[name[2:]].set(False)
        elif name not in self._flags:
            return False
        elif (given := text if has_value else next(following, None)) is None:
            raise ArgumentError(f"The flag --{name} needs a value.")
        else:
            self._flags[name].set(given)
        return True

    def __getitem__(self, name: str) -> Flag:
        if name not in self._flags:
            raise AttributeError(
                f"There is no flag {name!r}.{checks.suggestion(name, self._flags)}"
            )
        if not self._is_parsed:
            self(sys.argv, known_only=True)
        return self._flags[name]

    def __getattr__(self, name: str) -> Any:
        if name == "_flags":  # A copy that is being made has none yet.
            raise AttributeError(name)
        return {key: self[key] for key in self} if name == "__flags" else self[name].value

    def __setattr__(self, name: str, value: Any) -> None:
        self[name].value = value

    def __iter__(self) -> Iterator[str]:
        return iter(self._flags)

    def flag_values_dict(self) -> dict[str, Any]:
        return {name: self[name].value for name in self}

    def get_help(self) -> str:
        lines = (f"  --{x.name}: {x.help} (default: {x.default!r})" for x in self._flags.values())
        return "\n".join(lines)


FLAGS = FlagValues()


def _define(name: str, default: Any, help: str, parse: Callable[[Any], Any]) -> None:
    if name in FLAGS:
        raise ArgumentError(f"The flag --{name} is defined twice.")
    flag = Flag(name, default, help, parse)
    flag.set(default)
    FLAGS._flags[name] = flag


def _as_bool(given: Any) -> bool:
    spellings = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
    return checks.one_of("boolean", str(given).lower(), spellings)


def _within(kind: type, lower: float | None, upper: float | None) -> Callable[[Any], Any]:
    def parse(given: Any) -> Any:
        number = kind(given)
        if kind is int and not isinstance(given, str) and number != given:
            raise ValueError("it must be a whole number.")
        if lower is not None and number < lower:
            raise ValueError(f"it must be at least {lower}.")
        if upper is not None and number > upper:
            raise ValueError(f"it must be at most {upper}.")
        return number

    return parse


def DEFINE_string(name: str, default: str | None, help: str) -> None:
    _define(name, default, help, str)


def DEFINE_boolean(name: str, default: bool | None, help: str) -> None:
    _define(name, default, help, _as_bool)


DEFINE_bool = DEFINE_boolean


def DEFINE_integer(
    name: str,
    default: int | None,
    help: str,
    lower_bound: int | None = None,
    upper_bound: int | None = None,
) -> None:
    _define(name, default, help, _within(int, lower_bound, upper_bound))


def DEFINE_float(
    name: str,
    default: float | None,
    help: str,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> None:
    _define(name, default, help, _within(float, lower_bound, upper_bound))


def DEFINE_enum(name: str, default: str | None, enum_values: Iterable[str], help: str) -> None:
    choices = list(enum_values)
    _define(name, default, help, lambda given: checks.among("value", given, choices))


def DEFINE_list(name: str, default: str | Iterable[str] | None, help: str) -> None:
    """Its value is a list of strings, written with commas."""

    def parse(given: Any) -> list[str]:
        if not isinstance(given, str):
            return list(given)
        return [item.strip() for item in given.split(",")] if given else []

    _define(name, default, help, parse)


def mark_flag_as_required(flag_name: str) -> None:
    checks.one_of("flag", flag_name, FLAGS._flags).is_required = True
