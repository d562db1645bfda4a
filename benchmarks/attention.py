"""Train a transformer on one long row for its peak memory, and time fused attention alone.

The transformer has six blocks of width 128. Its peak is that of the whole process, Python included.
The op is timed in turns with PyTorch's `scaled_dot_product_attention`, if that is installed.
"""

import argparse
import importlib.util
import os
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

import kelpdist as kd
from benchmarks import footprint, report
from benchmarks.arguments import positive
from kelpdist.comm.cores import thread_count

_BLOCKS, _WIDTH, _HEADS, _SYMBOLS = 6, 128, 4, 65
_STEPS, _ROUNDS, _BURST_SECONDS = 3, 7, 0.1


class Shape(NamedTuple):
    rows: int
    queries: int
    keys: int
    heads: int
    features: int


# The race's `gpt`, the long row, one long head, and a step of sampling from GPT-2.
_SHAPES = [
    Shape(16, 128, 128, 4, 64),
    Shape(1, 4096, 4096, 4, 32),
    Shape(1, 4096, 4096, 1, 64),
    Shape(1, 1, 1024, 12, 64),
]


def train_on_one_row(tokens: int) -> str:
    ids = kd.placeholder("int64", [None, tokens + 1])
    x = kd.layers.Embedding(_SYMBOLS, _WIDTH)(ids[:, :-1])
    x += kd.layers.Embedding(tokens, _WIDTH)(kd.range(tokens))
    for _ in range(_BLOCKS):
        normal = kd.layers.LayerNormalization()(x)
        attention = kd.layers.MultiHeadAttention(_HEADS, _WIDTH // _HEADS)
        x += attention(normal, normal, use_causal_mask=True)
        hidden = kd.layers.Dense(4 * _WIDTH, "gelu")(kd.layers.LayerNormalization()(x))
        x += kd.layers.Dense(_WIDTH)(hidden)
    logits = kd.layers.Dense(_SYMBOLS)(kd.layers.LayerNormalization()(x))
    loss = kd.reduce_mean(kd.losses.softmax_cross_entropy(labels=ids[:, 1:], logits=logits))
    fetches = [kd.optimizers.Adam().minimize(loss), loss]
    feeds = {ids: np.random.default_rng(0).integers(0, _SYMBOLS, (1, tokens + 1))}
    with kd.Session(device="cpu") as session:
        first = session.run(fetches, feeds)[1]
        start = time.perf_counter()
        last = [session.run(fetches, feeds)[1] for _ in range(_STEPS)][-1]
        seconds = (time.perf_counter() - start) / _STEPS
    return (
        f"One row of {tokens} tokens: a peak of {footprint.footprint([os.getpid()]) / 1e6:.0f} MB, "
        f"and {seconds:.2f} s a step. The loss went from {first:.3f} to {last:.3f}."
    )


def _arrays(shape: Shape) -> list[np.ndarray]:
    rng, lengths = np.random.default_rng(0), (shape.queries, shape.keys, shape.keys)
    sizes = [(shape.rows, n, shape.heads, shape.features) for n in lengths]
    return [rng.standard_normal(size, np.float32) for size in sizes]


def _ours(shape: Shape) -> Callable[[], object]:
    """Causal, and with the gradients unless there is only one query. It fetches only a corner."""
    with kd.Graph().as_default():
        q, k, v = map(kd.Variable, _arrays(shape))
        offset = shape.keys - shape.queries
        y = kd.dot_product_attention(q, k, v, is_causal=True, query_offset=offset)
        results = kd.gradients(y, [q, k, v], q) if shape.queries > 1 else [y]
        fetches, session = [x[0, 0] for x in results if x is not None], kd.Session(device="cpu")
    return lambda: session.run(fetches)


def _pytorchs(shape: Shape) -> Callable[[], object]:
    import torch

    torch.set_num_threads(thread_count())
    trains = shape.queries > 1
    q, k, v = (torch.tensor(x, requires_grad=trains).transpose(1, 2) for x in _arrays(shape))

    def run() -> object:
        y = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=trains)
        return torch.autograd.grad(y, [q, k, v], q.detach()) if trains else y

    return run


def _burst(run: Callable[[], object]) -> float:
    """Seconds a call. The pause lets the other side's threads stop spinning."""
    time.sleep(0.05)
    run()
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < _BURST_SECONDS:
        run()
        calls += 1
    return elapsed / calls


def time_the_op() -> str:
    has_torch = importlib.util.find_spec("torch") is not None
    rows = [["rows, queries, keys, heads, features", "ms", *["PyTorch's / ours"] * has_torch]]
    for shape in _SHAPES:
        runs = [_ours(shape), *([_pytorchs(shape)] if has_torch else [])]
        rounds = [[_burst(run) for run in runs] for _ in range(_ROUNDS)]
        ours = statistics.median(each[0] for each in rounds)
        ratio = statistics.median(each[-1] / each[0] for each in rounds)
        rows.append(
            [", ".join(map(str, shape)), f"{ours * 1e3:.2f}", *[f"{ratio:.2f}"] * has_torch]
        )
    return report.markdown(rows)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.attention", description=__doc__)
    parser.add_argument("--tokens", type=positive(int), default=4096, help="default: 4096")
    parser.add_argument("--only-memory", action="store_true", help="do not time the op")
    given = parser.parse_args(arguments)
    if reason := footprint.obstacle():
        parser.error(f"cannot measure memory: {reason}")
    print(train_on_one_row(given.tokens), flush=True)  # Before PyTorch is loaded.
    if not given.only_memory:
        print(f"\n{time_the_op()}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
