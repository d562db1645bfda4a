"""Real processes under mpirun."""

import json
import re

import pytest

from tests.support import jobs

pytestmark = pytest.mark.usefixtures("opencl")
slow, very_slow = pytest.mark.slow, pytest.mark.very_slow

SMALL_JOB = """
    import kelpdist as kd
    from tests.support.plans import Classifier

    net, session = Classifier(), kd.Session(device="opencl")
    losses = [session.run(net.step, net.feeds(16))[1] for _ in range(3)]
    kd.print(session.device, losses[2] < losses[0])
"""


def last_metrics(folder):
    return json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])


def test_the_train_command_matches_the_cpu(tmp_path):
    """An autoencoder is smooth, so rounding stays small. test_cnn.py has a model that is not."""
    for device in ("opencl", "cpu"):
        flags = ["--model", "autoencoder", "--epochs", "1", "--device", device, "--out", device]
        done = jobs.run(["-m", "kelpdist.train", *flags], ranks=2, cwd=tmp_path, timeout=280)
        assert f"device {device}" in done.stdout and "Warning" not in done.stderr
    expected = last_metrics(tmp_path / "cpu")
    assert last_metrics(tmp_path / "opencl") == pytest.approx(expected, rel=1e-5)


@very_slow
def test_the_lstm_example_matches_the_cpu(tmp_path):
    def losses(device):
        command = [jobs.ROOT / "examples/lstm_language_model.py", "--epochs", "1", "--units", "32"]
        env = {"KELPDIST_DEVICE": device}
        done = jobs.run(command, ranks=2, cwd=tmp_path, env=env, timeout=280)
        return [float(loss) for loss in re.findall(r"loss ([\d.]+)", done.stdout)]

    expected = losses("cpu")
    assert expected and losses("opencl") == pytest.approx(expected, abs=1.01e-4)  # As printed.


def test_the_drivers_compiler_leaves_signals_and_the_environment_alone(tmp_path):
    source = """
        import os, signal, kelpdist as kd

        signal.signal(signal.SIGUSR1, lambda *_: print("caught"))
        x, before = kd.placeholder("float32", []), dict(os.environ)
        kd.Session(device="opencl").run(-x, {x: 1})
        signal.raise_signal(signal.SIGUSR1)
        print([name for name in os.environ if "POCL" in name and name not in before])
    """
    assert jobs.run_script(source, tmp_path).stdout == "caught\n[]\n"


def start_four(folder, **env):
    unset = {"KELPDIST_CACHE": "", "XDG_CACHE_HOME": ""}
    done = jobs.run_script(SMALL_JOB, folder, ranks=4, env=unset | env, timeout=280)
    assert re.fullmatch(r"opencl:\d+ True\n", done.stdout)
    return re.sub(r"kelpdist: One GPU is shared.*\n", "", done.stderr)


@slow
@pytest.mark.parametrize("attempt", [0, *(pytest.param(n, marks=very_slow) for n in range(1, 20))])
def test_four_ranks_start_on_a_cold_cache(attempt, tmp_path):
    assert start_four(tmp_path, KELPDIST_CACHE=str(tmp_path / "cache")) == ""
    assert len(list(tmp_path.glob("cache/opencl/*.json"))) == 1


@slow
def test_four_ranks_start_in_a_read_only_home(tmp_path):
    (tmp_path / "file").touch()  # Not even root can make a folder below a file.
    said = start_four(tmp_path, HOME=str(tmp_path / "file/home"))
    assert said.count("Cannot keep OpenCL programs") == len(said.splitlines()) == 1
