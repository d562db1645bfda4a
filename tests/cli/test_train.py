"""The train command, as users run it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import kelpdist as kd
from kelpdist.cli import main
from tests.support import jobs

TRAIN = ["-m", "kelpdist.train"]
SAMPLE = Path(kd.data.__file__).with_name("mnist_sample")


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


@pytest.mark.slow
def test_the_default_job_on_four_ranks_matches_one_process(tmp_path):
    done = jobs.run([*TRAIN, "--epochs", "2", "--profile"], ranks=4, cwd=tmp_path)
    alone = jobs.run(["-m", "kelpdist", "train", "--epochs", "2", "--out", "alone"], cwd=tmp_path)
    (folder,) = (tmp_path / "runs").iterdir()

    assert (
        done.stdout.count("4 ranks, each on device cpu") == done.stdout.count("epoch 2/2  l") == 1
    )
    assert "samples/s" in done.stdout and "left" in done.stdout
    assert "\r" not in done.stdout and "\033" not in done.stdout
    assert done.stderr.count("A step took") == 1 and "Warning" not in done.stderr
    assert json.loads((folder / "trace.json").read_text())["traceEvents"]
    lines = metrics(folder)
    assert [(line["epoch"], line["step"]) for line in lines] == [(1, 32), (2, 64)]
    assert lines[1]["val_loss"] < lines[0]["val_loss"] < lines[0]["loss"]
    assert lines == metrics(tmp_path / "alone")

    _, (images, _) = kd.data.load_mnist_sample()
    w1, b1, w2, b2 = (model := kd.load_model(folder / "model.safetensors")).get_weights()
    last_line = f"\nfingerprint: {kd.fingerprint(model.weights)}\n"
    assert done.stdout.endswith(last_line) and alone.stdout.endswith(last_line)
    by_hand = np.logaddexp(0, images @ w1 + b1) @ w2 + b2
    assert lines[1]["val_mse"] == pytest.approx(np.mean((by_hand - images) ** 2), rel=1e-4)
    assert lines[1]["val_loss"] == pytest.approx(392 * lines[1]["val_mse"], rel=1e-5)
    np.testing.assert_allclose(model.predict(images, 1000), by_hand, atol=1e-4)
    with Image.open(folder / "reconstructions.png") as picture:
        assert picture.size == (900, 540)

    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    logged = events.EventAccumulator(str(folder)).Reload()
    assert [e.value for e in logged.Scalars("val_mse")] == pytest.approx(
        [x["val_mse"] for x in lines]
    )
    assert "autoencoder/encoder/kernel" in {node.name for node in logged.Graph().node}


@pytest.mark.parametrize(
    ("model", "optimizer"),
    [("denoising", "sgd"), ("masking", "momentum"), ("vae", "adam"), ("mlp", "adam")],
)
def test_each_model_learns(model, optimizer, tmp_path):
    flags = ["--model", model, "--optimizer", optimizer, "--epochs", "2", "--device", "numpy"]
    assert main(["train", *flags, "--out", str(tmp_path)]) == 0
    first, second = metrics(tmp_path)
    assert second["val_loss"] < first["val_loss"]
    assert second["val_accuracy"] > 0.85 if model == "mlp" else second["val_mse"] < 0.08


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--epoch", "3"], "Unknown flag '--epoch'. Did you mean '--epochs'?"),
        (["--epochs", "0"], "--epochs: it must be a whole number of at least 1, got 0"),
        (["--batch-size", "many"], "got 'many'"),
        (["--lr", "nan"], "--lr: it must be a finite number above 0"),
        (["--model", "autoencodr"], "Did you mean 'autoencoder'?"),
        (["--device", "cuda"], "Unknown device 'cuda'"),
        (["--data-dir", "here"], "Add --data mnist"),
        (["--out", "file/run"], "Cannot make the run folder"),
    ],
)
def test_a_bad_flag_is_explained_and_writes_nothing(flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    assert main(["train", *flags]) != 0
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--epoch", "3"], "Unknown flag '--epoch'"),
        (["--data", "mnist", "--data-dir", "data"], "train-images-idx3-ubyte.gz is cut short"),
        (["--out", "data/README.md/run"], "Cannot make the run folder"),
    ],
)
def test_an_error_is_shown_once_under_mpirun(flags, message, tmp_path):
    images = shutil.copytree(SAMPLE, tmp_path / "data") / "train-images-idx3-ubyte.gz"
    images.write_bytes(images.read_bytes()[:5000])
    done = jobs.run([*TRAIN, *flags], ranks=3, cwd=tmp_path, check=False)
    assert done.returncode != 0
    assert done.stderr.count(message) == 1 and "Traceback" not in done.stderr, done.stderr


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_five_epochs_of_mnist_on_one_to_four_ranks(public_data, tmp_path):
    flags = ["--data", "mnist", "--data-dir", public_data("mnist"), "--epochs", "5"]
    reached = []
    for ranks in (1, 2, 3, 4):
        jobs.run([*TRAIN, *flags, "--out", ranks], ranks=ranks, cwd=tmp_path, timeout=200)
        reached.append(metrics(tmp_path / str(ranks))[-1]["val_mse"])
    assert max(reached) <= 0.0046
    assert reached == [reached[0]] * 4
