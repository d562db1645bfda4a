"""Records what TensorFlow does with the programs in this folder, for tests that run without it.

After adding a program or exporting a name, run this from the repository's root, with a Python
that has TensorFlow, tf_keras and SciPy, and need not have kelpdist:

    python -m tests.compat.oracle

It records what tensorflow.json lacks. After changing a program, delete its line there first.
"""

import ast
import enum
import functools
import inspect
import json
import os
from pathlib import Path

import numpy as np

from tests.compat import behaviour_programs, network_programs, op_programs, script_programs
from tests.compat.contrib_stand_in import contrib_for

FIXTURE = Path(__file__).with_name("tensorflow.json")
SOURCE = Path(__file__).parents[2] / "kelpdist" / "compat" / "v1"
METHODS = {
    "Session": ["run", "close", "as_default"],
    "Variable": ["__init__", "assign", "assign_add", "assign_sub", "eval", "load", "read_value"],
    "train.Saver": ["save", "restore"],
    "train.AdamOptimizer": ["minimize", "compute_gradients", "apply_gradients"],
    "train.ExponentialMovingAverage": ["apply", "average", "variables_to_restore"],
    "nn.rnn_cell.RNNCell": ["__call__", "zero_state"],
}
# Their signatures cannot be inspected in TensorFlow, or say nothing; `contrib` left it in 2.0.
UNCOMPARED = {"ConfigProto", "GPUOptions", "Tensor", "Variable", "contrib", "group"}
UNCOMPARED |= {"RunMetadata", "RunOptions"}
UNCOMPARED_MODULES = ("contrib.", "flags.", "logging.")  # TensorFlow's last two are Abseil's.


@functools.cache
def recorded():
    return json.loads(FIXTURE.read_text())


def recorded_arrays(name):
    return [np.reshape(np.array(x, dtype), shape) for dtype, shape, x in recorded()[name]]


def exported_names():
    names = [f"{owner}.{method}" for owner, methods in METHODS.items() for method in methods]
    for path in sorted(SOURCE.rglob("*.py")):
        parts = path.relative_to(SOURCE).with_suffix("").parts
        prefix = "".join(f"{part}." for part in parts if part != "__init__")
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
                names += [prefix + name for name in ast.literal_eval(node.value)]
    return sorted(x for x in set(names) - UNCOMPARED if not x.startswith(UNCOMPARED_MODULES))


def signature(tf, name):
    """The positional parameters with their defaults, or None for what is no function."""
    function = functools.reduce(getattr, name.split("."), tf)
    if not callable(function):
        return None
    parameters = inspect.signature(function).parameters.values()
    return ", ".join(_parameter(p) for p in parameters if p.kind is not p.KEYWORD_ONLY)


def _parameter(parameter):
    default = parameter.default
    if default is parameter.empty:
        return parameter.name
    if isinstance(default, enum.Enum):
        # These stand for "not given", or for a string that TensorFlow takes as well.
        default = default.value if isinstance(default.value, str) else None
    if callable(default):  # An initializer.
        default = type(default).__name__.lower()
    return f"{parameter.name}={getattr(default, 'name', default)!r}"


def _stored(results):
    def shortest(x):
        return float(str(x)) if x.dtype.kind == "f" else x.item()

    arrays = map(np.asarray, results)
    return [[array.dtype.name, array.shape, [*map(shortest, array.flat)]] for array in arrays]


def main():
    os.environ["TF_USE_LEGACY_KERAS"] = "1"  # tf.layers and the cells are part of Keras 2.
    import tensorflow.compat.v1 as tf

    tf.disable_v2_behavior()
    tf.contrib = contrib_for(tf)
    old, record = recorded(), {"format": 1, "tensorflow": tf.__version__}

    def keep(key, program, as_stored=lambda results: results):
        with tf.Graph().as_default():
            record[key] = old[key] if key in old else as_stored(program(tf))

    for name in exported_names():
        keep(f"signature {name}", functools.partial(signature, name=name))
    keys = [key for key in dir(tf.GraphKeys) if key[0] != "_"]
    record["GraphKeys"] = {key: getattr(tf.GraphKeys, key) for key in keys}
    for name, case in op_programs.CASES.items():
        keep(f"op {name}", functools.partial(op_programs.evaluate, case), _stored)
    for name, script in (script_programs.SCRIPTS | network_programs.NETWORKS).items():
        keep(f"script {name}", script, _stored)
    for program in behaviour_programs.BEHAVIOURS:
        keep(f"behaviour {program.__name__}", program)
    keep("distributions", behaviour_programs.distributions)
    lines = (f"{json.dumps(k)}: {json.dumps(v, separators=(',', ':'))}" for k, v in record.items())
    FIXTURE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
