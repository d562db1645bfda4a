"""A GAN's generator step and a contrastive step, on two ranks against one thread.

    python -m benchmarks.splitting

It starts two ranks of one thread each. In turns, both train a model together, and the first trains
a copy of it alone while the second sleeps. The two must end with the same loss, to the bit.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np

import kelpdist as kd
from benchmarks.contenders import mpirun
from benchmarks.team import THREAD_VARIABLES

# A step's fetches, of which the first is the loss; and its feeds.
Step = tuple[list[kd.Tensor], dict[kd.Tensor, np.ndarray]]


def _network(*widths: int) -> kd.Sequential:
    hidden = [kd.layers.Dense(width, "relu") for width in widths[:-1]]
    return kd.Sequential([*hidden, kd.layers.Dense(widths[-1])])


def generator(rows: int) -> Step:
    """It has no feed at all."""
    generate, judge = _network(256, 512, 784), _network(512, 256, 1)
    fake = kd.tanh(generate(kd.random_normal([rows, 64])))
    loss = kd.reduce_mean(kd.ops.softplus(-judge(fake)))
    return [loss, kd.optimizers.Adam(1e-5).minimize(loss, var_list=generate.weights)], {}


def contrastive(rows: int) -> Step:
    """Two towers under CLIP's loss, with a softmax over the rows and one over the columns."""
    views = [kd.placeholder("float32", [None, 256]) for _ in range(2)]
    embedded = (_network(512, 128)(x) for x in views)
    a, b = (z / kd.norm(z, axis=1, keepdims=True) for z in embedded)
    logits, labels = a @ b.T / 0.1, kd.range(kd.shape(a)[0])
    entropy = kd.losses.softmax_cross_entropy
    loss = kd.reduce_mean(entropy(labels, logits) + entropy(labels, logits.T)) / 2
    data = np.random.default_rng(0).standard_normal((2, rows, 256), np.float32)
    return [loss, kd.optimizers.Adam(1e-5).minimize(loss)], dict(zip(views, data, strict=True))


def _burst(
    model: Callable[[int], Step], rows: int, steps: int, comm: object
) -> Callable[[], tuple[float, float]]:
    """Makes a function that trains on, and returns the seconds of a step and the last loss."""
    with kd.Graph().as_default():
        kd.set_seed(0)
        step, session = model(rows), kd.Session(device="cpu", comm=comm, strict=True)

    def run() -> tuple[float, float]:
        session.run(*step)  # Untimed: it compiles, or lines up the ranks.
        start = time.perf_counter()
        losses = [session.run(*step)[0] for _ in range(steps)]
        return (time.perf_counter() - start) / steps, float(losses[-1])

    return run


def _compare(model: Callable[[int], Step], rows: int, rounds: int, steps: int) -> None:
    from mpi4py import MPI

    world, times = MPI.COMM_WORLD, []
    together, alone = (_burst(model, rows, steps, comm) for comm in (world, MPI.COMM_SELF))
    for _ in range(rounds):
        split, loss = together()
        if world.rank == 0:
            whole, expected = alone()
            if loss != expected:
                raise RuntimeError(f"Two ranks got the loss {loss}, but one got {expected}.")
            times.append((whole, split))
        turn = world.Ibarrier()
        while not turn.Test():
            time.sleep(0.005)
    if world.rank == 0:
        one, two = (1e3 * statistics.median(each) for each in zip(*times, strict=True))
        low, middle, high = statistics.quantiles(whole / split for whole, split in times)
        print(
            f"{model.__name__}: {one:.2f} ms on one thread, {two:.2f} ms on two ranks: "
            f"{middle:.2f}× (quartiles {low:.2f} and {high:.2f})"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--batch-size", type=int, default=512, help="rows in a step")
    parser.add_argument("--rounds", type=int, default=15, help="turns of each side, at least 2")
    parser.add_argument("--steps", type=int, default=20, help="timed steps in a turn")
    options = parser.parse_args()
    if kd.size() == 1:
        command = [*mpirun(2), sys.executable, "-m", "benchmarks.splitting", *sys.argv[1:]]
        sys.exit(subprocess.call(command, env=os.environ | dict.fromkeys(THREAD_VARIABLES, "1")))
    for model in generator, contrastive:
        _compare(model, options.batch_size, options.rounds, options.steps)


if __name__ == "__main__":
    main()
