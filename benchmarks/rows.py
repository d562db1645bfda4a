"""Times softmax and the normalizations with their gradients, in turns with PyTorch, on one thread.

Both sides finish the forward pass before the backward pass starts, as in a network. They write the
result and all gradients, and neither pays for a copy from or to numpy.
"""

import argparse
import ctypes
import platform
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch.nn import functional

import kelpdist as kd
from benchmarks.workloads import NORM_EPSILON, Array

ROUNDS, SECONDS_A_BURST = 9, 0.02


class Case(NamedTuple):
    ours: Callable[[], Any]  # Makes a layer.
    theirs: Callable[..., torch.Tensor]  # Of the operand and the layer's weights.
    shapes: list[tuple[int, ...]]


CASES = {
    "softmax": Case(
        lambda: kd.layers.Activation("softmax"),
        lambda x: functional.softmax(x, -1),
        [(8192, 128), (1024, 1024), (256, 128), (16384, 10)],
    ),
    "log_softmax": Case(
        lambda: kd.layers.Activation("log_softmax"),
        lambda x: functional.log_softmax(x, -1),
        [(8192, 128), (1024, 1024)],
    ),
    "layer normalization": Case(
        lambda: kd.layers.LayerNormalization(epsilon=NORM_EPSILON),
        lambda x, gamma, beta: functional.layer_norm(x, x.shape[-1:], gamma, beta, NORM_EPSILON),
        [(2048, 256), (1024, 768), (8192, 64), (256, 128)],
    ),
    "gelu": Case(lambda: kd.layers.Activation("gelu"), functional.gelu, [(2048, 1024)]),
}


def race(case: Case, shape: tuple[int, ...], clock: Callable[[], float]) -> list[float]:
    """Our seconds, PyTorch's, and the median of their ratio within a round."""
    x, g = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    with kd.Graph().as_default():
        ours, weights, our_results = _in_kelpdist(case, x, g)
    operands = [torch.tensor(each, requires_grad=True) for each in (x, *weights)]
    seed = torch.tensor(g)

    def theirs() -> list[torch.Tensor]:
        y = case.theirs(*operands)
        return [y, *torch.autograd.grad(y, operands, seed)]

    for mine, other in zip(our_results(), theirs(), strict=True):
        wanted = other.detach().numpy()
        np.testing.assert_allclose(mine, wanted, atol=1e-4 * np.abs(wanted).max())

    def seconds(step: Callable[[], Any], count: int) -> float:
        step()
        start = clock()
        for _ in range(count):
            step()
        return (clock() - start) / count

    count = max(1, round(SECONDS_A_BURST / seconds(theirs, 2)))
    rounds = [(seconds(ours, count), seconds(theirs, count)) for _ in range(ROUNDS)]
    columns = [*zip(*rounds, strict=True), [mine / other for mine, other in rounds]]
    return [statistics.median(column) for column in columns]


def _in_kelpdist(
    case: Case, x: Array, g: Array
) -> tuple[Callable[[], Any], list[Array], Callable[[], list[Array]]]:
    """The step, the layer's weights, and a function that fetches all that it computes."""
    operand, layer = kd.Variable(x), case.ours()
    y = layer(operand)
    # The seed is the same either way, but it has to wait for the result's last element.
    seed = kd.where(y[-1, -1] < np.inf, kd.Variable(g), 0)
    values = [y, *kd.gradients(y, [operand, *layer.weights], seed)]
    # A slice is only a view, so the values are computed whole.
    last_rows, session = [value[-1] for value in values], kd.Session(device="cpu")
    return lambda: session.run(last_rows), layer.get_weights(), lambda: session.run(values)


def _keep_freed_memory() -> None:
    """Otherwise glibc hands PyTorch's results back to the system, and each step faults them in."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 1 << 25)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--busy", action="store_true", help="count processor time, on a busy machine"
    )
    clock = time.thread_time if parser.parse_args().busy else time.perf_counter
    _keep_freed_memory()
    threadpool_limits(1)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    print("| forward and backward | shape | kelpdist, ms | PyTorch, ms | ratio |")
    print("| --- | --- | --- | --- | --- |")
    for name, case in CASES.items():
        for shape in case.shapes:
            ours, theirs, ratio = race(case, shape, clock)
            print(f"| {name} | {shape} | {ours * 1e3:.3f} | {theirs * 1e3:.3f} | {ratio:.2f} |")


if __name__ == "__main__":
    main()
