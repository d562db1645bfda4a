"""One trial of a sweep: a job of one rank, which starts as a new program would."""

import contextvars
import gc
import io
import pickle
import traceback
from collections.abc import Callable
from typing import Any

from kelpdist import comm, console
from kelpdist.comm.communicator import Communicator
from kelpdist.data.seeding import GlobalGenerators
from kelpdist.errors import TrialError
from kelpdist.graph.graph import Graph, as_trial, lent_to_trials
from kelpdist.graph.randomness import derive_key
from kelpdist.graph.tensor import Tensor
from kelpdist.layers import Layer
from kelpdist.training.stopping import Paused


def run_trial(fn: Callable[[Any], Any], trial: Any, name: str, seed: int) -> bytes:
    """The pickled result or ``TrialError``. It holds nothing of the trial's graph."""
    alone, world, lent = Communicator(), comm.world(), lent_to_trials()
    # It keeps this rank's share of the machine's cores and devices.
    alone.local_rank, alone.neighbours_cores = world.local_rank, world.neighbours_cores

    def isolated() -> bytes:
        comm.chosen_world.set(alone)
        try:
            with as_trial(seed, lent), (generators := GlobalGenerators()).restored():
                generators.seed(derive_key(seed, "trial"), 0)
                return _packed(fn(trial))
        except Paused:
            raise
        except (Exception, SystemExit) as error:
            return pickle.dumps(_reported(error, name))

    packed = contextvars.Context().run(isolated)
    gc.collect()  # A graph is full of cycles, and Python does not know how large its arrays are.
    return packed


def _reported(error: BaseException, name: str) -> TrialError:
    below_ours = error.__traceback__ and error.__traceback__.tb_next
    whole = "".join(traceback.format_exception(type(error), error, below_ours)).rstrip()
    console.notice(f"{name} failed:\n{whole}")
    return TrialError(f"{name} failed with {type(error).__name__}: {error}", whole)


def _refuse_graphs(value: Any) -> None:
    if isinstance(value, (Graph, Tensor, Layer)):
        raise TypeError(
            "A model or a tensor cannot leave its trial. Return model.get_weights() or "
            "predictions, or save the model to a file."
        )


def _packed(result: Any) -> bytes:
    """cloudpickle would bring another rank a copy of a script's class, and not the class itself."""
    import cloudpickle

    def by(pickler: type[pickle.Pickler]) -> bytes:
        guarded = type("Pickler", (pickler,), {"persistent_id": staticmethod(_refuse_graphs)})
        guarded(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(result)
        return file.getvalue()

    try:
        return by(pickle.Pickler)
    except (pickle.PicklingError, AttributeError):  # A lambda, or a class made in a function.
        return by(cloudpickle.Pickler)


def unpacked(packed: bytes, name: str) -> Any:
    try:
        return pickle.loads(packed)
    except Exception as error:
        return TrialError(f"The result of {name} cannot be unpickled: {error}")
