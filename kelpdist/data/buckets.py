"""Batches of sequences that are about equally long, so that little of a batch is padding."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from kelpdist import checks
from kelpdist.data.samplers import ShuffledBatchSampler
from kelpdist.errors import ArgumentError
from kelpdist.graph.dtypes import Array

_BUCKETS = 8


class BucketBatchSampler(ShuffledBatchSampler):
    """Index lists that cover every example once, each from one bucket of similar lengths.

    A loader with a ``padding_value`` pads each batch to the longest example of its bucket. So
    there are few shapes to compile, and a rank needs to load only its own rows.

    Args:
        lengths: Each example's length; that of its longest field, if several are to be padded.
        batch_size: The rows in a batch, on all ranks together.
        bucket_boundaries: Rising lengths, at each of which a new bucket begins, as in TensorFlow.
            By default there are up to 8 buckets, with about equally many examples.
        shuffle: Take new batches, in a new order, in each epoch.
        drop_last: Leave out each bucket's short last batch.
        seed: With the epoch's number, it fixes the order. By default it follows from
            ``kd.set_seed``.
    """

    def __init__(
        self,
        lengths: Sequence[int] | Array,
        batch_size: int,
        *,
        bucket_boundaries: Sequence[int] | None = None,
        shuffle: bool = True,
        drop_last: bool = False,
        seed: int | None = None,
    ) -> None:
        lengths = _whole_numbers("lengths", lengths)
        super().__init__(len(lengths), batch_size, drop_last=drop_last, seed=seed)
        if bucket_boundaries is not None:
            boundaries = _whole_numbers("bucket_boundaries", bucket_boundaries)
        else:
            boundaries = np.unique(np.sort(lengths)[:: max(1, -(-len(lengths) // _BUCKETS))])
        if (np.diff(boundaries) <= 0).any():
            raise ArgumentError(f"bucket_boundaries must rise, got {boundaries.tolist()}.")
        self.shuffle = shuffle
        self._buckets = np.searchsorted(boundaries, lengths, side="right")
        self._longest = np.zeros(len(boundaries) + 1, np.int64)
        np.maximum.at(self._longest, self._buckets, lengths)

    def _padded_length(self, indices: Array) -> int:
        return int(self._longest[self._buckets[indices].max()])

    def _spans(self) -> list[slice]:
        """Where the batches lie among the examples, once these are sorted by bucket."""
        spans, first, size = [], 0, self.batch_size
        for end in np.cumsum(np.bincount(self._buckets)).tolist():
            starts = range(first, end - (size - 1 if self.drop_last else 0), size)
            spans += [slice(start, min(start + size, end)) for start in starts]
            first = end
        return spans

    def _batches(self, epoch: int) -> list[Array]:
        generator, spans = self.generator(epoch), self._spans()
        arrange = generator.permutation if self.shuffle else np.arange
        order = arrange(self.count)
        order = order[np.argsort(self._buckets[order], kind="stable")]
        return [order[spans[at]] for at in arrange(len(spans))]

    def order(self, epoch: int) -> Array:
        return np.concatenate([np.arange(0), *self._batches(epoch)])

    def __len__(self) -> int:
        return len(self._spans())

    def _arrays(self, checked: Callable[[Array], Array]) -> Iterator[Array]:
        batches = self._batches(self.epoch)
        self.epoch += 1
        yield from map(checked, batches)


def _whole_numbers(name: str, given: Sequence[int] | Array) -> Array:
    try:
        numbers = np.asarray(checks.unmasked(given))
    except ValueError:
        numbers = np.array(None)
    if numbers.ndim != 1 or (
        numbers.size and (numbers.dtype.kind not in "iu" or numbers.min() < 0)
    ):
        raise ArgumentError(f"{name} must be a list of whole numbers from 0, got {given!r:.60}.")
    return numbers.astype(np.int64)
