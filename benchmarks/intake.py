"""How fast a large table loads, and how much memory the ranks need for a large NPY file.

    python -m benchmarks.intake table [--rows 1000000]
    python -m benchmarks.intake npy [--gigabytes 2] [--ranks 4]

Each measurement runs in a new process. The files are made in a temporary folder, and deleted.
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

COLUMNS, NPY_WIDTH = 50, 1024


def write_table(path: Path, rows: int) -> None:
    """40 columns of fractions, 5 of whole numbers, 4 of words and a label; 1% of 5 is missing."""
    import pandas as pd

    rng = np.random.default_rng(0)
    for start in range(0, rows, 50_000):
        count = min(50_000, rows - start)
        part = {f"x{at}": rng.normal(size=count).round(4) for at in range(40)}
        for at in range(5):
            part[f"x{at}"][rng.random(count) < 0.01] = np.nan
            part[f"n{at}"] = rng.integers(1000, size=count)
        for name in ("a", "b", "c", "d", "label"):
            part[name] = rng.choice(["red", "green", "blue", "amber", "violet"], count)
        assert len(part) == COLUMNS
        pd.DataFrame(part).to_csv(path, mode="a", header=not start, index=False)


def peak_megabytes() -> float:
    """Unlike ``ru_maxrss``, this does not start at the parent's peak."""
    return kilobytes("/proc/self/status", "VmHWM") / 1e3


def kilobytes(file: str, field: str) -> int:
    lines = Path(file).read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def load_table(reader: str, path: str) -> None:
    import pandas as pd

    from kelpdist import intake

    memory, began, cpu = peak_megabytes(), time.perf_counter(), time.process_time()
    if reader == "pandas":
        pd.read_csv(path)
    else:
        next(iter(intake.read_training(path, targets=["label"]).train.loader(128)))[0].sum()
    wall, cpu = time.perf_counter() - began, time.process_time() - cpu
    print(json.dumps([wall, cpu, peak_megabytes() - memory]))


def measure_table(folder: Path, rows: int, turns: int) -> None:
    medians = {}
    print(f"{'rows':>10} {'reader':>9} {'seconds':>8} {'CPU s':>8} {'peak MB':>8}")
    for count in (rows // 10, rows):
        write_table(path := folder / f"{count}.csv", count)
        results: dict[str, list[list[float]]] = {"pandas": [], "kelpdist": []}
        for _ in range(turns):
            for reader, figures in results.items():
                figures.append(json.loads(run_again("load-table", reader, str(path))))
        for reader, figures in results.items():
            wall, cpu, memory = map(statistics.median, zip(*figures, strict=True))
            medians[count, reader] = np.array([wall, cpu, memory])
            print(f"{count:>10,} {reader:>9} {wall:8.2f} {cpu:8.2f} {memory:8.0f}", flush=True)
    ours = medians[rows, "kelpdist"]
    for what, other in (("pandas", (rows, "pandas")), ("a tenth", (rows // 10, "kelpdist"))):
        print(
            "against {}: time {:.2f}×, CPU {:.2f}×, memory {:.2f}×".format(
                what, *ours / medians[other]
            )
        )


def train_on_npy(path: str) -> None:
    """One shuffled epoch, after which all ranks look at their memory at the same time."""
    import kelpdist as kd
    from kelpdist import comm, intake
    from kelpdist.runtime.distributed import rendezvous

    data = intake.read_training(path, targets=["y.npy"])
    model = kd.Sequential([kd.Input(data.preparation.input_shape), kd.layers.Dense(2)])
    model.compile("sgd", kd.losses.SparseCategoricalCrossentropy(from_logits=True))
    assert data.validation is not None
    validation = data.validation.loader(2048)
    model.fit(data.train.loader(2048, shuffle=True), validation_data=validation, verbose=0)
    rendezvous.all_gather_object(comm.world(), "the end of the epoch", None)
    mine = kilobytes("/proc/self/smaps_rollup", "Pss") * 1024
    kd.print(sum(rendezvous.all_gather_object(comm.world(), "the measurement", mine)))


def measure_npy(folder: Path, gigabytes: float, ranks: int) -> None:
    """A small file shows what the ranks need in any case."""
    rng, held, sizes = np.random.default_rng(0), [], []
    for rows in (8192, int(gigabytes * 1e9) // (4 * NPY_WIDTH)):
        x = np.lib.format.open_memmap(folder / "x.npy", "w+", np.float32, (rows, NPY_WIDTH))
        for start in range(0, rows, 8192):
            rng.standard_normal(dtype=np.float32, out=x[start : start + 8192])
        np.save(folder / "y.npy", (x[:, 0] > 0).astype(np.int64))
        sizes.append(x.nbytes)
        del x  # A mapping here would take its share of the pages.
        launcher = shutil.which("mpirun", path=str(Path(sys.executable).parent)) or "mpirun"
        prefix = (launcher, "-n", str(ranks))
        held.append(int(run_again("train-on-npy", str(folder / "x.npy"), prefix=prefix)))
        print(
            f"a file of {sizes[-1] / 1e9:.2f} GB: {ranks} ranks hold {held[-1] / 1e9:.2f} GB (PSS)"
        )
    print(f"copies of the data: {(held[1] - held[0]) / (sizes[1] - sizes[0]):.2f}")


def run_again(*arguments: str, prefix: tuple[str, ...] = ()) -> str:
    command = [*prefix, sys.executable, "-m", "benchmarks.intake", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def main() -> None:
    inner = {"load-table": load_table, "train-on-npy": train_on_npy}
    if sys.argv[1:2] and sys.argv[1] in inner:
        return inner[sys.argv[1]](*sys.argv[2:])
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["table", "npy"])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--gigabytes", type=float, default=2.0)
    parser.add_argument("--ranks", type=int, default=4)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.what == "table":
            measure_table(Path(folder), options.rows, options.turns)
        else:
            measure_npy(Path(folder), options.gigabytes, options.ranks)


if __name__ == "__main__":
    main()
