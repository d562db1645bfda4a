"""Measure how far starting, saving and restoring raise the peak memory above that of training.

The figure is the footprint of all ranks together, with what they share counted once. It fails if
any phase adds more than 15%.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from subprocess import PIPE

import numpy as np

import kelpdist as kd
from benchmarks import footprint, report
from benchmarks.arguments import positive
from kelpdist.launcher.mpirun import find_mpirun
from kelpdist.runtime.distributed.rendezvous import all_gather_object

MOST_ADDED = 0.15
MODELS = ("dense", "table")
_ROWS = 64


def job(kind: str, megabytes: int, folder: str) -> None:
    """One rank. After each phase, rank 0 names it, and waits until it has been measured."""

    def tell(text: str) -> None:
        everyones = all_gather_object(kd.comm.world(), "a phase", text)
        if kd.rank() == 0:
            print(*dict.fromkeys(everyones), flush=True)
            sys.stdin.readline()
        all_gather_object(kd.comm.world(), "the next phase", None)

    random, width = np.random.default_rng(0), int((megabytes * 1e6 / 8) ** 0.5)
    if kind == "dense":
        x = y = random.random((_ROWS, width), np.float32)
        layers = [kd.Input([width]), kd.layers.Dense(width, "relu"), kd.layers.Dense(width)]
    else:
        ids = megabytes * 10**6 // 256
        x, y = random.integers(ids, size=_ROWS), random.random((_ROWS, 64), np.float32)
        layers = [kd.Input([], "int64"), kd.layers.Embedding(ids, 64, partitioned=True)]
    model = kd.Sequential(layers)
    model.compile(kd.optimizers.Adam(lazy=kind == "table"), "mse", device="cpu")

    def fit(epochs: int, *callbacks: kd.callbacks.Callback) -> None:
        model.fit(x, y, _ROWS, epochs, verbose=0, callbacks=callbacks)

    is_rerun = bool(os.listdir(folder))
    tell(str(os.getpid()))
    if is_rerun:
        fit(2, kd.callbacks.Checkpoint(f"{folder}/fit"))
        return tell("resuming in a new job")
    fit(1)
    tell("starting")
    fit(3)
    tell("training")
    fit(1, kd.callbacks.Checkpoint(f"{folder}/fit"))
    path = kd.Saver().save(session := kd.Session(device="cpu"), f"{folder}/loop/model")
    model.save(f"{folder}/model")
    tell("saving")
    kd.Saver().restore(session, path)
    model.load_weights(f"{folder}/model")
    fit(1)
    tell("restoring")


def measure(kind: str, megabytes: int, ranks: int) -> dict[str, int]:
    """Each phase's peak in bytes."""
    peaks = {}
    with tempfile.TemporaryDirectory() as folder:
        call = f"job({kind!r}, {megabytes}, {folder!r})"
        line = [sys.executable, "-c", f"from benchmarks.saving_memory import job; {call}"]
        line = find_mpirun().command(line, ranks) if ranks > 1 else line
        for _ in "first", "rerun":
            with (
                subprocess.Popen(line, stdin=PIPE, stdout=PIPE, text=True, bufsize=1) as running,
                footprint.Watch([*map(int, running.stdout.readline().split())]) as watch,
            ):
                watch.peak()
                print(file=running.stdin)
                for phase in running.stdout:
                    peaks[phase.strip()] = watch.peak()
                    print(file=running.stdin)
            if running.returncode:
                raise SystemExit(f"The job failed with status {running.returncode}.")
    return peaks


def main(arguments: Sequence[str] | None = None) -> int:
    add = (parser := argparse.ArgumentParser(description=__doc__)).add_argument
    add("--ranks", type=positive(int), nargs="+", default=[1, 2], help="default: 1 2")
    add("--models", choices=MODELS, nargs="+", default=MODELS, help="default: both")
    add("--megabytes", type=positive(int), default=200, help="of the weights; default: 200")
    given = parser.parse_args(arguments)
    if reason := footprint.obstacle():
        parser.error(f"cannot measure memory: {reason}")
    rows, worst = [], 0.0
    for kind in given.models:
        for ranks in given.ranks:
            peaks = measure(kind, given.megabytes, ranks)
            training = peaks.pop("training")
            added = [peak / training - 1 for peak in peaks.values()]
            rows.append([kind, str(ranks), f"{training / 1e6:.0f}", *(f"{x:+.0%}" for x in added)])
            worst = max(worst, *added)
    print(report.markdown([["model", "ranks", "training, MB", *peaks], *rows]))
    return int(worst > MOST_ADDED)


if __name__ == "__main__":
    sys.exit(main())
