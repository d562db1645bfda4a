"""``--model file.py:function``, and ``kelpdist verify``."""

import re
from pathlib import Path

import pytest

from tests.support import jobs

JOB = "--data insects.csv --target kind --model"
SOURCE = '''
import kelpdist as kd
from kelpdist.layers import Dense, Dropout

def build(shape, outputs):
    return kd.Sequential([Dense(5, "tanh", name="code"), Dropout(0.1), Dense(outputs)])

def by_rank_count(shape, outputs):
    return kd.Sequential([Dense(outputs), lambda x: x / kd.size()])

def last_bit(shape, outputs):
    """One weight of the second layer starts a bit higher on several ranks."""
    model = kd.Sequential([kd.Input(shape), Dense(5, "tanh"), Dense(outputs, name="head")])
    weights = model.get_weights()
    weights[2].view("int32")[0, 0] += kd.size() > 1
    model.set_weights(weights)
    return model

def compiled(shape, outputs):
    model = build(shape, outputs)
    model.compile("sgd", "mse")
    return model

too_wide = lambda shape, outputs: kd.Sequential([Dense(outputs + 1)])
softmax = lambda shape, outputs: kd.Sequential([Dense(outputs, "softmax")])
nothing = lambda shape, outputs: None
no_arguments = lambda: None
'''


@pytest.fixture(autouse=True)
def source(cli):
    Path("mine.py").write_text(SOURCE)


def test_it_resumes_until_what_it_computes_changes_and_predicts_without_its_file(cli):
    cli(f"train {JOB} mine.py:build --out run --epochs 1")
    Path("mine.py").write_text(f"# A remark.\n{SOURCE}")
    assert "Resuming" in cli("train --config run/config.toml --out run --epochs 2").err
    for old, new in ("tanh", "relu"), ("0.1", "0.2"):
        Path("mine.py").write_text(SOURCE.replace(old, new))
        assert "--model was your own" in cli(f"train {JOB} mine.py --out run", check=False).err
    Path("mine.py").unlink()
    codes = cli("encode run --data insects.csv").rows
    assert len(codes) == 150 and len(codes[0]) == 5
    assert all(abs(float(value)) <= 1 for row in codes for value in row.values())


def test_encode_needs_a_layer_named_code(cli):
    cli(f"train {JOB} mine.py:by_rank_count --out run --epochs 1")
    assert "no layer named 'code'" in cli("encode run --data insects.csv", check=False).err


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("other.py:build", "There is no file other.py"),
        ("mine.py:biuld", "Did you mean 'build'?"),
        ("mine.py:too_wide", "(None, 3), but that of mine.py:too_wide has (None, 4)"),
        ("mine.py:softmax", "ends in a softmax"),
        ("mine.py:compiled", "Remove the call of compile"),
        ("mine.py:nothing", "returned None"),
        ("mine.py:no_arguments", "must take two arguments"),
        ("mine.py --hidden 3", "--hidden sizes the built-in models"),
    ],
)
def test_a_model_that_does_not_fit(model, message, cli):
    assert message in cli(f"train {JOB} {model}", check=False).err and not Path("runs").exists()


needs_mpirun = pytest.mark.skipif(jobs.launcher() is None, reason="there is no mpirun")


@needs_mpirun
@pytest.mark.slow
def test_verify_finds_the_same_bits_on_cpu(cli):
    done = cli(f"verify -n 3 --steps 6 {JOB} mine.py:build --device cpu")
    assert "bit for bit, after each of 6 steps" in done.out and "rounding" not in done.out


@needs_mpirun
@pytest.mark.slow
def test_verify_names_one_bit_that_differs_unless_rounding_is_allowed(cli):
    command = f"verify --steps 2 {JOB} mine.py:last_bit --device cpu"
    out = cli(command, check=False).out
    assert re.search(r"differ before the first step, in \S*head/kernel\n", out)
    assert "DIFFERENT" in out
    out = cli(f"{command} --transport bfloat16").out
    assert "With --transport bfloat16" in out and "the same result, up to rounding" in out


@needs_mpirun
@pytest.mark.parametrize(("function", "is_same"), [("build", True), ("by_rank_count", False)])
def test_verify_tells_the_same_from_different(function, is_same, cli):
    done = cli(f"verify -n 3 --steps 6 {JOB} mine.py:{function} --out run", check=is_same)
    differences = [float(x) for x in re.findall(r"loss: (\S+) of", done.out)]
    assert len(differences) == 2 and all((x < 1e-5) == is_same for x in differences)
    assert ("DIFFERENT" not in done.out) == is_same
    assert "With the device numpy" in done.out and "compares up to rounding" in done.out
    assert is_same or re.search(r"bits first differ after step 1, in \S*kernel", done.out)
    assert "3 ranks" in done.out and "speed-up: " in done.out and not Path("run").exists()
