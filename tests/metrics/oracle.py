"""Records what Keras makes of the table of metrics, for tests that run without it.

After changing the table, run this from the repository's root, with a Python that has Keras and
need not have kelpdist:

    python -m tests.metrics.oracle
"""

import functools
import json
from pathlib import Path

import numpy as np

from tests.cases import metrics as table

FIXTURE = Path(__file__).with_name("keras.json")


@functools.cache
def recorded():
    return json.loads(FIXTURE.read_text())


def result(keras, row, weights):
    metric = row.make(keras.metrics)
    metric.update_state(*(x.astype("float32") for x in table.DATA[row.data]), sample_weight=weights)
    return np.asarray(metric.result()).tolist()


def main():
    import keras

    record = {"format": 1, "keras": keras.__version__}
    for row in (row for row in table.TABLE if row.keras):
        record[repr(row)] = [result(keras, row, weights) for weights in (None, table.WEIGHTS)]
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in record.items())
    FIXTURE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
