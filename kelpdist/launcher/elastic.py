"""Chooses the hosts for each start of a job, which may go on without those that have died."""

from collections.abc import Callable, Iterable, Sequence

from kelpdist import console
from kelpdist.errors import RankError
from kelpdist.launcher import hosts, reach
from kelpdist.launcher.hosts import Slot


class HostChooser:
    """``find_faults`` tries hosts. Without ``min_ranks``, the job needs all of its first slots."""

    def __init__(
        self,
        listed: Sequence[Slot],
        ranks: int,
        min_ranks: int | None,
        find_faults: Callable[[Iterable[str]], dict[str, str]],
    ) -> None:
        self._listed, self._ranks, self._min_ranks = listed, ranks, min_ranks
        self._find_faults = find_faults
        self._latest = hosts.fill(listed, ranks)

    def choose(self) -> list[Slot]:
        """Each rank's slot. All hosts are tried anew, so one that has come back is used again."""
        if self._min_ranks is None:
            if faults := self._find_faults(slot.host for slot in self._latest):
                raise RankError(
                    f"The job cannot start on every host:{reach.listed(faults)}\nEach must let "
                    "`ssh HOST true` in with no question, and have the same folder and programs as "
                    "this one. Mend those above, leave them out of the list, or pass --min-ranks "
                    "to go on without them."
                )
            return self._latest
        faults = self._find_faults(slot.host for slot in self._listed)
        slots = hosts.fill(self._listed, self._ranks, without=faults)
        if len(slots) < self._min_ranks:
            raise RankError(
                f"Only {len(slots)} of {self._ranks} ranks can start, and --min-ranks is "
                f"{self._min_ranks}:{reach.listed(faults)}\nMend those hosts, or lower --min-ranks."
            )
        # Rank 0 stays where it is while it can, as the checkpoints may be on that host alone.
        first = self._latest[0].host
        slots.sort(key=lambda slot: slot.host != first)
        going_on = f"Going on with {len(slots)} of {self._ranks} ranks"
        if faults:
            console.notice(f"{going_on}, without:{reach.listed(faults)}")
        elif len(slots) > len(self._latest):
            console.notice(f"{going_on}, as all hosts are back.")
        if slots[0].host != first:
            console.notice(
                f"Rank 0 moves from {first} to {slots[0].host}. Unless these share the folder of "
                "the checkpoints, the training starts over."
            )
        self._latest = slots
        return slots
