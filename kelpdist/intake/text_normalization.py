"""Normalizes texts so that variants compare equal: column names, labels and missing values."""

import math
import re
import unicodedata
from collections.abc import Sequence

_SHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#nv")
MISSING = frozenset(
    ("", "na", "n/a", "n.a.", "nan", "-nan", "nat", "null", "<na>", "?", "\\n")
) | frozenset(_SHEET_ERRORS)
# Among words, each of these may be a label in its own right.
MISSING_NUMBER = MISSING | {"none", "nil", "missing", "unknown", "n.d.", "--", "---", "..", *"-–—."}
_INVISIBLE = re.compile("\x1b\\[[\\d;]*m|[\x00\u200b\u2060\ufeff]")
_FRACTION = re.compile(r"-?[0-9]+[.,][0-9]+")
_WHOLE = re.compile(r"(-?)0*(\d+)(?:[.,]0{1,2})?")


def tidy(text: str) -> str:
    """The text as it is shown: without stray spaces and invisible marks."""
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    return " ".join(text.split())


def normalize(text: str) -> str:
    """Equal for texts that differ in spaces, letter case or the width of their letters."""
    return tidy(text if text.isascii() else unicodedata.normalize("NFKC", text)).casefold()


def is_missing_number(text: str) -> bool:
    return normalize(text) in MISSING_NUMBER


def label_key(text: str) -> str:
    """Equal for two spellings of a label, and empty for a missing one."""
    if (key := normalize(text)) in MISSING:
        return ""
    whole = _WHOLE.fullmatch(key)
    return whole[1] + whole[2] if whole else key.rstrip(".") or key


def fraction_of(key: str) -> float | None:
    """Equal for "1,50" and "1.5"; ``None`` for a label that is no decimal fraction."""
    return float(key.replace(",", ".")) if _FRACTION.fullmatch(key) else None


def name_key(name: str) -> str:
    """Equal for "body_mass", "Body Mass" and "bodyMass"."""
    return re.sub(r"[\s_]+", "", normalize(name))


def words_of(name: str) -> list[str]:
    return re.findall(r"[^\W_]+|#", normalize(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def natural_order(text: str) -> tuple[list[str | int], str]:
    """A sort key that puts "2" before "10"."""
    parts = re.split(r"([0-9]{1,18})", text)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], text


def label_order(key: str) -> tuple[float, object]:
    """Numbers by their value, and then words."""
    is_number = re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", key)
    return float(key) if is_number else math.inf, natural_order(key)


class Names:
    """Finds a name as it is spelled, or else the only one that is spelled much like it."""

    def __init__(self, names: Sequence[str]) -> None:
        self._exact = {name: at for at, name in enumerate(names)}
        self._alike: dict[str, int | None] = {}
        for at, key in enumerate(map(name_key, names)):
            self._alike[key] = None if key in self._alike else at

    def find(self, name: str) -> int | None:
        return self._exact.get(tidy(name), self._alike.get(name_key(name)))
