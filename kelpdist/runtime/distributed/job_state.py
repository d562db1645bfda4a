"""What the ranks of a job keep track of together, whichever session they run."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kelpdist.comm.communicator import Communicator


class JobState:
    """A rank's requests travel in its next header, so all ranks agree on them at the same step."""

    def __init__(self) -> None:
        # How many runs that change variables the ranks have made together.
        self.updates = 0
        # The number of the signal on which this rank wants to stop, and on which any did; or 0.
        self.stop_request = self.agreed_stop = 0
        # The same for a checkpoint that needs all ranks. Only rank 0's request counts.
        self.save_request = self.agreed_save = False
        self._steps_done: Callable[[], int] | None = None

    @property
    def current_step(self) -> int:
        """The number that messages give the step under way, from 1."""
        return (self._steps_done() if self._steps_done else self.updates) + 1

    @contextmanager
    def steps_counted_by(self, steps_done: Callable[[], int]) -> Iterator[None]:
        """Let messages use a training loop's count, which goes on from a checkpoint's."""
        before, self._steps_done = self._steps_done, steps_done
        try:
            yield
        finally:
            self._steps_done = before


_states: weakref.WeakKeyDictionary[Communicator, JobState] = weakref.WeakKeyDictionary()


def job_state(comm: Communicator) -> JobState:
    return _states.get(comm) or _states.setdefault(comm, JobState())
