"""``steps_per_epoch``: epochs of one length, cut from one pass over the data after another."""

import itertools
from collections.abc import Generator, Iterator, Mapping
from typing import Any

from kelpdist import checks, console
from kelpdist.graph.sites import user_site
from kelpdist.training.batches import Batch, Batches


class FixedEpochs(Batches):
    """An epoch goes on where the last one ended. Its ``order`` is a pass and a place in it."""

    def __init__(self, steps: int, *arguments: Any) -> None:
        self._steps = checks.whole_number("steps_per_epoch", steps)
        super().__init__(*arguments)
        self._pass = self._taken = 0
        self._order: dict[str, int] | None = None  # Of the pass that is under way.
        self._batches = self._pass_after_pass()

    def count(self) -> int:
        return self._steps

    def settings(self) -> dict[str, int]:
        return super().settings() | {"steps_per_epoch": self._steps}

    def order(self) -> dict[str, int]:
        order = super().order() if self._order is None else self._order
        return {"epoch": self._pass, **order, "taken": self._taken}

    def begin_pass(self, epoch: int) -> dict[str, int]:
        return self.order()

    def go_to(self, order: Mapping[str, int]) -> None:
        self.close()
        self._pass, self._taken = order["epoch"], order.get("taken", 0)
        if "taken" not in order and (count := self._batches_in_a_pass()):  # An `initial_epoch`.
            self._pass, self._taken = divmod(order["epoch"] * self._steps, count)
        super().go_to({**order, "epoch": self._pass})
        self._order, self._batches = None, self._pass_after_pass()

    def skipping(self, count: int) -> Iterator[Batch]:
        done = count
        for batch in itertools.islice(self._batches, count, self._steps):
            done += 1
            yield batch
        if 0 < done < self._steps:
            console.warn(
                f"The data was used up after {done} of the epoch's {self._steps} steps. Lower "
                "steps_per_epoch, or pass something that can start again, such as a DataLoader.",
                user_site(),
            )

    def close(self) -> None:
        self._batches.close()

    def _pass_after_pass(self) -> Generator[Batch, None, None]:
        while True:
            self._order = super().begin_pass(self._pass)
            for batch in super().skipping(self._taken):
                self._taken += 1
                yield batch
            if not self._taken:
                return
            self._pass, self._taken, self._order = self._pass + 1, 0, None
