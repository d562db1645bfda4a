"""The loader's speed against PyTorch's, and the memory and time of an epoch on an HDF5 file.

    python -m benchmarks.loader workers [--workers 0 1 2]
    python -m benchmarks.loader hdf5 [--gigabytes 4] [--ranks 4]

The files are made in a temporary folder, and deleted. Memory is measured as in benchmarks.memory.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import footprint

BATCH_SIZE, PICTURE = 64, (32, 32, 3)
HDF5_BATCH_SIZE, HDF5_ROW = 256, (64, 64)


class Costly:
    """An example is a fixed amount of arithmetic, so waiting for a core cannot pass for work."""

    def __init__(self, count: int, milliseconds: float) -> None:
        self.count, self.additions = count, 100_000
        took = min(self._time_of_one() for _ in range(20))
        self.additions = round(self.additions * milliseconds / 1e3 / took)

    def _time_of_one(self) -> float:
        began = time.process_time()
        self[0]
        return time.process_time() - began

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        sum(range(self.additions))
        return np.full(PICTURE, np.random.random(), np.float32), index


def measure_workers(counts: list[int], examples: int, turns: int) -> None:
    """Whole passes, from starting the workers to ending them, each with a new loader."""
    import torch

    import kelpdist as kd

    torch.set_num_threads(1)  # Or its idle threads would spin on the workers' cores.
    dataset = Costly(examples, milliseconds=1)

    def one_pass(loader: type, workers: int) -> float:
        began, seen = time.perf_counter(), 0
        for xs, ys in loader(dataset, BATCH_SIZE, shuffle=True, num_workers=workers):
            assert np.asarray(xs).shape[1:] == PICTURE
            seen += len(np.asarray(ys))
        assert seen == examples
        return time.perf_counter() - began

    loaders = [kd.data.DataLoader, torch.utils.data.DataLoader]
    print(f"{'workers':>7} {'kelpdist s':>10} {'PyTorch s':>10} {'ratio':>6}  range")
    for workers in counts:
        pairs = []
        for turn in range(turns):
            times = {each: one_pass(each, workers) for each in loaders[:: -1 if turn % 2 else 1]}
            pairs.append([times[each] for each in loaders])
        ours, theirs = map(statistics.median, zip(*pairs, strict=True))
        ratios = sorted(a / b for a, b in pairs)
        print(
            f"{workers:7} {ours:10.3f} {theirs:10.3f} {statistics.median(ratios):6.3f}  "
            f"{ratios[0]:.3f} to {ratios[-1]:.3f}",
            flush=True,
        )


def write_hdf5(path: Path, gigabytes: float) -> None:
    import h5py

    block = np.random.default_rng(0).standard_normal((1024, *HDF5_ROW), np.float32)
    rows = round(gigabytes * 1e9 / block.nbytes) * len(block)
    with h5py.File(path, "w") as file:
        x = file.create_dataset("x", (rows, *HDF5_ROW), np.float32)
        for start in range(0, rows, len(block)):
            x[start : start + len(block)] = block
        file["y"] = np.resize(block[:, 0, 0] > 0, rows).astype(np.int64)


def train_on_hdf5(path: str) -> None:
    """Rank 0 prints the ranks' processes, and later the seconds that a shuffled epoch took."""
    import os

    import h5py

    import kelpdist as kd
    from kelpdist import comm
    from kelpdist.runtime.distributed import rendezvous

    kd.print(json.dumps(rendezvous.all_gather_object(comm.world(), "the start", os.getpid())))
    model = kd.Sequential([kd.layers.Flatten(), kd.layers.Dense(32, "relu"), kd.layers.Dense(2)])
    model.compile("adam", kd.losses.SparseCategoricalCrossentropy(from_logits=True))
    with h5py.File(path) as file:
        x, y = file["x"], file["y"]
        model.fit(x[:HDF5_BATCH_SIZE], y[:HDF5_BATCH_SIZE], HDF5_BATCH_SIZE, verbose=0)  # Compiles.
        began = time.perf_counter()
        model.fit(x, y, HDF5_BATCH_SIZE, verbose=0)
    kd.print(time.perf_counter() - began)
    if kd.rank() == 0:
        input()  # All stay until their memory has been read.
    rendezvous.all_gather_object(comm.world(), "the end", None)


def epoch_on(path: Path, ranks: int) -> tuple[float, int]:
    """Its seconds, and the most bytes that the ranks and their launcher held together."""
    launcher = shutil.which("mpirun", path=str(Path(sys.executable).parent)) or "mpirun"
    command = [launcher, "-n", str(ranks), sys.executable, "-um", "benchmarks.loader", "rank", path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:
        with footprint.Watch(footprint.with_launchers(json.loads(job.stdout.readline()))) as watch:
            seconds, peak = float(job.stdout.readline()), watch.peak()
        job.communicate("\n")
    return seconds, peak


def measure_hdf5(folder: Path, gigabytes: float, ranks: int, turns: int) -> None:
    paths = folder / "tenth.h5", folder / "whole.h5"
    for path, size in zip(paths, (gigabytes / 10, gigabytes), strict=True):
        write_hdf5(path, size)
    results = [[epoch_on(path, ranks) for path in paths] for _ in range(turns)]
    rates = []
    for path, of_file in zip(paths, zip(*results, strict=True), strict=True):
        times, peaks = zip(*of_file, strict=True)
        size, seconds = path.stat().st_size / 1e9, statistics.median(times)
        rates.append(seconds / size)
        print(f"{size:.2f} GB: {seconds:.2f} s, {ranks} ranks hold {max(peaks) / 1e6:.0f} MB")
    print(f"time a byte, against a tenth of the size: {rates[1] / rates[0]:.2f}×")


def main() -> None:
    if sys.argv[1:2] == ["rank"]:
        return train_on_hdf5(sys.argv[2])
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["workers", "hdf5"])
    parser.add_argument("--turns", type=int, help="default: 15 for workers, 3 for hdf5")
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--examples", type=int, default=2048)
    parser.add_argument("--gigabytes", type=float, default=4.0)
    parser.add_argument("--ranks", type=int, default=4)
    options = parser.parse_args()
    if options.what == "workers":
        return measure_workers(options.workers, options.examples, options.turns or 15)
    if reason := footprint.obstacle():
        parser.error(f"cannot measure memory: {reason}")
    with tempfile.TemporaryDirectory() as folder:
        measure_hdf5(Path(folder), options.gigabytes, options.ranks, options.turns or 3)


if __name__ == "__main__":
    main()
