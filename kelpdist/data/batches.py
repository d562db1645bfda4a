"""The arrays that a loader yields, which load their rows only when it is known which are needed."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from kelpdist import checks, nesting
from kelpdist.data.selection import Selection
from kelpdist.data.sources import Source
from kelpdist.graph.dtypes import Array, DType
from kelpdist.graph.shapes import Dims


class LazyArray(NDArrayOperatorsMixin):
    """One field of a batch.

    Fed as it is, it loads only this rank's rows. Asking for its length, shape or type keeps it
    so. Any other use loads all rows, and it then acts as that ordinary array.
    """

    def __init__(
        self,
        source: Source,
        selection: Selection,
        column: int,
        function: Callable[[Array], Array] | None = None,
    ) -> None:
        self._source, self._selection, self._column = source, selection, column
        self._function, self._key = function, (column, function)

    def _mapped(self, function: Callable[[Array], Array]) -> "LazyArray | Array":
        """A field that ``function`` computes row by row. Ranks compare it by its ``repr``."""
        if self.is_loaded or self._function is not None:
            return function(self._whole())
        return LazyArray(self._source, self._selection, self._column, function)

    @property
    def _array(self) -> Array | None:
        return self._selection.whole_columns.get(self._key)

    @property
    def is_loaded(self) -> bool:
        return self._array is not None

    @property
    def indices(self) -> Array:
        """The numbers of the batch's examples in the data set."""
        return self._selection.indices

    def origin(self) -> str:
        """Equal on ranks on which equal indices mean equal rows."""
        return f"{self._source.origin(self._selection)}/{self._key}"

    @property
    def repeats(self) -> bool:
        """False if the data set was seen to give other rows each time, of which it has warned."""
        return self._source.repeats

    def rows(self, part: range) -> Array:
        self._source.demand.note(self._selection, part)
        rows = self._source.rows(self._selection, self._column, part)
        return rows if self._function is None else self._function(rows)

    def _seconds_in_workers(self) -> float:
        """How long they would take for all rows. More hosts would share that work."""
        ready = self._selection.prefetched
        return 0.0 if ready is None or self._function is not None else ready.seconds * len(self)

    def select(self, indices: Array) -> None:
        """Make this and the batch's other fields, loaded or not, stand for other examples."""
        self._selection.change_to(indices)

    def _whole(self) -> Array:
        if not self.is_loaded:
            self._selection.whole_columns[self._key] = self.rows(range(len(self)))
        return self._selection.whole_columns[self._key]

    def row_form(self) -> tuple[Dims, DType]:
        """The shape and the type of one row."""
        if (array := self._array) is not None:
            return array.shape[1:], array.dtype
        shape, dtype = self._source.row_form(self._selection, self._column)
        if self._function is None:
            return shape, dtype
        sample = self._function(np.zeros((1, *shape), dtype))
        return sample.shape[1:], sample.dtype

    def __len__(self) -> int:
        return len(self.indices if self._array is None else self._array)

    @property
    def shape(self) -> Dims:
        return (len(self), *self.row_form()[0])

    @property
    def ndim(self) -> int:
        return 1 + len(self.row_form()[0])

    @property
    def dtype(self) -> DType:
        return self.row_form()[1]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._whole(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(getattr(each, "__array_ufunc__", True) is None for each in inputs):
            return NotImplemented
        return getattr(ufunc, method)(*_loaded(inputs), **_loaded(options))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """Some functions, such as ``np.copyto``, insist on a true array."""
        if function in (np.shape, np.ndim):
            return getattr(self, function.__name__)
        # An array's own method runs the function without coming back here.
        return self._whole().__array_function__(
            function, (np.ndarray,), _loaded(args), _loaded(kwargs)
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and not name.startswith("__dlpack"):
            raise AttributeError(name)
        return getattr(self._whole(), name)

    def __getitem__(self, key: Any) -> Any:
        return self._whole()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._whole()[key] = checks.unmasked(value)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._whole())

    def __contains__(self, value: Any) -> bool:
        return value in self._whole()

    def __bool__(self) -> bool:
        return bool(self._whole())

    def __repr__(self) -> str:
        return repr(self._whole())

    def __str__(self) -> str:
        return str(self._whole())

    def __reduce__(self) -> Any:
        """Copies are plain arrays, and do not drag the data set along."""
        return np.array, (self._whole(),)


def _loaded(arguments: Any) -> Any:
    plain = (x._whole() if isinstance(x, LazyArray) else x for x in nesting.leaves(arguments))
    return nesting.rebuild(arguments, plain)
