"""What a column is for: as the user's options say, or as its name and its cells suggest."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kelpdist.errors import ArgumentError
from kelpdist.graph.dtypes import Array
from kelpdist.intake import limits, text_normalization, type_inference
from kelpdist.intake.cells import Column, FactorizedTexts
from kelpdist.intake.tables.expectation import Preview
from kelpdist.intake.tables.header import is_value
from kelpdist.intake.tables.table import Table, find_column
from kelpdist.intake.text_normalization import Names, words_of
from kelpdist.intake.wording import quoted

_ID_WORDS = {"id", "uuid", "guid"}
_COUNTER_WORDS = {"no", "nr", "num", "number", "key", "#"}
_CYCLE_WORDS = {"minute", "hour", "day", "weekday", "week", "month", "quarter"}
_PROSE_WORDS = {"comment", "comments", "note", "notes", "remark", "remarks"}
_GROUP_WORDS = {"patient", "subject", "participant", "person", "user", "customer", "speaker"}
_TIME_WORDS = {"year", "date", "time", "timestamp"}
_FRACTION = re.compile(r"[0-9]+[.,][0-9]+")
_SHORT_FRACTION = re.compile(r"[0-9]+[.,](?!0+$)[0-9]{1,3}")
_PLAIN = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_FEW_VALUES = 20


class ColumnOptions(NamedTuple):
    """The columns that the user's options name. Each field is a flag."""

    target: Sequence[str]
    ignore: Sequence[str]
    numbers: Sequence[str]
    categories: Sequence[str]
    as_written: Sequence[str]
    split_by: Sequence[str]
    split_time: Sequence[str]

    def places(self, table: Table) -> dict[str, list[int]]:
        """Each option's columns, by number."""
        flags = {name: "--" + name.replace("_", "-") for name in self._fields}
        chosen = {name: table.choose(getattr(self, name), flag) for name, flag in flags.items()}
        only_one = "is named twice. Name it in only one of {} and {}."
        for_inputs = "is a target, and {1} is for inputs. Say what a target holds with --task."
        for first, second, problem in [
            ("target", "ignore", "is both a target and ignored."),
            ("target", "numbers", for_inputs),
            ("target", "categories", for_inputs),
            ("target", "split_by", "is a target, so {1} would hold out whole classes."),
            *(("ignore", other, only_one) for other in ("numbers", "categories", "as_written")),
            *(("numbers", other, only_one) for other in ("categories", "as_written")),
        ]:
            for at in set(chosen[first]).intersection(chosen[second]):
                text = problem.format(flags[first], flags[second])
                raise ArgumentError(f"{quoted(table.names[at])} {text}")
        return chosen

    def text_columns(self, preview: Preview, has_classes: bool) -> Iterator[int]:
        """The columns that may hold labels. The others are much quicker to parse as numbers."""
        names = Names(preview.names)
        told = [*self.categories, *self.as_written, *self.split_by]
        told += self.target if has_classes else []
        sure, targets = ({find_column(n, names) for n in each} for each in (told, self.target))
        for at, (name, cells) in enumerate(zip(preview.names, preview.columns, strict=True)):
            distinct = dict.fromkeys(cells)
            some = itertools.islice(filter(None, distinct), 3)
            kinds = [bool(_PLAIN.fullmatch(cell)) or is_value(cell) for cell in some]
            may_be_labels = len(distinct) < len(cells) and (at in targets or is_named_id(name))
            may_be_labels &= len(distinct) <= len(cells) / 2 or "".join(distinct).isdigit()
            are_words = kinds.count(False) > kinds.count(True)
            if (
                at in sure
                or may_be_labels
                or are_words
                or _may_differ_in_zeros(distinct, len(cells))
            ):
                yield at


def _may_differ_in_zeros(cells: Collection[str], rows: int) -> bool:
    """Beside a code such as 3.1, a 3.10 may still come. It is cheaper to expect than to look up."""
    if len(cells) <= min(limits.CODES, rows / 4) and any(map(_SHORT_FRACTION.fullmatch, cells)):
        return True
    bare = Counter(cell.strip("0") for cell in cells)
    return len(bare) < len(cells) and any(
        bare[cell.strip("0")] > 1 and _FRACTION.fullmatch(cell) for cell in cells
    )


def is_named_id(name: str) -> bool:
    return bool(_ID_WORDS.intersection(words_of(name)[-1:]))


def is_counter(name: str, values: Array, rows: Array, is_index: bool) -> bool:
    """``is_index`` is for a first column without a name, as pandas and R write their row labels."""
    if len(values) < 5 or not type_inference.are_whole(values[:100]):
        return False
    words = words_of(name)
    if is_index or re.fullmatch(r"unnamed \d+( \d+)?|level 0", " ".join(words)):
        # It starts again where tables were joined.
        is_varied = len(np.unique(values[:1000])) > min(_FEW_VALUES, len(values) - 1)
        if is_varied and type_inference.are_whole(values):
            return True
    if words == ["hour"] and values.max() <= 24:  # Of a single day, so it does not start again.
        return False
    is_named = bool(_COUNTER_WORDS.intersection(words[-1:])) or words in (["index"], ["row"])
    if (np.diff(values[:1000]) == 1).mean() >= 0.9:
        if is_named and _CYCLE_WORDS.isdisjoint(words):
            return True
        never_returns = not (np.diff(values) < 0).any() or _are_distinct(values)
        return (is_named or values[0] in (0, 1)) and never_returns
    return is_named and _are_distinct(values[rows]) and type_inference.are_whole(values)


def _are_distinct(values: Array) -> bool:
    return len(np.unique(values)) == len(values)


def why_no_category(name: str, words: FactorizedTexts, counts: Array) -> str:
    """Why these words do not seem to be categories, if so."""
    used = np.flatnonzero(counts)
    distinct, filled = len(used), int(counts.sum())
    length = np.mean([len(words.texts[at].split()) for at in used[:1000]])
    are_rare = 4 * np.count_nonzero(counts == 1) >= distinct > 3
    if (length >= 4 and are_rare) or _PROSE_WORDS.intersection(words_of(name)[-1:]):
        return "it is free text"
    most = min(filled / 5, limits.CATEGORIES) if is_named_id(name) else filled / 2
    if distinct > max(4, most):
        return f"it looks like an id ({distinct:,} values in {filled:,} rows)"
    return ""


def seems_to_group_rows(column: Column) -> bool:
    """Its values recur, and by their name or their runs they stand for patients or the like."""
    words = words_of(column.name)
    words = words[:-1] if _COUNTER_WORDS.intersection(words[-1:]) else words
    is_named = is_named_id(column.name) or not _GROUP_WORDS.isdisjoint(words[-1:])
    if isinstance(cells := column.cells, FactorizedTexts):
        count, filled = len(cells.texts), cells.codes[cells.codes >= 0]
        if not is_named:
            return _FEW_VALUES <= count <= len(filled) / 2 and bool(
                np.count_nonzero(np.diff(filled)) < 2 * count
            )
    elif is_named:
        filled = cells[~np.isnan(cells)]
        count = len(np.unique(filled))
    else:
        return False
    return 5 <= count <= len(filled) / 1.5


def seems_to_be_time(name: str, found: type_inference.InferredType) -> bool:
    if found.kind == type_inference.DATE:  # A time of day alone is less than a day after 1970.
        is_birth = not {"birth", "born", "birthday", "birthdate", "dob"}.isdisjoint(words_of(name))
        return not is_birth and bool((np.abs(found.values) >= 1).any())
    if found.kind != type_inference.NUMBER:
        return False
    name = text_normalization.name_key(name)
    return name in _TIME_WORDS and not (np.diff(found.values) < 0).any()
