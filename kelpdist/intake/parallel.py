"""Work on many columns or blocks at once. numpy and Arrow let other threads run meanwhile."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from kelpdist.comm.cores import allowed_cores

T = TypeVar("T")
R = TypeVar("R")

# Beyond this, the Python between numpy's calls is the limit.
_MOST_THREADS = 4


def on_all_cores(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(min(len(allowed_cores()), _MOST_THREADS)) as pool:
        return list(pool.map(function, items))
