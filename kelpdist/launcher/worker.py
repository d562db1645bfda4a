"""A rank of ``kd.launch``. It loads its function from a private folder, and replies there."""

import json
import linecache
import marshal
import math
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from kelpdist import comm, files
from kelpdist.comm.watchdog import set_timeout
from kelpdist.errors import ArgumentError
from kelpdist.graph.graph import set_seed
from kelpdist.runtime.distributed.rendezvous import OtherRankFailed
from kelpdist.runtime.faults import shutdown

SETTING, FUNCTION, RESULT = "setting", "function", "result"
EXCEPTION, TRACEBACK = "exception-{}", "traceback-{}"

is_serving = False


class Setting(NamedTuple):
    """The caller's state that each rank adopts. ``cells`` are notebook sources, for tracebacks."""

    argv: list[str]
    seed: int
    timeout: float
    cells: dict[str, list[str]]


def store(value: Any, path: Path) -> None:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        # cloudpickle may drop the name of a function's file, which tracebacks and errors show.
        dispatch_table = cloudpickle.Pickler.dispatch_table.new_child({CodeType: _whole_code})

    with files.replacing(path) as temporary, temporary.open("wb") as file:
        Pickler(file).dump(value)


def _whole_code(code: CodeType) -> tuple[Any, ...]:
    return marshal.loads, (marshal.dumps(code),)


def load(path: Path) -> Any:
    import cloudpickle

    with path.open("rb") as file:
        return cloudpickle.load(file)


def serve(name: str) -> None:
    global is_serving
    is_serving, folder = True, Path(name)
    _adopt(Setting(*json.loads((folder / SETTING).read_text())))
    rank = comm.position().rank
    try:
        comm.world()
        result = load(folder / FUNCTION)()
        if rank == 0:
            _answer(result, folder)
    except OtherRankFailed:
        pass
    except BaseException as error:
        _report(error, folder, rank)
        # The caller raises the error. Status 0 keeps mpirun from adding its own complaints.
        shutdown.fail(lambda who: None)


def _adopt(setting: Setting) -> None:
    sys.argv = setting.argv
    set_seed(setting.seed)
    set_timeout(None if setting.timeout == math.inf else setting.timeout)
    for name, lines in setting.cells.items():
        linecache.cache[name] = (sum(map(len, lines)), None, lines, name)
    for stream in (sys.stdout, sys.stderr):
        # A whole line at a time: at once, yet never mixed with another rank's.
        stream.reconfigure(encoding="utf-8", line_buffering=True, write_through=False)  # type: ignore[union-attr]


def _answer(result: Any, folder: Path) -> None:
    try:
        store(result, folder / RESULT)
    except OSError:
        raise
    except Exception as error:
        raise ArgumentError(
            f"The function's result cannot be copied back from rank 0 ({error}). Return plain "
            "values and arrays, such as model.get_weights(), or save the model to a file."
        ) from None


def _report(error: BaseException, folder: Path, rank: int) -> None:
    with suppress(Exception):
        store(error, folder / EXCEPTION.format(rank))
    below_serve = error.__traceback__ and error.__traceback__.tb_next
    text = {
        "whole": "".join(traceback.format_exception(type(error), error, below_serve)),
        "summary": "".join(traceback.format_exception_only(error)).strip(),
    }
    with files.replacing(folder / TRACEBACK.format(rank)) as temporary:
        temporary.write_text(json.dumps(text))
