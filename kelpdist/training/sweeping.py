"""``kd.sweep``: shares out independent trials among the ranks, and their results to all."""

import dataclasses
import gc
import numbers
import pickle
import reprlib
import signal
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar, overload

import numpy as np

from kelpdist import comm, console
from kelpdist.comm import interrupts
from kelpdist.comm.communicator import Communicator
from kelpdist.data.datasets import fingerprint
from kelpdist.errors import ArgumentError, RankError, TrialError
from kelpdist.graph.graph import get_default_graph
from kelpdist.graph.randomness import derive_key
from kelpdist.graph.sites import user_site
from kelpdist.runtime.distributed import differences, rendezvous
from kelpdist.runtime.distributed.job_state import job_state
from kelpdist.training import stopping
from kelpdist.training.trials import run_trial, unpacked

Name = TypeVar("Name")
Trial = TypeVar("Trial")
Result = TypeVar("Result")


@overload
def sweep(  # type: ignore[overload-overlap]
    fn: Callable[[Trial], Result], trials: Mapping[Name, Trial]
) -> dict[Name, Result | TrialError]: ...
@overload
def sweep(fn: Callable[[Trial], Result], trials: Iterable[Trial]) -> list[Result | TrialError]: ...
def sweep(fn: Callable[[Any], Any], trials: Iterable[Any]) -> Any:
    """Run ``fn(trial)`` for each trial, spread over the ranks. The results do not depend on those.

    Each trial is a job of one rank, with an empty graph and the caller's seed, which also seeds
    ``random``, ``np.random`` and PyTorch. Its models are freed when it ends. A trial that raises
    is reported at once, and the others go on.

    Args:
        fn: Builds its own model, and returns anything that can be pickled, such as scores, a
            ``History`` or ``model.get_weights()``.
        trials: What to call ``fn`` with, or a dict of that by name. All ranks pass the same.

    Returns:
        On every rank, a copy of each result: a list in the order of ``trials``, or a dict by name.
        A ``kd.errors.TrialError`` stands in the place of a trial that failed.

    Raises:
        TrialError: Every trial failed.
    """
    if not callable(fn) or not isinstance(trials, Iterable) or isinstance(trials, (str, set)):
        raise ArgumentError(
            f"kd.sweep takes a function, and a list or dict of trials; got a {type(fn).__name__} "
            f"and a {type(trials).__name__}."
        )
    if isinstance(trials, Mapping):
        names = [f"trial {key!r}" for key in trials]
        return dict(zip(trials, _run_all(fn, list(trials.values()), names), strict=True))
    listed = list(trials)
    names = [f"trial {at} ({reprlib.repr(trial)})" for at, trial in enumerate(listed)]
    return _run_all(fn, listed, [" ".join(name.split()) for name in names])


def _run_all(fn: Callable[[Any], Any], trials: Sequence[Any], names: Sequence[str]) -> list[Any]:
    with rendezvous.call(comm.world(), "kd.sweep", rendezvous.Kind.READ) as ranks:
        _check_ranks_agree_on(trials, ranks)
        seed = differences.check_seeds(ranks, get_default_graph().random.seed)
        mine: dict[int, bytes] = {}
        pause = None
        ranks.expect_call_alone([rank for rank in range(ranks.size) if rank != ranks.rank])
        gc.freeze()  # So that the collection after each trial looks only at what trials made.
        try:
            with interrupts.not_held():
                for at in range(ranks.rank, len(trials), ranks.size):
                    mine[at] = run_trial(fn, trials[at], names[at], seed)
        except stopping.Paused as saved_and_stopped:
            pause = saved_and_stopped
        finally:
            gc.unfreeze()
            ranks.end_call_alone([ranks.rank])
        _wait_for_the_others(ranks, pause)
        packed = _all_gather(ranks, mine)
    results = [unpacked(packed.pop(at), name) for at, name in enumerate(names)]
    failed = [each for each in results if isinstance(each, TrialError)]
    if failed and len(failed) == len(results):
        raise TrialError(f"No trial of the sweep succeeded. {failed[0]}", failed[0].traceback)
    if failed:
        listed = "".join(f"\n  {each}" for each in failed)
        console.warn(f"A TrialError stands in for each of these results:{listed}", user_site())
    return results


def _check_ranks_agree_on(trials: Sequence[Any], ranks: Communicator) -> None:
    if ranks.size > 1 and len(set(ranks.all_gather_object(_digest(trials)))) > 1:
        raise RankError(
            "The ranks passed different trials to kd.sweep. Give every rank all of them, and seed "
            "whatever draws them."
        )


def _digest(value: Any) -> int:
    """Of an object that is no plain data, only the class is sure to be equal on all ranks."""
    if dataclasses.is_dataclass(type(value)):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, Mapping):
        value = sorted(value.items(), key=lambda item: str(item[0]))
    if isinstance(value, (list, tuple)):
        return derive_key(*map(_digest, value))
    if isinstance(value, np.ndarray) and value.dtype.kind != "O":
        return derive_key(fingerprint([value]))
    is_plain = isinstance(value, (numbers.Number, str))
    return derive_key(repr(value) if is_plain else type(value).__name__)


def _wait_for_the_others(ranks: Communicator, pause: stopping.Paused | None) -> None:
    """If one rank stops early, all do; but not before the others' trials could save."""
    status = None if pause is None else pause.code
    if ranks.size > 1:
        with stopping.on_signals(ranks, can_save=True):
            statuses = rendezvous.all_gather_object(ranks, "the end of kd.sweep", status)
            put_off = job_state(ranks).stop_request
        status = next(filter(None, statuses), None)
        if put_off and not status:
            signal.raise_signal(put_off)
    if status:
        raise pause or stopping.Paused(status)


def _all_gather(ranks: Communicator, mine: dict[int, bytes]) -> dict[int, bytes]:
    message = np.frombuffer(pickle.dumps(mine), np.uint8)
    received = [np.empty(size, np.uint8) for size in ranks.all_gather_object(message.size)]
    ranks.all_to_all([message] * ranks.size, received)
    return {at: result for each in received for at, result in pickle.loads(each.data).items()}
