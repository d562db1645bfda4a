"""What the embedding workload sends and holds on many ranks, and what a longer table costs.

python -m benchmarks.tables counts
python -m benchmarks.tables times            # also under mpirun, and with --partitioned
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable

import kelpdist as kd
from benchmarks.frameworks.with_kelpdist import embedding as build_model
from benchmarks.workloads import Workload, embedding
from kelpdist import comm
from kelpdist.comm.threads import run_on_threads
from kelpdist.ops.partitioned import PartitionedVariable

ROWS_A_RANK, ROUNDS, STEPS_A_BURST = 512, 15, 64


def trainer(workload: Workload, partitioned: bool) -> Callable[[], object]:
    inputs, loss = build_model(workload, partitioned, given=False)
    fetches = [kd.optimizers.SGD(workload.learning_rate).minimize(loss), loss]
    session, batches = kd.Session(device="cpu", strict=True), itertools.cycle(workload.batches())
    return lambda: session.run(fetches, dict(zip(inputs, next(batches), strict=True)))


def count(ranks: int, partitioned: bool) -> tuple[int, int]:
    """The most bytes that any rank sends in a step, and the most of the table that any holds."""

    def program() -> tuple[int, int]:
        step, meter = trainer(embedding(1, ROWS_A_RANK * ranks), partitioned), comm.world().meter
        step()  # The first also sends the initial values.
        before = meter.bytes_sent
        step()
        table = kd.trainable_variables()[0]
        if isinstance(table, PartitionedVariable):
            table = table.part(kd.rank(), ranks)
        return meter.bytes_sent - before, table.storage.array.nbytes

    sent, held = zip(*run_on_threads(program, ranks, timeout=600), strict=True)
    return max(sent), max(held)


def print_counts() -> None:
    rows, width = embedding(1, None).shapes[0]
    print("| ranks | table | MB sent by a rank | of a dense all-reduce | MB of table on a rank |")
    print("| --- | --- | --- | --- | --- |")
    # As threads, 16 replicas would take 4 GB of one process.
    for partitioned, counts in (False, (2, 4)), (True, (2, 4, 8, 16)):
        for ranks in counts:
            sent, held = count(ranks, partitioned)
            dense = 2 * (ranks - 1) / ranks * rows * width * 4
            kind = "partitioned" if partitioned else "replicated"
            print(f"| {ranks} | {kind} | {sent / 1e6:.2f} | {sent / dense:.2%} | {held / 1e6:g} |")


def print_times(rows: int, partitioned: bool) -> None:
    steps = [trainer(embedding(1, None, length), partitioned) for length in (rows, 10 * rows)]

    def burst(step: Callable[[], object]) -> float:
        start = time.perf_counter()
        for _ in range(STEPS_A_BURST):
            step()
        return (time.perf_counter() - start) / STEPS_A_BURST

    _, *rounds = ([burst(step) for step in steps] for _ in range(ROUNDS + 1))
    short, long = (1e3 * statistics.median(each) for each in zip(*rounds, strict=True))
    ratio = statistics.median(b / a for a, b in rounds)
    kd.print(
        f"A step takes {short:.2f} ms with {rows:,} rows and {long:.2f} ms with {10 * rows:,}. "
        f"The median ratio within a round is {ratio:.2f}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["counts", "times"])
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the shorter table to time")
    parser.add_argument("--partitioned", action="store_true", help="time partitioned tables")
    options = parser.parse_args()
    if options.what == "counts":
        print_counts()
    else:
        print_times(options.rows, options.partitioned)
