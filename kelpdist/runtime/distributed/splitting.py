"""Rank 0's say in how steps are divided: the user's ``KELPDIST_SPLIT``, and what it measured."""

import math
import os
import statistics
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from kelpdist import checks, console
from kelpdist.backends.precision import Precision
from kelpdist.compiler.computation import Computation
from kelpdist.compiler.costs import LARGE_WORK, Costs, Link, Speed, multiplications
from kelpdist.compiler.division import Division, batch_lengths, fastest_division
from kelpdist.compiler.plan import Plan
from kelpdist.compiler.target import Target, Way
from kelpdist.ops.partitioned import PartitionedVariable
from kelpdist.runtime.feeds import OwnRows, Value
from kelpdist.runtime.speed import measured_speed

_SETTINGS: dict[str, Way] = {
    "auto": "cheapest",
    "always": "cheapest",
    "never": "cheapest",
    "reduce": "reduce",
    "gather": "gather",
}
_FIRST_REVIEW = 8  # After so many steps.


class Policy(NamedTuple):
    setting: str
    costs: Costs

    @classmethod
    def from_lists(cls, setting: str, costs: Sequence[Sequence[float]]) -> "Policy":
        return cls(setting, Costs(Link(*costs[0]), Speed(*costs[1])))

    def applied_to(self, target: Target) -> Target:
        return replace(target, way=_SETTINGS[self.setting], costs=self.costs)

    def division(self, step: Computation, target: Target, plan: Plan, loading: float) -> Division:
        """``plan`` splits the step among all ranks."""
        must_split = any(isinstance(x, PartitionedVariable) for x in (*step.nodes, *step.updates))
        if must_split or not _is_exact(target) or self.setting not in ("auto", "never"):
            return Division(1, math.inf)
        if self.setting == "never":
            return Division(len(target.machine_sizes), math.inf)
        return fastest_division(step, target, plan, loading)

    def tell_of(self, step: Computation, division: Division, target: Target) -> None:
        if division.groups == 1:
            _tell_of_short_batch(step, target)
        elif self.setting == "auto":
            self._tell_of_groups(division, target)

    def _tell_of_groups(self, division: Division, target: Target) -> None:
        hosts = len(target.machine_sizes)
        useful = hosts // division.groups
        fewer, who = ("one host", "host") if useful == 1 else (f"{useful} hosts", "such group")
        console.notice_once(
            f"Over this link ({self.costs.link}), a step is no faster on {hosts} hosts than on "
            f"{fewer}, so each {who} computes the whole batch. The result is the same. Ask for "
            "fewer hosts, or take larger batches: `explain` estimates both.",
            topic="too many hosts",
        )


def _tell_of_short_batch(step: Computation, target: Target) -> None:
    rows = max(batch_lengths(step), default=target.size)
    if rows < target.size and sum(map(multiplications, step.nodes)) >= LARGE_WORK:
        console.notice_once(
            f"A batch of {rows} cannot be split among {target.size} ranks, so they repeat each "
            "other's work. The result is the same. Start fewer ranks, which then get more threads "
            "each, or take larger batches.",
            topic="too many ranks",
        )


def policy(
    target: Target, device: str, precision: Precision, link: Link | None, share: float = 1
) -> Policy:
    """A rank of the ``target`` has this ``share`` of the present one's speed."""
    setting = checks.among("KELPDIST_SPLIT", os.environ.get("KELPDIST_SPLIT") or "auto", _SETTINGS)
    if link is None or not _is_exact(target):
        return Policy(setting, Costs())
    return Policy(setting, Costs(link, measured_speed(device, precision).times(share)))


def _is_exact(target: Target) -> bool:
    """Whether no bit depends on how the work is divided. Only then may measurements steer that."""
    return target.tiling is not None and target.alike and not target.compresses


class Loading:
    """How long one rank would take to load a whole lazy batch, for one plan.

    The first batch is a poor guide, so the choice that rests on it is reviewed now and then.
    """

    def __init__(self) -> None:
        self.was_misjudged = False
        self._recent: deque[float] = deque(maxlen=_FIRST_REVIEW)
        self._count, self._next_review = 0, _FIRST_REVIEW
        self._assumed, self._step = 0.0, math.inf

    @property
    def lately(self) -> float:
        return statistics.median(self._recent or [0.0])

    def assume(self, seconds: float, step_seconds: float) -> None:
        self._assumed, self._step, self.was_misjudged = seconds, step_seconds, False

    def note(self, values: Sequence[Value]) -> None:
        self._recent.append(sum(x.seconds_for_all for x in values if isinstance(x, OwnRows)))
        self._count += 1
        if self._count == self._next_review:
            error = self.lately - self._assumed
            # Prefetching hides a loader while it keeps up, so later only a rise is believed.
            self.was_misjudged = (
                abs(error) if self._count == _FIRST_REVIEW else error
            ) > self._step / 4
            self._next_review *= _FIRST_REVIEW
