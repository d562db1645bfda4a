"""Encodes a phase's launches as a command buffer, for replay.c, block_loop.c and loop.c.

A list of commands is their number and then, for each, a kernel, its number of arguments, and those.
The lists within loops come first in the same array, and the phase's own comes last.
"""

import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kelpdist.backends.native.launch import Launch, Moving, address, template
from kelpdist.backends.native.steps import AnyLaunch, LoopLaunch, RepeatedLaunch
from kelpdist.compiler.plan import Move
from kelpdist.graph import symbolic
from kelpdist.graph.dtypes import Array

_MOVES_BY = typing.get_args(typing.get_type_hints(Move)["by"])


class Encoded(NamedTuple):
    """A command buffer that has no memory yet, so its ``pointers`` are positions of words."""

    words: list[int]
    pointers: list[int]  # Where those are.
    starts: list[int]  # Of each step's command, which is empty if it has no kernel; and the end.


def encode(launches: Sequence[AnyLaunch | None], kernels: Mapping[str, int]) -> Encoded:
    """``kernels`` has the address for each source."""
    encoder = _Encoder(kernels)
    starts = encoder.write(launches).starts
    return Encoded(encoder.words, encoder.pointers, starts)


class _Pointer(NamedTuple):
    position: int


class _List(NamedTuple):
    """What has been written of a list of commands."""

    position: int
    starts: list[int]
    moves: list[int]  # For block_loop.c.
    arguments: list[int]  # The positions of all of `_arguments`.


class _Encoder:
    def __init__(self, kernels: Mapping[str, int]) -> None:
        self._kernels = kernels
        self.words: list[int] = []
        self.pointers: list[int] = []

    def write(self, launches: Sequence[AnyLaunch | None]) -> _List:
        commands = [self._command(launch) for launch in launches]
        words = self.words
        written = _List(len(words), [], [], [])
        words.append(len(commands))
        for source, arguments, nested in commands:
            written.starts.append(len(words))
            if source is None:
                continue
            words += self._kernels[source], len(arguments)
            first = len(words)
            self._append(arguments, written)
            written.arguments.extend(range(first, len(words)) if nested is None else nested)
        written.starts.append(len(words))
        return written

    def _append(self, arguments: Sequence[typing.Any], to: _List | None = None) -> _Pointer:
        words, start = self.words, _Pointer(len(self.words))
        for word in arguments:
            if type(word) is Moving:
                word, (by, nbytes) = word
                if to and (symbolic.is_symbolic(nbytes) or nbytes):
                    to.moves.extend((len(words) - to.position, _MOVES_BY.index(by), nbytes))
            elif type(word) is _Pointer:
                self.pointers.append(len(words))
                word = word.position
            words.append(word)
        return start

    def _command(
        self, launch: AnyLaunch | None
    ) -> tuple[str | None, Sequence[typing.Any], list[int] | None]:
        """Its source and arguments, and for a loop, where those of its body have been written."""
        if launch is None:
            return None, (), None
        if isinstance(launch, Launch):
            return launch.source, launch.arguments, None
        if isinstance(launch, RepeatedLaunch):
            return template("loop"), self._repeating(launch), []
        arguments: list[typing.Any] = list(launch.outer.arguments)
        nested: list[int] = []
        for body in map(self.write, (launch.full, launch.last)):
            arguments += _Pointer(body.position), len(self.words) - body.position
            arguments += self._append(body.moves), len(body.moves) // 3
            nested += body.arguments
        return launch.outer.source, arguments, nested

    def _repeating(self, launch: RepeatedLaunch) -> list[typing.Any]:
        body, table = self.write(launch.first), list[typing.Any]()
        first, second = _arguments(launch.first), _arguments(launch.second)
        for position, old, new in zip(body.arguments, first, second, strict=True):
            if new != old:
                table += _Pointer(position), new - old
        moving, stopped_at = self._append(table), self._append([0, 0])
        return [launch.count, _Pointer(body.position), moving, len(table) // 2, stopped_at]


def _arguments(launches: Sequence[Launch | LoopLaunch]) -> Iterator[int]:
    for each in launches:
        for part in [each] if isinstance(each, Launch) else [*each.full, *each.last]:
            yield from (x.start if isinstance(x, Moving) else x for x in part.arguments)


class CommandBuffer:
    def __init__(self, encoded: Encoded) -> None:
        self._words, self._starts = np.array(encoded.words, np.int64), encoded.starts
        self._start = address(self._words)
        pointers = np.array(encoded.pointers, np.intp)
        self._words[pointers] = self._start + self._words.itemsize * self._words[pointers]

    def __len__(self) -> int:
        return len(self._starts) - 1

    def has_kernel(self, step: int) -> bool:
        return self._starts[step] < self._starts[step + 1]

    def kernel_of(self, step: int) -> int:
        return int(self._words[self._starts[step]])

    def commands(self, steps: range) -> Array:
        """A list of these steps, which all have kernels. It points into this buffer."""
        words = self._words[self._starts[steps.start] : self._starts[steps.stop]]
        return np.concatenate([[len(steps)], words])

    def stopped_at(self, loop: int) -> list[int]:
        """After bad input in that step, the numbers of the iteration and of the step within it."""
        position = (self._words[self._starts[loop + 1] - 1] - self._start) // self._words.itemsize
        return [int(word) for word in self._words[position : position + 2]]
