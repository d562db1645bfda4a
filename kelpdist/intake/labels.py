"""A column's cells as classes or categories: which spellings are one label."""

import functools
import re
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from kelpdist.graph.dtypes import Array
from kelpdist.intake.cells import Column, FactorizedTexts
from kelpdist.intake.text_normalization import MISSING, label_order, loose_key, normalize, tidy
from kelpdist.intake.wording import quoted, some

# How spellings are matched. LOOSE ignores all letter case and leading zeros, and remains for the
# models that were trained with it.
EXACT, WORDS, LOOSE = "exact", "words", "loose"

_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_WHOLE = re.compile(r"[-+]?(?:0|[1-9][0-9]*)(?:\.0*|,00?)?")
_AS_SAVETXT_WRITES = re.compile(r"-?[0-9]\.[0-9]+[eE]\+[0-9]{2}")
_FRACTION = re.compile(r"-?[0-9]+[.,][0-9]+")
_REPEATED_LETTERS = re.compile(r"(?:(.)\1+)+")  # Genotypes and ratings: AaBb, Aaa.
_SHORT_WORDS = {"no", "ok", "on", "up"}


def word_key(text: str, merges_whole_numbers: bool = True) -> str:
    """Equal for what is plainly one word or whole number, and empty for a missing value."""
    if normalize(text) in MISSING:
        return ""
    text = tidy(text).translate(_NARROW)
    if merges_whole_numbers and (whole := _whole(text)):
        return whole
    text = text.rstrip(".") or text
    return text.lower() if _is_word(text) else text


def _whole(text: str) -> str | None:
    if _AS_SAVETXT_WRITES.fullmatch(text):
        text = str(float(text))
    if not _WHOLE.fullmatch(text):
        return None
    return re.sub(r"^\+|^-(?=0)|[.,].*", "", text)


def _is_word(text: str) -> bool:
    """In a short code, such as Aa or mWh, the case of a letter may be all that it means."""
    lower = text.lower()
    is_usual = text in (lower, text.upper(), text.title(), text.capitalize())
    letters = max(map(len, re.findall(r"[^\W\d_]+", text)), default=0)
    is_long = letters >= (3 if is_usual else 5)
    return lower in _SHORT_WORDS or (is_long and not _REPEATED_LETTERS.fullmatch(lower))


def _value(text: str) -> float | None:
    key = loose_key(text)
    return float(key.replace(",", ".")) if _FRACTION.fullmatch(key) else None


def matching_of(column: Column) -> str:
    return EXACT if column.is_as_written else WORDS


class Labels:
    """A training column's labels, sorted regardless of the file's order."""

    def __init__(self, column: Column) -> None:
        self._column, self._words = column, column.words()
        texts = self._words.texts
        # Beside codes such as 250.1, those written 250 and 250.0 are two.
        has_fractions = any(_FRACTION.fullmatch(t) and not _whole(t) for t in map(tidy, texts))
        key: Callable[[str], str] = functools.partial(
            word_key, merges_whole_numbers=not has_fractions
        )
        self._keys = list(map(tidy if column.is_as_written else key, texts))
        self.keys = sorted(
            set(self._keys) - {""}, key=lambda k: (label_order(loose_key(k) or normalize(k)), k)
        )
        numbers = {key: number for number, key in enumerate(self.keys)}
        found = np.array([numbers.get(key, -1) for key in self._keys], np.int64)
        self.codes = self._words.spread(found, -1)  # -1 where missing

    def names(self, rows: Array) -> tuple[str, ...]:
        """The labels that occur in these rows, each in its most common spelling."""
        cells = zip(
            -self._words.counts(rows), map(tidy, self._words.texts), self._keys, strict=True
        )
        best = {key: text for count, text, key in sorted(cells, reverse=True) if count}
        keys = [key for key in self.keys if key in best]
        if not (self._column.is_typed or self._column.is_as_written):
            if all(_whole(key) == key for key in keys):
                return tuple(keys)
            if set(keys) <= {"true", "false"}:
                return tuple(map(str.title, keys))
        return tuple(best[key] for key in keys)

    def missing_spellings(self) -> list[str]:
        pairs = zip(self._words.texts, self._keys, strict=True)
        return sorted({tidy(text) for text, key in pairs if not key} - {""})


def encode(column: Column, names: Sequence[str], matching: str, notices: list[str]) -> Array:
    """Each cell's place among the names: -1 for a missing one, and -2 for another label."""
    keys: list[Callable[[str], Hashable]] = [tidy]
    if matching != EXACT:
        keys.append(word_key if matching == WORDS else loose_key)
    words = column.words()
    found = [-2 if keys[-1](text) else -1 for text in words.texts]
    if not isinstance(column.cells, FactorizedTexts):  # A number has lost its spelling.
        keys += [word_key, loose_key, _value]
    for key in reversed(keys):  # The closest match comes last, and so counts.
        places: dict[Hashable, int | None] = {}
        for at, each in enumerate(map(key, names)):
            places[each] = None if each in places and matching != LOOSE else at
        for number, each in enumerate(map(key, words.texts)):
            if each is not None and (place := places.get(each)) is not None:
                found[number] = place
    if merges := "; ".join(_merges(words.texts, found, names)):
        notices.append(
            f"Column {quoted(column.name)}: read {merges}. Training with --as-written keeps "
            "them apart."
        )
    return words.spread(np.array(found, np.int64), names.index("") if "" in names else -1)


def _merges(texts: Sequence[str], found: Sequence[int], names: Sequence[str]) -> Iterable[str]:
    spellings: dict[str, list[str]] = {}
    for text, place in zip(texts, found, strict=True):
        if place >= 0 and names[place]:
            spellings.setdefault(names[place], []).append(text)
    for name, (first, *others) in sorted(spellings.items()):
        is_standard = name in (tidy(first), _whole(tidy(first))) or name in ("True", "False")
        if others or not is_standard:
            merged = sorted({first, *others} - {name})
            yield f"{some(merged, len(merged))} as {quoted(name)}"


def look_alikes(column: str, names: Sequence[str]) -> list[str]:
    """A notice of the labels that stay apart, though a slip could be all that parts them."""
    groups: dict[Hashable, list[str]] = {}
    for name in filter(None, names):
        groups.setdefault(_value(name) or loose_key(name) or name, []).append(name)
    alike = "; ".join(some(group) for group in groups.values() if len(group) > 1)
    return [f"Column {quoted(column)}: these look alike, and stay apart: {alike}."] if alike else []
