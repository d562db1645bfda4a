"""Time two hosts of one thread against one such host, and compare with the estimate of explain."""

import argparse
import re
import statistics
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

import kelpdist as kd
from benchmarks import report, two_hosts
from benchmarks.arguments import positive
from benchmarks.contenders import CONTENDERS, allowed_cores
from benchmarks.errors import RaceError
from benchmarks.frameworks import with_kelpdist
from benchmarks.heat import notice, take_turns
from benchmarks.team import Settings, Team
from benchmarks.workloads import WORKLOADS, Workload
from kelpdist.runtime.speed import measured_speed

USUAL_WORKLOADS = "autoencoder", "mlp", "cnn", "lstm", "gpt", "resnet"
COLUMNS = "workload", "Mbit/s", "speed over one host's", "ms a step", "estimate", "split"


def estimate(workload: Workload, megabits: float) -> float:
    """The milliseconds that ``explain`` expects a step to take on two hosts."""
    measured_speed.cache_clear()  # As in a new process: a machine's speed drifts.
    with kd.Graph().as_default(), threadpool_limits(1):
        inputs, loss = with_kelpdist.MODELS[workload.name](workload)
        fetches = [with_kelpdist.optimizer_of(workload).minimize(loss), loss]
        feeds = dict(zip(inputs, (*workload.batches(1)[0], True), strict=False))
        text = kd.Session(device="cpu").explain(fetches, feeds, hosts=2, link=megabits)
    return float(re.findall(r"^ +2 hosts +([\d,.]+) ms", text, re.M)[0].replace(",", ""))


def rows_of(name: str, links: Sequence[float], settings: Settings) -> Iterator[list[str]]:
    with ExitStack() as stack:
        teams = {"one": stack.enter_context(Team(CONTENDERS["kelpdist-thread"], name, settings))}
        teams["one"].ask("check", 1)
        for link in links:
            team = Team(CONTENDERS["kelpdist"], name, replace(settings, link=link))
            team.threads = 1
            teams[str(link)] = stack.enter_context(team)
            team.ask("check", 1)  # One after another, as each measures its link and its speed.
        times = take_turns(teams, settings)
        is_whole = {link: "whole batch" in teams[str(link)].output() for link in links}
    workload = WORKLOADS[name](settings.scale, settings.batch_size)
    for link in links:
        speed = report.cell(report.quartiles(np.divide(times["one"], times[str(link)])), 1, ".2f")
        step = f"{1e3 * statistics.median(times[str(link)]):.3g}"
        split = "no" if is_whole[link] else "yes"
        yield [name, f"{link:g}", speed, step, f"{estimate(workload, link):.3g}", split]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hosts", description=__doc__)
    add, count, amount = parser.add_argument, positive(int), positive(float)
    add("workloads", nargs="*", metavar="workload", help=f"default: {', '.join(USUAL_WORKLOADS)}")
    add("--links", type=amount, nargs="+", default=[1000, 10_000], metavar="MBIT")
    add("--scale", type=amount, default=Settings.scale, help="multiplies the hidden widths")
    add("--batch-size", type=count, help="the global batch (default: the workload's own)")
    add("--rounds", type=count, default=Settings.rounds, help="default: %(default)s")
    add("--burst", type=amount, default=Settings.burst, help="seconds a turn (%(default)s)")
    given = parser.parse_args(arguments)
    if unknown := [name for name in given.workloads if name not in WORKLOADS]:
        parser.error(f"there is no workload '{unknown[0]}'; choose from {', '.join(WORKLOADS)}")
    if reason := "it takes two cores" if allowed_cores() < 2 else two_hosts.obstacle():
        parser.error(f"cannot make two hosts: {reason}")
    settings = Settings(2, given.scale, given.batch_size, given.rounds, given.burst)
    rows: list[Sequence[str]] = [COLUMNS]
    try:
        for name in given.workloads or USUAL_WORKLOADS:
            notice(f"{name}: timing {settings.rounds} rounds")
            rows += rows_of(name, given.links, settings)
    except RaceError as error:
        notice(f"The benchmark failed: {error}")
        return 1
    print(report.markdown(rows))
    return 0


if __name__ == "__main__":
    sys.exit(main())
