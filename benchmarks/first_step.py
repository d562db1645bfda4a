"""`python -m kelpdist.train`, but each rank prints the time after its first step, and exits."""

import runpy
import sys
import time
from typing import Any, NoReturn

import kelpdist as kd


def _report(*event: Any) -> NoReturn:
    sys.stdout.write(f"\nfirst step ended at {time.time()}\n")
    sys.exit(0)


if __name__ == "__main__":
    # The command always has this callback.
    kd.callbacks.Checkpoint.on_train_batch_end = _report  # type: ignore[assignment]
    runpy.run_module("kelpdist.train", run_name="__main__")
