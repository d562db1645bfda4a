"""Batches of an iterable data set. No example can be skipped, so every rank reads them all."""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from typing import Any

from kelpdist.data.collation import Collator, refuse_masked
from kelpdist.data.seeding import GlobalGenerators
from kelpdist.errors import DataError

_END = object()


def is_stream(dataset: object) -> bool:
    # PyTorch's and Hugging Face's classes of that name have a __getitem__ that gives no example.
    if any(kind.__name__ == "IterableDataset" for kind in type(dataset).__mro__):
        return True
    has_indices = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
    return isinstance(dataset, Iterable) and not has_indices


class Stream:
    def __init__(
        self,
        dataset: Iterable[Any],
        batch_size: int,
        drop_last: bool,
        collator: Collator,
        collate_fn: Callable[[list[Any]], Any] | None,
    ) -> None:
        self._dataset, self._size, self._drop_last = dataset, batch_size, drop_last
        self._collator, self._collate_fn = collator, collate_fn
        self._was_read = False
        # An iterator cannot start again, so its first batch is kept until a second is taken.
        self._opening: list[Any] = []
        self._reopens = False

    def __len__(self) -> int:
        if not isinstance(self._dataset, Sized):
            raise TypeError(f"The data set {type(self._dataset).__name__} has no length.")
        return (len(self._dataset) + (0 if self._drop_last else self._size - 1)) // self._size

    def rewind(self) -> None:
        """Undo a look at the first batch, such as ``fit`` takes before it resumes."""
        self._reopens = bool(self._opening)

    def batches(self, key: int, skipped: int) -> Generator[Any, None, None]:
        """The skipped batches are read too, as the later ones may depend on their draws."""
        with (generators := GlobalGenerators()).borrowed():
            generators.seed(key, 0, "start")
            examples = iter(self._dataset)
        is_iterator = isinstance(self._dataset, Iterator)
        for number in itertools.count():
            place = number * self._size
            with (generators := GlobalGenerators()).borrowed():
                if self._reopens:
                    taken, self._reopens = self._opening, False
                else:
                    taken = self._take(examples, generators, key, place)
                if is_iterator and self._was_read and not taken and not number:
                    raise DataError(
                        "The data set is an iterator, and an earlier pass used it up. Pass an "
                        "object whose __iter__ starts a new epoch."
                    )
                self._was_read, self._opening = True, taken if is_iterator and not number else []
                if len(taken) < (self._size if self._drop_last else 1):
                    return
                if number < skipped:
                    continue
                generators.seed(key, place, "collate")
                batch = self._collated(taken, place)
            yield batch

    def _take(
        self, examples: Iterator[Any], generators: GlobalGenerators, key: int, first: int
    ) -> list[Any]:
        taken = []
        for place in range(first, first + self._size):
            generators.seed(key, place)
            if (example := next(examples, _END)) is _END:
                break
            if self._collate_fn is None:
                example = self._collator.fields(example, place)
            else:
                refuse_masked(example, place)
            taken.append(example)
        return taken

    def _collated(self, taken: list[Any], place: int) -> Any:
        if self._collate_fn is not None:
            return self._collate_fn(list(taken))
        numbers = range(place, place + len(taken))
        return self._collator.nest(
            self._collator.stack(list(rows), numbers, column, None)
            for column, rows in enumerate(zip(*taken, strict=True))
        )
