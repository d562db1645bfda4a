"""Race kelpdist against PyTorch, JAX and the floor, and print the result as Markdown."""

import argparse
import json
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import report, two_hosts
from benchmarks.arguments import check_json_file, positive
from benchmarks.contenders import CONTENDERS, Contender, allowed_cores, usual_contenders
from benchmarks.errors import RaceError
from benchmarks.heat import notice, run_heat
from benchmarks.team import Settings
from benchmarks.workloads import WORKLOADS, workload_of


def race(
    workloads: Sequence[str],
    contenders: Sequence[Contender],
    settings: Settings,
    json_file: Path | None = None,
) -> None:
    installed = []
    for contender in contenders:
        if missing := contender.missing():
            notice(f"Leaving out {contender.name}: {missing} is not installed.")
        else:
            installed.append(contender)
    results = report.new_report(settings)
    for name in workloads:
        workload = workload_of(name, settings.scale, settings.batch_size)
        if not (runners := [contender for contender in installed if contender.runs(workload)]):
            notice(f"Leaving out {name}: none of the contenders runs it.")
            continue
        result = report.summarize(workload, run_heat(name, runners, settings))
        if not results["workloads"]:
            print(report.heading(results))
        print(report.table(name, result), flush=True)
        results["workloads"][name] = result
        if json_file is not None:  # After each workload, so that a later failure loses nothing.
            json_file.write_text(json.dumps(results, indent=2) + "\n")
    if not results["workloads"]:
        raise RaceError("Nothing was run. Choose other workloads or --contenders.")
    print(report.overview(results), end="")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    given = parser.parse_args(arguments)
    workloads = list(dict.fromkeys(given.workloads or WORKLOADS))
    names = list(dict.fromkeys(given.contenders.split(","))) if given.contenders else []
    for kind, chosen, known in ("workload", workloads, WORKLOADS), ("contender", names, CONTENDERS):
        if unknown := [name for name in chosen if name not in known]:
            parser.error(f"there is no {kind} '{unknown[0]}'; choose from {', '.join(known)}")
    for name in workloads:
        workload = WORKLOADS[name](given.scale, given.batch_size)
        if not workload.one_process and workload.batch_size < given.ranks:
            parser.error(f"{name} needs a row for each of {given.ranks} ranks; raise --batch-size")
    check_json_file(parser, given.json)
    if given.link and (reason := "it takes two ranks" if given.ranks < 2 else two_hosts.obstacle()):
        parser.error(f"cannot use --link: {reason}")
    settings = Settings(
        given.ranks,
        given.scale,
        given.batch_size,
        given.rounds,
        given.burst,
        given.timeout,
        given.link,
    )
    try:
        contenders = [CONTENDERS[name] for name in names or usual_contenders()]
        race(workloads, contenders, settings, given.json)
    except RaceError as error:
        notice(f"The race failed: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.race", description=__doc__)
    add, count, amount = parser.add_argument, positive(int), positive(float)
    add("workloads", nargs="*", metavar="workload", help=f"{', '.join(WORKLOADS)} (default: all)")
    add("--contenders", help=f"some of {','.join(CONTENDERS)} (default: all; OpenCL only on a GPU)")
    add("--ranks", type=count, default=allowed_cores(), help="default: the allowed cores")
    add("--scale", type=amount, default=Settings.scale, help="multiplies the hidden widths")
    add("--batch-size", type=count, help="the global batch (default: the workload's own)")
    add("--rounds", type=count, default=Settings.rounds, help="default: %(default)s")
    add("--burst", type=amount, default=Settings.burst, help="seconds a turn (%(default)s)")
    add("--timeout", type=amount, default=Settings.timeout, help="seconds an answer (%(default)s)")
    add("--link", type=amount, metavar="MBIT", help="put the ranks on two hosts, MBIT/s apart")
    add("--json", type=Path, metavar="FILE", help="also write every measurement here")
    return parser


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the workers are ended.
    sys.exit(main())
