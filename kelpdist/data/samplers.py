"""Batch samplers. Each pass over one is an epoch, whose order follows from the seed and epoch."""

import math
from collections.abc import Callable, Iterator, Sequence, Sized
from typing import Any

import numpy as np

from kelpdist import checks
from kelpdist.errors import ArgumentError, DataError
from kelpdist.graph.dtypes import Array
from kelpdist.graph.graph import get_default_graph, lend_to_trials


class SequentialBatchSampler:
    """Index lists that cover every example once, in order. It is the base of the other samplers.

    The attribute ``epoch`` is the number of the coming pass, and ``len`` counts the batches of that
    pass. Set ``epoch`` to repeat or resume an order.

    Args:
        source: A data set, or its length.
        batch_size: The rows in a batch, on all ranks together.
        drop_last: Leave out a short last batch.
    """

    def __init__(self, source: Sized | int, batch_size: int, *, drop_last: bool = False) -> None:
        if not isinstance(source, Sized):
            source = range(checks.whole_number("The number of examples", source, minimum=0))
        self._source = source
        self.batch_size = checks.whole_number("batch_size", batch_size)
        self.drop_last = drop_last
        self.epoch = 0  # The number of the coming pass.
        lend_to_trials(self)

    @property
    def count(self) -> int:
        """The number of examples in an epoch. It is read anew each time, as a data set may grow."""
        return len(self._source)

    def order(self, epoch: int) -> Array:
        """The indices of all of an epoch's examples, in the order in which they are batched.

        Args:
            epoch: The epoch's number, from 0.
        """
        return np.arange(self.count)

    def batch_size_at(self, epoch: int) -> int:
        """The batch size of an epoch.

        Args:
            epoch: The epoch's number, from 0.
        """
        return self.batch_size

    def _starts(self, epoch: int) -> range:
        size = self.batch_size_at(epoch)
        return range(0, self.count - (size - 1 if self.drop_last else 0), size)

    def __len__(self) -> int:
        return len(self._starts(self.epoch))

    def __iter__(self) -> Iterator[list[int]]:
        return (batch.tolist() for batch in self._arrays(np.asarray))

    def _arrays(self, checked: Callable[[Array], Array]) -> Iterator[Array]:
        # As this is a generator, an iterator that is made and never used costs no epoch.
        order, starts = checked(self.order(self.epoch)), self._starts(self.epoch)
        self.epoch += 1
        for start in starts:
            yield order[start : start + starts.step]


class ShuffledBatchSampler(SequentialBatchSampler):
    """Index lists that cover every example once, in a new order each epoch.

    Args:
        source: A data set, or its length.
        batch_size: The rows in a batch, on all ranks together.
        drop_last: Leave out a short last batch.
        seed: With the epoch's number, it fixes the order. By default it follows from
            ``kd.set_seed``.
    """

    def __init__(
        self,
        source: Sized | int,
        batch_size: int,
        *,
        drop_last: bool = False,
        seed: int | None = None,
    ) -> None:
        super().__init__(source, batch_size, drop_last=drop_last)
        if seed is None:
            seed = get_default_graph().random.draw("samplers")
        self.seed = checks.whole_number("seed", seed, minimum=0)

    def generator(self, epoch: int) -> np.random.Generator:
        """A random generator that depends only on the seed and the epoch.

        Args:
            epoch: The epoch's number, from 0.
        """
        return np.random.default_rng([self.seed, epoch])

    def order(self, epoch: int) -> Array:
        return self.generator(epoch).permutation(self.count)


class WeightedBatchSampler(ShuffledBatchSampler):
    """Index lists of examples that are drawn at random, in proportion to their weights.

    Args:
        weights: One finite number for each example: none negative, and not all 0.
        batch_size: The rows in a batch, on all ranks together.
        num_samples: The draws in an epoch; by default as many as there are weights.
        replacement: Whether an example can be drawn more than once in an epoch.
        drop_last: Leave out a short last batch.
        seed: With the epoch's number, it fixes the order. By default it follows from
            ``kd.set_seed``.
    """

    def __init__(
        self,
        weights: Sequence[float] | Array,
        batch_size: int,
        *,
        num_samples: int | None = None,
        replacement: bool = True,
        drop_last: bool = False,
        seed: int | None = None,
    ) -> None:
        weights = checks.unmasked(weights)
        try:
            weights = np.asarray(weights, np.float64)
            usable = weights.ndim == 1 and (weights >= 0).all() and 0 < weights.sum() < math.inf
        except (TypeError, ValueError):
            usable = False
        if not usable:
            raise ArgumentError(
                "weights must be finite numbers, one an example: none negative, and not all 0."
            )
        count = (
            len(weights) if num_samples is None else checks.whole_number("num_samples", num_samples)
        )
        super().__init__(count, batch_size, drop_last=drop_last, seed=seed)
        if not replacement and self.count > np.count_nonzero(weights):
            raise ArgumentError(
                f"Cannot draw {self.count} examples without replacement from the "
                f"{np.count_nonzero(weights)} that have a weight. Lower num_samples."
            )
        self.probabilities, self.replacement = weights / np.sum(weights), replacement

    def order(self, epoch: int) -> Array:
        population = len(self.probabilities)
        return self.generator(epoch).choice(
            population, self.count, self.replacement, self.probabilities
        )


class DecayingBatchSampler(ShuffledBatchSampler):
    """Index lists that cover every example once, in batches that shrink from epoch to epoch.

    Counting epochs from 0, a batch has ``ceil(batch_size * exp(-rate * epoch))`` rows.

    Args:
        source: A data set, or its length.
        batch_size: The rows in a batch of epoch 0, on all ranks together.
        rate: How fast the batches shrink, at least 0.
        shuffle: Take a new order in each epoch.
        drop_last: Leave out a short last batch.
        seed: With the epoch's number, it fixes the order. By default it follows from
            ``kd.set_seed``.
    """

    def __init__(
        self,
        source: Sized | int,
        batch_size: int,
        rate: float,
        *,
        shuffle: bool = True,
        drop_last: bool = False,
        seed: int | None = None,
    ) -> None:
        super().__init__(source, batch_size, drop_last=drop_last, seed=seed)
        self.rate, self.shuffle = checks.non_negative("rate", rate), shuffle

    def order(self, epoch: int) -> Array:
        return super().order(epoch) if self.shuffle else np.arange(self.count)

    def batch_size_at(self, epoch: int) -> int:
        return max(1, math.ceil(self.batch_size * math.exp(-self.rate * epoch)))


def checked_indices(dataset: Sized, indices: Any) -> Array:
    """What any batch sampler gave, as indices from 0."""
    indices = checks.unmasked(indices)
    try:
        listed = np.asarray(indices if hasattr(indices, "__array__") else list(indices))
    except (TypeError, ValueError):
        listed = None
    if listed is None or listed.ndim != 1 or (listed.size and listed.dtype.kind not in "iu"):
        raise DataError(
            f"A batch sampler must yield lists of whole numbers, but it gave {indices!r:.60}."
        )
    count = len(dataset)
    outside = (listed < -count) | (listed >= count)
    if outside.any():
        raise DataError(
            f"The batch sampler gave the index {listed[outside][0]}, but the data set has "
            f"{count} examples."
        )
    return listed.astype(np.int64) % max(count, 1)
