"""Compare the peak memory of kelpdist and DDP over all their processes, and at larger batches.

The figure is the sum of the proportional set sizes (PSS), with mpirun and without the C compiler,
so shared memory and libraries count once. Contenders run one at a time, and libraries count in full
even if another program has them open. It is read every few milliseconds, and the kernel's
high-water marks add the spikes in between.

Every rank holds two global batches, and copies its initial weights from numpy arrays. That can
decide the peak, so the peak in training, after the first four steps, is given too.
"""

import argparse
import json
import signal
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks import footprint, report
from benchmarks.arguments import check_json_file, positive
from benchmarks.contenders import CONTENDERS, Contender, allowed_cores
from benchmarks.errors import RaceError
from benchmarks.heat import notice
from benchmarks.report import Data
from benchmarks.team import Settings, Team
from benchmarks.workloads import WORKLOADS

FACTORS = (1, 4, 10)  # Of the batch.
_STEPS = 3
_OURS, _PEER = CONTENDERS["kelpdist"], CONTENDERS["ddp"]


def measure(contender: Contender, workload: str, settings: Settings) -> dict[str, int]:
    """Its peak in bytes from the start on, and in steps after the first few. It runs alone."""
    with (
        Team(contender, workload, settings) as team,
        footprint.Watch(footprint.with_launchers(team.gather())) as watch,
    ):
        team.ask("burst", _STEPS)
        early = watch.peak()
        team.ask("burst", _STEPS)
        training = watch.peak()
    return {"peak": max(early, training), "training": training}


def compare(name: str, settings: Settings, factors: Sequence[int]) -> Data:
    notice(f"{name}: measuring")
    rows = WORKLOADS[name](settings.scale, None).batch_size
    ours = {f: measure(_OURS, name, replace(settings, batch_size=f * rows)) for f in factors}
    return {"batch_size": rows, "ddp": measure(_PEER, name, settings), "kelpdist": ours}


def against_ddp(results: Data) -> str:
    rows = [["workload", "kelpdist", "DDP", "share", "in training: kelpdist", "DDP", "share"]]
    for name, result in results.items():
        rows.append([name])
        for phase in ("peak", "training"):
            ours, theirs = result["kelpdist"][1][phase], result["ddp"][phase]
            rows[-1] += [_megabytes(ours), _megabytes(theirs), f"{ours / theirs:.2f}"]
    return report.markdown(rows)


def growth(results: Data) -> str:
    """Growth is linear if a further batch costs as much late as early."""
    low, middle, high = FACTORS
    slopes = [f"each batch from {a} to {b}" for a, b in [(low, middle), (middle, high)]]
    rows = [["workload", *(f"{factor} × the batch" for factor in FACTORS), *slopes]]
    for name, result in results.items():
        a, b, c = (result["kelpdist"][factor]["training"] for factor in FACTORS)
        steps = (b - a) / (middle - low), (c - b) / (high - middle)
        rows.append([name, *map(_megabytes, (a, b, c)), *(f"{x / 1e6:.1f}" for x in steps)])
    return report.markdown(rows)


def _megabytes(count: int) -> str:
    return f"{count / 1e6:.0f}"


def main(arguments: Sequence[str] | None = None) -> int:
    known = [name for name, define in WORKLOADS.items() if not define(1, None).one_process]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.memory", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="workload", help=f"{', '.join(known)} (default: all)")
    add("--ranks", type=positive(int), default=allowed_cores(), help="default: the allowed cores")
    add("--scale", type=positive(float), default=1.0, help="multiplies the hidden widths")
    add("--no-growth", action="store_true", help="leave out the larger batches")
    add("--json", type=Path, metavar="FILE", help="also write every measurement here")
    given = parser.parse_args(arguments)
    if unknown := [name for name in given.workloads if name not in known]:
        parser.error(f"there is no workload '{unknown[0]}'; choose from {', '.join(known)}")
    check_json_file(parser, given.json)
    if missing := _OURS.missing() or _PEER.missing():
        parser.error(f"{missing} is not installed")
    if reason := footprint.obstacle():
        parser.error(f"cannot measure memory: {reason}")

    # Two batches: the race's many would be most of what a small model's ranks hold.
    settings = Settings(given.ranks, given.scale, batches=2)
    factors = FACTORS[:1] if given.no_growth else FACTORS
    try:
        results = {name: compare(name, settings, factors) for name in given.workloads or known}
    except RaceError as error:
        notice(f"The measurement failed: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    print(f"Peak MB over all processes of {given.ranks} ranks.\n\n{against_ddp(results)}")
    if not given.no_growth:
        print(f"\nkelpdist's MB in training, at larger batches.\n\n{growth(results)}")
    if given.json:
        whole = report.new_report(settings) | {"workloads": results}
        given.json.write_text(json.dumps(whole, indent=2) + "\n")
    return 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the workers are ended.
    sys.exit(main())
