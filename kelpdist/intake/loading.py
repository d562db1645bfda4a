"""The loader of prepared examples. It reads this rank's rows of the next batch during a step."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np

from kelpdist.data import DataLoader
from kelpdist.data.selection import Selection
from kelpdist.data.sources import Source
from kelpdist.graph.dtypes import Array

if TYPE_CHECKING:
    from kelpdist.intake.examples import View


class _Selection(Selection):
    def __init__(self, batch: Selection, epoch: int, following: Array | None) -> None:
        super().__init__(batch.indices, batch.key, batch.place)
        self.epoch, self.following = epoch, following


class _Source(Source):
    """What was read ahead is used only for the very rows and epoch that it was read for.

    It reads beside the user's code, so it must never seed or draw from the global generators.
    """

    dataset: View

    def __init__(self, dataset: View) -> None:
        super().__init__(dataset)
        self._reader = ThreadPoolExecutor(1, "kelpdist-prefetch") if dataset.is_slow else None
        self._last: tuple[object, Array] = None, np.empty(0)
        self._ahead: dict[object, Future[Array]] = {}

    @property
    def _close_look(self) -> str:
        return self.dataset.fingerprint

    def _glance(self) -> str:
        return ""  # Prepared examples never change.

    def arrange(self, batch: Selection, columns: Iterator[Any]) -> Any:
        return tuple(itertools.islice(columns, self.dataset.fields))

    def sample(self, batch: Selection, column: int, position: int) -> Array:
        if column and self.dataset.targets is not None:
            return self.dataset.targets[:0]
        return np.empty((0, *self.dataset.shape), np.float32)

    def read(self, batch: Selection, column: int, part: range) -> Array:
        assert isinstance(batch, _Selection)
        positions = batch.indices[part.start : part.stop]
        if column and self.dataset.targets is not None:
            return self.dataset.targets[positions]
        key = batch.epoch, positions.tobytes()
        if key != self._last[0]:  # An autoencoder asks twice.
            ready = self._ahead.get(key)
            self._last = key, ready.result() if ready else self.dataset.read(positions, batch.epoch)
            self._read_ahead(batch)
        return self._last[1].copy()

    def _read_ahead(self, batch: _Selection) -> None:
        self._ahead = {}
        if self._reader is None or (positions := batch.following) is None:
            return
        part = self.demand.expected(len(positions))
        positions = positions[part.start : part.stop]
        reading = self._reader.submit(self.dataset.read, positions, batch.epoch)
        self._ahead[batch.epoch, positions.tobytes()] = reading


class Loader(DataLoader):
    def __init__(self, view: View, batch_size: int, shuffle: bool) -> None:
        super().__init__(view, batch_size, shuffle)
        self._source = _Source(view)

    def _selections(self, index_lists: Iterator[Sequence[int]]) -> Iterator[Selection]:
        batches = itertools.chain(super()._selections(index_lists), [None])
        for batch, following in itertools.pairwise(batches):
            assert batch is not None
            yield _Selection(batch, self.epoch, None if following is None else following.indices)
