"""Runs a program on `cpu` in one process and in jobs of many layouts, and compares the bytes."""

import gc
import sys
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

from kelpdist import nesting
from kelpdist.comm.threads import run_on_threads
from kelpdist.runtime.distributed.shared_state import SharedState
from tests.support.ranks import devices_used


class Layout(NamedTuple):
    """``hosts`` has a digit for each rank, which is the number of its host."""

    hosts: str
    shares_memory: bool = True
    threads: int = 1

    def __repr__(self):
        return f"{self.hosts}-{'shared' if self.shares_memory else 'private'}-{self.threads}"

    def run(self, program):
        """The result of each rank."""
        with _undisturbed(), self._in_force(), devices_used() as devices:
            machines = [int(digit) for digit in self.hosts]
            results = run_on_threads(program, len(machines), 240, machines)
        assert devices == {"cpu"}
        return results

    @contextmanager
    def _in_force(self):
        begin = SharedState.__init__

        def begin_as_told(state, comm):
            begin(state, comm)
            state.is_allowed &= self.shares_memory

        with (
            mock.patch("kelpdist.backends.native.thread_count", lambda: self.threads),
            mock.patch.object(SharedState, "__init__", begin_as_told),
        ):
            yield


@contextmanager
def _undisturbed():
    """Looking for garbage and switching among the ranks take as long as their planning."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(0.5)
    gc.disable()
    try:
        yield
    finally:
        gc.collect(0)
        gc.enable()
        sys.setswitchinterval(interval)


ONE_PROCESS = Layout("0")
# By rank count: one, two and three hosts, in blocks and in turn, of equal and unequal sizes.
HOSTS = {
    2: ["00", "01"],
    3: ["000", "010", "012", "011"],
    5: ["00000", "00011", "01201", "01010", "01112"],
    8: ["00000000", "00001111", "01201201", "01010101", "00000112", "01111111"],
}
_IN_CI = [Layout("01"), Layout("000", False), Layout("01201", threads=2), Layout("00001111")]
_EVERY_LAYOUT = [
    Layout(hosts, shares_memory)
    for choices in HOSTS.values()
    for hosts in choices
    for shares_memory in {True, len(set(hosts)) == len(hosts)}
]


def layouts(number):
    """A layout for each rank count. All combinations come up as ``number`` counts on."""
    found = []
    for at, choices in enumerate(HOSTS.values()):
        round_, choice = divmod(number, len(choices))
        found.append(Layout(choices[choice], (round_ + at) % 3 != 2, 1 + (number + at) // 7 % 3))
    return found


def one_layout(number):
    return layouts(number // len(HOSTS))[number % len(HOSTS)]


def table_jobs(quick):
    """Sets the test's ``jobs``: those given in the quick suite, and more in the slower ones."""
    return pytest.mark.parametrize(
        "jobs",
        [
            pytest.param(quick, id="quick"),
            pytest.param(_IN_CI, id="each rank count", marks=pytest.mark.slow),
            pytest.param(_EVERY_LAYOUT, id="every layout", marks=pytest.mark.very_slow),
        ],
    )


def assert_same_bits(program, jobs):
    """Every rank of each job gets the bytes of one process. ``program()`` returns a dictionary."""
    (expected,) = ONE_PROCESS.run(program)
    for layout in jobs:
        for rank, got in enumerate(layout.run(program)):
            assert got.keys() == expected.keys()
            wrong = [f"{name}: {x}" for name in got for x in differences(got[name], expected[name])]
            assert not wrong, "\n".join([f"On rank {rank} of {layout!r}:", *wrong])
    return expected


def differences(got, expected):
    pairs = zip(nesting.leaves(got), nesting.leaves(expected), strict=True)
    for number, (a, b) in enumerate(pairs):
        if a is None and b is None:
            continue
        a, b = np.asarray(a), np.asarray(b)
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            yield f"result {number} is {a.dtype}{a.shape}, not {b.dtype}{b.shape}"
        elif a.tobytes() != b.tobytes():
            a, b = a.ravel(), b.ravel()
            at = np.flatnonzero(a.view(f"u{a.itemsize}") != b.view(f"u{a.itemsize}"))
            first = f"{a[at[0]]!r}, not {b[at[0]]!r}"
            yield f"result {number} differs in {at.size} of {a.size} elements, first with {first}"
