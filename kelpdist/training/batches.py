"""Turns what ``fit``, ``evaluate`` and ``predict`` are given into batches of one form."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from kelpdist import checks, comm, console, nesting
from kelpdist.data import ArrayDataset, DataLoader
from kelpdist.data.batches import LazyArray
from kelpdist.data.stored import LazyRows, Rows, as_rows, part_of
from kelpdist.errors import ArgumentError, DataError
from kelpdist.runtime.distributed import rendezvous, replicas
from kelpdist.training.class_weights import ClassWeights

DEFAULT_BATCH_SIZE = 32

# One array, or a list or a dict by name with one for each input or output.
Arrays: TypeAlias = ArrayLike | Sequence["Arrays"] | Mapping[str, "Arrays"]
# A loader, or any other iterable of x, (x,), (x, y) or (x, y, sample_weight).
BatchIterable: TypeAlias = Iterable[Arrays]


class Batch(NamedTuple):
    """Each field is an array, a list or dict of arrays, or ``None``."""

    x: Any
    y: Any = None
    sample_weight: Any = None

    def form(self) -> list[Any] | None:
        """Each field's type and shape of a row; or ``None``, unless each is one array or none."""
        form: list[Any] = []
        for field in self:
            if type(field) is LazyArray:
                form.append(field.row_form())
            elif type(field) is np.ndarray and field.ndim:
                form.append((field.shape[1:], field.dtype))
            elif field is None:
                form.append(None)
            else:
                return None
        return form


def is_one_array(value: Any) -> bool:
    """A list of numbers, or of lists of them, is one array. A list of arrays is several."""
    return not any(np.ndim(leaf) for leaf in value if not isinstance(leaf, (list, tuple)))


def arrays_of(structure: Any) -> list[Any]:
    return [] if structure is None else nesting.leaves(structure, is_one_array)


class Batches:
    """Arrays that are cut into batches, or the user's own iterable of ``(x, y)`` batches."""

    def __init__(
        self,
        data: Batch,
        batch_size: int | None = None,
        shuffle: bool = False,
        class_weight: Mapping[int, float] | None = None,
        limit: int | None = None,
    ) -> None:
        """A pass ends after ``limit`` batches at the latest."""
        self._class_weights = None if class_weight is None else ClassWeights(class_weight)
        self._limit = limit
        self._arrays: Batch | None = None
        self.source: Iterable[Any]
        if holds_arrays(data.x):
            self._arrays = data
            columns = _columns_of_rank_zero(data)
            self._batch_size = DEFAULT_BATCH_SIZE if batch_size is None else batch_size
            self.source = DataLoader(ArrayDataset(*columns), self._batch_size, shuffle)
            if shuffle:
                _shuffle_like_rank_zero(self.source)
        elif not isinstance(data.x, Iterable) or isinstance(data.x, (str, bytes)):
            raise ArgumentError(
                f"Expected arrays or an iterable of batches, got a {type(data.x).__name__}. "
                "Wrap a data set in kd.data.DataLoader."
            )
        elif data.y is not None or data.sample_weight is not None or batch_size is not None:
            raise ArgumentError(
                "A loader makes the batches itself, as (x, y) or (x, y, sample_weight). Leave "
                "out y, sample_weight and batch_size."
            )
        else:
            self.source = data.x
            _check_ranks_agree_on(self._batches_in_a_pass())

    def count(self) -> int | None:
        """The number of batches in the coming pass, if it is known."""
        return self._batches_in_a_pass()

    def _batches_in_a_pass(self) -> int | None:
        try:
            return len(self.source) if isinstance(self.source, Sized) else None
        except TypeError:
            return None

    @property
    def is_one_batch_of_arrays(self) -> bool:
        return self._arrays is not None and self._batches_in_a_pass() == 1

    def settings(self) -> dict[str, int]:
        """What must not change when training on arrays is resumed."""
        if self._arrays is None:
            return {}
        assert isinstance(self.source, DataLoader)
        return {"the number of rows": len(self.source.dataset), "batch_size": self._batch_size}

    def order(self) -> dict[str, int]:
        """What decides the order of the coming pass."""
        if not isinstance(self.source, DataLoader):
            return {}
        state = self.source.state_dict()
        state["epoch"] += bool(state.pop("batch"))  # A pass that was left unfinished is over.
        return state

    def begin_pass(self, epoch: int) -> dict[str, int]:
        for each in (self.source, getattr(self.source, "batch_sampler", None)):
            if hasattr(each, "set_epoch"):
                each.set_epoch(self.order().get("epoch", epoch))  # type: ignore[union-attr]
        return self.order()

    def go_to(self, order: Mapping[str, int]) -> None:
        if isinstance(self.source, DataLoader):
            self.source.load_state_dict({**order, "batch": 0})
        elif not isinstance(self.source, Sequence) and not hasattr(self.source, "set_epoch"):
            console.notice(
                f"A {type(self.source).__name__} cannot be told which epoch comes next. If its "
                "order changes from epoch to epoch, give it a method set_epoch(epoch)."
            )

    def peek(self) -> Batch:
        """The first batch. To go on as if this had not happened, call ``go_to``."""
        batches = iter(self.source)
        if (first := next(batches, None)) is None:
            raise DataError("There is nothing to train on: the data has no rows.")
        if batches is self.source:
            self.source = itertools.chain([first], batches)
        return self._as_batch(first)

    def __iter__(self) -> Iterator[Batch]:
        return map(self._as_batch, itertools.islice(self.source, self._limit))

    def skipping(self, count: int) -> Iterator[Batch]:
        if count and isinstance(self.source, DataLoader):  # Its workers need not load them.
            self.source.load_state_dict({**self.source.state_dict(), "batch": count})
            count = 0
        return itertools.islice(self, count, None)

    def close(self) -> None:
        """End a pass that is kept from one epoch to the next, and with it its workers."""

    def _as_batch(self, fields: Any) -> Batch:
        batch = self._named(fields)
        if self._class_weights is None:
            return batch
        if batch.sample_weight is not None or len(targets := arrays_of(batch.y)) != 1:
            raise ArgumentError("class_weight needs one array y, and no sample_weight beside it.")
        return batch._replace(sample_weight=self._class_weights.of(targets[0]))

    def _named(self, fields: Any) -> Batch:
        if self._arrays is not None:
            columns = iter(fields)
            return Batch(
                *(
                    f if f is None else nesting.rebuild(f, columns, is_one_array)
                    for f in self._arrays
                )
            )
        if not isinstance(fields, (tuple, list)):
            return Batch(fields)
        if not 1 <= len(fields) <= 3:
            raise DataError(
                f"A batch is (x,), (x, y) or (x, y, sample_weight), but one has {len(fields)} "
                "fields. Group several inputs as ((x1, x2), y)."
            )
        return Batch(*fields)


def _columns_of_rank_zero(data: Batch) -> list[Rows]:
    """A run sends rank 0's batch where they differ, but ranks must agree on how many there are."""
    columns = [_as_array(array) for field in data for array in arrays_of(field)]
    shapes = [column.shape for column in columns]
    if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
        raise DataError(
            "Inputs, targets and weights need the same number of rows, but have the shapes "
            f"{', '.join(map(str, shapes[:6]))}{', ...' * (len(shapes) > 6)}. A list of arrays "
            "counts as several inputs; join a list of examples with np.stack."
        )
    with rendezvous.call(comm.world(), "taking in arrays", rendezvous.Kind.READ) as ranks:
        if len(counts := set(ranks.all_gather_object(shapes[0][0]))) > 1:
            if any(ranks.all_gather_object(any(isinstance(x, LazyRows) for x in columns))):
                raise DataError(
                    f"The ranks' files hold {min(counts)} to {max(counts)} rows. Open the same "
                    "file on every rank: each reads only its own rows of it."
                )
            replicas.warn_of_ignored_data(f"given data of {min(counts)} to {max(counts)} rows")
            return [ranks.from_rank_zero(np.asarray(column)) for column in columns]
    return columns


def _shuffle_like_rank_zero(loader: DataLoader) -> None:
    """Ranks with different seeds are warned of those, and not of different data as well."""
    with rendezvous.call(comm.world(), "shuffling arrays", rendezvous.Kind.READ) as ranks:
        loader.batch_sampler.seed = ranks.all_gather_object(loader.batch_sampler.seed)[0]


def _as_array(value: Any) -> Rows:
    try:
        return as_rows(value)
    except ValueError:
        raise DataError(
            "The rows of the data differ in shape. Pad them to one size, or pass a list of "
            "(x, y) batches."
        ) from None


def _check_ranks_agree_on(batch_count: int | None) -> None:
    with rendezvous.call(comm.world(), "taking in a loader", rendezvous.Kind.READ) as ranks:
        if len(counts := set(ranks.all_gather_object(batch_count))) > 1:
            raise DataError(
                f"The ranks' loaders have {' and '.join(sorted(map(str, counts)))} batches. Give "
                "every rank the whole data set, and seed whatever selects its rows."
            )


def holds_arrays(x: Any) -> bool:
    if isinstance(x, (list, tuple)):
        # A list of tuples or lists of arrays is a list of batches.
        return not (x and isinstance(x[0], (tuple, list)) and not is_one_array(x[0]))
    return isinstance(x, Mapping) or hasattr(x, "__array__")


def as_validation(given: Any) -> Batch:
    """``(x, y)`` or ``(x, y, sample_weight)``, also as a list; or a loader."""
    is_fields = isinstance(given, tuple) or (isinstance(given, list) and holds_arrays(given))
    if is_fields and not 1 <= len(given) <= 3:
        raise ArgumentError("validation_data is (x, y), (x, y, sample_weight) or a loader.")
    return Batch(*given) if is_fields else Batch(given)


def split_off_validation(data: Batch, fraction: float) -> tuple[Batch, Batch]:
    """The last rows are set aside, before any shuffling, as in Keras."""
    if not holds_arrays(data.x):
        raise ArgumentError("validation_split needs arrays. With a loader, pass validation_data.")
    first = arrays_of(data.x)[0]
    rows = len(first) if isinstance(first, Sized) else first.shape[0]  # Zarr's have no len.
    kept = int(rows * (1 - checks.fraction("validation_split", fraction)))
    if kept in (0, rows):
        raise ArgumentError(f"validation_split={fraction} leaves one side of {rows} rows empty.")

    def cut(part: slice) -> Batch:
        def rows_of(field: Any) -> Any:
            pieces = (part_of(_as_array(array), part) for array in arrays_of(field))
            return None if field is None else nesting.rebuild(field, pieces, is_one_array)

        return Batch(*map(rows_of, data))

    return cut(slice(kept)), cut(slice(kept, None))
