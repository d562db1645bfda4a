"""Compares a program's results on several ranks with its result in one process."""

from contextlib import contextmanager
from unittest import mock

import numpy as np

from kelpdist import nesting
from kelpdist.comm.threads import run_on_threads
from kelpdist.runtime import session

TOLERANCE = {"float64": 1e-9, "float32": 1e-5}


def assert_close(got, expected, tolerance=None):
    """Arrays agree in type, shape and value, relative to the largest expected element."""
    got, expected = nesting.leaves(got), nesting.leaves(expected)
    assert len(got) == len(expected)
    for number, (a, b) in enumerate(zip(got, expected, strict=True)):
        a, b = np.asarray(a), np.asarray(b)
        assert (a.dtype, a.shape) == (b.dtype, b.shape), f"result {number}"
        if b.dtype.kind != "f":
            np.testing.assert_array_equal(a, b, err_msg=f"result {number}")
            continue
        relative = tolerance or TOLERANCE[b.dtype.name]
        scale = np.abs(b[np.isfinite(b)]).max(initial=0)
        # Where all of a result cancels to zero, only the rounding of its terms is left.
        limit = max(relative * scale, 8 * np.finfo(b.dtype).eps * (scale < 1e-12))
        np.testing.assert_allclose(a, b, rtol=0, atol=limit, err_msg=f"result {number}")


def assert_identical(got, expected):
    for a, b in zip(nesting.leaves(got), nesting.leaves(expected), strict=True):
        assert np.shape(a) == np.shape(b)
        assert a is b or np.asarray(a).tobytes() == np.asarray(b).tobytes()


@contextmanager
def devices_used():
    """Yields a set that gets the device of each session made meanwhile."""
    names, open_device = set(), session.open_device

    def recording(*arguments):
        names.add((backend := open_device(*arguments)).name)
        return backend

    with mock.patch.object(session, "open_device", recording):
        yield names


def assert_ranks_agree(program, sizes=(2, 3, 4), tolerance=None, machines=()):
    """``program()`` gives the same bits on each rank, and the same as in one process.

    On `cpu` that is the same bits too. Only other devices get the ``tolerance``.
    """
    (expected,) = run_on_threads(program, 1)
    for size in sizes:
        with devices_used() as devices:
            first, *others = run_on_threads(program, size, machines=machines)
        assert_close(first, expected, tolerance)
        if devices == {"cpu"}:
            assert_identical(first, expected)
        for other in others:
            assert_identical(other, first)
    return expected
