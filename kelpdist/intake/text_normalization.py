"""Normalizes texts so that variants compare equal: column names, labels and missing values."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence

_SHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#nv")
MISSING = frozenset(
    ("", "na", "n/a", "n.a.", "nan", "-nan", "nat", "null", "<na>", "?", "\\n")
) | frozenset(_SHEET_ERRORS)
# Among words, each of these may be a label in its own right.
MISSING_NUMBER = MISSING | {"none", "nil", "missing", "unknown", "n.d.", "--", "---", "..", *"-–—."}
_INVISIBLE = re.compile("\x1b\\[[\\d;]*m|[\x00\u200b\u2060\ufeff]")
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


def loose_key(text: str) -> str:
    """Equal for texts that might be one label, and empty for a missing one."""
    if (key := normalize(text)) in MISSING:
        return ""
    whole = _WHOLE.fullmatch(key)
    return whole[1] + whole[2] if whole else key.rstrip(".") or key


def name_key(name: str) -> str:
    """Equal for "body_mass", "Body Mass" and "bodyMass"."""
    return re.sub(r"[\s_]+", "", normalize(name))


def header_key(name: str) -> str:
    """Also equal for "# mass", as ``numpy.savetxt`` writes a first name."""
    return name_key(name).removeprefix("#") or name_key(name)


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
        self.count = len(names)
        self._exact = {name: at for at, name in enumerate(names)}
        self._alike: dict[Callable[[str], str], dict[str, int | None]] = {}
        for key in (name_key, header_key):
            places = self._alike[key] = {}
            for at, each in enumerate(map(key, names)):
                places[each] = None if each in places else at

    def find(self, name: str) -> int | None:
        alike = (places.get(key(name)) for key, places in self._alike.items())
        return self._exact.get(tidy(name), next((at for at in alike if at is not None), None))
