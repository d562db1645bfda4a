"""The train command loses no work: to kills, signals, full disks or damaged files."""

import json
import os
import shutil
import signal

import pytest

import kelpdist as kd
from kelpdist.cli import main
from tests.support import breakdowns, jobs
from tests.support.ranks import assert_identical

# Noise, shuffling and Adam's slots all have to be resumed for these to come out the same.
FLAGS = ["--model", "denoising", "--batch-size", "300", "--device", "cpu", "--out", "run"]
STEPS = 14


def command(*flags):
    return ["-m", "kelpdist.train", *FLAGS, *flags]


def metrics(folder):
    return [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()]


def saved_steps(folder):
    return sorted(int(path.stem[5:]) for path in folder.glob("run/checkpoints/step-*"))


def results(folder):
    model = kd.checkpoint.archive.read(folder / "run/model.safetensors")
    return {name: array.tobytes() for name, array in model.arrays.items()}, metrics(folder)


def kill_and_rerun(folder, rank_counts, seed, epochs):
    """Kills a run on each of the counts but the last. Returns how many kills struck in a save."""
    flags = command("--epochs", epochs, "--checkpoint-every", 3)
    (whole := folder / "whole").mkdir(), (broken := folder / "broken").mkdir()
    fingerprint = jobs.run(flags, cwd=whole).stdout.splitlines()[-1]
    done, during_saves = breakdowns.kill_and_rerun(flags, broken, rank_counts, seed)
    assert fingerprint.startswith("fingerprint: ") and done.stdout.splitlines()[-1] == fingerprint
    assert results(broken) == results(whole)
    assert [line["epoch"] for line in metrics(broken)] == list(range(1, epochs + 1))
    assert saved_steps(broken) == saved_steps(whole) and not any(broken.glob("run/**/.*.*"))
    return during_saves


@pytest.mark.slow
def test_a_few_kills_and_other_rank_counts_change_nothing(tmp_path):
    kill_and_rerun(tmp_path, [2, 3, 1, 2], seed=1, epochs=10)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_ten_kills_and_other_rank_counts_change_nothing(tmp_path):
    kill_and_rerun(tmp_path, [2, 5, 1, 3, 7, 4, 2, 6, 1, 4, 3], seed=3, epochs=25)


@pytest.mark.very_slow
@pytest.mark.timeout(1200)
def test_fifty_kills_change_nothing(tmp_path):
    assert kill_and_rerun(tmp_path, [2, 3, 1] * 17, seed=2, epochs=100) >= 5


def test_a_run_from_four_ranks_resumes_on_one_and_three(tmp_path):
    (first := tmp_path / "four").mkdir()
    jobs.run(command("--epochs", 2, "--checkpoint-every", 10), 4, first)
    assert saved_steps(first) == [STEPS, 20, 2 * STEPS]
    for ranks, step in [(None, STEPS), (3, STEPS), (None, 20), (3, 20)]:
        folder = shutil.copytree(first, tmp_path / f"{ranks}-{step}")
        (folder / "run/model.safetensors").unlink()
        for later in filter(lambda each: each > step, saved_steps(folder)):
            (folder / f"run/checkpoints/step-{later}.safetensors").unlink()
        assert f"after step {step}," in jobs.run(command("--epochs", 2), ranks, folder).stderr
        assert metrics(folder) == metrics(first)
        got, expected = (
            kd.checkpoint.archive.read(each / "run/checkpoints/step-28.safetensors")
            for each in (folder, first)
        )
        assert [x for name, x in got.arrays.items() if name.endswith("iterations")] == [2 * STEPS]
        assert_identical(got.arrays, expected.arrays)
        assert got.details == expected.details  # Nothing in a checkpoint tells the rank count.


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGUSR1, 75), (signal.SIGTERM, 75), (signal.SIGINT, 130)]
)
def test_a_signal_to_one_rank_saves_and_stops_all(number, status, tmp_path):
    job = jobs.start(command("--epochs", 1000), 3, tmp_path)
    jobs.wait_until(lambda: saved_steps(tmp_path), job)
    os.kill(jobs.ranks_in(tmp_path)[2], number)
    done = jobs.finish(job)
    said = f"Stopped on {number.name}, and saved after step {saved_steps(tmp_path)[-1]}."
    assert done.returncode == status and done.stderr.count(said) == 1, done.stderr


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_mpirun_leaves_a_checkpoint_and_the_folder_free(number, tmp_path):
    job = jobs.start(command("--epochs", 1000), 2, tmp_path)
    jobs.wait_until(lambda: saved_steps(tmp_path), job)
    if number == signal.SIGUSR1:
        second = jobs.run(command("--epochs", 1000), cwd=tmp_path, check=False)
        assert second.returncode == 1 and "Another job is training in run" in second.stderr
    job.send_signal(number)
    stderr = jobs.finish(job).stderr
    assert f"Stopped on {number.name}" in stderr or jobs.is_open_mpi()
    jobs.wait_until(lambda: not jobs.processes_in(tmp_path))
    assert kd.latest_checkpoint(tmp_path / "run/checkpoints") is not None


def test_the_time_limit_saves_and_stops(tmp_path):
    done = jobs.run(command("--epochs", 1000, "--time-limit", "0.1s"), 2, tmp_path, check=False)
    assert done.returncode == 75 and done.stderr.count("Stopped at the time limit") == 1
    assert saved_steps(tmp_path) and not (tmp_path / "run/model.safetensors").exists()


def test_a_diverging_run_stops_once_before_the_update(tmp_path):
    flags = command("--optimizer", "sgd", "--lr", 1, "--checkpoint-every", 1)
    done = jobs.run(flags, 3, tmp_path, check=False)
    step = saved_steps(tmp_path)[-1] + 1
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert done.stderr.count(f"In step {step} (epoch 1), the loss is not finite") == 1


@pytest.mark.slow
def test_a_full_disk_keeps_the_last_checkpoint(tmp_path):
    jobs.run(command("--epochs", 1), cwd=tmp_path)
    program = f"""
        import resource, sys
        import kelpdist as kd
        from kelpdist.cli import main
        kd.rank()
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
        sys.exit(main(["train", *{FLAGS}]))
    """
    done = jobs.run_script(program, tmp_path, ranks=2, check=False)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert done.stderr.count("Cannot write run/checkpoints/step-28") == 1
    assert kd.latest_checkpoint(tmp_path / "run/checkpoints").endswith(f"step-{STEPS}")


@pytest.mark.slow
def test_more_epochs_conflicts_and_a_damaged_checkpoint(tmp_path, monkeypatch, capsys):
    def train(folder, *flags):
        (tmp_path / folder).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / folder)
        with kd.Graph().as_default():
            return main(["train", *FLAGS, *flags]), capsys.readouterr().err

    assert train("whole", "--epochs", "3")[0] == train("parts", "--epochs", "2")[0] == 0
    assert "has ended, at step 28" in train("parts", "--epochs", "2")[1]

    files = {path: path.read_bytes() for path in tmp_path.glob("parts/run/**/*.*")}
    for flags, named in [
        (["--lr", "0.5", "--seed", "1"], "--lr was 0.001, and is now 0.5; --seed was 0"),
        (["--model", "mlp"], "--model was denoising, and is now mlp"),
        (["--epochs", "1"], "epochs is now 1"),
    ]:
        status, said = train("parts", *flags)
        assert status == 1 and named in said
    assert {path: path.read_bytes() for path in tmp_path.glob("parts/run/**/*.*")} == files

    os.truncate(tmp_path / "parts/run/checkpoints/step-28.safetensors", 100_000)
    status, said = train("parts", "--epochs", "3")
    assert status == 0 and "step-28.safetensors is damaged" in said and "Using step-14" in said
    assert results(tmp_path / "parts") == results(tmp_path / "whole")
