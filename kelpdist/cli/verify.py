"""``kelpdist verify``: the first steps of a job on one rank and on several, compared."""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np

from kelpdist import comm, console
from kelpdist.checkpoint import archive
from kelpdist.checkpoint.archive import Archive
from kelpdist.cli import parsing
from kelpdist.cli.job import config, flags
from kelpdist.cli.job.trial import JUDGED_STEPS, length
from kelpdist.launcher.mpirun import find_mpirun, job_environment
from kelpdist.launcher.supervisor import Supervisor

# Adam blows up the rounding in gradients near 0, so single weights may stray further than the
# loss. The verdict takes all weights together, against the distance that training moved them.
_LOSS_TOLERANCE, _WEIGHT_TOLERANCE = 1e-4, 0.02


def declare(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Run the first steps of a training job on 1 rank and on N, compare their bits, and\n"
        "report the speed-up. It takes the flags of train, starts mpirun itself, and writes no\n"
        "run folder. The one rank may use several threads.\n\n"
        "The exit status is 1 if a weight, an optimizer's slot, the loss or a metric differs in\n"
        "any bit after any step. The first such step and tensor are named.\n\n"
        "On the devices numpy and opencl, and with --transport bfloat16, it compares up to\n"
        "rounding: the status is 1 if, after two steps, the losses differ by more than 1e-4 of\n"
        "their value, or the weights by more than 2% of the distance that they moved. Later\n"
        "steps are reported but not judged, because some models magnify rounding."
    )
    parser.set_defaults(command=verify)
    two, ranks = parsing.whole_number(2), "how many ranks to compare with one (default: 2)"
    parser.add_argument("-n", dest="ranks", metavar="N", type=two, default=2, help=ranks)
    steps = "how many steps to run (default: 20)"
    parser.add_argument("--steps", metavar="N", type=two, default=20, help=steps)
    flags.declare(parser)


def verify(given: argparse.Namespace) -> int:
    if comm.launcher.is_parallel():
        raise parsing.UsageError("kelpdist verify starts mpirun itself. Run it without mpirun.")
    arguments, mpirun, trials = flags.as_arguments(config.merged(given)), find_mpirun(), []
    with tempfile.TemporaryDirectory() as folder, Supervisor(mpirun) as supervisor:
        for ranks in (1, given.ranks):
            file = Path(folder, f"{ranks}.safetensors")
            trial = [sys.executable, "-m", "kelpdist.cli.job", str(file), str(given.steps)]
            line = mpirun.command([*trial, *arguments], ranks)
            status = supervisor.run(line, job_environment())
            if supervisor.stopped_by is not None:
                return 128 + supervisor.stopped_by
            if status:
                return status  # The job has said why.
            trials.append(archive.read(file))
            details = trials[-1].details
            console.print(f"{details['hardware']}: {1000 * details['seconds']:.3g} ms a step")
    return 0 if _report(*trials) else 1


def _report(one: Archive, many: Archive) -> bool:
    console.print(f"speed-up: {one.details['seconds'] / many.details['seconds']:.2f}")
    if many.details["seconds"] > one.details["seconds"]:
        console.print("  More ranks pay off with a larger batch or model, and a core for each.")
    if [x.shape for x in one.arrays.values()] != [x.shape for x in many.arrays.values()]:
        console.print("DIFFERENT: the model's weights have other shapes on more ranks.")
        return False

    steps, difference = len(one.details["losses"]), _first_difference(one, many)
    if cause := one.details["rounding"] or many.details["rounding"]:
        console.print(f"With {cause}, ranks may change bits, so this compares up to rounding.")
    elif difference is None:
        console.print(f"the same result, bit for bit, after each of {steps} steps")
        console.print(f"fingerprint: {one.details['fingerprint']}")
        return True
    console.print(difference or "no bit differs")
    is_close = _compare(one, many, JUDGED_STEPS)
    stays_close = _compare(one, many, steps) if steps > JUDGED_STEPS else is_close
    if not (cause and is_close):
        console.print(
            "DIFFERENT: look for kd.rank(), kd.size() or unseeded randomness in the model."
        )
        return False
    console.print("the same result, up to rounding")
    if not stays_close:
        console.print(
            "  This training magnifies rounding from step to step, on any ranks or device."
        )
    return True


def _first_difference(one: Archive, many: Archive) -> str | None:
    """Tensors are paired by their order, as their names do not count."""
    steps = zip(one.details["fingerprints"], many.details["fingerprints"], strict=True)
    for step, (expected, got) in enumerate(steps):
        pairs = itertools.zip_longest(expected, got, fillvalue=(None, None))
        if names := [name or other for (name, a), (other, b) in pairs if a != b]:
            when = f"after step {step}" if step else "before the first step"
            others = f" (and in {len(names) - 1} more of {len(expected)})" * (len(names) > 1)
            return f"bits first differ {when}, in {names[0]}{others}"
    return None


def _compare(one: Archive, many: Archive, steps: int) -> bool:
    expected, got = (np.array(trial.details["losses"][:steps]) for trial in (one, many))
    loss = float(np.max(np.abs(got - expected) / np.maximum(np.abs(expected), 1e-12)))
    gaps = {
        name.partition("/")[2]: np.abs(np.asarray(mine, float) - theirs)
        for (name, mine), theirs in zip(one.arrays.items(), many.arrays.values(), strict=True)
        if name.startswith(f"{steps}/")
    }
    worst = max(gaps, key=lambda name: gaps[name].max(initial=0))
    share = length(gaps.values()) / max(one.details["moved"][str(steps)], 1e-30)
    console.print(
        f"largest difference after {steps} steps:\n"
        f"  loss: {loss:.1e} of its value\n"
        f"  one weight: {gaps[worst].max(initial=0):.1e}, in {worst}\n"
        f"  all weights: {share:.1e} of the distance that they moved"
    )
    return loss <= _LOSS_TOLERANCE and share <= _WEIGHT_TOLERANCE
