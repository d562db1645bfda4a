"""``kelpdist doctor``: what training here would use, whether it works, and how to mend it."""

import argparse
import os
import re
import textwrap
from collections.abc import Sequence

from kelpdist import comm, console
from kelpdist.comm.watchdog import set_timeout
from kelpdist.errors import KelpError
from kelpdist.launcher.diagnostics import Finding, Level, examine, spans
from kelpdist.launcher.function import launch
from kelpdist.launcher.self_test import self_test
from kelpdist.runtime.distributed import rendezvous

_TIMEOUT_SECONDS = 120
_INDENT, _WIDTH = 13, 100


def declare(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Show the MPI library and launcher, binding, threads, BLAS, C compiler, kernel cache,\n"
        "OpenCL devices and bfloat16 instructions. Then train a small model, in one process and\n"
        "on two ranks, and compare the weights with numpy's. Under mpirun or `kelpdist launch`,\n"
        "it says each thing once, shows where the ranks differ, and trains on all of them.\n\n"
        "Each finding comes with its fix:\n\n"
        "  warning  Training works but could be faster: no MPI or no C compiler, more ranks than\n"
        "           cores, little room in /dev/shm. The exit status stays 0.\n"
        "  fault    The launcher and the library come from different MPIs, hosts have different\n"
        "           versions of kelpdist, the device cannot be opened, or the test fails. The\n"
        "           exit status is 1."
    )
    parser.set_defaults(command=doctor)


def doctor(options: argparse.Namespace) -> int:
    if not os.environ.get("KELPDIST_TIMEOUT"):
        set_timeout(_TIMEOUT_SECONDS)
    world = comm.world()
    found = _report(examine(world.neighbours_cores, is_in_job=world.size > 1))
    if len({each.text.partition(",")[0] for each in found if each.topic == "kelpdist"}) > 1:
        fix = "Install the same version on every host."
        found += _report([Finding("kelpdist", "the versions differ", Level.FAULT, fix)])
    if not _count(found, Level.FAULT):
        found += _report([self_test()])
    launcher = next((each for each in found if each.topic == "launcher"), None)
    if launcher is not None and launcher.level == Level.FINE and not _count(found, Level.FAULT):
        found += _report([_test_on_two_ranks()])
    faults, warnings = _count(found, Level.FAULT), _count(found, Level.WARNING)
    console.print(f"\n{_amount(faults, 'fault')}, {_amount(warnings, 'warning')}")
    return 1 if faults else 0


def _test_on_two_ranks() -> Finding:
    try:
        return launch(self_test, n=2)
    except KelpError as error:
        return Finding("self-test", "failed on 2 ranks", Level.FAULT, str(error))


def _report(mine: Sequence[Finding]) -> list[Finding]:
    """Prints all ranks' findings, each once, and returns them."""
    world = comm.world()
    ranks_with: dict[Finding, list[int]] = {}
    for rank, findings in enumerate(rendezvous.all_gather_object(world, "kelpdist doctor", mine)):
        for fields in findings:
            ranks_with.setdefault(Finding(*fields), []).append(rank)
    for topic in dict.fromkeys(finding.topic for finding in ranks_with):
        alike = [finding for finding in ranks_with if finding.topic == topic]
        for at, finding in enumerate(alike):
            ranks = ranks_with[finding]
            who = f"rank{'s' * (len(ranks) > 1)} {spans(ranks)}: " * (len(ranks) < world.size)
            console.print(f"{'' if at else topic:{_INDENT}}{who}{finding.text}")
            # Ranks that differ in a detail may still need the same fix.
            if finding.fix and all(later.fix != finding.fix for later in alike[at + 1 :]):
                _print_fix(finding)
    return list(ranks_with)


def _print_fix(finding: Finding) -> None:
    label = {Level.WARNING: "  warning:", Level.FAULT: "  FAULT:"}.get(Level(finding.level), "")
    # A command stays on one line, to be copied.
    fix = re.sub("`.*?`", lambda command: command[0].replace(" ", "\0"), finding.fix)
    lines = textwrap.wrap(fix, _WIDTH - _INDENT, break_long_words=False, break_on_hyphens=False)
    console.print(label.ljust(_INDENT) + f"\n{'':{_INDENT}}".join(lines).replace("\0", " "))


def _count(findings: Sequence[Finding], level: Level) -> int:
    return len({(each.topic, each.fix) for each in findings if each.level == level})


def _amount(count: int, noun: str) -> str:
    return f"{count or 'no'} {noun}{'s' * (count != 1)}"
