"""Recurrent cells that are made of other cells."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from kelpdist import nesting, ops
from kelpdist.compat.v1._arguments import as_seed, refuse
from kelpdist.compat.v1._cells import LSTMStateTuple, RNNCell, by_size
from kelpdist.compat.v1._scopes import variable_scope
from kelpdist.errors import ArgumentError
from kelpdist.graph.dtypes import DTypeLike
from kelpdist.graph.randomness import derive_key
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor


def checked_cell(cell: Any) -> Any:
    if isinstance(cell, type) or not (callable(cell) and hasattr(cell, "state_size")):
        raise ArgumentError(
            f"At {user_site()}: expected a recurrent cell, such as BasicLSTMCell(128), which can "
            f"be called and has a state_size; got {cell!r}."
        )
    return cell


class MultiRNNCell(RNNCell):
    """A stack of cells, each of which takes the output of the one below."""

    def __init__(self, cells: Sequence[Any], state_is_tuple: bool = True) -> None:
        super().__init__()
        if not isinstance(cells, (list, tuple)) or not cells:
            raise ArgumentError(f"At {user_site()}: cells is a list of cells, got {cells!r}.")
        self._cells, self._state_is_tuple = list(map(checked_cell, cells)), state_is_tuple
        self._sizes = tuple(cell.state_size for cell in cells)
        if not state_is_tuple and any(isinstance(size, tuple) for size in self._sizes):
            raise ArgumentError(f"At {user_site()}: these cells need state_is_tuple=True.")
        self.state_size = self._sizes if state_is_tuple else sum(self._sizes)
        self.output_size = cells[-1].output_size

    def zero_state(self, batch_size: Any, dtype: DTypeLike) -> Any:
        if not self._state_is_tuple:
            return super().zero_state(batch_size, dtype)
        return tuple(cell.zero_state(batch_size, dtype) for cell in self._cells)

    def call(self, inputs: Any, state: Any) -> tuple[Any, Any]:
        if not self._state_is_tuple:
            state = ops.split(state, self._sizes, 1)
        elif not isinstance(state, (list, tuple)) or len(state) != len(self._cells):
            raise ArgumentError(
                f"At {user_site()}: {len(self._cells)} cells need as many states, got {state!r}."
            )
        following = []
        for number, (cell, own) in enumerate(zip(self._cells, state, strict=True)):
            with variable_scope(f"cell_{number}"):
                inputs, own = cell(inputs, own)
            following.append(own)
        return inputs, tuple(following) if self._state_is_tuple else ops.concat(following, 1)


class _Wrapper(RNNCell):
    """It has no scope of its own, so wrapping a cell renames no variable."""

    def __init__(self, cell: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.wrapped_cell = checked_cell(cell)
        self.state_size, self.output_size = cell.state_size, cell.output_size

    def zero_state(self, batch_size: Any, dtype: DTypeLike) -> Any:
        return self.wrapped_cell.zero_state(batch_size, dtype)

    @property
    def variables(self) -> list[ops.Variable]:
        return self.wrapped_cell.variables


class ResidualWrapper(_Wrapper):
    """Adds the inputs to the outputs, or joins them by ``residual_fn``."""

    def __init__(
        self, cell: Any, residual_fn: Callable[[Any, Any], Any] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(cell, **kwargs)
        self._residual_fn = residual_fn

    def __call__(self, inputs: Any, state: Any, scope: Any = None) -> tuple[Any, Any]:
        outputs, state = self.wrapped_cell(inputs, state, scope=scope)
        if self._residual_fn is not None:
            return self._residual_fn(inputs, outputs), state
        pairs = zip(nesting.leaves(inputs), nesting.leaves(outputs), strict=True)
        return nesting.rebuild(outputs, (ops.ensure_same_shape(y, x) + x for x, y in pairs)), state


class DropoutWrapper(_Wrapper):
    """Drops inputs, outputs and states, but never an LSTM's ``c``.

    Each step draws anew. With ``variational_recurrent``, all steps and rows of a run share a draw.
    """

    def __init__(
        self,
        cell: Any,
        input_keep_prob: Any = 1.0,
        output_keep_prob: Any = 1.0,
        state_keep_prob: Any = 1.0,
        variational_recurrent: bool = False,
        input_size: Any = None,
        dtype: DTypeLike | None = None,
        seed: int | None = None,
        dropout_state_filter_visitor: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(cell, dtype=dtype, **kwargs)
        refuse("DropoutWrapper", dropout_state_filter_visitor=dropout_state_filter_visitor)
        given = {"input": input_keep_prob, "output": output_keep_prob, "state": state_keep_prob}
        for part, chance in given.items():
            if not isinstance(chance, Tensor) and not 0 < chance <= 1:
                raise ArgumentError(
                    f"{part}_keep_prob must be above 0 and at most 1, got {chance!r}."
                )
        self._chances = {part: p for part, p in given.items() if isinstance(p, Tensor) or p < 1}
        self._seed, self._draw_numbers = as_seed(seed), itertools.count()
        self._shared_draws: dict[str, list[Tensor]] = {}
        if variational_recurrent:
            if "input" in self._chances and input_size is None:
                raise ArgumentError(f"At {user_site()}: variational dropout needs the input_size.")
            sizes = {"input": input_size, "output": self.output_size, "state": self.state_size}
            for part in self._chances:
                draws = by_size(lambda shape: self._draw([1, *shape]), sizes[part])
                self._shared_draws[part] = nesting.leaves(draws)

    def __call__(self, inputs: Any, state: Any, scope: Any = None) -> tuple[Any, Any]:
        outputs, state = self.wrapped_cell(self._dropped("input", inputs), state, scope=scope)
        return self._dropped("output", outputs), self._dropped("state", state)

    def _draw(self, shape: Any) -> Tensor:
        number = next(self._draw_numbers)
        seed = None if self._seed is None else as_seed(derive_key(self._seed, number))
        return ops.random_uniform(shape, seed=seed)

    def _dropped(self, part: str, values: Any) -> Any:
        if part not in self._chances:
            return values
        chance = ops.ensure_shape(ops.cast(self._chances[part], "float32"), ())
        shared, spared = self._shared_draws.get(part), _memories(values)

        def drop(at: int, x: Tensor) -> Tensor:
            if spared[at]:
                return x
            draws = self._draw(ops.shape(x)) if shared is None else shared[at]
            return ops.where(draws < chance, x / ops.cast(chance, x.dtype), 0)

        return nesting.rebuild(values, itertools.starmap(drop, enumerate(nesting.leaves(values))))


def _memories(state: Any) -> list[bool]:
    """For each tensor of a state, whether it is an LSTM's ``c``."""
    parts = nesting.leaves(state, lambda part: isinstance(part, LSTMStateTuple))
    return [x for part in parts for x in ([True, False] if isinstance(part, tuple) else [False])]
