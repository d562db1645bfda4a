"""What the guards against hangs and lost work cost on the autoencoder workload.

    mpirun -n 2 python -m benchmarks.guards

The same step is timed in turns without them, and with the checks for non-finite values and for
drift. Signals, exits and late ranks add nothing to a step: they ride on the header that every run
exchanges in any case. A checkpoint is timed by itself.
"""

import statistics
import tempfile
import time
from collections.abc import Sequence
from unittest import mock

import kelpdist as kd
from benchmarks import workloads
from benchmarks.frameworks import with_kelpdist
from kelpdist.ops.guards import require_finite
from kelpdist.runtime.faults import drift

ROUNDS, STEPS = 101, drift.PERIOD


def main() -> None:
    workload = workloads.autoencoder(1, None)
    (x,), loss = with_kelpdist.autoencoder(workload)
    optimizer = kd.optimizers.Adam(workload.learning_rate)
    pairs = optimizer.compute_gradients(loss)
    plain = [optimizer.apply_gradients(pairs), loss]
    guarded = [*plain, require_finite(loss, [g for g, _ in pairs if g is not None])]
    session, batches = kd.Session(), workload.batches()

    def seconds_a_step(fetches: Sequence[kd.Tensor]) -> float:
        start = time.perf_counter()
        for step in range(STEPS):
            session.run(fetches, {x: batches[step % len(batches)][0]})
        return (time.perf_counter() - start) / STEPS

    rounds = []
    for _ in range(ROUNDS):
        with mock.patch.object(drift, "check"):
            without = seconds_a_step(plain)
        rounds.append((without, seconds_a_step(guarded)))
    step = statistics.median(without for without, _ in rounds)
    low, middle, high = statistics.quantiles(b / a - 1 for a, b in rounds)
    kd.print(f"A step takes {1e3 * step:.3f} ms on {kd.size()} ranks.")
    kd.print(f"The checks add {middle:.1%} (quartiles {low:.1%} and {high:.1%}).")

    saves = []
    with tempfile.TemporaryDirectory(dir=".") as folder:
        for number in range(11):
            start = time.perf_counter()
            kd.Saver(max_to_keep=3).save(session, f"{folder}/step", number)
            saves.append(time.perf_counter() - start)
    save = statistics.median(saves)
    kd.print(f"A checkpoint takes {1e3 * save:.1f} ms, {save / 60:.2%} of a minute.")


if __name__ == "__main__":
    main()
