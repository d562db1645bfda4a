"""Finds arrays in a file by the names that the model expects, and notes all that does not fit."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kelpdist import checks
from kelpdist.checkpoint.foreign.formats import NotNumbersError, Stored
from kelpdist.graph.dtypes import Array
from kelpdist.graph.shapes import Dims

_MOST_LISTED = 30


def matching(pattern: str, name: str) -> re.Match[str] | None:
    """``*`` is any text, and a pattern covers all within what it names: "a" covers "a.b"."""
    text = "(.*?)".join(re.escape(part) for part in _dotted(pattern).split("*"))
    return re.fullmatch(rf"{text}((?:\..*)?)", _dotted(name), re.S)


def among(patterns: Iterable[str], name: str) -> bool:
    return any(matching(pattern, name) for pattern in patterns)


def _dotted(name: str) -> str:
    """Frameworks differ in their separator, so neither kind counts as a difference."""
    return name.replace("/", ".")


class Source:
    def __init__(
        self, stored: Stored, names: Mapping[str, str], transposed: Sequence[str] = ()
    ) -> None:
        self._stored, self._names, self._transposed = stored, names, transposed
        self._keys = {_dotted(key): key for key in stored}
        self._used: set[str] = set()
        self._renamed: set[str] = set()
        self._missing: list[str] = []
        self._problems: defaultdict[str, dict[str, None]] = defaultdict(dict)

    def _key(self, name: str) -> str:
        for pattern, replacement in self._names.items():
            if found := matching(pattern, name):
                self._renamed.add(pattern)
                *stars, rest = found.groups()
                pieces = zip(replacement.split("*"), [*stars, ""], strict=False)
                name = "".join(piece + star for piece, star in pieces) + rest
                break
        return self._keys.get(_dotted(name), name)

    def has(self, name: str) -> bool:
        return self._key(name) in self._stored

    def pass_over(self, name: str) -> None:
        self._used.add(self._key(name))

    def take(self, name: str, shape: Dims) -> Array:
        """If the array is not as it should be, zeros stand in, so that the search can go on."""
        self._used.add(key := self._key(name))
        if key not in self._stored:
            self._missing.append(key)
            return np.zeros(shape, np.float32)
        try:
            array = self._stored[key]()
        except NotNumbersError as error:
            self.complain("Unusable", f"{key!r} {error}")
            return np.zeros(shape, np.float32)
        step = -1 if among(self._transposed, key) else 1
        if array.shape[::step] != tuple(shape):
            wanted = tuple(shape)[::step]
            self.complain("Misshapen", f"{key!r} has the shape {array.shape}, and needs {wanted}")
            return np.zeros(shape, np.float32)
        if array.dtype == np.float16:  # Biases are added up, which half precision would round.
            array = array.astype(np.float32)
        return array.T if step < 0 else array

    def complain(self, heading: str, problem: str) -> None:
        self._problems[heading][problem] = None

    def report(self, ignore: Sequence[str]) -> str:
        """All that is wrong, or nothing."""
        unused = [key for key in self._stored if key not in self._used and not among(ignore, key)]
        missing = [
            repr(key) + (f".{hint}" if (hint := checks.suggestion(key, unused)) else "")
            if at < _MOST_LISTED
            else key
            for at, key in enumerate(dict.fromkeys(self._missing))
        ]
        idle = [repr(each) for each in self._names if each not in self._renamed]
        idle += [repr(p) for p in self._transposed if not any(matching(p, k) for k in self._stored)]
        sections: dict[str, Iterable[str]] = {
            "Missing from the file (rename with names=, or keep the model's with skip=)": missing,
            "Unused by the model (rename with names=, or leave out with ignore=)": map(
                repr, unused
            ),
            **self._problems,
            "Entries of names= and transposed= that match nothing": idle,
        }
        lines = []
        for heading, entries in sections.items():
            if listed := list(entries):
                lines += [f"{heading}:", *(f"  {entry}" for entry in listed[:_MOST_LISTED])]
                lines += [f"  and {len(listed) - _MOST_LISTED} more"] * (len(listed) > _MOST_LISTED)
        return "\n".join(lines)


@dataclass(frozen=True)
class Scope:
    """One layer's part of the file."""

    source: Source
    path: str
    suffix: str = ""

    def _name(self, name: str) -> str:
        return f"{self.path}.{name}{self.suffix}".removeprefix(".")

    def has(self, name: str) -> bool:
        return self.source.has(self._name(name))

    def take(self, name: str, *shape: int) -> Array:
        return self.source.take(self._name(name), shape)

    def pass_over(self, name: str) -> None:
        self.source.pass_over(self._name(name))

    def within(self, name: str) -> "Scope":
        return Scope(self.source, f"{self.path}.{name}".removeprefix("."))

    def refuse(self, problem: str) -> None:
        self.source.complain("Layers that cannot take these weights", f"{self.path!r} {problem}")
