"""Records what Keras does with the table of optimizers, for tests that run without it.

After changing the table, run this from the repository's root, with a Python that has Keras and
need not have kelpdist:

    python -m tests.optimizers.oracle
"""

import functools
import inspect
import json
from pathlib import Path

import numpy as np

from tests.cases import optimizers as table

FIXTURE = Path(__file__).with_name("keras.json")
CLASSES = ("SGD", "Adagrad", "Adadelta", "RMSprop", "Adam", "AdamW", "Lion", "Muon")


@functools.cache
def recorded():
    return json.loads(FIXTURE.read_text())


def arguments(kind):
    parameters = inspect.signature(kind).parameters.values()
    named = (p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD and p.name != "name")
    return [[p.name, None if p.default is p.empty else p.default] for p in named]


def changes(keras, optimizer):
    """How far ten steps move each weight."""
    start = table.initial_weights()
    weights = [keras.Variable(each, dtype="float64") for each in start]
    for batch in table.batches():
        slopes = table.gradients(*(each.numpy() for each in weights), *batch)
        optimizer.apply([keras.ops.convert_to_tensor(g, "float64") for g in slopes], weights)
    optimizer.finalize_variable_values(weights)
    return [(w.numpy() - first).tolist() for w, first in zip(weights, start, strict=True)]


def main():
    import keras

    keras.config.set_floatx("float64")
    record = {"format": 1, "keras": keras.__version__}
    for name in CLASSES:
        record[f"arguments {name}"] = arguments(getattr(keras.optimizers, name))
    for rule in table.RULES:
        if rule.keras:
            record[f"rule {rule.name}"] = changes(keras, rule.make_in_keras(keras.optimizers))
    for name, (kind, args, options) in table.SCHEDULES.items():
        schedule = getattr(keras.optimizers.schedules, kind)(*args, **options)
        record[f"arguments {kind}"] = arguments(type(schedule))
        record[f"rates {name}"] = [float(schedule(np.int64(step))) for step in range(table.STEPS)]
        optimizer = keras.optimizers.SGD(schedule, 0.5, weight_decay=0.3)
        record[f"schedule {name}"] = changes(keras, optimizer)
    lines = (f"{json.dumps(k)}: {json.dumps(v, separators=(',', ':'))}" for k, v in record.items())
    FIXTURE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
