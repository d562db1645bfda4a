"""The loader: batches from a data set, in the order that a sampler gives."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from kelpdist.data.batches import LazyArray
from kelpdist.data.datasets import Dataset
from kelpdist.data.samplers import SequentialBatchSampler, ShuffledBatchSampler
from kelpdist.data.sources import ArraySource, SeededSource, Selection, open_source
from kelpdist.errors import ArgumentError, DataError
from kelpdist.graph.dtypes import Array
from kelpdist.graph.graph import get_default_graph
from kelpdist.graph.randomness import derive_key


class DataLoader:
    """Iterates over the batches of a data set. Each rank loads only the rows that it computes.

    A batch is nested as an example is: examples ``(x, y)`` give batches ``(xs, ys)``, and dicts
    give dicts. Its fields are lazy arrays. Fed as it is, a field loads only this rank's rows.
    ``len``, ``shape``, ``ndim`` and ``dtype`` keep it lazy, and any other use loads all rows.

    ``__getitem__`` may draw from the global generators of ``random``, ``np.random`` and PyTorch.
    They are seeded for each example, from ``kd.set_seed``, the epoch and the example's place in the
    epoch, and then put back as they were. A data set's ``set_epoch(epoch)``, if it has one, is
    called as each pass begins.

    Args:
        dataset: Any object with ``__len__`` and ``__getitem__``, such as an ``ArrayDataset``, a
            list or a PyTorch data set.
        batch_size: The rows in a batch, on all ranks together; 1 if left out. The last batch may be
            short: no row is padded in or dropped.
        shuffle: Take a new order in each pass, which follows from ``kd.set_seed``.
        batch_sampler: Any iterable of index lists, in place of ``batch_size``, ``shuffle`` and
            ``drop_last``. Its ``__iter__`` is called once an epoch, and empty lists are skipped. A
            generator lasts one pass, and a second pass is an error.
        drop_last: Leave out a short last batch.
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int | None = None,
        shuffle: bool = False,
        *,
        batch_sampler: Iterable[Sequence[int]] | None = None,
        drop_last: bool = False,
    ) -> None:
        if not hasattr(dataset, "__getitem__") or not hasattr(dataset, "__len__"):
            raise ArgumentError(
                f"A data set needs __getitem__ and __len__, which {type(dataset).__name__} lacks. "
                "For arrays, use kd.data.ArrayDataset(x, y)."
            )
        if batch_sampler is None:
            sampler = ShuffledBatchSampler if shuffle else SequentialBatchSampler
            size = 1 if batch_size is None else batch_size
            batch_sampler = sampler(dataset, size, drop_last=drop_last)
        elif batch_size is not None or shuffle or drop_last:
            raise ArgumentError(
                "A batch_sampler decides the batches alone. Leave out batch_size, shuffle and "
                "drop_last."
            )
        if not isinstance(batch_sampler, Iterable):
            raise ArgumentError(
                f"batch_sampler must be an iterable of index lists, got {batch_sampler!r:.60}."
            )
        self.dataset, self.batch_sampler = dataset, batch_sampler
        self._source = open_source(dataset)
        self._example_seed = get_default_graph().random.seed
        self._was_iterated = False
        # The number of the pass that is under way, or else of the coming one.
        self.epoch = 0
        self._taken = self._to_skip = 0

    def state_dict(self) -> dict[str, int]:
        """The place in the data (epoch, batch and seeds), for ``kd.Saver(state=...)``."""
        state = {"epoch": self.epoch, "batch": self._taken or self._to_skip}
        if isinstance(self.batch_sampler, ShuffledBatchSampler):
            state["seed"] = self.batch_sampler.seed
        if isinstance(self._source, SeededSource):
            state["example_seed"] = self._example_seed
        return state

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Make the coming pass the rest of the one that was under way.

        A sampler is told the pass's number through ``set_epoch`` or ``epoch``, if it has either.

        Args:
            state: What ``state_dict`` returned.
        """
        self.epoch, self._taken, self._to_skip = state["epoch"], 0, state["batch"]
        self._example_seed = state.get("example_seed", self._example_seed)
        sampler: Any = self.batch_sampler
        if isinstance(sampler, ShuffledBatchSampler):
            sampler.seed = state.get("seed", sampler.seed)
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(self.epoch)
        elif isinstance(getattr(sampler, "epoch", None), int):
            sampler.epoch = self.epoch

    def __len__(self) -> int:
        """The number of batches in the coming pass."""
        if not isinstance(self.batch_sampler, Sized):
            raise TypeError(f"The batch sampler {type(self.batch_sampler).__name__} has no length.")
        return len(self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        if self._was_iterated and isinstance(self.batch_sampler, Iterator):
            first = list(itertools.islice(self.batch_sampler, 1))
            if not first:
                raise DataError(
                    "The batch sampler is an iterator, and an earlier pass used it up. Pass a "
                    "list, or an object whose __iter__ starts a new epoch."
                )
            return self._batches(map(self._checked, itertools.chain(first, self.batch_sampler)))
        self._was_iterated = True
        sampler: Any = self.batch_sampler
        if type(sampler).__iter__ is SequentialBatchSampler.__iter__:
            return self._batches(sampler._arrays(self._checked))  # One check for all the epoch.
        return self._batches(map(self._checked, sampler))

    def _batches(self, index_lists: Iterator[Any]) -> Iterator[Any]:
        self.epoch += bool(self._taken)  # The last pass was left unfinished.
        skipped, self._to_skip, self._taken = self._to_skip, 0, 0
        if hasattr(self.dataset, "set_epoch"):
            self.dataset.set_epoch(self.epoch)
        self._source.start_epoch()
        selections = itertools.islice(self._selections(index_lists), skipped, None)
        for taken, selection in enumerate(selections, skipped + 1):
            self._taken = taken
            yield self._batch(selection)
        self.epoch, self._taken = self.epoch + 1, 0

    def _selections(self, index_lists: Iterator[Any]) -> Iterator[Selection]:
        # With the shuffling seed, a loader that is made anew for each epoch draws anew too.
        sampler, place = self.batch_sampler, 0
        shuffling = sampler.seed if isinstance(sampler, ShuffledBatchSampler) else 0
        key = derive_key(int(self._example_seed), "examples", int(shuffling), int(self.epoch))
        for indices in filter(len, index_lists):
            yield Selection(indices, key, place)
            place += len(indices)

    def _batch(self, selection: Selection) -> Any:
        source = self._source
        if isinstance(source, ArraySource):
            columns = range(len(source.dataset.arrays))
            return tuple([LazyArray(source, selection, column) for column in columns])
        fields = (LazyArray(source, selection, column) for column in itertools.count())
        return source.arrange(selection, selection.own_first_row, fields)

    def _checked(self, indices: Any) -> Array:
        try:
            listed = np.asarray(indices if hasattr(indices, "__array__") else list(indices))
        except (TypeError, ValueError):
            listed = None
        if listed is None or listed.ndim != 1 or (listed.size and listed.dtype.kind not in "iu"):
            raise DataError(
                f"A batch sampler must yield lists of whole numbers, but it gave {indices!r:.60}."
            )
        count = len(self.dataset)
        outside = (listed < -count) | (listed >= count)
        if outside.any():
            raise DataError(
                f"The batch sampler gave the index {listed[outside][0]}, but the data set has "
                f"{count} examples."
            )
        return listed.astype(np.int64) % max(count, 1)
