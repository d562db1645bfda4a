"""Race scientists' models: kelpdist on ranks, threads and one thread, against eager PyTorch."""

import argparse
import signal
import sys
from collections.abc import Sequence
from dataclasses import replace

from benchmarks.arguments import positive
from benchmarks.contenders import CONTENDERS, allowed_cores
from benchmarks.errors import RaceError
from benchmarks.heat import notice
from benchmarks.race import race
from benchmarks.science import MODELS
from benchmarks.team import Settings

_OURS = [CONTENDERS[name] for name in ("kelpdist", "kelpdist-local", "kelpdist-thread")]
_PEER = replace(CONTENDERS["torch"], variant="torch")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.science", description=__doc__)
    add, count, amount = parser.add_argument, positive(int), positive(float)
    add("models", nargs="*", metavar="model", help=f"{', '.join(MODELS)} (default: all)")
    add("--ranks", type=count, default=min(allowed_cores(), 2), help="default: %(default)s")
    add("--scale", type=amount, default=1.0, help="multiplies the hidden widths")
    add("--batch-size", type=count, help="the global batch (default: the model's own)")
    add("--rounds", type=count, default=7, help="default: %(default)s")
    add("--burst", type=amount, default=Settings.burst, help="seconds a turn (%(default)s)")
    given = parser.parse_args(arguments)
    if unknown := [name for name in given.models if name not in MODELS]:
        parser.error(f"there is no model '{unknown[0]}'; choose from {', '.join(MODELS)}")
    settings = Settings(given.ranks, given.scale, given.batch_size, given.rounds, given.burst)
    contenders = [replace(each, module="benchmarks.science") for each in (*_OURS, _PEER)]
    try:
        race(given.models or MODELS, contenders, settings)
    except RaceError as error:
        notice(f"The race failed: {error}")
        return 1
    return 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the workers are ended.
    sys.exit(main())
