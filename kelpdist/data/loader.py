"""The loader: batches from a data set, in the order that a sampler gives."""

import functools
import itertools
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

from kelpdist import checks
from kelpdist.data.batches import LazyArray
from kelpdist.data.buckets import BucketBatchSampler
from kelpdist.data.collation import Collator, PaddingValue, refuse_masked
from kelpdist.data.datasets import Dataset
from kelpdist.data.samplers import SequentialBatchSampler, ShuffledBatchSampler, checked_indices
from kelpdist.data.seeding import GlobalGenerators
from kelpdist.data.selection import Prefetched, Selection
from kelpdist.data.sources import SeededSource, open_source
from kelpdist.data.stored import in_file
from kelpdist.data.streams import Stream, is_stream
from kelpdist.data.workers import Failure, in_workers
from kelpdist.errors import ArgumentError, DataError
from kelpdist.graph.graph import get_default_graph, lend_to_trials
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
            list or a PyTorch data set. Or any iterable of examples: every rank then reads all of
            them, in their order, and the fields of a batch are plain arrays.
        batch_size: The rows in a batch, on all ranks together; 1 if left out. The last batch may be
            short: no row is padded in or dropped.
        shuffle: Take a new order in each pass, which follows from ``kd.set_seed``.
        batch_sampler: Any iterable of index lists, in place of ``batch_size``, ``shuffle`` and
            ``drop_last``. Its ``__iter__`` is called once an epoch, and empty lists are skipped. A
            generator lasts one pass, and a second pass is an error.
        drop_last: Leave out a short last batch.
        num_workers: How many processes each rank forks, for each pass, to load the coming batches.
            It changes no result. An iterable data set is read by one.
        prefetch_factor: How many batches each worker loads in advance.
        collate_fn: Makes a batch from the list of its examples, in place of stacking them. It may
            draw random numbers as ``__getitem__`` does. Every rank then loads whole batches.
        padding_value: Pad the first axis of each field, at its end, with this number. To choose
            the fields, nest numbers and ``None`` as an example is, as in ``(0, None)``. With a
            ``BucketBatchSampler``, the length is that of the bucket. Otherwise it is the longest
            in the batch, and every rank loads whole batches to find it.
    """

    def __init__(
        self,
        dataset: Dataset | Iterable[Any],
        batch_size: int | None = None,
        shuffle: bool = False,
        *,
        batch_sampler: Iterable[Sequence[int]] | None = None,
        drop_last: bool = False,
        num_workers: int = 0,
        prefetch_factor: int = 2,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        padding_value: PaddingValue = None,
    ) -> None:
        given: Any = dataset
        self.dataset = given
        self.num_workers = checks.whole_number("num_workers", num_workers, minimum=0)
        self.prefetch_factor = checks.whole_number("prefetch_factor", prefetch_factor)
        if collate_fn is not None and not callable(collate_fn):
            raise ArgumentError(f"collate_fn must be a function, got {collate_fn!r:.60}.")
        if collate_fn is not None and padding_value is not None:
            raise ArgumentError("A collate_fn makes the batch alone. Leave out padding_value.")
        self.collate_fn, collator = collate_fn, Collator(padding_value)
        self._stream: Stream | None = None
        if is_stream(dataset):
            _check_stream(dataset, shuffle or batch_sampler is not None, self.num_workers)
            size = checks.whole_number("batch_size", 1 if batch_size is None else batch_size)
            self._stream = Stream(self.dataset, size, drop_last, collator, collate_fn)
        else:
            batch_sampler = _sampler(dataset, batch_size, shuffle, batch_sampler, drop_last)
            buckets = batch_sampler if isinstance(batch_sampler, BucketBatchSampler) else None
            length = None if buckets is None else buckets._padded_length
            # A file's own array would hand out its marks of missing entries as numbers.
            self._source = open_source(in_file(given) or given, collator, length)
        self.batch_sampler: Any = batch_sampler
        self._example_seed = get_default_graph().random.seed
        self._was_iterated = False
        # The number of the pass that is under way, or else of the coming one.
        self.epoch = 0
        self._taken = self._to_skip = 0
        lend_to_trials(self)

    def state_dict(self) -> dict[str, int]:
        """The place in the data (epoch, batch and seeds), for ``kd.Saver(state=...)``."""
        state = {"epoch": self.epoch, "batch": self._taken or self._to_skip}
        if isinstance(self.batch_sampler, ShuffledBatchSampler):
            state["seed"] = self.batch_sampler.seed
        if self._stream is not None or self.collate_fn or isinstance(self._source, SeededSource):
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
        if self._stream is not None:
            self._stream.rewind()
        sampler = self.batch_sampler
        if isinstance(sampler, ShuffledBatchSampler):
            sampler.seed = state.get("seed", sampler.seed)
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(self.epoch)
        elif isinstance(getattr(sampler, "epoch", None), int):
            sampler.epoch = self.epoch

    def __len__(self) -> int:
        """The number of batches in the coming pass."""
        if self._stream is not None:
            return len(self._stream)
        if not isinstance(self.batch_sampler, Sized):
            raise TypeError(f"The batch sampler {type(self.batch_sampler).__name__} has no length.")
        return len(self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        if self._stream is not None:
            return self._pass(functools.partial(self._streamed, self._stream))
        batches = self._lazy if self.collate_fn is None else self._collated
        return self._pass(functools.partial(batches, self._index_lists()))

    def _index_lists(self) -> Iterator[Any]:
        sampler, checked = self.batch_sampler, functools.partial(checked_indices, self.dataset)
        if self._was_iterated and isinstance(sampler, Iterator):
            if not (first := list(itertools.islice(sampler, 1))):
                raise DataError(
                    "The batch sampler is an iterator, and an earlier pass used it up. Pass a "
                    "list, or an object whose __iter__ starts a new epoch."
                )
            return map(checked, itertools.chain(first, sampler))
        self._was_iterated = True
        if type(sampler).__iter__ is SequentialBatchSampler.__iter__:
            return sampler._arrays(checked)  # One check for all the epoch.
        return map(checked, sampler)

    def _pass(self, batches_after: Callable[[int], Iterator[Any]]) -> Iterator[Any]:
        self.epoch += bool(self._taken)  # The last pass was left unfinished.
        skipped, self._to_skip, self._taken = self._to_skip, 0, 0
        if hasattr(self.dataset, "set_epoch"):
            self.dataset.set_epoch(self.epoch)
        for taken, batch in enumerate(batches_after(skipped), skipped + 1):
            self._taken = taken
            yield batch
        self.epoch, self._taken = self.epoch + 1, 0

    def _key(self) -> int:
        # With the shuffling seed, a loader that is made anew for each epoch draws anew too.
        sampler = self.batch_sampler
        shuffling = sampler.seed if isinstance(sampler, ShuffledBatchSampler) else 0
        return derive_key(int(self._example_seed), "examples", int(shuffling), int(self.epoch))

    def _selections(self, index_lists: Iterator[Any]) -> Iterator[Selection]:
        key, place = self._key(), 0
        for indices in filter(len, index_lists):
            yield Selection(indices, key, place)
            place += len(indices)

    def _lazy(self, index_lists: Iterator[Any], skipped: int) -> Iterator[Any]:
        source = self._source
        source.start_epoch()
        selections = itertools.islice(self._selections(index_lists), skipped, None)
        for selection in self._prefetched(selections) if self.num_workers else selections:
            fields = (LazyArray(source, selection, column) for column in itertools.count())
            yield source.arrange(selection, fields)

    def _prefetched(self, selections: Iterator[Selection]) -> Iterator[Selection]:
        source, waiting = self._source, deque[tuple[Selection, range]]()

        def task(selection: Selection) -> tuple[Selection, range]:
            waiting.append((selection, source.expected(selection)))
            return waiting[-1]

        def load(task: tuple[Selection, range]) -> Prefetched:
            (selection, part), began = task, time.monotonic()
            columns = source.read_columns(selection, part)
            shares = len(part) * len(columns) * self.num_workers
            return Prefetched(part, columns, (time.monotonic() - began) / shares)

        tasks = map(task, selections)
        for loaded in in_workers(load, tasks, self.num_workers, self.prefetch_factor):
            selection, part = waiting.popleft()
            selection.prefetched = (
                Prefetched(part, loaded) if isinstance(loaded, Failure) else loaded
            )
            yield selection

    def _collated(self, index_lists: Iterator[Any], skipped: int) -> Iterator[Any]:
        selections = itertools.islice(self._selections(index_lists), skipped, None)
        # Not `map`, through which a data set's StopIteration would pass for the end of the epoch.
        if not self.num_workers:
            return (self._collate(selection) for selection in selections)
        made = in_workers(self._collate, selections, self.num_workers, self.prefetch_factor)
        return (_unless_failed(batch) for batch in made)

    def _collate(self, batch: Selection) -> Any:
        assert self.collate_fn is not None
        with (generators := GlobalGenerators()).borrowed():
            examples = []
            for place, index in enumerate(batch.indices.tolist(), batch.place):
                if isinstance(self._source, SeededSource):  # A list draws nothing.
                    generators.seed(batch.key, place)
                examples.append(self._source.dataset[index])
                refuse_masked(examples[-1], index)
            generators.seed(batch.key, batch.place, "collate")
            return self.collate_fn(examples)

    def _streamed(self, stream: Stream, skipped: int) -> Iterator[Any]:
        batches = stream.batches(self._key(), skipped)
        if not self.num_workers:
            return batches
        # Only the worker runs the generator. Each answer holds one batch, or none at the end.
        answers = in_workers(
            lambda _: list(itertools.islice(batches, 1)),
            itertools.repeat(None),
            1,
            self.num_workers * self.prefetch_factor,
        )
        return (batch for (batch,) in itertools.takewhile(len, map(_unless_failed, answers)))


def _unless_failed(result: Any) -> Any:
    return result.reraise() if isinstance(result, Failure) else result


def _check_stream(dataset: object, chooses_order: bool, num_workers: int) -> None:
    if chooses_order:
        raise ArgumentError(
            f"{type(dataset).__name__} is an iterable data set, which keeps its own order. Leave "
            "out shuffle and batch_sampler, or give it __getitem__ and __len__."
        )
    if num_workers and isinstance(dataset, Iterator):
        raise ArgumentError(
            "A worker cannot move this process's iterator on. Pass an object whose __iter__ "
            "starts a new epoch, or leave out num_workers."
        )


def _sampler(
    dataset: Any, size: int | None, shuffle: bool, given: Iterable[Any] | None, drop_last: bool
) -> Iterable[Any]:
    if not hasattr(dataset, "__getitem__") or not hasattr(dataset, "__len__"):
        raise ArgumentError(
            f"A data set needs __getitem__ and __len__, or __iter__, which "
            f"{type(dataset).__name__} lacks. For arrays, use kd.data.ArrayDataset(x, y)."
        )
    if given is None:
        kind = ShuffledBatchSampler if shuffle else SequentialBatchSampler
        return kind(dataset, 1 if size is None else size, drop_last=drop_last)
    if size is not None or shuffle or drop_last:
        raise ArgumentError(
            "A batch_sampler decides the batches alone. Leave out batch_size, shuffle and "
            "drop_last."
        )
    if not isinstance(given, Iterable):
        raise ArgumentError(f"batch_sampler must be an iterable of index lists, got {given!r:.60}.")
    if isinstance(given, BucketBatchSampler) and given.count != len(dataset):
        raise ArgumentError(
            f"The sampler has {given.count} lengths, but the data set has {len(dataset)} examples."
        )
    return given
