"""Train each workload for ten steps in kelpdist, and print a hash of its weights and its last loss.

A change that keeps every bit prints the same lines, on the same machine and number of ranks.
"""

import argparse
import hashlib
import sys
from collections.abc import Sequence

import kelpdist as kd
from benchmarks.arguments import positive
from benchmarks.frameworks import with_kelpdist
from benchmarks.workloads import WORKLOADS, Workload

STEPS = 10


def fingerprint(workload: Workload) -> tuple[str, float]:
    """The hash covers batch normalization's moving averages too, and dropout is on."""
    kd.reset_default_graph()
    kd.set_seed(0)
    model = with_kelpdist.MODELS[workload.name](workload)
    weights = kd.global_variables()  # Before the optimizer adds its own.
    trainer = with_kelpdist.trainer_of(model, workload)
    losses = [trainer.step(batch) for batch in workload.batches(STEPS)]
    digest = hashlib.sha256()
    for weight in weights:
        digest.update(weight.numpy().tobytes())
    return digest.hexdigest()[:16], losses[-1]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fingerprints", description=__doc__)
    add, known = parser.add_argument, ", ".join(WORKLOADS)
    add("workloads", nargs="*", metavar="workload", help=f"{known} (default: all)")
    add("--scale", type=positive(float), default=1.0, help="multiplies the hidden widths")
    add("--batch-size", type=positive(int), help="the global batch (default: the workload's own)")
    given = parser.parse_args(arguments)
    if unknown := [name for name in given.workloads if name not in WORKLOADS]:
        parser.error(f"there is no workload '{unknown[0]}'; choose from {known}")
    for name in given.workloads or WORKLOADS:
        digest, loss = fingerprint(WORKLOADS[name](given.scale, given.batch_size))
        kd.print(f"{name:12} {digest} {loss:.9g}", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
