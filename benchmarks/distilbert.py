"""Fine-tunes a pretrained DistilBERT with kd.torch, and with DistributedDataParallel.

python -m benchmarks.distilbert --hub distilbert/distilbert-base-uncased

Both run the same module, batches and fused AdamW in float32, with dropout and a clipped norm, on
the same ranks and cores. They take turns, a step each, and the slowest rank's time counts. Run it
twice to see the time of our first step with its kernels on disk.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.arguments import positive
from benchmarks.contenders import allowed_cores, mpirun
from benchmarks.team import THREAD_VARIABLES

EXAMPLES = Path(__file__).parents[1] / "examples/pretrained"
# Long enough for the other contender's threads to stop spinning.
PAUSE_SECONDS = 0.05
Step = Callable[[dict[str, Any]], Any]


def _loaded(folder: Path) -> tuple[Any, Any]:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    model = transformers.DistilBertForSequenceClassification.from_pretrained(folder).train()
    return model, torch.optim.AdamW(model.parameters(), 2e-5, fused=True)


def with_kelpdist(folder: Path) -> Step:
    import kelpdist as kd

    return kd.torch.train_step(
        *_loaded(folder), lambda model, batch: model(**batch).loss, clip_norm=1.0, device="cpu"
    )


def with_ddp(folder: Path, store: Path, rank: int, ranks: int) -> Step:
    import torch

    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_flush_denormal(True)
    torch.distributed.init_process_group("gloo", store.as_uri(), rank=rank, world_size=ranks)
    model, optimizer = _loaded(folder)
    replica = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)

    def step(batch: dict[str, Any]) -> Any:
        optimizer.zero_grad()
        loss = replica(**{name: x.tensor_split(ranks)[rank] for name, x in batch.items()}).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        return loss

    return step


def _batch(rows: int, length: int) -> dict[str, Any]:
    """Random words, in sentences that fill from half of the length to all of it."""
    import torch

    mask = (torch.arange(length) < torch.randint(length // 2, length + 1, (rows, 1))).long()
    ids = torch.randint(1000, 30000, (rows, length)) * mask
    return {"input_ids": ids, "attention_mask": mask, "labels": torch.randint(2, (rows,))}


def race(options: argparse.Namespace) -> None:
    import torch

    import kelpdist as kd
    from kelpdist.comm import world

    def timed(step: Step, batch: dict[str, Any]) -> float:
        time.sleep(PAUSE_SECONDS)
        world().all_gather_object(None)
        start = time.perf_counter()
        step(batch)
        return max(world().all_gather_object(time.perf_counter() - start))

    ours = with_kelpdist(options.folder)
    batches = [_batch(options.batch_size, options.length) for _ in range(options.rounds + 2)]
    first = timed(ours, batches[0])
    kd.print(
        f"The first step took {first:.1f} s, and ended {time.time() - options.started:.1f} s after "
        "mpirun was started.\n"
    )
    steps = ours, with_ddp(options.folder, options.store, kd.rank(), kd.size())
    for step, batch in [(steps[0], batches[1]), (steps[1], batches[0]), (steps[1], batches[1])]:
        step(batch)  # DDP arranges its buckets in its second step.
    kd.print(f"{options.batch_size} rows of {options.length} tokens, on {kd.size()} ranks\n")
    kd.print("| round | kd.torch | DDP | our speed-up |\n| --- | --- | --- | --- |")
    ratios = []
    for number, batch in enumerate(batches[2:], 1):
        seconds = [timed(step, batch) for step in steps]
        ratios.append(seconds[1] / seconds[0])
        kd.print(f"| {number} | {seconds[0]:.2f} s | {seconds[1]:.2f} s | {ratios[-1]:.2f}× |")
    kd.print(f"\nMedian speed-up: {statistics.median(ratios):.2f}×")
    torch.distributed.destroy_process_group()


def main() -> None:
    sys.path.insert(0, str(EXAMPLES))
    import hub

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    hub.add_flags(parser, "distilbert/distilbert-base-uncased")
    counts = {"ranks": 2, "batch-size": 16, "length": 64, "rounds": 7}
    for name, default in counts.items():
        parser.add_argument(f"--{name}", type=positive(int), default=default, help="%(default)s")
    parser.add_argument("--store", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--started", type=float, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.store:
        race(options)
        return
    flags = [f"--{name}={getattr(options, name.replace('-', '_'))}" for name in counts]
    flags.append(f"--folder={hub.folder_of(options, ['config.json', 'model.safetensors'])}")
    threads = dict.fromkeys(THREAD_VARIABLES, str(max(1, allowed_cores() // options.ranks)))
    with tempfile.TemporaryDirectory() as scratch:
        command = [*mpirun(options.ranks), sys.executable, "-m", "benchmarks.distilbert", *flags]
        command += [f"--store={scratch}/store", f"--started={time.time()}"]
        sys.exit(subprocess.run(command, env=os.environ | threads).returncode)


if __name__ == "__main__":
    main()
