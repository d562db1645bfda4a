"""Records what TensorFlow does with the programs in this folder, for tests that run without it.

After changing a program or exporting a name, run this from the repository's root, with a Python
that has TensorFlow and need not have kelpdist:

    python -m tests.compat.oracle
"""

import ast
import enum
import functools
import inspect
import json
from pathlib import Path

import numpy as np

from tests.compat import behaviour_programs, op_programs, script_programs

FIXTURE = Path(__file__).with_name("tensorflow.json")
SOURCE = Path(__file__).parents[2] / "kelpdist" / "compat" / "v1"
METHODS = {
    "Session": ["run", "close", "as_default"],
    "Variable": ["__init__", "assign", "assign_add", "assign_sub", "eval", "load", "read_value"],
    "train.Saver": ["save", "restore"],
    "train.AdamOptimizer": ["minimize", "compute_gradients", "apply_gradients"],
}
# Their signatures cannot be inspected in TensorFlow, or say nothing; `contrib` left it in 2.0.
UNCOMPARED = {"ConfigProto", "GPUOptions", "Tensor", "Variable", "contrib", "group"}


@functools.cache
def recorded():
    return json.loads(FIXTURE.read_text())


def recorded_arrays(name):
    return [np.reshape(np.array(x, dtype), shape) for dtype, shape, x in recorded()[name]]


def exported_names():
    names = [f"{owner}.{method}" for owner, methods in METHODS.items() for method in methods]
    for path in sorted(SOURCE.glob("*.py")):
        prefix = "" if path.stem == "__init__" else f"{path.stem}."
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
                names += [prefix + name for name in ast.literal_eval(node.value)]
    return sorted(set(names) - UNCOMPARED)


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
    return f"{parameter.name}={getattr(default, 'name', default)!r}"


def _stored(results):
    def shortest(x):
        return float(str(x)) if x.dtype.kind == "f" else x.item()

    arrays = map(np.asarray, results)
    return [[array.dtype.name, array.shape, [*map(shortest, array.flat)]] for array in arrays]


def main():
    import tensorflow.compat.v1 as tf

    tf.disable_v2_behavior()

    def run(program):
        with tf.Graph().as_default():
            return program(tf)

    record = {"format": 1, "tensorflow": tf.__version__}
    for name in exported_names():
        record[f"signature {name}"] = signature(tf, name)
    keys = [key for key in dir(tf.GraphKeys) if key[0] != "_"]
    record["GraphKeys"] = {key: getattr(tf.GraphKeys, key) for key in keys}
    for name, case in op_programs.CASES.items():
        record[f"op {name}"] = _stored(run(functools.partial(op_programs.evaluate, case)))
    for name, script in script_programs.SCRIPTS.items():
        record[f"script {name}"] = _stored(run(script))
    for program in behaviour_programs.BEHAVIOURS:
        record[f"behaviour {program.__name__}"] = run(program)
    record["distributions"] = run(behaviour_programs.distributions)
    lines = (f"{json.dumps(k)}: {json.dumps(v, separators=(',', ':'))}" for k, v in record.items())
    FIXTURE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
