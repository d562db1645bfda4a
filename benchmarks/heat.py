"""The race on one workload: first the losses are compared, then the contenders take turns."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np

from benchmarks.contenders import Contender
from benchmarks.errors import RaceError
from benchmarks.team import Settings, Team

CHECKED_STEPS = 5
TOLERANCE = 1e-4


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


def notice(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def run_heat(
    workload: str, contenders: Sequence[Contender], settings: Settings
) -> dict[str, Record]:
    with ExitStack() as stack:
        notice(f"{workload}: starting {', '.join(contender.name for contender in contenders)}")
        teams = {c.name: stack.enter_context(Team(c, workload, settings)) for c in contenders}
        records = {name: _first_steps(team) for name, team in teams.items()}
        check_losses(workload, {name: r.losses for name, r in records.items() if r.losses})

        notice(f"{workload}: timing {settings.rounds} rounds")
        steps = {name: _steps_in_burst(team, settings.burst) for name, team in teams.items()}
        order = list(teams)
        for _ in range(settings.rounds):
            for name in order:
                seconds = _seconds_a_step(teams[name], steps[name])
                records[name].step_seconds.append(seconds * records[name].time_factor)
                steps[name] = max(1, round(settings.burst / seconds))
            order.append(order.pop(0))  # No one is always first.
        for name, team in teams.items():
            if output := team.output():
                notice(f"{name} printed:\n{output}")
    return records


def check_losses(workload: str, losses: dict[str, list[float]]) -> None:
    """Every two contenders must agree at every step. NaN agrees with nothing."""
    if losses and not loss_difference(list(losses.values())) <= TOLERANCE:
        rows = (f"\n  {n:16}" + "".join(f"{x:14.7g}" for x in row) for n, row in losses.items())
        raise RaceError(
            f"The losses on {workload} differ by more than {TOLERANCE:g} of their size, from the "
            f"same weights and batches. The contenders do not do the same work:{''.join(rows)}"
        )


def loss_difference(losses: Sequence[Sequence[float]]) -> float:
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
    return Record(contender.role, team.size, team.threads, versions, factor, losses)


def _seconds_a_step(team: Team, steps: int) -> float:
    return max(reply["seconds"] for reply in team.ask("burst", steps)) / steps


def _steps_in_burst(team: Team, burst: float) -> int:
    """Found by ever longer bursts, which also warm the contender up."""
    steps = 1
    while (seconds := _seconds_a_step(team, steps)) * steps < burst / 3:
        steps *= 4
    return max(1, round(burst / seconds))
