"""The race on one workload: first the losses are compared, then the contenders take turns."""

import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np

from benchmarks.contenders import Contender
from benchmarks.errors import RaceError
from benchmarks.team import Settings, Team
from benchmarks.workloads import WORKLOADS, Workload

CHECKED_STEPS = 5
TOLERANCE = 1e-4
_BFLOAT16_ROUNDING = 2**-8  # The largest relative error of one rounding.

Losses = dict[str, list[float]]  # By contender.


@dataclass
class Record:
    """What was measured of one contender."""

    role: str
    processes: int
    threads: int
    versions: dict[str, str]
    time_factor: float
    losses: list[float] | None
    step_seconds: list[float] = field(default_factory=list)  # One for each round.
    bfloat16: bool = False


def notice(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def run_heat(
    workload: str, contenders: Sequence[Contender], settings: Settings
) -> dict[str, Record]:
    with ExitStack() as stack:
        notice(f"{workload}: starting {', '.join(contender.name for contender in contenders)}")
        teams = {c.name: stack.enter_context(Team(c, workload, settings)) for c in contenders}
        records = {name: _first_steps(team) for name, team in teams.items()}
        float32, bfloat16 = losses_of(records)
        check_losses(workload, float32)
        if bfloat16:
            tolerance = bfloat16_tolerance(WORKLOADS[workload](settings.scale, settings.batch_size))
            check_losses(workload, float32 | bfloat16, tolerance)

        notice(f"{workload}: timing {settings.rounds} rounds")
        for name, seconds in take_turns(teams, settings).items():
            records[name].step_seconds = [each * records[name].time_factor for each in seconds]
        for name, team in teams.items():
            if output := team.output():
                notice(f"{name} printed:\n{output}")
    return records


def take_turns(teams: Mapping[str, Team], settings: Settings) -> dict[str, list[float]]:
    """Each team's seconds a step, in each round."""
    steps = {name: _steps_in_burst(team, settings.burst) for name, team in teams.items()}
    order, times = list(teams), {name: list[float]() for name in teams}
    for _ in range(settings.rounds):
        for name in order:
            times[name].append(seconds := _seconds_a_step(teams[name], steps[name]))
            steps[name] = max(1, round(settings.burst / seconds))
        order.append(order.pop(0))  # No one is always first.
    return times


def losses_of(records: Mapping[str, Record]) -> tuple[Losses, Losses]:
    """Those computed in float32, and those in bfloat16."""
    float32: Losses = {}
    bfloat16: Losses = {}
    for name, record in records.items():
        if record.losses:
            (bfloat16 if record.bfloat16 else float32)[name] = record.losses
    return float32, bfloat16


def bfloat16_tolerance(workload: Workload) -> float:
    """One label's loss may be off by several roundings. The mean of 64 or more is held to one."""
    ((*_, labels),) = workload.batches(1)
    return _BFLOAT16_ROUNDING * max(1.0, math.sqrt(64 / labels.size))


def check_losses(workload: str, losses: Losses, tolerance: float = TOLERANCE) -> None:
    """Every two contenders must agree at every step. NaN agrees with nothing."""
    if losses and not loss_difference(losses) <= tolerance:
        rows = (f"\n  {n:16}" + "".join(f"{x:14.7g}" for x in row) for n, row in losses.items())
        raise RaceError(
            f"The losses on {workload} differ by more than {tolerance:.2g} of their size, from the "
            f"same weights and batches. The contenders do not do the same work:{''.join(rows)}"
        )


def loss_difference(by_contender: Losses) -> float:
    losses = list(by_contender.values())
    with np.errstate(invalid="ignore"):
        size = np.maximum(np.abs(losses).max(axis=0), np.finfo(np.float32).tiny)
        return float(np.max(np.ptp(losses, axis=0) / size))


def _first_steps(team: Team) -> Record:
    contender, replies = team.contender, team.ask("check", CHECKED_STEPS)
    by_rank = [reply["losses"] for reply in replies]
    losses = None if contender.role == "floor" else by_rank[0]
    if contender.layout == "ranks":  # Each knows only its part of the loss.
        losses = np.sum(by_rank, axis=0).tolist()
    elif losses and not all(np.array_equal(other, losses, equal_nan=True) for other in by_rank):
        raise RaceError(f"The ranks of {contender.name} return different losses: {by_rank}")
    versions, factor = replies[0]["versions"], replies[0]["time_factor"]
    shape, bfloat16 = (team.size, team.threads), contender.variant == "bfloat16"
    return Record(contender.role, *shape, versions, factor, losses, bfloat16=bfloat16)


def _seconds_a_step(team: Team, steps: int) -> float:
    return max(reply["seconds"] for reply in team.ask("burst", steps)) / steps


def _steps_in_burst(team: Team, burst: float) -> int:
    """Found by ever longer bursts, which also warm the contender up."""
    steps = 1
    while (seconds := _seconds_a_step(team, steps)) * steps < burst / 3:
        steps *= 4
    return max(1, round(burst / seconds))
