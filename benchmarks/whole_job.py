"""Time `kelpdist train` on MNIST from start to exit, in turns with DDP; and to its first step.

The figure is the median of the ratios within a round, after an untimed epoch of each job. Both have
the same model, initializer, optimizer and batch size, shuffle, read MNIST unpacked, and validate
after each epoch. DDP has the race's settings, indexes a tensor for its batches, starts without
torchrun and saves one checkpoint. kelpdist also writes its event file, pictures and, if matplotlib
is installed, charts.

The first step is timed in one process and on all ranks. A cold cache is an empty KELPDIST_CACHE, so
the kernels are built and MNIST is unpacked.
"""

import argparse
import gzip
import importlib.util
import json
import os
import re
import signal
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import numpy as np

from benchmarks import report
from benchmarks.arguments import check_json_file, positive
from benchmarks.commands import run_together
from benchmarks.contenders import CONTENDERS, allowed_cores, mpirun
from benchmarks.errors import RaceError
from benchmarks.heat import notice
from benchmarks.report import Data
from benchmarks.team import THREAD_VARIABLES
from kelpdist.data import idx, mnist
from kelpdist.errors import DataError

# The two draw different initial weights and orders.
TOLERANCE = 0.1
_TIMEOUT_SECONDS = 600.0

Starts = dict[int, dict[str, list[float]]]  # By the number of ranks and the cache, in seconds.


@dataclass(frozen=True)
class Jobs:
    """Each run gets a new folder in ``folder``, where kelpdist's warm cache is too."""

    data: str
    files: Sequence[Path]
    ranks: int
    folder: Path

    def kelpdist(self, epochs: int) -> Data:
        out = self._new_folder()
        command = [*mpirun(self.ranks), *self._train("kelpdist.train", out), "--epochs", epochs]
        return self._whole([command], self._environment(), out)

    def ddp(self, epochs: int) -> Data:
        out, (_, threads) = self._new_folder(), CONTENDERS["ddp"].shape(self.ranks)
        command = [sys.executable, "-m", "benchmarks.ddp_job", "--epochs", epochs, "--out", out]
        command += ["--train", self._unpacked(0), "--validation", self._unpacked(2)]
        command += ["--ranks", self.ranks, "--threads", threads]
        environment = self._environment() | dict.fromkeys(THREAD_VARIABLES, str(threads))
        return self._whole([[*command, "--rank", r] for r in range(self.ranks)], environment, out)

    def first_step(self, ranks: int, is_cold: bool) -> float:
        """The seconds until the last rank has made it. One rank starts without mpirun."""
        launcher = mpirun(ranks) if ranks > 1 else []
        command = [*launcher, *self._train("benchmarks.first_step", self._new_folder())]
        environment = self._environment(self._new_folder() if is_cold else None)
        done = run_together([command], environment, _TIMEOUT_SECONDS)
        if len(ends := re.findall(r"first step ended at ([\d.]+)", done.output)) != ranks:
            raise RaceError(f"{len(ends)} of {ranks} ranks made a first step.\n{done.output}")
        return max(map(float, ends)) - done.began

    def _train(self, module: str, out: Path) -> list[object]:
        place = ["--data-dir", self.files[0].parent] if self.data == "mnist" else []
        return [sys.executable, "-m", module, "--data", self.data, *place, "--out", out]

    def _unpacked(self, number: int) -> Path:
        if not (path := self.folder / f"images-{number}").exists():
            data = self.files[number].read_bytes()
            path.write_bytes(gzip.decompress(data) if data.startswith(idx.GZIP_MAGIC) else data)
        return path

    def _environment(self, cache: Path | None = None) -> dict[str, str]:
        """No limit on threads is left over from the user's shell, and no GPU races a processor."""
        kept = {name: value for name, value in os.environ.items() if name not in THREAD_VARIABLES}
        cache = cache or self.folder / "cache"
        return {"KELPDIST_DEVICE": "cpu", **kept, "KELPDIST_CACHE": str(cache)}

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def _whole(self, commands: list[list[object]], environment: dict[str, str], out: Path) -> Data:
        seconds = run_together(commands, environment, _TIMEOUT_SECONDS).seconds
        last = json.loads((out / "metrics.jsonl").read_text().splitlines()[-1])
        return {"seconds": seconds, "val_mse": last["val_mse"]}


def race_jobs(jobs: Jobs, epochs: int, rounds: int) -> Data:
    order = [jobs.kelpdist, jobs.ddp]
    notice("An untimed epoch of each, to fill the caches.")
    for job in order:
        job(1)
    runs: Data = {"kelpdist": [], "ddp": []}
    for number in range(rounds):
        notice(f"The whole job: round {number + 1} of {rounds}")
        for job in order:
            runs[job.__name__].append(job(epochs))
        check_errors(runs["kelpdist"][-1]["val_mse"], runs["ddp"][-1]["val_mse"])
        order.reverse()
    ours, theirs = ([run["seconds"] for run in runs[name]] for name in ("kelpdist", "ddp"))
    return {"epochs": epochs, "runs": runs, "speed": report.quartiles(np.divide(theirs, ours))}


def check_errors(ours: float, theirs: float) -> None:
    if not abs(ours - theirs) <= TOLERANCE * theirs:
        raise RaceError(
            f"The jobs end at a val_mse of {ours:.4g} in kelpdist and {theirs:.4g} in DDP, over "
            f"{TOLERANCE:.0%} apart. They do not do the same work."
        )


def time_starts(jobs: Jobs, rounds: int) -> Starts:
    notice(f"The first step: {rounds} rounds")
    seconds: Starts = {ranks: {"warm": [], "cold": []} for ranks in sorted({1, jobs.ranks})}
    for ranks in seconds:
        jobs.first_step(ranks, is_cold=False)
    for _ in range(rounds):
        for ranks, by_cache in seconds.items():
            for cache, times in by_cache.items():
                times.append(jobs.first_step(ranks, is_cold=cache == "cold"))
    return seconds


def job_table(result: Data) -> str:
    rows = [[f"{result['epochs']} epochs", "seconds", "val_mse"]]
    for name, runs in result["runs"].items():
        seconds = report.quartiles([run["seconds"] for run in runs])
        rows.append([name, report.cell(seconds, 1, ".2f"), f"{runs[-1]['val_mse']:.6f}"])
    speed = report.cell(result["speed"], 1, ".2f")
    return f"{report.markdown(rows)}\n\nFrom start to exit, kelpdist is {speed} times as fast.\n"


def start_table(seconds: Starts) -> str:
    rows = [["ranks", "seconds to the first step's end: warm cache", "cold cache"]]
    for ranks, by_cache in seconds.items():
        cells = (report.cell(report.quartiles(times), 1, ".2f") for times in by_cache.values())
        rows.append([str(ranks), *cells])
    return f"{report.markdown(rows)}\n"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.whole_job", description=__doc__)
    add, count = parser.add_argument, positive(int)
    add("--only", choices=["job", "start"], help="the whole job, or the time to the first step")
    add("--data", choices=["mnist", "mnist-sample"], default="mnist", help="default: %(default)s")
    add("--epochs", type=count, default=5, help="default: %(default)s")
    add("--ranks", type=count, default=allowed_cores(), help="default: the allowed cores")
    add("--rounds", type=count, default=5, help="default: %(default)s")
    add("--json", type=Path, metavar="FILE", help="also write every measurement here")
    given = parser.parse_args(arguments)
    check_json_file(parser, given.json)
    for name in ["kelpdist"] if given.only == "start" else ["kelpdist", "ddp"]:
        if missing := CONTENDERS[name].missing():
            parser.error(f"{missing} is not installed")

    results: Data = {"processor": report.processor(), "cores": allowed_cores()}
    results |= {"data": given.data, "ranks": given.ranks, "versions": _versions()}
    try:
        files = mnist.locate(mnist.MNIST, None) if given.data == "mnist" else mnist.SAMPLE_FILES
        print(_heading(results, given.rounds), flush=True)
        with tempfile.TemporaryDirectory(prefix="whole-job-") as folder:
            jobs = Jobs(given.data, [file.absolute() for file in files], given.ranks, Path(folder))
            if given.only != "start":
                results["job"] = race_jobs(jobs, given.epochs, given.rounds)
                print(job_table(results["job"]), flush=True)
            if given.only != "job":
                results["first step"] = time_starts(jobs, given.rounds)
                print(start_table(results["first step"]))
    except (RaceError, DataError) as error:
        notice(f"The measurement failed: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    if given.json:
        given.json.write_text(json.dumps(results, indent=2) + "\n")
    return 0


def _versions() -> dict[str, str]:
    """With matplotlib, kelpdist's job also draws charts."""
    present = filter(importlib.util.find_spec, ("numpy", "torch", "matplotlib"))
    return {package: metadata.version(package) for package in present}


def _heading(results: Data, rounds: int) -> str:
    versions = ", ".join(f"{package} {version}" for package, version in results["versions"].items())
    return (
        f"{results['processor']}, {results['cores']} cores; {results['data']} on "
        f"{results['ranks']} ranks, with {versions}. Medians of {rounds} rounds, with the "
        "quartiles in brackets.\n"
    )


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the jobs are ended.
    sys.exit(main())
