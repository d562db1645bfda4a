"""Training on a user's own files."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import kelpdist as kd
from kelpdist.cli.job import config
from tests.support.commands import column, insects, metrics, weights, write_stripes, write_table

TRAIN = "train --data insects.csv --out run"


def figures(done):
    return {(row["target"], row["metric"]): float(row["value"]) for row in done.rows}


def test_the_best_epoch_is_kept_and_patience_ends_the_run(cli):
    noisy = [row | {"kind": "ant"} if at % 4 else row for at, row in enumerate(insects(40, 1))]
    write_table("noisy.csv", noisy)
    line = "train --data insects.csv --target kind --val-data noisy.csv --patience 4"
    done = cli(f"{line} --out best")
    losses = [each["val_loss"] for each in metrics("best")]
    assert len(losses) == np.argmin(losses) + 5 and "stopped early" in done.out
    assert done.err.count("pip install matplotlib") == 1 and not list(Path("best").glob("*.png"))
    cli(f"{line} --keep last --out last")
    for folder, expected in ("best", min(losses)), ("last", losses[-1]):
        measured = figures(cli(f"evaluate {folder} --data noisy.csv"))
        assert measured["kind", "cross_entropy"] == pytest.approx(expected, rel=1e-5)

    cli(f"{line} --out parts --epochs {len(losses) - 2}")
    cli(f"{line} --out parts")
    assert weights("parts") == weights("best") and metrics("parts") == metrics("best")


def test_defaults_follow_the_number_of_rows(cli):
    np.savez("large.npz", x=np.random.default_rng(0).random((200_000, 2)), y=np.arange(200_000) % 2)
    chosen = {}
    for data, target in ("insects.csv", "kind"), ("large.npz", "y"):
        with pytest.raises(SystemExit):
            cli(f"train --data {data} --target {target} --out {target} --time-limit 0.001")
        saved = config.read(Path(target, "config.toml"))
        chosen[data] = saved["batch-size"], saved["epochs"], saved["patience"]
    assert chosen == {"insects.csv": (32, 200, 30), "large.npz": (512, 32, 4)}


def test_what_decides_the_result_cannot_change_on_resuming(cli):
    line = f"{TRAIN} --epochs 1 --target"
    cli(f"{line} kind")
    write_table("other.csv", insects(seed=1))
    before = {path: path.read_bytes() for path in Path("run").rglob("*.*")}
    for flags, named in [
        ("side", "--target was kind, and is now side"),
        ("kind --ignore width", "--ignore was none, and is now width"),
        ("kind --hidden 9", "--hidden was 128,64, and is now 9"),
        ("kind --val-split 0.3", "--val-split was 0.2, and is now 0.3"),
        ("kind --val-data other.csv", "--val-data was none"),
        ("kind --data other.csv", "--data was 120 training rows"),
        ("kind --keep last", "--keep was best"),
        ("kind --patience 2", "--patience was 30"),
        ("kind --transport bfloat16", "--transport was exact"),
    ]:
        assert named in cli(f"{line} {flags}", check=False).err
    assert {path: path.read_bytes() for path in Path("run").rglob("*.*")} == before
    shutil.move("insects.csv", "moved.csv")
    assert "Resuming" in cli(f"{line} kind --data moved.csv --epochs 2").err


def test_several_targets(cli):
    cli(f"{TRAIN} --target kind,side --epochs 15 --lr 0.01")
    measured = figures(cli("evaluate run --data insects.csv"))
    assert min(measured["kind", "accuracy"], measured["side", "accuracy"]) > 0.95
    cli("train --data insects.csv --target width --target depth --epochs 2 --val-split 0 --out two")
    assert list(cli("predict two --data insects.csv").rows[0]) == ["width", "depth"]
    assert "val_loss" not in metrics("two")[0]


def test_an_autoencoder_finds_the_odd_row(charting_cli):
    cli, usual = charting_cli, np.random.default_rng(0).normal(size=200).round(3)
    rows = write_table("line.csv", [{"a": x, "b": 2 * x, "c": -x} for x in usual])
    write_table("new.csv", [*rows[:5], {"a": 1.0, "b": -2.0, "c": 1.0}, *rows[5:9]])
    cli("train --data line.csv --out run --epochs 20 --lr 0.01")
    errors = column(cli("predict run --data new.csv").rows, "reconstruction_error")
    assert errors[5] > 10 * np.delete(errors, 5).max()
    assert figures(cli("evaluate run --data new.csv"))["", "mse"] == pytest.approx(errors.mean())
    assert list(cli("encode run --data new.csv").rows[0]) == ["code_1"]
    assert sorted(path.name for path in Path("run").glob("*.png")) == ["errors.png", "loss.png"]


def test_a_folder_of_pictures(cli):
    write_stripes("stripes")
    assert "cnn (" in cli("train --data stripes --out run --epochs 8 --augment flip").out
    rows = cli("predict run --data stripes").rows
    assert len(rows) == 40 and all(row["file"].startswith(f"{row['label']}/") for row in rows)
    cli("train --data stripes --model vae --hidden 8,2 --out vae --epochs 1")
    assert list(cli("encode vae --data stripes").rows[0]) == ["file", "code_1", "code_2"]
    assert Path("vae/reconstructions.png").exists()


@pytest.mark.parametrize(("target", "chart"), [("kind", "confusion"), ("depth", "predicted")])
def test_charts(target, chart, charting_cli, recwarn):
    write_table("insects.csv", insects(kinds=("$\\frac{$", "蜂", "_x" * 40)))
    charting_cli(f"{TRAIN} --target {target} --epochs 2")
    assert not [each for each in recwarn if "Glyph" in str(each.message)]
    for name in ("loss", chart):
        with Image.open(f"run/{name}.png") as picture:
            assert len(np.unique(picture.convert("L"))) > 50


@pytest.mark.parametrize(
    ("model", "sizes"),
    [
        ("mlp --target kind", [6, 4, 3]),
        ("autoencoder --ignore kind", [6, 4, 6, 2]),
    ],
)
def test_hidden_sizes_the_model(model, sizes, cli):
    cli(f"{TRAIN} --ignore side,depth --hidden 6,4 --epochs 1 --model {model}")
    stored = kd.load_model("run/model.safetensors").get_weights()
    assert [len(array) for array in stored if array.ndim == 1] == sizes


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target kind", "--target is for your own data"),
        ("--data mnsit", "Did you mean 'mnist'?"),
        ("--task regression", "no numbers to regress on"),
        ("--data insects.csv --target knd", "'kind'"),
        ("--data insects.csv --model mlp", "needs something to predict"),
        ("--data insects.csv --model cnn --target kind", "takes pictures"),
        ("--data insects.csv --model denoising --target kind", "predicts no target"),
        ("--data insects.csv --model vae", "values from 0 to 1"),
        ("--data insects.csv --val-split 0 --keep best", "need validation"),
        ("--data insects.csv --val-split 0.1 --val-data insects.csv", "the place of a split"),
        ("--data insects.csv --hidden 8,x", "got 'x'"),
    ],
)
def test_flags_that_do_not_fit_the_data(flags, message, cli):
    assert message in cli(f"train {flags}", check=False).err and not Path("runs").exists()
